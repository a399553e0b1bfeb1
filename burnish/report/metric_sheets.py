"""Each task's own figures, for the start and for another iteration, split by split."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from burnish.core import Score
from burnish.evals import Label, MultiLabel
from burnish.evals.agents import Turns
from burnish.evals.structured import field_metrics
from burnish.report.story import Story
from burnish.store.events import HeldOut
from burnish.store.reader import Iteration, Mark

Metrics = dict[str, Any]

_MOST_CLASSES = 120
MEASURES: dict[str, Callable[[Sequence[Score]], Metrics]] = {
    "label": Label().metrics,
    "multilabel": MultiLabel().metrics,
    "structured": field_metrics,
    "turns": Turns().metrics,
}


@dataclass(frozen=True)
class Sheet:
    """The marks of one iteration in a split, or of two on the same cases, by each side's name."""

    split: str
    iterations: Sequence[Iteration]
    sides: Mapping[str, Sequence[Mark]]
    unscored: int

    @property
    def cases(self) -> int:
        return max(map(len, self.sides.values()))

    def means(self, name: str) -> list[float | None]:
        return [fmean(values) if values else None for values in self._values(name)]

    def scored(self, name: str) -> list[int]:
        """An evaluator with no weight may have left some of the cases unscored."""
        return [*map(len, self._values(name))]

    def measure(self, evaluator: Mapping[str, Any]) -> list[Metrics]:
        """Each side's metrics, given the spec of an evaluator of a kind in `MEASURES`."""
        measure, unscored = MEASURES[evaluator["kind"]], [Score(None)] * self.unscored
        return [measure(side + unscored) for side in self._scores(evaluator["name"])]

    def filters(self, side: int, evaluator: str) -> dict[str, Any]:
        """What the page of cases is asked for, to list those that one side's figures rest on."""
        own = self.iterations[side]
        shared = next((each.number for each in self.iterations if each is not own), None)
        where = {"iteration": own.number, "split": self.split, "evaluator": evaluator}
        return where | {"shared": shared}

    def _values(self, name: str) -> list[list[float]]:
        return [[s.value for s in side if s.value is not None] for side in self._scores(name)]

    def _scores(self, name: str) -> list[list[Score]]:
        return [[each.parts[name] for each in side] for side in self.sides.values()]


@dataclass(frozen=True)
class Matrix:
    """A confusion matrix, whose last column is for no usable label.

    Each cell is (row, column, count, share of its row).
    """

    labels: list[str]
    cells: list[tuple[int, int, int, float]]


def sheets(story: Story, subject: Iteration, split: str) -> Iterator[Sheet]:
    """The start and the subject on the cases that they share, if any, then each on all its own."""
    start = story.iterations[0]
    for ones in ([start, subject], [subject], [start]) if subject.number else ([start],):
        marks = {story.name_of(each): story.marks(each) for each in ones}
        ids = [case.id for case in story.splits[split]]
        for found in marks.values():
            ids = [id for id in ids if id in found]
        if ids or len(ones) == 1:
            sides = {name: [found[id] for id in ids] for name, found in marks.items()}
            yield Sheet(split, ones, sides, _unscored(story, split, len(ids)))


def each_of(sides: Sequence[Metrics], key: str, default: Any = None) -> list[Any]:
    return [side.get(key, default) for side in sides]


def by_key(sides: Sequence[Metrics], name: str, default: Any) -> dict[str, list[Any]]:
    """A metric that is itself a table, as a row for each key that any side has."""
    tables = each_of(sides, name)
    return {key: each_of(tables, key, default) for key in sorted(set().union(*tables))}


def weakest_classes(metrics: Metrics) -> list[str]:
    table = metrics["per_class"]
    ranked = sorted(table, key=lambda label: (not table[label]["support"], table[label]["f1"]))
    return ranked[:_MOST_CLASSES]


def matrices(sides: Sequence[Metrics]) -> list[Matrix]:
    """All get the same labels, so that they can be laid side by side."""
    everything = dict.fromkeys([*weakest_classes(sides[-1]), *sides[0]["per_class"]])
    labels = sorted(list(everything)[:_MOST_CLASSES])
    return [_matrix(labels, side["confusion"]) for side in sides]


def _matrix(labels: list[str], confusion: Metrics) -> Matrix:
    places = {label: place for place, label in enumerate(labels)}
    columns = [*map(places.get, confusion["rows"]), len(labels)]
    cells = [
        (places[label], column, number, number / sum(counts))
        for label, counts in zip(confusion["rows"], confusion["counts"], strict=True)
        for column, number in zip(columns, counts, strict=True)
        if number and label in places and column is not None
    ]
    return Matrix(labels, cells)


def _unscored(story: Story, split: str, scored: int) -> int:
    """Only of a finished test is it known that a case with no score was tried."""
    if split != "test" or not story.record.result:
        return 0
    afforded = story.latest(HeldOut)
    tried = {case.id for case in story.cases["test"][: afforded.cases if afforded else None]}
    return max(0, len(tried) - scored)
