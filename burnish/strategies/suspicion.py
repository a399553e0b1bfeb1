"""Where in a failed rollout things first went wrong, judged from the traces alone."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from burnish.core import Call, Outcome, Rollout, as_text

_SURE = 0.85
_COMPARED = 12
_COPIED = "<copied>"


def _words(text: str) -> frozenset[str]:
    return frozenset(re.findall(r"\w+", text.casefold()))


@dataclass(frozen=True, eq=False)
class _Step:
    rollout: Rollout
    call: Call

    @cached_property
    def expected(self) -> frozenset[str]:
        return _words(as_text(self.rollout.case.expected))

    @cached_property
    def given(self) -> frozenset[str]:
        """The data that it was sent, without its instructions where they can be told apart."""
        turns = [turn["content"] for turn in self.call.messages if turn["role"] != "system"]
        return _words(" ".join(map(as_text, self.call.inputs.values() or turns)))

    @cached_property
    def said(self) -> frozenset[str]:
        uses = [[use["name"], use["args"]] for use in self.call.reply.tool_calls]
        return _words(f"{self.call.reply.text} {as_text(uses)}")

    @cached_property
    def shape(self) -> frozenset[str]:
        return frozenset(_COPIED if word in self.given else word for word in self.said)


class Suspicion:
    """A sign counts against a call only as far as its node shows it less when all goes well."""

    def __init__(self, successes: Sequence[Outcome], failures: Sequence[Outcome]) -> None:
        self._good, self._bad = _by_node(successes), _by_node(failures)
        self._usual: dict[tuple[str, str], float] = {}

    def shares(self, rollout: Rollout) -> list[float]:
        """One unit of blame, shared among the calls. A call after a bad one has an excuse."""
        steps, left, shares = [_Step(rollout, call) for call in rollout.calls], 1.0, []
        for step in steps:
            last = step is steps[-1]
            shares.append(
                left * _SURE * (1.0 if last and rollout.error else self._sign(step, last))
            )
            left -= shares[-1]
        # A call that only handed on the answer that it was given did not choose it.
        answer = _words(rollout.text)
        weights = [0.3 if answer and answer <= step.given & step.said else 1.0 for step in steps]
        return [s + left * w / sum(weights) for s, w in zip(shares, weights, strict=True)]

    def _sign(self, step: _Step, last: bool) -> float:
        signs: list[Callable[[_Step], float]] = [_broke, _lost_the_answer]
        if not last:  # The last reply is wrong in any failure, whoever caused it.
            signs += [self._unlike_its_class, self._oddly_shaped, self._never_varies]
        return max(self._excess(sign, step) for sign in signs)

    def _excess(self, sign: Callable[[_Step], float], step: _Step) -> float:
        key = sign.__name__, step.call.node
        if key not in self._usual:
            good = self._good[step.call.node][:_COMPARED]
            self._usual[key] = fmean(map(sign, good)) if good else 0.0
        return min(1.0, 2 * max(0.0, sign(step) - self._usual[key])) * (1 - self._usual[key] ** 4)

    def _others(self, step: _Step) -> list[_Step]:
        return [each for each in self._good[step.call.node] if each.rollout is not step.rollout]

    def _unlike_its_class(self, step: _Step) -> float:
        alike = [each for each in self._others(step) if each.expected == step.expected]
        distances = (_distance(step.said, each.said) for each in alike)
        # With nothing to compare it with, it is as unlike as the node's replies usually are.
        return min(distances, default=self._usual.get(("_unlike_its_class", step.call.node), 0.5))

    def _oddly_shaped(self, step: _Step) -> float:
        return min((_distance(step.shape, each.shape) for each in self._others(step)), default=0.0)

    def _never_varies(self, step: _Step) -> float:
        """Nothing has gone right, and the node says the same whatever the answer should be."""
        steps = self._bad[step.call.node]
        if self._good[step.call.node] or len({each.expected for each in steps}) < 2:
            return 0.0
        same = Counter(each.said for each in steps)[step.said]
        return 0.4 if same > 0.8 * len(steps) else 0.0


def _by_node(outcomes: Sequence[Outcome]) -> dict[str, list[_Step]]:
    steps = defaultdict(list)
    for outcome in outcomes:
        for call in outcome.rollout.calls:
            steps[call.node].append(_Step(outcome.rollout, call))
    return steps


def _broke(step: _Step) -> float:
    return float(step.call.reply.cut_off or not step.said)


def _lost_the_answer(step: _Step) -> float:
    return float(
        bool(step.expected) and step.expected <= step.given and not step.expected <= step.said
    )


def _distance(ours: frozenset[str], theirs: frozenset[str]) -> float:
    return len(ours ^ theirs) / max(1, len(ours | theirs))
