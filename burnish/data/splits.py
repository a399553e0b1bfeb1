"""Dividing cases into train, validation and test, and warning of what would weaken the result."""

import gc
import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from burnish.core import Case, as_text, digest
from burnish.core.logged import COLUMN as LOGGED
from burnish.core.logged import logged
from burnish.core.power import describe_power, is_weak
from burnish.core.text import count, fold, quote, quoted, series
from burnish.data.groups import group_in
from burnish.data.table import are_labels, input_key, is_bookkeeping
from burnish.errors import InputError

# Of the cases that are held out of train.
_VALIDATION_SHARE = 25 / 45

# Of all cases, in the default split.
_TEST_SHARE = 0.2
_SMALLEST_CLASS = 5
_ENOUGH_CASES = 150

# Cases with the same inputs or origin, which are never parted; and such groups by their class.
Group = list[Case]
Classes = dict[str, list[Group]]


@dataclass(frozen=True)
class Split:
    """The cases, divided into train, validation and test.

    Any prefix of a part is a random sample, with the classes roughly in proportion.
    """

    train: list[Case]
    validation: list[Case]
    test: list[Case]


@contextmanager
def _without_collection() -> Iterator[None]:
    # Splitting makes no cycles, yet its many small lists set off passes over every case.
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_without_collection()
def split_cases(
    cases: Sequence[Case],
    *,
    seed: int = 0,
    train_ratio: float | None = 0.55,
    max_validation: int | None = None,
    max_test: int | None = None,
    group: str | None = None,
) -> Split:
    """Split by content and seed alone, so that the order of the rows does not matter.

    Validation and test count each input once, since its copies are no further evidence.
    With `train_ratio=None`, all cases are both train and validation. Rows with the same value in
    the column `group` stay on one side.
    """
    if train_ratio is not None and not 0.1 <= train_ratio <= 0.95:
        raise InputError(f"The train ratio must be from 0.1 to 0.95, or none; not {train_ratio}.")
    classes = _classes(related(cases, group), seed)
    if group:
        return _split_groups(classes, seed, train_ratio, max_validation, max_test)
    if train_ratio is None:
        groups = _mixed(classes, seed)
        scored = [case for _, copies in groups for case in distinct(copies)]
        return Split(_flat(groups), scored[:max_validation], [])
    train, validation, test = _share_out(classes, train_ratio)
    validation_cases = _held_out(validation, max_validation, train, seed)
    test_cases = _held_out(test, max_test, train, seed)
    return Split(_flat(_mixed(train, seed)), validation_cases, test_cases)


def _split_groups(
    classes: Classes,
    seed: int,
    train_ratio: float | None,
    max_validation: int | None,
    max_test: int | None,
) -> Split:
    """The groups take turns, so that a part which is cut short still has as many as it can.

    The test keeps all rows of its groups, and a run tests on as many as it can afford.
    """
    if train_ratio is None:
        cases = _in_turns([group for _, group in _mixed(classes, seed)])
        return Split(cases, _once_each(cases)[:max_validation], [])
    train, validation, test = (
        [group for _, group in _mixed(part, seed)] for part in _share_out(classes, train_ratio)
    )
    for part, most in ((validation, max_validation), (test, max_test)):
        if most is not None:
            train += part[most:]
            del part[most:]
    split = without_leaks(Split(*map(_in_turns, (train, validation, test))))
    return Split(split.train, split.validation[:max_validation], split.test)


def _in_turns(groups: Sequence[Group]) -> list[Case]:
    placed = ((turn, case) for group in groups for turn, case in enumerate(group))
    return [case for _, case in sorted(placed, key=lambda item: item[0])]


def _once_each(cases: Iterable[Case]) -> list[Case]:
    return [case for copies in related(cases, None).values() for case in distinct(copies)]


def without_leaks(split: Split) -> Split:
    """Less each held-out row whose input an earlier part has, from another group.

    To join such groups instead would chain them all together by a "yes" or a "thanks".
    """
    seen, parts = {*map(input_key, split.train)}, []
    for part in (split.validation, split.test):
        parts.append(_once_each(case for case in part if input_key(case) not in seen))
        seen.update(map(input_key, part))
    return Split(split.train, *parts)


def related(cases: Iterable[Case], column: str | None) -> dict[str, Group]:
    """The cases by their value in the column, and where there is none by their input."""
    groups: defaultdict[str, Group] = defaultdict(list)
    for case in cases:
        name = column and group_in(case, column)
        # Inputs are folded to lower case, so none is taken for a group.
        groups[f"Group:{name}" if name else input_key(case)].append(case)
    return groups


