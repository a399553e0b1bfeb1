"""What is worth knowing about the data before any money is spent on it."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from burnish.core import Case, as_text
from burnish.data.phrases import count, quote, quoted, series
from burnish.data.splits import Group, distinct, group_by_input
from burnish.data.values import fold

_TEST_SHARE = 0.2
_SMALLEST_CLASS = 5
_ENOUGH_CASES = 150
# If every test case improves, the two-sided chance of that is 2 / 2**n: under 5% from six.
_FEWEST_WINS = 6


def audit(cases: Sequence[Case], task: str | None) -> list[str]:
    """A sentence each on duplicates, conflicting labels, tiny classes and too little data."""
    groups = [(group, distinct(group)) for group in group_by_input(cases).values()]
    unique = [case for _, kept in groups for case in kept]
    findings = list(_duplicates(groups))
    if task != "generation":
        findings += _conflicts([kept for _, kept in groups if len(kept) > 1])
    if task == "classification":
        findings += _classes(unique)
    return findings + list(_too_few(len(unique)))


def _duplicates(groups: list[tuple[Group, Group]]) -> Iterator[str]:
    if repeated := [(group, kept) for group, kept in groups if len(group) > len(kept)]:
        copies = sum(len(group) - len(kept) for group, kept in repeated)
        yield (
            f"Found {count(copies, 'duplicate row')}, such as {quote(repeated[0][0][0].text)}. "
            "Duplicates stay on one side of the split, and count once in validation and test."
        )


def _conflicts(groups: list[Group]) -> Iterator[str]:
    if groups:
        answers = quoted((as_text(case.expected) for case in groups[0]), 3)
        yield (
            f"Found {count(len(groups), 'input')} with conflicting labels: "
            f"{quote(groups[0][0].text)} has {answers}. No prompt can match both; correct them."
        )


def _classes(cases: list[Case]) -> Iterator[str]:
    sizes = Counter(fold(case.expected) for case in cases)
    spelling = {fold(label): label for label in {as_text(case.expected) for case in cases}}
    if len(sizes) == 1:
        yield "Every case has the same label, so always giving it scores 100%. Add other classes."
    tiny = sorted((size, label) for label, size in sizes.items() if size < _SMALLEST_CLASS)
    if tiny:
        names = series(f"{quote(spelling[label])} ({size})" for size, label in tiny)
        yield (
            f"Found {count(len(tiny), 'class', 'classes')} with fewer than {_SMALLEST_CLASS} "
            f"cases, too few to learn and test: {names}. Add cases, or mend a misspelt label."
        )


def _too_few(size: int) -> Iterator[str]:
    tested = round(size * _TEST_SHARE)
    start = f"With {count(size, 'distinct case')}, the default split tests on about {tested}"
    advice = f"Aim for {_ENOUGH_CASES} cases or more."
    if tested < _FEWEST_WINS:
        yield f"{start}: too few to prove any gain. {advice}"
    elif size < _ENOUGH_CASES:
        points = math.ceil(100 * _FEWEST_WINS / tested)
        yield f"{start}: too few to prove a gain in accuracy under {points} points. {advice}"
