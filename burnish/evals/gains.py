"""The mean gain of one side over another, from rows of which only some may have a label.

Where two sides agree, the gain is zero whatever the truth. So labelling a random share of the
disagreements tells as much as scoring that share of all the rows, and the rest follows from that.

- The interval is the score interval for paired proportions (Tango, 1998), with the likelihood
  taken over whatever differences were seen, so that it serves graded scores too.
- Groups shrink the rows to an effective number (Korn and Graubard, 1998).
- One look is planned, after a fixed number of labels, and has nine tenths of the risk of error.
  All other looks share the last tenth, by a normal mixture boundary (Robbins, 1970).

benchmarks/comparisons.py measures the power and the coverage.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from burnish.core.power import TAIL, provable_errors
from burnish.evals.base import Matrix

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Verdict = Literal["better", "as_good", "worse", "undecided"]
Interval = tuple[float, float]

_PLANNED_SHARE = 0.9
_MIXTURE_LABELS = 15  # The boundary is tightest at about fifteen times as many labels.
_UNSEEN = 1e-9  # The weight of a total loss that has not been seen, but could be.


@dataclass(frozen=True)
class Differences:
    """B's score less A's on each row, as the `least` and the `most` that it can be.

    The two differ where a side went unscored. A row is `open` if it waits for a label.
    """

    least: Matrix
    most: Matrix
    disagree: "NDArray[np.bool_]"
    open: "NDArray[np.bool_]"
    groups: Matrix

    @classmethod
    def of(
        cls,
        scores: Sequence[tuple[float | None, float | None]],
        disagree: Sequence[bool] | None = None,
        waiting: Sequence[int] = (),
        groups: Sequence[Hashable] | None = None,
    ) -> "Differences":
        """From each row's two scores, and the places of the rows that wait for a label."""
        import numpy as np

        a, b = np.array(scores, dtype=float).reshape(-1, 2).T
        places: dict[Hashable, int] = {}
        units = [places.setdefault(each, len(places)) for each in groups or ()]
        return cls(
            np.nan_to_num(b, nan=0) - np.nan_to_num(a, nan=1),
            np.nan_to_num(b, nan=1) - np.nan_to_num(a, nan=0),
            np.array(a != b if disagree is None else disagree, dtype=bool),
            np.isin(np.arange(len(a)), waiting),
            np.array(units or np.arange(len(a))),
        )

    def labelled(self, labels: Sequence[tuple[int, float]]) -> "Differences":
        """With the gain on each of these rows settled."""
        least, most, still = self.least.copy(), self.most.copy(), self.open.copy()
        places, gains = [place for place, _ in labels], [gain for _, gain in labels]
        least[places], most[places], still[places] = gains, gains, False
        return Differences(least, most, self.disagree, still, self.groups)

    @property
    def weights(self) -> Matrix:
        """Agreeing rows are thinned by the share of the disagreements that have a label."""
        import numpy as np

        share = 1 - self.open.sum() / max(1, self.disagree.sum())
        return np.where(self.disagree, ~self.open, share).astype(float)

    @property
    def gain(self) -> float | None:
        """The estimate, from the rows that both sides were scored on."""
        weights = self.weights * (self.least == self.most)
        return float(weights @ self.least / weights.sum()) if weights.sum() else None


def gain_interval(
    rows: Differences, labels: Sequence[tuple[int, float]] = (), planned: int = 0
) -> Interval:
    """A 95% interval that holds however often it is looked at as the labels come in.

    `labels` gives the place and the gain of rows that waited, in the order of labelling, and
    `planned` is how many of them were decided on beforehand.
    """
    import numpy as np
    from scipy.special import ndtri

    if not rows.open.any():
        return _interval(rows, rows.weights, -ndtri(TAIL))
    now, once = rows.labelled(labels), -ndtri(_PLANNED_SHARE * TAIL)
    if len(labels) < planned:
        # The open rows could go either way, so this lies around the interval that is to come.
        fixed = _interval(now, np.ones(len(now.open)), once)
    else:
        then = rows.labelled(labels[:planned])
        fixed = _interval(then, then.weights, once)
    running = _interval(now, now.weights, _boundary(int((now.disagree & ~now.open).sum())))
    low, high = max(fixed[0], running[0]), min(fixed[1], running[1])
    return (low, high) if low <= (now.gain or 0.0) <= high else running


def verdict_of(interval: Interval, margin: float | None = None) -> Verdict:
    low, high = interval
    if low > 0:
        return "better"
    if margin is not None and low > -margin:
        return "as_good"
    return "worse" if high < 0 else "undecided"


def labels_needed(wins: float, losses: float, disagreements: float) -> int | None:
    """How many labelled disagreements would show, four times in five, a gain like this one."""
    if wins == losses:
        return None
    reach = provable_errors(_PLANNED_SHARE * TAIL)
    return math.ceil(reach**2 * (wins + losses) * disagreements / (wins - losses) ** 2)


def _boundary(labels: int) -> float:
    """How many standard errors a mean never strays by, but with the unplanned looks' risk."""
    grown, risk = 1 + max(1, labels) / _MIXTURE_LABELS, 2 * (1 - _PLANNED_SHARE) * TAIL
    return math.sqrt(grown / (grown - 1) * math.log(grown / risk**2))


def _interval(rows: Differences, weights: Matrix, reach: float) -> Interval:
    if not weights.any():
        return -1.0, 1.0
    low = _lower_end(rows.least, weights, rows.groups, reach)
    return low, -_lower_end(-rows.most, weights, rows.groups, reach)


def _lower_end(gains: Matrix, weights: Matrix, groups: Matrix, reach: float) -> float:
    """The least mean from which the one seen lies `reach` standard errors away.

    The standard error is that of the likeliest distribution with such a mean. Those are the seen
    one with each value's weight divided by 1 + t * value, for t from 0 to 1.
    """
    import numpy as np
    from scipy.optimize import brentq

    values, places = np.unique(np.append(gains, -1.0), return_inverse=True)
    counts = np.bincount(places, np.append(weights, _UNSEEN))
    mean = counts @ values / counts.sum()
    size = weights.sum() / _design_effect(gains, weights, groups, reach)

    def moments(tilt: float) -> tuple[float, float]:
        shares = counts / (1 + values - math.exp(-tilt) * values)
        centre = shares @ values / shares.sum()
        return centre, shares @ (values - centre) ** 2 / shares.sum()

    def excess(tilt: float) -> float:
        centre, variance = moments(tilt)
        return float(size * (mean - centre) ** 2 - reach**2 * variance)

    furthest = 60.0
    if excess(furthest) <= 0 or excess(0) >= 0:
        return -1.0
    return float(moments(brentq(excess, 0, furthest, xtol=1e-9))[0])


def _design_effect(gains: Matrix, weights: Matrix, groups: Matrix, reach: float) -> float:
    """How many related rows are worth one that stands alone."""
    import numpy as np
    from scipy.special import ndtr, stdtrit

    if groups.max() + 1 == len(groups):
        return 1.0
    sizes, total = np.bincount(groups, weights), weights.sum()
    if np.count_nonzero(sizes) < 2:
        return math.inf
    off = weights * (gains - weights @ gains / total)
    jackknife = (np.bincount(groups, off) / (1 - sizes / total)) ** 2
    # The rows may hide a group that is lost whole, so imagine one of the size that a row's has.
    usual = sizes @ sizes / total
    effect = (jackknife.sum() + usual**2) / (off @ off + usual)
    freedom = max(1.0, total / usual - 1)
    return float(max(1.0, effect * (stdtrit(freedom, ndtr(reach)) / reach) ** 2))
