"""Whether one candidate is really better than another on the same cases.

The interval is a jackknife t interval for the gain, smoothed with one imagined win and one
imagined loss; for right-or-wrong scores that is close to Bonett and Price's interval. It may
exclude zero only if a paired permutation test agrees, and that test holds at any size and for
any aggregate. Related cases are left out and swapped together, as one.
benchmarks/verdict.py measures the interval and the test.
"""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

from burnish.core import Case, Grade
from burnish.core.power import TAIL, independent_cases
from burnish.evals.base import Matrix
from burnish.evals.scorecard import Scorecard

_ENUMERATED = 12
_BATCHES, _BATCH = 8, 500


@dataclass(frozen=True)
class PairedScores:
    """Two candidates' aggregates, and a 95% interval for the gain.

    Only cases that both were scored on count. With none, both figures are 0 and the interval is
    the whole range.
    """

    cases: int
    baseline: float
    best: float
    interval: tuple[float, float]


def compare(
    scorecard: Scorecard,
    baseline_grades: Sequence[Grade],
    best_grades: Sequence[Grade],
    groups: Sequence[Hashable] | None = None,
) -> PairedScores:
    """The lists hold the same cases in the same order. The result is always the same."""
    rows = zip(baseline_grades, best_grades, groups or range(len(best_grades)), strict=True)
    pairs = [(old, new, group) for old, new, group in rows if None not in (old.value, new.value)]
    before, after = [old for old, _, _ in pairs], [new for _, new, _ in pairs]
    places: dict[Hashable, int] = {}
    units = [places.setdefault(group, len(places)) for _, _, group in pairs]
    baseline, best = scorecard.aggregate(before) or 0.0, scorecard.aggregate(after) or 0.0
    if len(places) < 2:
        return PairedScores(len(pairs), baseline, best, (-1.0, 1.0))
    paired, gain = _Paired(scorecard, before, after, units), best - baseline
    reach = max(abs((new.value or 0) - (old.value or 0)) for old, new, _ in pairs)
    # A few cases can show only small wins and hide a rare total failure, so imagine one.
    imagined = [max(reach, 1 - baseline), -max(reach, baseline)]
    low, high = _interval(gain, paired.gains_without_each(), imagined, independent_cases(units))
    if (low > 0 or high < 0) and paired.chance_of(gain) > TAIL:
        low, high = min(low, 0.0), max(high, 0.0)
    return PairedScores(len(pairs), baseline, best, (low, high))


def compare_unscored_too(
    scorecard: Scorecard,
    cases: Sequence[Case],
    baseline_grades: Sequence[Grade],
    best_grades: Sequence[Grade],
    groups: Sequence[Hashable] | None = None,
) -> PairedScores:
    """As `compare`, with an interval that holds whatever the missing scores would have been.

    A case may go unscored because of the very reply that would have lost it, so leaving it out
    could favour a side. The interval reaches from the least favourable reading to the most.
    """
    found = compare(scorecard, baseline_grades, best_grades, groups)
    if found.cases == len(cases):
        return found
    sides = (baseline_grades, best_grades)
    right = [_read_as_right(scorecard, cases, side) for side in sides]
    wrong = [_read_as_wrong(scorecard, cases, side) for side in sides]
    low = compare(scorecard, right[0], wrong[1], groups).interval[0]
    high = compare(scorecard, wrong[0], right[1], groups).interval[1]
    return replace(found, interval=(min(low, found.interval[0]), max(high, found.interval[1])))


def _read_as_right(
    scorecard: Scorecard, cases: Sequence[Case], grades: Sequence[Grade]
) -> list[Grade]:
    return [
        Grade(1.0, "", {each.name: each.flawless(case) for each in scorecard.evaluators})
        if grade.value is None
        else grade
        for case, grade in zip(cases, grades, strict=True)
    ]


def _read_as_wrong(
    scorecard: Scorecard, cases: Sequence[Case], grades: Sequence[Grade]
) -> list[Grade]:
    """Each missing score is the wrong answer that costs most, as a rare class's label may."""
    read = list(grades)
    for place in [place for place, grade in enumerate(grades) if grade.value is None]:
        parts = {}
        for each in scorecard.evaluators:
            known = [grade.parts[each.name] for grade in read if grade.value is not None]
            wrong = each.wrong_answers(cases[place])
            costs = [each.aggregate([*known, score]) or 0.0 for score in wrong]
            parts[each.name] = wrong[costs.index(min(costs))]
        read[place] = Grade(0.0, "", parts)
    return read


class _Paired:
    """Both sides' tallies by unit, from which the gain on any rearrangement of those is a sum."""

    def __init__(
        self, scorecard: Scorecard, before: list[Grade], after: list[Grade], units: list[int]
    ) -> None:
        import numpy as np

        counted = [each for each in scorecard.evaluators if each.weight]
        tallies = [e.tally([grade.parts[e.name] for grade in before + after]) for e in counted]
        by_case, size = np.hstack([rows for rows, _ in tallies]), max(units) + 1
        by_unit = np.zeros((2 * size, by_case.shape[1]))
        np.add.at(by_unit, [*units, *(size + unit for unit in units)], by_case)
        self._before, self._after = np.vsplit(by_unit, 2)
        self._edges = np.cumsum([rows.shape[1] for rows, _ in tallies])[:-1]
        self._reducers = [reducer for _, reducer in tallies]
        self._weights = [each.weight for each in counted]

    def _aggregates(self, sums: Matrix) -> Matrix:
        import numpy as np

        blocks = zip(self._reducers, np.hsplit(sums, self._edges), strict=True)
        figures = [reducer(block) for reducer, block in blocks]
        return np.asarray(np.average(figures, axis=0, weights=self._weights))

    def gains_without_each(self) -> Matrix:
        before, after = (rows.sum(axis=0) - rows for rows in (self._before, self._after))
        return self._aggregates(after) - self._aggregates(before)

    def chance_of(self, gain: float) -> float:
        """How often swapping sides at random, unit by unit, goes as far in the same direction."""
        changes = self._after - self._before
        changes = changes[changes.any(axis=1)]
        before, after = self._before.sum(axis=0), self._after.sum(axis=0)
        as_far = tried = 0
        for swaps in _swaps(len(changes)):
            moved = swaps @ changes
            gains = self._aggregates(after - moved) - self._aggregates(before + moved)
            as_far += int(((gains if gain > 0 else -gains) >= abs(gain) - 1e-12).sum())
            tried += len(swaps)
        return as_far / tried


def _swaps(cases: int) -> Iterator[Matrix]:
    """Every choice of cases to swap, or the choice of none and a sample of the rest."""
    import numpy as np

    if cases <= _ENUMERATED:
        yield np.array(list(product((0.0, 1.0), repeat=cases)))
        return
    yield np.zeros((1, cases))
    random = np.random.default_rng(0)
    for _ in range(_BATCHES):
        yield random.integers(2, size=(_BATCH, cases)).astype(float)


def _interval(
    gain: float, without_each: Matrix, imagined: list[float], worth: float
) -> tuple[float, float]:
    """Unequal units are `worth` fewer equal ones, and an imagined one is as large as those."""
    import numpy as np
    from scipy.special import stdtrit

    cases = len(without_each)
    seen = gain + (cases - 1) * (without_each.mean() - without_each)
    shares = np.append(seen, gain + (np.array(imagined) - gain) * cases / worth)
    centre = float(shares.mean())
    margin = float(stdtrit(worth + 1, 1 - TAIL) * shares.std() / np.sqrt(cases + 2))
    return max(-1.0, min(centre - margin, gain)), min(1.0, max(centre + margin, gain))
