"""Writing to the terminal. Results go to `out`; messages and progress go to `err`."""

import json
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)

_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(text: object, style: str = "") -> Text:
    """Text from data or a model, with no markup read and control codes made visible."""
    lines = str(text).replace("\r\n", "\n")
    return Text(_CONTROLS.sub(lambda match: ascii(match[0])[1:-1], lines), style)


def print_json(value: Any) -> None:
    sys.stdout.write(json.dumps(value, indent=2, default=str) + "\n")


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        table.add_column(plain(heading), overflow="fold")
    for row in rows:
        table.add_row(*(plain("" if cell is None else cell) for cell in row))
    out.print(table, soft_wrap=False)


def print_diff(diff: str, console: Console = out) -> None:
    for line in diff.splitlines():
        console.print(plain(line, {"+": "green", "-": "red"}.get(line[:1], "")))
