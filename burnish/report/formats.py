"""Figures and long texts as a reader sees them."""

import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any
from urllib.parse import quote, urlencode

from burnish.core import as_text
from burnish.store.runs import RunRecord

MISSING = "\u2013"
LONGEST_TEXT = 2000


def score(value: float | None) -> str:
    return MISSING if value is None else f"{value:.2f}"


def signed(value: float) -> str:
    """An interval's end may decide a verdict, so what is not zero is never shown as zero."""
    if abs(value) < 1e-9:
        return "0.00"
    text = f"{value:+.2f}" if abs(value) >= 0.005 else f"{value:+.1g}"
    return text.replace("-", "\u2212")


def whole(value: float | None) -> str:
    return MISSING if value is None else f"{value:,.0f}"


def dollars(value: float | None) -> str:
    if value is None:
        return MISSING
    if value and value < 0.1:
        return f"${value:.6f}" if value < 0.001 else f"${value:.4f}"
    return f"${value:,.2f}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return MISSING
    if seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    if seconds < 90:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def moment(iso: str) -> str:
    return f"{iso[:16].replace('T', ' ')} UTC"


def file_name(source: str) -> str:
    """A report is passed around, and need not tell where its author keeps things."""
    return PurePath(source).name


def without_urls(text: str) -> str:
    """An error may name a server, which a report that is passed around need not tell."""
    return re.sub(r"\w+://\S*[\w/]", "[address]", text)


def percent(share: float | None) -> str:
    """A length for SVG."""
    return f"{100 * min(1.0, max(0.0, share or 0.0)):.1f}%"


def is_cut(value: Any) -> bool:
    return len(as_text(value)) > LONGEST_TEXT + 100


def abridged(value: Any, uncut: bool = False) -> str:
    """A long text for a page: both ends, since an answer often comes last, and what is missing."""
    text, half = as_text(value), LONGEST_TEXT // 2
    if uncut or not is_cut(text):
        return text
    return f"{text[:half]}\n[{len(text) - 2 * half:,} characters left out]\n{text[-half:]}"


def address(path: str, query: Mapping[str, Any]) -> str:
    """A link within the dashboard, less the parameters that are not set."""
    given = urlencode({name: value for name, value in query.items() if value not in (None, "")})
    return f"{quote(path)}?{given}" if given else quote(path)


def link(record: RunRecord, part: str = "", **query: Any) -> str:
    """The address of a run's or a comparison's page, or of one beneath it."""
    path = f"/{'comparisons' if record.kind == 'compare' else 'runs'}/{record.name}"
    return address(f"{path}/{part}" if part else path, query)


_OF_FIGURES = (score, signed, whole, dollars, duration, percent)
FILTERS = (*_OF_FIGURES, moment, abridged, file_name, without_urls, link)
