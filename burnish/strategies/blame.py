"""Choosing which of a program's prompts to rewrite. No model is asked, so a weak one costs nothing.

The traces say where failures begin, and the run's history says whose rewrites have helped.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from burnish.core import Call, Candidate, Outcome, Prompt, as_text
from burnish.strategies.failures import PERFECT
from burnish.strategies.racing import compare
from burnish.strategies.search import Search
from burnish.strategies.suspicion import Suspicion

_TRACES = 40
_TRIES = 8  # Older rewrites say little: a prompt that was at fault may have been mended since.
_HOPE = 0.3  # The share of its failures that a first rewrite is expected to mend.
_BYSTANDER = 0.1
_SHARPNESS = 3
_REMEMBERED = 200  # Candidates; more would make every rewrite slower as a run goes on.


async def blame(search: Search, parent: Candidate, failures: Sequence[Outcome], salt: str) -> str:
    """The name of the prompt to rewrite for these failures of the parent."""
    if len(parent.prompts) == 1:
        return next(iter(parent.prompts))
    suspected = _suspected(search, parent, failures) or dict.fromkeys(parent.prompts, 1.0)
    names, promise = sorted(suspected), _promise(search)
    weights = [(suspected[name] * promise.get(name, _HOPE)) ** _SHARPNESS for name in names]
    name = search.rng("blame", salt).choices(names, weights)[0]
    await search.log("blamed", prompt=name, round=search.round, salt=salt)
    return name


def concerning(name: str, failures: Sequence[Outcome]) -> Sequence[Outcome]:
    """The failures in which this prompt took part; it can learn nothing from the others."""
    own = [each for each in failures if any(name in call.prompts for call in each.rollout.calls)]
    return own or failures


def _suspected(search: Search, parent: Candidate, failures: Sequence[Outcome]) -> dict[str, float]:
    known = search.outcomes(parent)
    seen = [known[id] for id in sorted(known)]
    good = [each for each in seen if (each.grade.value or 0) >= PERFECT]
    bad = [each for each in seen if (each.grade.value or 0) < PERFECT]
    suspicion, total = Suspicion(good[:_TRACES], bad[:_TRACES]), defaultdict[str, float](float)
    for failure in failures:
        shares = suspicion.shares(failure.rollout)
        for call, share in zip(failure.rollout.calls, shares, strict=True):
            for name, part in _parts(call, failure, parent.prompts).items():
                total[name] += max(share, 0.01) * part
    return total


def _parts(call: Call, failure: Outcome, prompts: Mapping[str, Prompt]) -> dict[str, float]:
    """A call's blame, shared among its prompts. A tool takes part if it was used or wanted."""
    used = [use["name"] for use in call.reply.tool_calls]
    told = as_text([used, failure.rollout.case.expected, failure.grade.feedback])
    parts = {
        name: _BYSTANDER if prompts[name].role == "tool" and name.split(":")[-1] not in told else 1
        for name in call.prompts
        if name in prompts
    }
    return {name: part / max(1, sum(parts.values())) for name, part in parts.items()}


def _promise(search: Search) -> dict[str, float]:
    """For each prompt, the share of the failures shown that its recent rewrites have mended."""
    earlier = [each for each in search.events("blamed") if each["round"] < search.round]
    # A round that was resumed has logged its choices twice.
    tries = Counter({(each["round"], each["salt"]): each["prompt"] for each in earlier}.values())
    gains = _gains(search)
    promise = {}
    for name, count in tries.items():
        recent = gains[name][-_TRIES:]
        # A rewrite that the guard turned away never became a candidate, and mended nothing.
        wasted = max(0, count - len(gains[name]))
        promise[name] = (_HOPE + sum(recent)) / (1 + min(_TRIES, len(recent) + wasted))
    return promise


def _gains(search: Search) -> dict[str, list[float]]:
    train, gains = {case.id: case for case in search.train}, defaultdict(list)
    for child in list(search.candidates.values())[-_REMEMBERED:]:
        if "blamed" in child.notes and search.status(child) != "pending":
            shown = [train[id] for id in child.notes["shown"]]
            gain = compare(search, child, search.candidates[child.parents[0]], shown).gain
            gains[child.notes["blamed"]].append(min(1.0, max(0.0, gain)))
    return gains
