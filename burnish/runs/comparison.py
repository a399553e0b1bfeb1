"""A stored comparison of two sides, as it stands with the labels that it has."""

import shlex
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from statistics import fmean
from typing import Any

from burnish.core import Case, Spend
from burnish.core.text import count
from burnish.data.groups import groups_of
from burnish.errors import InputError
from burnish.evals.gains import Differences, Interval, gain_interval, verdict_of
from burnish.runs.result import describe_dollars, describe_spend
from burnish.store import Store
from burnish.store.events import RowLabelled, SidesAnswered
from burnish.store.reader import RunView
from burnish.store.runs import Calls, RunRecord, Runs

USUAL_LABELS = 100
SKIPPED = "skipped"
_GAINS = {"a": -1.0, "equal": 0.0, "b": 1.0}
_SENTENCES = {
    "better": "B is better than A.",
    "as_good": "B is as good as A: any loss is under {margin:g}.",
    "worse": "B is worse than A.",
    "undecided": "These rows do not show which is better.",
}


class ComparedRows:
    """What both sides answered, and the `labels` by row, in the order in which they were given.

    `changes` counts every label that was ever given or taken back.
    """

    def __init__(self, store: Store, record: RunRecord) -> None:
        view = RunView(store, record)
        if not (answered := view.latest(SidesAnswered)):
            raise InputError(
                f"The comparison '{record.name}' has not finished (it is {record.status}); "
                f"`burnish resume {shlex.quote(record.name)}` finishes it."
            )
        self.answered, self.record = answered, record
        stored = Runs(store).cases(record)["test"]
        self.cases = [stored[place] for place in answered.places]
        self.labels: dict[int, str] = {}
        self.changes = 0
        for each in view.events(RowLabelled):
            self.add(each)

    def add(self, label: RowLabelled) -> None:
        """A corrected label keeps its place, and so its part in the planned look."""
        self.changes += 1
        if label.better:
            self.labels[label.row] = label.better
        else:
            self.labels.pop(label.row, None)

    @property
    def given(self) -> list[tuple[int, float]]:
        """B's gain on each row that has a label."""
        return [(row, _GAINS[each]) for row, each in self.labels.items() if each != SKIPPED]

    @property
    def waiting(self) -> int:
        return len(self.answered.waiting) - len(self.labels)

    @cached_property
    def from_the_data(self) -> set[int]:
        """The disagreements that needed no label. A row that a fault left unscored is not one."""
        differing = map(int, self.answered.differing)
        return {row for row in differing if None not in self.answered.scores[row]}

    @property
    def planned(self) -> int:
        """After how many labels the verdict is due."""
        wanted = self.record.spec["labels"]
        wanted = max(0, USUAL_LABELS - len(self.from_the_data)) if wanted is None else wanted
        return int(min(wanted, len(self.given) + self.waiting))

    @property
    def labels_at_the_look(self) -> int:
        """How many labels there were when the verdict fell due, counting skipped rows."""
        places = [n for n, each in enumerate(self.labels.values(), start=1) if each != SKIPPED]
        return max(places[: self.planned], default=0)

    @cached_property
    def groups(self) -> Sequence[Hashable] | None:
        """Without a column, rows with the same input: a model's one answer serves them all."""
        if column := self.record.spec["group"]:
            return groups_of(self.cases, column)
        return [case.text for case in self.cases] if any(self.answered.usage.values()) else None

    def measured(self, given: Sequence[tuple[int, float]]) -> tuple[float | None, Interval]:
        """B's gain and its interval, with these labels."""
        before = self.before_labels()
        return before.labelled(given).gain, gain_interval(before, given, self.planned)

    def before_labels(self) -> Differences:
        answered, ties = self.answered, set(self.answered.ties)
        scores = [(0.0, 0.0) if n in ties else (a, b) for n, (a, b) in enumerate(answered.scores)]
        differing = self.from_the_data.union(answered.waiting)
        disagree = [row in differing for row in range(len(scores))]
        return Differences.of(scores, disagree, answered.waiting, self.groups)


@dataclass(frozen=True)
class Difference:
    """A row on which the sides differ. `gain` is None while it has no label or score."""

    case: Case
    a: str
    b: str
    gain: float | None


