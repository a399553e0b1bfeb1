"""`burnish themes`, and the review of a log's themes in a terminal."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer
from rich.console import Console

from burnish.cli.console import err, out, plain, print_json, stdout_to_stderr
from burnish.cli.options import AsJson, RunName
from burnish.errors import InputError
from burnish.store import Store
from burnish.store.events import Theme, ThemesChosen
from burnish.store.reader import RunView
from burnish.store.runs import RunRecord, Runs

if TYPE_CHECKING:
    from burnish.runs.experiment import Experiment

_HELP = "Enter goes on. 's 2' strikes a theme, 'e 2 TEXT' rewrites it, and 'a TEXT' adds one"


def themes(
    name: RunName,
    strike: Annotated[
        list[int] | None, typer.Option("--strike", metavar="N", help="Remove this theme.")
    ] = None,
    edit: Annotated[
        list[str] | None, typer.Option("--edit", metavar="N=TEXT", help="Rewrite this theme.")
    ] = None,
    add: Annotated[
        list[str] | None, typer.Option("--add", metavar="TEXT", help="Add a theme of your own.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show what a log's users want, gathering it if need be, and edit that before the search."""
    from burnish.api import themes as api
    from burnish.api.build import spec_of
    from burnish.api.lifecycle import reopen

    with Store(read_only=True) as store:
        record = Runs(store).get(name)
    if not api.has_themes(record):
        raise InputError(
            f"'{name}' is not scored by a log's feedback, so it has no themes. Create a run with "
            "--predicted and --rating or --comment."
        )
    changed = dict(_edit(text, "=") for text in edit or ()) | dict.fromkeys(strike or (), "")
    with Store() as store:
        if not RunView(store, record).latest(ThemesChosen):
            with stdout_to_stderr():
                _gather(store, record, reopen(spec_of(store, record)))
        if changed or add:
            api.edit(store, record, changed, add or ())
        if as_json:
            return print_json(_current(store, record))
        show_themes(_current(store, record), out)
        if api.can_edit(RunView(store, record)):
            err.print(plain(f"`burnish start {name}` audits the judge on these, and searches."))
    return None


def review_themes(store: Store, record: RunRecord, experiment: "Experiment") -> None:
    """Between two openings of the run, so that the wait is not charged to its minutes."""
    from burnish.api import themes as api

    _gather(store, record, experiment)
    while True:
        show_themes(_current(store, record), err)
        answer = typer.prompt(_HELP, default="", show_default=False, err=True)
        try:
            match answer.split(maxsplit=1):
                case []:
                    return
                case ["s", number]:
                    api.edit(store, record, {_number(number): ""}, ())
                case ["e", rest]:
                    api.edit(store, record, dict([_edit(rest, " ")]), ())
                case ["a", text]:
                    api.edit(store, record, {}, [text])
        except InputError as error:
            err.print(plain(error, "red"))


def show_themes(listed: Sequence[Theme], console: Console) -> None:
    from burnish.runs.themes import describe_support

    heading = "What the users want, and the judge checks:"
    console.print(plain(heading if listed else "No wish is shared by several users.", "bold"))
    for number, theme in enumerate(listed, start=1):
        support = plain(f"  ({describe_support(theme)})", "dim")
        console.print(plain(f"{number:3}. {theme['text']}") + support)
        for example in theme["examples"]:
            console.print(plain(f'       "{example}"', "dim"))


def _gather(store: Store, record: RunRecord, experiment: "Experiment") -> None:
    from burnish.api.themes import gather
    from burnish.cli.display import progress_bar
    from burnish.core.loops import run_sync

    with stdout_to_stderr(), progress_bar() as bar:
        run_sync(gather(store, record, experiment, [bar]))


def _current(store: Store, record: RunRecord) -> Sequence[Theme]:
    return RunView(store, record).events(ThemesChosen)[-1].themes


def _edit(text: str, separator: str) -> tuple[int, str]:
    number, _, new = text.partition(separator)
    if not new.strip():
        raise InputError(f"Give a theme's number and its new text, like 2{separator}It is polite.")
    return _number(number), new


def _number(text: str) -> int:
    if not text.strip().isdecimal():
        raise InputError(f"{text!r} is not a theme's number; give one such as 2.")
    return int(text)