def distinct(group: Group) -> Group:
    """The independent evidence in a group: one case, with the commonest expected output.

    With no expected output, evaluators go by the other columns, so those tell cases apart. In a
    log, each different piece of feedback is evidence.
    """
    if len(group) == 1:
        return group
    if LOGGED in group[0].extra:
        heard = [case for case in group if _stance(case) != "none"]
        pieces = {digest(case.extra[LOGGED], case.expected): case for case in heard}
        return list(pieces.values()) or group[:1]
    if all(case.expected is None for case in group):
        return list({_other_columns(case): case for case in group}.values())
    votes = Counter(fold(case.expected) for case in group)
    return [max(group, key=lambda case: votes[fold(case.expected)])]


def _other_columns(case: Case) -> str:
    return digest({name: value for name, value in case.extra.items() if not is_bookkeeping(name)})


def _stance(case: Case) -> str:
    """What its user made of a logged reply."""
    if not (record := logged(case)) or not record.has_feedback:
        return "none"
    return {True: "liked", False: "disliked", None: "unrated"}[record.liked]


def _label(group: Group) -> Any:
    """A log's groups go by their commonest feedback, so that each part has some of each kind."""
    if LOGGED not in group[0].extra:
        return distinct(group)[0].expected
    votes = Counter(map(_stance, group))
    return max(sorted(votes), key=lambda stance: (stance != "none", votes[stance]))


def _draw(seed: int, text: str) -> float:
    """A random number from 0 to 1 that depends on nothing else."""
    content = f"{seed}:{text}".encode(errors="surrogatepass")
    return int.from_bytes(hashlib.blake2b(content, digest_size=6).digest()) / 2**48


def _classes(by_key: dict[str, Group], seed: int) -> Classes:
    """Groups in random order, by label; under one name where there are no labels."""
    groups = [by_key[key] for key in sorted(by_key, key=lambda key: _draw(seed, key))]
    for group in groups:
        if len(group) > 1:
            group.sort(key=lambda case: case.id)
    labels = [*map(_label, groups)]
    labelled = are_labels(labels)
    classes: Classes = {}
    for label, group in zip(labels, groups, strict=True):
        classes.setdefault(fold(label) if labelled else "", []).append(group)
    return classes


def _share_out(classes: Classes, train_ratio: float) -> tuple[Classes, Classes, Classes]:
    """Divide each class. What rounding gives or takes is made up from the next, larger one."""
    train: Classes = {}
    validation: Classes = {}
    test: Classes = {}
    seen = in_validation = in_test = 0
    for label, groups in sorted(classes.items(), key=lambda item: len(item[1])):
        size = len(groups)
        seen += size
        held = round(seen * (1 - train_ratio)) - in_validation - in_test
        held = min(max(held, 2), size - 1)
        validating = round((in_validation + in_test + held) * _VALIDATION_SHARE) - in_validation
        validating = min(max(validating, 1), held - 1) if held > 1 else held
        validation[label], test[label] = groups[:validating], groups[validating:held]
        train[label] = groups[held:]
        in_validation, in_test = in_validation + validating, in_test + held - validating
    return train, validation, test


def _mixed(classes: Classes, seed: int) -> list[tuple[str, Group]]:
    """The groups with each class spaced evenly from start to end."""
    placed = []
    for label, groups in classes.items():
        offset = _draw(seed, label)
        placed += [((i + offset) / len(groups), label, group) for i, group in enumerate(groups)]
    return [(label, group) for _, label, group in sorted(placed, key=lambda item: item[0])]


def _flat(groups: list[tuple[str, Group]]) -> list[Case]:
    """The cases, with each group's copies last, where they do not crowd a prefix."""
    return [group[0] for _, group in groups] + [case for _, group in groups for case in group[1:]]


def _held_out(classes: Classes, most: int | None, train: Classes, seed: int) -> list[Case]:
    """Up to `most` cases. Groups that do not fit go to train."""
    kept: list[Case] = []
    for label, group in _mixed(classes, seed):
        cases = distinct(group)
        if most is None or len(kept) + len(cases) <= most:
            kept += cases
        else:
            train[label].append(group)
    return kept


def audit(cases: Sequence[Case], task: str | None) -> list[str]:
    """A sentence each on duplicates, conflicting labels and tiny classes."""
    groups = list(related(cases, None).values())
    unique = [case for group in groups for case in distinct(group)]
    repeated = [group for group in groups if len(group) > 1]
    if cases and LOGGED in cases[0].extra:  # Its users may differ, and that is no fault in it.
        return [*_duplicates(repeated)]
    classes = _class_warnings(unique) if task == "classification" else ()
    return [*_duplicates(repeated), *_conflicts(repeated, task), *classes]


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


def _class_warnings(cases: list[Case]) -> Iterator[str]:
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


def too_few(cases: Sequence[Case]) -> Iterator[str]:
    """What the default split of a small file could show, where there is no plan to say it."""
    tested = range(round(len(_once_each(cases)) * _TEST_SHARE))
    if is_weak(tested):
        yield (
            f"The default split's test on about {describe_power(tested)} "
            f"Aim for {_ENOUGH_CASES} cases or more."
        )
