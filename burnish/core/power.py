"""What a test of a given size is likely to show."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from statistics import NormalDist

from burnish.core.text import count

_BROKEN = 0.03  # A better prompt still loses about this share of the cases.
TAIL = 0.025  # Each end of an interval may be wrong so often.
_POWER = 0.8
_DISCRETE = 2  # Cases that an exact test needs beyond the normal approximation.
# If every test case improves, the two-sided chance of that is 2 / 2**n: under 5% from six.
_FEWEST_WINS = 6
_ENOUGH = 30


def provable_errors(tail: float = TAIL) -> float:
    """The gain, in standard errors, whose interval clears zero four times in five."""
    return NormalDist().inv_cdf(_POWER) - NormalDist().inv_cdf(tail)


def independent_cases(groups: Sequence[Hashable]) -> float:
    """How many cases these are worth if the rows of a group fare alike (Kish's effective size)."""
    return len(groups) ** 2 / max(1, sum(size**2 for size in Counter(groups).values()))


def smallest_gain(groups: Sequence[Hashable]) -> float | None:
    """The gain in accuracy that is proved four times in five, given each test case's group."""
    if (size := independent_cases(groups)) < _FEWEST_WINS:
        return None
    reach = round(provable_errors(), 1)
    # The root of: size * gain**2 = reach**2 * (gain + 2 * _BROKEN - gain**2).
    half = reach**2 / (size + reach**2) / 2
    gain = half + math.sqrt(half**2 + 4 * half * _BROKEN) + _DISCRETE / size
    return math.ceil(100 * gain) / 100


def is_weak(groups: Sequence[Hashable]) -> bool:
    return independent_cases(groups) < _ENOUGH


def describe_power(groups: Sequence[Hashable]) -> str:
    """Such as "40 cases is likely to show ...", to follow "A test on"."""
    cases, units = count(len(groups), "case"), len(set(groups))
    cases += f" in {count(units, 'group')}" * (units < len(groups))
    if (gain := smallest_gain(groups)) is None:
        return f"{cases} is too small to prove any gain."
    return f"{cases} is likely to show a gain in accuracy of {100 * gain:.0f} points or more."
