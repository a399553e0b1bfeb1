"""Related rows: the groups that a column names, and the signs of groups that nobody named."""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from difflib import get_close_matches
from typing import Any
from zlib import crc32

from burnish.core import Case, as_text
from burnish.core.logged import logged
from burnish.core.text import count, quote, quoted, words
from burnish.data.table import (
    EXPECTED,
    INPUTS,
    input_key,
    is_bookkeeping,
    is_empty,
    is_id,
    snake_case,
)
from burnish.errors import InputError

# What several rows may come from, as a column's name ends.
_ORIGINS = re.compile(
    r"(.*_)?(group|cluster|conversation|conv|convo|dialog|dialogue|chat|thread|session|call|trace"
    r"|episode|user|customer|client|account|author|speaker|patient|doc|document|file|url)"
    r"(_?(id|key|name|no|number))?"
)
_CODE = re.compile(r"[A-Za-z]+[-_#]?\d{2,}|[0-9a-f]{8}[-0-9a-f]{8,}")
_PASSAGE_CHARACTERS = 200
FEWEST_GROUPS = 5
_NOTABLE_SHARE = 0.1  # Of the rows, that repeat an earlier one.
_FEWEST_REPEATS = 3
_SAMPLE = 200

_ALIKE = 0.8  # The share of their words that near-copies have in common.
_FEWEST_WORDS = 5
_ROWS_READ, _CHARACTERS_READ = 25_000, 2000
_SKETCH = 3


def cells_of(cases: Sequence[Case], column: str, flag: str) -> list[Any]:
    """Each case's value in the column that `flag` names."""
    if column == getattr(cases, "expected_column", None):
        return [case.expected for case in cases]
    if cases and not any(column in case.extra or column in case.inputs for case in cases):
        names = [*cases[0].inputs, *cases[0].extra]
        close = get_close_matches(column, names, n=1)
        remedy = f"try {flag} {shlex.quote(close[0])}" if close else f"give {flag} one of those"
        raise InputError(
            f"The data has no column {quote(column)} for {flag}. Besides any expected output, it "
            f"has {quoted(names)}; {remedy}."
        )
    return [case.extra.get(column, case.inputs.get(column)) for case in cases]


def groups_of(cases: Sequence[Case], column: str) -> list[Hashable]:
    """Each case's group, as text. A row with a blank there stands alone, under its own place."""
    cells = cells_of(cases, column, "--group")
    return [group_name(cell) or place for place, cell in enumerate(cells)]


def group_in(case: Case, column: str) -> str:
    """One case's group, which is empty for a blank."""
    return group_name(case.extra.get(column, case.inputs.get(column)))


def group_name(cell: Any) -> str:
    """One gap turns a DataFrame's whole column of integers into floats."""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return "" if is_empty(cell) else as_text(cell).strip()


def grouping_notes(cases: Sequence[Case], column: str) -> Iterator[str]:
    """What a user who named a column of groups may not expect."""
    groups = groups_of(cases, column)
    if len(set(groups)) == len(cases):
        yield f"--group has no effect: no two rows share a value of {quote(column)}."
    if snake_case(column) in INPUTS and column not in cases[0].inputs:
        yield f"The group {quote(column)} is not shown to the model; --input chooses the columns."
    inputs = [*map(input_key, cases)]
    if len(set(zip(inputs, groups, strict=True))) > len(set(inputs)):
        yield (
            "Some inputs recur in several groups. A held-out row is left out where the search "
            "could see its input."
        )


def related_rows_warnings(cases: Sequence[Case], aside: Sequence[str] = ()) -> list[str]:
    """A sentence on a column that looks like a group, or else on rows that are near-copies.

    The columns `aside` have another use, and are not looked at.
    """
    if not cases:
        return []
    return [*_likely_groups(cases, aside)][:1] or [*_near_copies(cases)]


def _is_notable(repeats: int, rows: int) -> bool:
    return repeats >= max(_FEWEST_REPEATS, _NOTABLE_SHARE * rows)


def _likely_groups(cases: Sequence[Case], aside: Sequence[str]) -> Iterator[str]:
    first = cases[0]
    # The repeats of a lone input are duplicates, which count once already.
    columns = [*first.extra, *(first.inputs if len(first.inputs) > 1 else ())]
    if record := logged(first):  # A stock reply recurs too.
        columns = [column for column in columns if first.extra.get(column) != record.reply]
    for column in columns:
        if column in aside or not _could_name_groups(column, cases[:_SAMPLE]):
            continue
        groups = groups_of(cases, column)
        named = {group for group in groups if isinstance(group, str)}
        repeats = len(groups) - len(set(groups))
        if len(named) < FEWEST_GROUPS or not _is_notable(repeats, len(cases)):
            continue
        answers = [as_text(case.expected) for case in cases]
        is_the_label = len(set(zip(groups, answers, strict=True))) == len(set(answers))
        if not is_the_label:
            yield (
                f"The column {quote(column)} looks like a group: {count(len(cases), 'row')} share "
                f"{count(len(named), 'value')}. Related rows can make luck or memory pass for a "
                f"gain; --group {shlex.quote(column)} counts them once."
            )


def _could_name_groups(column: str, sample: Sequence[Case]) -> bool:
    """By its name, or because it holds codes, or passages that several questions may be about."""
    name = snake_case(column)
    if not EXPECTED.isdisjoint(name.split("_")):
        return False
    if is_id(column) or _ORIGINS.fullmatch(name):
        return True
    cells = (case.extra.get(column, case.inputs.get(column)) for case in sample)
    texts = [cell for cell in cells if isinstance(cell, str) and cell]
    telling = sum(len(t) >= _PASSAGE_CHARACTERS or bool(_CODE.fullmatch(t)) for t in texts)
    return not is_bookkeeping(column) and telling > 0.8 * len(texts)


def _near_copies(cases: Sequence[Case]) -> Iterator[str]:
    """Only texts whose lowest or highest hashes agree are compared, as in MinHash."""
    texts = list({case.text.casefold(): case.text for case in cases[:_ROWS_READ]}.values())
    bags = [set(words(text[:_CHARACTERS_READ])) for text in texts]
    uses = Counter(word for bag in bags for word in bag)
    # The words of a template that most rows are set in say nothing of any two.
    hashes = {
        word: crc32(word.encode(errors="replace"))
        for word, times in uses.items()
        if 2 * times <= len(texts)
    }
    earlier: defaultdict[tuple[int, ...], list[int]] = defaultdict(list)
    pairs = []
    for place, bag in enumerate(bags):
        bag.intersection_update(hashes.keys() & bag)
        if len(bag) < _FEWEST_WORDS:
            continue
        ranked = sorted(map(hashes.__getitem__, bag))
        buckets = earlier[tuple(ranked[:_SKETCH])], earlier[tuple(ranked[-_SKETCH:])]
        others = (other for bucket in buckets for other in bucket[-_SKETCH:])
        alike = (o for o in others if len(bag & bags[o]) >= _ALIKE * len(bag | bags[o]))
        if (twin := next(alike, None)) is not None:
            pairs.append((texts[twin], texts[place]))
        for bucket in buckets:
            bucket.append(place)
    if _is_notable(len(pairs), len(texts)):
        yield (
            f"At least {count(len(pairs), 'row')} are near-copies of others, such as "
            f"{quoted(pairs[0])}. Related rows can make luck or memory pass for a gain; name "
            "their origin in a column, and give it as --group."
        )
