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
    groups = list(group_by_input(cases).values())
    unique = [case for group in groups for case in distinct(group)]
    repeated = [group for group in groups if len(group) > 1]
    classes = _classes(unique) if task == "classification" else ()
    return [*_duplicates(repeated), *_conflicts(repeated, task), *classes, *_too_few(len(unique))]


def _answers(group: Group) -> list[str]:
    return list({fold(case.expected): as_text(case.expected) for case in group}.values())


def _duplicates(groups: list[Group]) -> Iterator[str]:
    copies = [len(group) - max(len(_answers(group)), len(distinct(group))) for group in groups]
    if any(copies):
        example = groups[copies.index(max(copies))][0].text
        yield (
            f"Found {count(sum(copies), 'duplicate row')}, such as {quote(example)}. "
            "Duplicates stay on one side of the split, and count once in validation and test."
        )


def _conflicts(groups: list[Group], task: str | None) -> Iterator[str]:
    if not (divided := [group for group in groups if len(_answers(group)) > 1]):
        return
    fault, remedy = "conflicting labels", "Correct them"
    if task == "generation":
        fault, remedy = "several expected outputs", "To accept any, give one row a list of them"
    yield (
        f"Found {count(len(divided), 'input')} with {fault}: {quote(divided[0][0].text)} has "
        f"{quoted(_answers(divided[0]), 3)}. {remedy}; validation and test use the commonest."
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
