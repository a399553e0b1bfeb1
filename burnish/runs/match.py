"""The match: whether the winner on the target is as good as a strong model, and at what cost."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from functools import partial
from statistics import fmean
from typing import Any

from burnish.core import Candidate, Case, Outcome, Rollout
from burnish.core.rollout import Footprint
from burnish.errors import RunError
from burnish.evals.gains import Differences, gain_interval, verdict_of
from burnish.models.parameters import with_cap
from burnish.rollouts.faults import BudgetExhausted, Unscored
from burnish.rollouts.meter import Charge
from burnish.rollouts.program import RolloutContext
from burnish.runs.roles import THINKING_TOKENS
from burnish.runs.run import Run
from burnish.store.events import LeftUnscored, Matched
from burnish.store.runs import Calls

_MORE_ROOM = "--param match.max_tokens=N gives it room"


async def try_the_strong_model(run: Run) -> None:
    """One call shows that it works, and what a case takes. A resume finds the answer stored."""
    roles = run.experiment.roles
    if "match" not in roles.models or run.history.latest(Matched):
        return
    usual = fmean([len(case.text) for case in run.test_cases] or [0])
    case = min(run.splits["validation"], key=lambda case: abs(len(case.text) - usual))
    try:
        rollout = await run.runner.probe(partial(_answer, run), case)
        if _starved(rollout) and "match" in roles.capped:
            run.runner.endpoints.roles["match"] = with_cap(roles.models["match"], THINKING_TOKENS)
            rollout = await run.runner.probe(partial(_answer, run), case)
    except BudgetExhausted:
        return
    except Unscored as error:
        raise RunError(f"The model of --match failed its first call. {error}") from None
    if not rollout.calls:
        raise RunError(f"The model of --match failed its first call. {rollout.error}")
    if _starved(rollout):
        raise RunError(f"The model of --match was cut off before it answered; {_MORE_ROOM}.")
    reply = rollout.calls[0].reply
    run.match_charge = Charge(reply.input_tokens + reply.output_tokens, reply.cost)


async def score_match(run: Run, winner: Candidate) -> None:
    """The strong model answers the test cases that the budget reached."""
    if "match" not in run.experiment.roles.models or run.history.latest(Matched):
        return
    unreached = left.unreached if (left := run.history.latest(LeftUnscored)) else ()
    cases = [case for case in run.test_cases if case.id not in unreached]
    strong: dict[str, Outcome] = {}
    for _ in range(2):  # The second pass takes up cases that a fault left unscored.
        todo = [c for c in cases if c.id not in strong or strong[c.id].grade.value is None]
        for outcome in await run.runner.run_work(partial(_answer, run), todo):
            earlier = strong.get(outcome.rollout.case.id)
            strong[outcome.rollout.case.id] = (
                earlier if earlier and outcome.grade.denied else outcome
            )
    cases = [case for case in cases if not strong[case.id].grade.denied]
    sides = [strong[case.id] for case in cases], run.history.outcomes(winner)
    pairs = [(each, sides[1].get(each.rollout.case.id)) for each in sides[0]]
    figures = await asyncio.to_thread(_figures, run, cases, pairs)
    spent = await run.store.do(Calls(run.store, run.record.id).spend, "match")
    figures["spent"] = {name: n for name, n in asdict(spent).items() if name != "minutes"}
    await run.history.log(Matched(figures, [*_caveats(run, sides[0])]))


async def _answer(run: Run, context: RolloutContext) -> Any:
    """With the user's own prompts, even in a run that continues another; or else the draft."""
    program, context.role = run.experiment.program, "match"
    prompts = {
        name: prompt if prompt.text.strip() else run.search.baseline.prompts[name]
        for name, prompt in program.prompts.items()
    }
    return await program.ask_once(prompts, context)


def _starved(rollout: Rollout) -> bool:
    return any(call.reply.starved for call in rollout.calls)


def _strong_score(outcome: Outcome) -> float | None:
    """A cap on its reply must not make the strong model easy to match."""
    return None if _starved(outcome.rollout) else outcome.grade.value


def _figures(
    run: Run, cases: Sequence[Case], pairs: Sequence[tuple[Outcome, Outcome | None]]
) -> dict[str, Any]:
    scores = [(_strong_score(a), b.grade.value if b else None) for a, b in pairs]
    both = [(a, b) for a, b in scores if a is not None and b is not None]
    interval = (-1.0, 1.0)
    if both:
        interval = gain_interval(Differences.of(scores, groups=run.experiment.groups(cases)))
    answered = [(a, b) for a, b in pairs if b and not (a.rollout.error or b.rollout.error)]
    answered = [(a, b) for a, b in answered if _strong_score(a) is not None]
    dear, cheap = (Footprint.of(*(pair[n].rollout for pair in answered)).cost for n in (0, 1))
    # Two sides that get nothing right have not been shown to be alike.
    margin = run.experiment.margin if any(map(any, both)) else None
    return {
        "verdict": verdict_of(interval, margin),
        "cases": len(both),
        "a": fmean(a for a, _ in both) if both else None,
        "b": fmean(b for _, b in both) if both else None,
        "gain_interval": interval,
        "margin": run.experiment.margin,
        "model": run.experiment.roles.spec()["models"]["match"]["name"],
        "cost_share": cheap / dear if dear and cheap is not None else None,
    }


def _caveats(run: Run, outcomes: Sequence[Outcome]) -> Iterator[str]:
    if len(outcomes) < len(run.test_cases):
        yield (
            f"The budget left the strong model room for {len(outcomes)} of the "
            f"{len(run.test_cases)} test cases."
        )
    of_all = f"of {len(outcomes)} cases"
    if unscored := sum(_strong_score(each) is None for each in outcomes):
        yield (
            f"The strong model went unscored on {unscored} {of_all}. The match's interval allows "
            "that it got those right."
        )
    if cut := sum(any(call.reply.cut_off for call in each.rollout.calls) for each in outcomes):
        yield f"The strong model's reply was cut off on {cut} {of_all}; {_MORE_ROOM}."
    if errors := [each.rollout.error for each in outcomes if each.rollout.error]:
        yield f"The strong model scored zero for no answer on {len(errors)} {of_all}. {errors[0]}"