class Comparison:
    """Two sides on the same rows. The `gain` is B's mean score less A's.

    `a` and `b` are None where rows without an expected output leave them unknown. `waiting` is how
    many rows are still to be offered for a label.
    """

    def __init__(self, store: Store, record: RunRecord) -> None:
        self._rows = rows = ComparedRows(store, record)
        self._spec = record.spec
        self.name: str = record.name
        self.margin: float | None = record.spec["margin"]
        self.spent: Spend = Calls(store, record.id).spend()
        self.cases: int = len(rows.cases)
        self.waiting: int = rows.waiting
        scored = [pair for pair in rows.answered.scores if None not in pair]
        known = bool(scored) and not (rows.answered.ties or rows.answered.waiting)
        self.a, self.b = (fmean(pair[n] or 0 for pair in scored) if known else None for n in (0, 1))
        gain, interval = rows.measured(rows.given)
        self.gain: float | None = gain
        self.gain_interval: tuple[float, float] = interval
        self._all_zero = known and not any(map(any, scored))
        self.verdict: str = verdict_of(self.gain_interval, None if self._all_zero else self.margin)

    @cached_property
    def differences(self) -> list[Difference]:
        """In the order of the data."""
        answered, given, found = self._rows.answered, dict(self._rows.given), []
        for key, (a, b) in answered.differing.items():
            before, after = answered.scores[row := int(key)]
            gain = given.get(row) if before is None or after is None else after - before
            found.append(Difference(self._rows.cases[row], a, b, gain))
        return found

    @property
    def sides(self) -> dict[str, dict[str, Any]]:
        """What each is, and the mean calls, tokens, cost and latency of one of its answers."""
        usage = self._rows.answered.usage
        blank = dict.fromkeys(("calls", "tokens", "cost", "latency"))
        return {
            name: {"side": side["said"], "model": side["model"], **(usage[name] or blank)}
            for name, side in self._spec["sides"].items()
        }

    @property
    def notes(self) -> list[str]:
        return [*self._caveats(), *next_step(self)]

    def _caveats(self) -> Iterator[str]:
        rows = self._rows
        skipped = len(rows.labels) - len(rows.given)
        yield from (*self._spec["notes"], *rows.answered.notes)
        if self._spec["judged"]:
            yield "The scores are a judge's, so the verdict is only as good as that judge."
        if self._all_zero:
            yield (
                "Both sides score zero on every row, which shows nothing. Check the expected "
                "outputs and the evaluators."
            )
        if rows.from_the_data and (self.waiting or skipped):
            yield (
                f"Of the rows that differ, {len(rows.from_the_data):,} came with an expected "
                "output, and are taken for a random sample. If they were chosen for how a side "
                "answered, the verdict does not hold: compare again with --expected none."
            )
        if skipped:
            yield f"The gain leaves out {count(skipped, 'skipped row')}, taken to be like the rest."

    @property
    def headline(self) -> str:
        return _SENTENCES[self.verdict].format(margin=self.margin or 0)

    def figures(self) -> list[str]:
        low, high = self.gain_interval
        both = "Compared" if self.a is None else f"Mean score: {self.a:.3f} -> {self.b:.3f}"
        gain = "unknown" if self.gain is None else f"{self.gain:+.3f}"
        groups = len(set(self._rows.groups or ())) or self.cases
        rows = count(self.cases, "row") + (f" in {groups:,} groups" if groups < self.cases else "")
        gains = [each.gain for each in self.differences if each.gain is not None]
        won, lost = sum(each > 0 for each in gains), sum(each < 0 for each in gains)
        tally = f"B is better on {won:,}, A on {lost:,}, neither on {gains.count(0):,}"
        parts = [tally] * bool(gains) + [f"{self.waiting:,} without a label"] * bool(self.waiting)
        lines = [
            f"{both} on {rows}; gain {gain}, 95% interval {low:+.3f} to {high:+.3f}.",
            f"They differ on {len(self.differences):,}{': ' * bool(parts)}{'; '.join(parts)}.",
            *(f"{name.upper()}: {_described(side)}" for name, side in self.sides.items()),
        ]
        return [*lines, f"Spent: {describe_spend(self.spent)}."] if self.spent.calls else lines

    def to_dict(self, *, differences: bool = True) -> dict[str, Any]:
        labels = {"given": len(self._rows.given), "planned": self._rows.planned}
        document = {
            "name": self.name,
            "verdict": self.verdict,
            "cases": self.cases,
            "a": self.a,
            "b": self.b,
            "gain": self.gain,
            "gain_interval": list(self.gain_interval),
            "margin": self.margin,
            "judged": self._spec["judged"],
            "labels": labels | {"waiting": self.waiting},
            "sides": self.sides,
            "spent": asdict(self.spent),
            "notes": self.notes,
        }
        if differences:
            document["differences"] = [
                {"inputs": row.case.inputs, "expected": row.case.expected}
                | {"a": row.a, "b": row.b, "gain": row.gain}
                for row in self.differences
            ]
        return document

    def __str__(self) -> str:
        headline = f"{self.name}: {self.verdict}. {self.headline}"
        return "\n".join([headline, *self.figures(), *self.notes])

    def __repr__(self) -> str:
        return f"<Comparison {self.name!r}: {self.verdict}>"


def next_step(found: Comparison) -> Iterator[str]:
    """The note that sends a reader to `burnish label`, if labels could still decide."""
    command = f"`burnish label {shlex.quote(found.name)}`"
    left = found._rows.planned - len(found._rows.given)
    if found.verdict == "undecided" and left > 0:
        yield f"The verdict is due after {count(left, 'more label')}; {command} asks for them."
    elif found.verdict == "undecided" and found.waiting:
        yield f"{command} goes on, but past the plan a verdict takes several times the labels."


def brought_up_to_date(store: Store, record: RunRecord) -> Comparison:
    """The comparison as it stands, with its figures stored for lists of runs."""
    comparison = Comparison(store, record)
    Runs(store).finish(record, comparison.to_dict(differences=False))
    return comparison


def _described(side: Mapping[str, Any]) -> str:
    said = f"{side['side']} on {side['model']}" if side["model"] else str(side["side"])
    if side["calls"] is None:
        return said
    price = f", {describe_dollars(1000 * side['cost'])} per 1,000" if side["cost"] else ""
    return f"{said}; {side['tokens']:,.0f} tokens and {side['latency']:.2f} s an answer{price}"
