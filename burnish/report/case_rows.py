"""An iteration's cases beside the start's: which of them a page lists, and in what order."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from burnish.core import Case, Outcome, as_text
from burnish.core.text import clipped, visible
from burnish.errors import InputError
from burnish.evals import Label, MultiLabel
from burnish.report.formats import LONGEST_TEXT
from burnish.report.sections import shown_calls, shown_messages
from burnish.report.story import Story
from burnish.store.reader import Iteration, Mark

UNLABELLED = " "  # In a filter, a reply with no usable label. No label can be blank.

_MOST_CASES = 50
_MOST_CASE_CHARACTERS = 500_000
_MOST_BRIEF_CHARACTERS = 4_000_000
_BRIEF_TEXT = 400


class CaseRow(NamedTuple):
    """A case, with the start's mark `before` and the iteration's own, where they ran it."""

    split: str
    case: Case
    before: Mark | None
    own: Mark | None
    doubted: bool

    @property
    def gain(self) -> float:
        return round(self.own.score - self.before.score, 9) if self.own and self.before else 0.0

    @property
    def texts(self) -> list[str]:
        """The input, the expected output, the answer and the reason."""
        output, reason = (self.own.output, self.own.reason) if self.own else ("", "")
        return [self.case.text, as_text(self.case.expected), as_text(output), reason]


SHOWS: dict[str, Callable[[CaseRow], bool]] = {
    "wrong": lambda row: row.own is not None and row.own.score < 1,
    "fixed": lambda row: row.gain > 0,
    "broken": lambda row: row.gain < 0,
    "right": lambda row: row.own is not None and row.own.score >= 1,
    "doubted": lambda row: row.doubted,
    "all": lambda row: True,
}


def rows_of(story: Story, iteration: Iteration) -> list[CaseRow]:
    before = story.marks(story.iterations[0]) if iteration.number else {}
    own, doubted = story.marks(iteration), story.doubted
    return [
        CaseRow(split, case, before.get(case.id), own.get(case.id), case.id in doubted)
        for split, cases in story.splits.items()
        for case in cases
    ]


def shown(rows: Sequence[CaseRow], show: str) -> list[CaseRow]:
    """Test cases first. In a split, the largest changes come first, or else the lowest scores."""
    order = {split: place for place, split in enumerate(dict.fromkeys(row.split for row in rows))}

    def rank(row: CaseRow) -> tuple[int, float]:
        lowest = row.own.score if row.own else 2
        return order[row.split], -abs(row.gain) if show in ("fixed", "broken") else lowest

    return sorted(filter(SHOWS[show], rows), key=rank)


# The run's own page, which has no filters.


@dataclass(frozen=True)
class Group:
    """The cases that went one way. `whole` open to their calls, and `brief` take a line each."""

    show: str
    counts: Counter[str]
    whole: list[CaseRow]
    brief: list[tuple[CaseRow, list[str]]]

    @property
    def left_out(self) -> int:
        return self.counts.total() - len(self.whole) - len(self.brief)


def groups_of(story: Story, best: Iteration, served: bool) -> Iterator[Group]:
    """A file has no other page to lead to, so it goes on to list every wrong case in brief."""
    rows = rows_of(story, best)
    for show in ("wrong", "fixed", "broken") if story.changed else ("wrong",):
        found = shown(rows, show)
        whole = list(_that_fit(story, best, found))
        rest = found[len(whole) :] if show == "wrong" and not served else []
        yield Group(show, Counter(row.split for row in found), whole, list(_in_brief(rest)))


def sides_of(story: Story, iteration: Iteration, row: CaseRow) -> list[tuple[Iteration, Outcome]]:
    ran = [(story.iterations[0], row.before), (iteration, row.own)]
    return [(each, story.outcome(each, row.case)) for each, mark in ran if mark]


def _that_fit(story: Story, best: Iteration, rows: Sequence[CaseRow]) -> Iterator[CaseRow]:
    size = 0
    for row in rows[:_MOST_CASES]:
        yield row
        texts = (text for _, each in sides_of(story, best, row) for text in _texts(each))
        size += sum(min(len(text), LONGEST_TEXT) for text in texts)
        if size > _MOST_CASE_CHARACTERS:
            return


def _texts(outcome: Outcome) -> Iterator[str]:
    yield from (outcome.rollout.case.text, outcome.rollout.text, outcome.grade.feedback)
    for _, call in shown_calls(outcome):
        yield from (message["content"] for message in shown_messages(call))
        yield from (call.reply.text, as_text(call.reply.tool_calls))


def _in_brief(rows: Sequence[CaseRow]) -> Iterator[tuple[CaseRow, list[str]]]:
    room = _MOST_BRIEF_CHARACTERS
    for row in rows:
        texts = [clipped(text, _BRIEF_TEXT) for text in row.texts]
        if (room := room - sum(map(len, texts)) - 200) < 0:  # A row's markup takes room too.
            return
        yield row, texts


# The dashboard's page of cases.


class Classes:
    """The labels that one evaluator expects of a case, and that it read in the answer."""

    def __init__(self, spec: Mapping[str, Any]) -> None:
        self.name, self.labels = spec["name"], sorted(spec["labels"])
        self._evaluator = (Label if spec["kind"] == "label" else MultiLabel)(labels=spec["labels"])

    def named(self, text: str) -> str:
        """A page spells out control characters, so a form may send a label back changed."""
        alike = (label for label in self.labels if visible(label) == visible(text))
        return text if text in self.labels else next(alike, text)

    def expected(self, row: CaseRow) -> Sequence[str]:
        if isinstance(self._evaluator, MultiLabel):
            return self._evaluator.wanted(row.case)
        if details := self._details(row):
            return [details["expected"]]  # Of several right labels, the one that was given.
        return self._evaluator.accepted(row.case)[:1]

    def predicted(self, row: CaseRow) -> Sequence[str]:
        if not (details := self._details(row)):
            return []
        given = details["given" if isinstance(self._evaluator, MultiLabel) else "predicted"]
        return [UNLABELLED] if given is None else [given] if isinstance(given, str) else given

    def _details(self, row: CaseRow) -> Mapping[str, Any]:
        return row.own.parts[self.name].details if row.own else {}


@dataclass(frozen=True)
class CaseSearch:
    """The cases of an iteration that pass some filters. With `shared`, that one ran them too."""

    story: Story
    iteration: Iteration
    show: str = "wrong"
    split: str = ""
    expected: str = ""
    predicted: str = ""
    text: str = ""
    evaluator: str = ""
    shared: Iteration | None = None

    def __post_init__(self) -> None:
        allowed = {
            "show": [*SHOWS],
            "split": [*self.story.cases],
            "evaluator": [each["name"] for each in self.story.label_evaluators],
        }
        for name, choices in allowed.items():
            if (value := getattr(self, name)) and value not in choices:
                remedy = f"choose from {', '.join(choices)}" if choices else "leave it out"
                raise InputError(f"The filter '{name}' cannot be {value!r}; {remedy}.")
        if (self.expected or self.predicted) and not self.classes:
            raise InputError("This run's answers are not labels; filter by text instead.")

    @cached_property
    def classes(self) -> Classes | None:
        specs = self.story.label_evaluators
        return next((Classes(each) for each in specs if self.evaluator in ("", each["name"])), None)

    @cached_property
    def rows(self) -> list[CaseRow]:
        return shown(self._passing, self.show)

    @property
    def counts(self) -> dict[str, int]:
        """How many each value of `show` would list, of those that mean something here."""
        idle = set() if self.iteration.number else {"fixed", "broken"}
        idle |= set() if self.story.doubted else {"doubted"}
        return {
            show: sum(map(fits, self._passing))
            for show, fits in SHOWS.items()
            if show == self.show or show not in idle
        }

    @property
    def not_run(self) -> int:
        return sum(row.own is None for row in self._passing)

    @cached_property
    def _passing(self) -> list[CaseRow]:
        rows, classes = rows_of(self.story, self.iteration), self.classes
        if self.split:
            rows = [row for row in rows if row.split == self.split]
        if self.shared:
            theirs = self.story.marks(self.shared)
            rows = [row for row in rows if row.own and row.case.id in theirs]
        if classes and self.expected:
            expected = classes.named(self.expected)
            rows = [row for row in rows if expected in classes.expected(row)]
        if classes and self.predicted:
            predicted = classes.named(self.predicted)
            rows = [row for row in rows if predicted in classes.predicted(row)]
        if text := _folded(self.text):
            rows = [row for row in rows if any(text in _folded(each) for each in row.texts)]
        return rows


def _folded(text: str) -> str:
    return " ".join(text.casefold().split())
