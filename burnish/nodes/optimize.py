"""The steps of an optimization.

The state holds only ids and counters. Each step reads from the store what is left to do, so a
resumed run goes through the graph from its start and pays for nothing twice.
"""

import asyncio
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

from langgraph.runtime import Runtime
from typing_extensions import TypedDict

from burnish.core import Candidate, Case, Grade, Outcome, Prompt, Rollout, as_text, to_json
from burnish.core.prompt import prompts_from_dict, prompts_to_dict
from burnish.core.rollout import Footprint
from burnish.errors import InputError, RunError
from burnish.evals.scorecard import Scorecard
from burnish.evals.statistics import compare_unscored_too
from burnish.models import describe_model
from burnish.prompts.bundle import Bundle
from burnish.prompts.library import own_prompt
from burnish.rollouts.faults import Refused, Unscored
from burnish.rollouts.meter import Charge
from burnish.runs.advice import advise
from burnish.runs.judge_audit import audit_the_judge, feedback_figures
from burnish.runs.match import score_match, try_the_strong_model
from burnish.runs.plan import affordable_match, affordable_test, fewest_calls, too_small
from burnish.runs.result import TestScores
from burnish.runs.roles import lent_to
from burnish.runs.run import SPARE_CALLS, Run
from burnish.runs.themes import settle_themes
from burnish.runs.trial import try_out
from burnish.store.events import (
    BaselineScored,
    Discovered,
    Drafted,
    HeldOut,
    LeftUnscored,
    Matched,
    ReferencesScored,
    RewriteRejected,
    RoomToThink,
    RoundEnded,
    WinnerChosen,
)
from burnish.store.runs import Runs
from burnish.strategies.racing import together

_DRAFT_EXAMPLES = 8
_EXAMPLE_CHARACTERS = 400
_IDLE_ROUNDS = 3
_SMALLEST_BLOCK = 4


class OptimizeState(TypedDict, total=False):
    """`run` is the run's name, `best` the leader's id, and `result` is as from `--json`."""

    run: str
    round: int
    best: str | None
    score: float | None
    calls: int
    stop: str | None
    result: dict[str, Any] | None


@dataclass(frozen=True)
class RunContext:
    """The run that the steps work on."""

    run: Run


async def prepare(state: OptimizeState, runtime: Runtime[RunContext]) -> OptimizeState:
    """Find or draft the starting prompts, and set the test's share of the budget aside."""
    run = runtime.context.run
    run.report("prepare")
    found = await discover(run)
    if run.history.latest(RoomToThink):
        run.runner.endpoints.roles |= run.experiment.roles.with_room_to_think()
    chosen = await settle_themes(run)
    if not run.history.candidates:
        prompts = run.experiment.start or {name: await _drafted(run, found[name]) for name in found}
        await run.history.add(Candidate(prompts), calls=run.search.spent, status="accepted")
    if chosen and (judge := run.experiment.scorecard.feedback):  # A draft must not be told it.
        judge.rubric = tuple(theme["text"] for theme in chosen.themes)
        for observer in run.observers:
            observer.themes_chosen(chosen.themes)
    await try_the_strong_model(run)
    if not run.history.latest(HeldOut):
        await try_out(run)
        await audit_the_judge(run)
        await _size_the_test(run)
    run.set_test_share_aside()
    # A thread keeps its state, so a second run there must not show the first one's figures.
    blank = OptimizeState(round=0, best=None, score=None, stop=None, result=None)
    return {**blank, "run": run.record.name, "calls": run.search.spent}


async def baseline(state: OptimizeState, runtime: Runtime[RunContext]) -> OptimizeState:
    """Score the starting prompts on some validation cases."""
    run = runtime.context.run
    run.report("baseline")
    if not run.history.latest(BaselineScored):
        cases = run.experiment.strategy.baseline_cases(run.search)
        outcomes = await run.search.run(run.search.baseline, cases)
        _check_answered(run, [each.rollout for each in outcomes.values()])
        await run.history.log(BaselineScored(run.search.spent))
        await _summarize(run)
    run.set_test_share_aside()
    return {"calls": run.search.spent, "stop": run.why_stopped}


async def propose(state: OptimizeState, runtime: Runtime[RunContext]) -> OptimizeState:
    """The strategy makes this round's candidates."""
    run = runtime.context.run
    run.report("search")
    search, last = run.search, run.history.latest(RoundEnded)
    _let_the_rewriter_think(run)
    # A round that was stopped after it had added candidates goes on from there.
    begun = len(search.candidates) > (last.candidates if last else 1)
    if not (begun and search.having("pending")):
        await run.experiment.strategy.propose(search)
    return {"round": search.round, "calls": search.spent}


async def evaluate(state: OptimizeState, runtime: Runtime[RunContext]) -> OptimizeState:
    """The strategy runs its new candidates, and accepts or rejects them."""
    run = runtime.context.run
    await run.experiment.strategy.evaluate(run.search, run.search.having("pending"))
    return {"calls": run.search.spent}


async def select(state: OptimizeState, runtime: Runtime[RunContext]) -> OptimizeState:
    """End the round: name the leader, and say whether the search is over."""
    run = runtime.context.run
    search = run.search
    selection = await run.experiment.strategy.select(search)
    run.set_test_share_aside()
    held_out = _scored(search.scorecard, run.outcomes_on(selection.best, "validation"))
    ended = RoundEnded(
        number=search.round,
        best=selection.best.id,
        calls=search.spent,
        score=held_out["score"],
        cases=held_out["cases"],
        candidates=len(search.candidates),
        stop=selection.stop or _reason_to_stop(run),
    )
    await run.history.log(ended)
    run.set_test_share_aside()  # Now for this leader.
    await _summarize(run)
    run.report()
    return {"best": ended.best, "score": ended.score, "calls": search.spent, "stop": ended.stop}


async def go_on(state: OptimizeState) -> Literal["propose", "choose"]:
    return "choose" if state.get("stop") else "propose"


async def choose(state: OptimizeState, runtime: Runtime[RunContext]) -> OptimizeState:
    """Freeze the winner. Nothing after this can change it."""
    run = runtime.context.run
    run.report("choose")
    if not (winner := run.history.latest(WinnerChosen)):
        winner = WinnerChosen((await run.experiment.strategy.choose(run.search)).id)
        await run.search.stragglers.finish()
        await run.history.log(winner)
    return {"best": winner.id, "calls": run.search.spent}


async def test(state: OptimizeState, runtime: Runtime[RunContext]) -> OptimizeState:
    """Score the starting prompts and the winner on the test cases, which nothing else sees."""
    run = runtime.context.run
    run.report("test")
    ledger, cases = run.runner.meter.ledger, run.test_cases
    pair = {candidate.id: candidate for candidate in _pair(run)}.values()
    ledger.held, ledger.held_apart = 0, Charge(0, None)
    # Where a cap or a crash may cut it short, taking turns in blocks leaves pairs, not one side.
    sure = ledger.affordable() >= 2 * len(cases) * run.runner.calls_per_rollout
    crash_proof = run.search.concurrency - SPARE_CALLS <= 0.4 * len(cases)
    exact = sure and crash_proof and ledger.budget.caps.keys() == {"calls"}
    block = len(cases) if cases and exact else max(_SMALLEST_BLOCK, len(cases) // 4)
    for _ in range(2):  # The second pass takes up cases that a fault left unscored.
        blocks = (cases[start : start + block] for start in range(0, len(cases), block))
        tried = await together(*(run.runner.run(each, some) for some in blocks for each in pair))
    await _note_unscored(run, [outcome for outcomes in tried for outcome in outcomes])
    await score_match(run, _pair(run)[1])
    await _score_references(run)
    for other in await run.experiment.strategy.after_test(run.search):
        await run.runner.run(other, cases)
    return {"calls": run.search.spent}


async def finish(state: OptimizeState, runtime: Runtime[RunContext]) -> OptimizeState:
    """Give the verdict, and store the result."""
    run = runtime.context.run
    await _summarize(run)
    verdict, scores = await asyncio.to_thread(_verdict, run)
    first, winner = _pair(run)
    references, match = run.history.latest(ReferencesScored), run.history.latest(Matched)
    metrics = {"baseline": _metrics(run, first), "best": _metrics(run, winner)}
    stored = {
        "name": run.record.name,
        "verdict": verdict,
        "bundle": _bundle(run, verdict).to_dict(),
        "test": scores,
        "spent": run.runner.meter.ledger.spent,
        "usage": _usage_of_both(run),
        "notes": advise(run, winner, verdict, scores),
        "references": references.scores if references else [],
        **({"match": match.figures} if match else {}),
        "winner": winner.id,
        "stopped": run.why_stopped,
        "metrics": metrics,
    }
    stored |= feedback_figures(run, metrics)
    stored = json.loads(to_json(stored))
    await run.store.do(Runs(run.store).finish, run.record, stored)
    target = run.runner.endpoints.roles.get("target")
    run.result = run.experiment.result(stored, target and run.runner.endpoints.as_sent(target))
    run.report("finish")
    return {"result": run.result.to_dict()}


# Before the search.


async def discover(run: Run) -> Mapping[str, Prompt]:
    """The program's prompts. An app also lends its model to the roles that have none."""
    program, runner = run.experiment.program, run.runner
    told = set(program.warnings)
    if stored := run.history.latest(Discovered):
        program.restore(prompts_from_dict(stored.prompts), stored.bindings)
    try:
        await program.discover(run.splits["train"], runner.probe)
    except Unscored as error:
        raise RunError(f"The program's prompts could not be found. {error}") from None
    runner.calls_per_case = program.calls_per_case
    for role in ("rewriter", "judge") if program.models else ():
        runner.endpoints.roles.setdefault(role, lent_to(role, program.models[0]))
    for warning in program.warnings:
        if warning not in told:
            run.note(warning)
    if not stored:
        await run.history.log(Discovered(prompts_to_dict(program.prompts), program.bindings()))
    elif prompts_from_dict(stored.prompts) != program.prompts:
        raise InputError(
            f"The run '{run.record.name}' cannot be resumed: the program's prompts have changed "
            "since it began. Put them back, or start a new run under another name."
        )
    return program.prompts


async def _drafted(run: Run, prompt: Prompt) -> Prompt:
    """The prompt, or where it has no text a first one written from the train cases."""
    if prompt.text.strip() or prompt.role in ("guidance", "tool"):
        return prompt
    text = own_prompt("draft_plain")
    # The embedded model cannot write a prompt, and would only make the start worse.
    if not (await run.runner.endpoints.get(role="rewriter")).local:
        examples = "\n\n".join(
            f"Input: {case.text[:_EXAMPLE_CHARACTERS]}\n"
            f"Output: {as_text(case.expected)[:_EXAMPLE_CHARACTERS]}"
            for case in sorted(run.splits["train"], key=_unanswered)[:_DRAFT_EXAMPLES]
        )
        request = own_prompt("draft", examples=examples)
        with suppress(Refused):
            reply = await run.search.ask([{"role": "user", "content": request}])
            draft = reply and await run.search.guard(reply, prompt)
            text = draft.text if draft else text
    text = f"{text}\n{run.experiment.scorecard.describe_answer()}".strip()
    await run.history.log(Drafted(text))
    run.note(f"Drafted a first prompt from the data:\n{text}")
    return replace(prompt, text=text)


def _unanswered(case: Case) -> bool:
    return case.expected is None


async def _size_the_test(run: Run) -> None:
    """Only now is it known how many calls an app makes, and how long and dear they are."""
    ledger, per_rollout = run.runner.meter.ledger, run.runner.calls_per_rollout
    held_out = len(run.splits["test"])
    needed = fewest_calls(run.experiment, held_out, per_rollout)
    if ledger.budget.calls is not None and ledger.budget.calls < needed:
        raise too_small("calls", ledger.budget.calls, needed + ledger.calls)
    rollouts = (ledger.affordable() + ledger.calls) / per_rollout
    size = min(held_out, affordable_test(run.experiment, rollouts))
    if run.match_charge:
        size = affordable_match(run.experiment, size, run.match_charge.cost)
    await run.history.log(HeldOut(size))
    if size < held_out:
        run.note(f"The budget affords {size} of the {held_out} test cases.")


def _check_answered(run: Run, rollouts: Sequence[Rollout]) -> None:
    if not rollouts and run.runner.unscored:
        reason = run.runner.unscored.most_common(1)[0][0]
        raise RunError(f"The starting prompt could not be scored on any case. {reason}")
    if rollouts and all(each.error and not each.calls for each in rollouts):
        raise RunError(
            f"The starting prompt got no answer on any case. {rollouts[0].error} "
            "Shorten the prompt or the cases, or use another model."
        )


# The search.


def _let_the_rewriter_think(run: Run) -> None:
    """Raise burnish's own cap on its replies, once thinking alone has used that up."""
    roles, rejected = run.experiment.roles, run.history.latest(RewriteRejected)
    if "rewriter" in roles.capped and rejected and rejected.starved:
        current = run.runner.endpoints.roles
        if current["rewriter"] is roles.models["rewriter"]:
            current["rewriter"] = roles.with_room_to_think()["rewriter"]


def _reason_to_stop(run: Run) -> str | None:
    search = run.search
    if search.remaining < 1:
        return f"the cap on {run.runner.meter.ledger.nearest_cap()} was reached"
    if search.settings.rounds and search.round >= search.settings.rounds:
        return "the cap on rounds was reached"
    earlier = run.history.events(RoundEnded)[-_IDLE_ROUNDS:]
    if len(earlier) == _IDLE_ROUNDS and earlier[0].calls == search.spent:
        return "nothing was left to try"
    return None


async def _summarize(run: Run) -> None:
    """Bring the stored figures up to date, for candidates that have new rollouts."""
    history = run.history
    for candidate in [history.candidates[changed] for changed in history.changed]:
        splits = {split: run.outcomes_on(candidate, split) for split in run.splits}
        scores = {
            name: _scored(run.search.scorecard, each) for name, each in splits.items() if each
        }
        everything = list(history.outcomes(candidate).values())
        await history.summarize(candidate, scores | _usage(everything))


def _scored(scorecard: Scorecard, outcomes: Sequence[Outcome]) -> dict[str, Any]:
    grades = [outcome.grade for outcome in outcomes if outcome.grade.value is not None]
    return {
        "score": scorecard.aggregate(grades) if grades else None,
        "cases": len(grades),
        "evaluators": scorecard.scores(grades) if grades else {},
    }


def _usage(outcomes: Sequence[Outcome]) -> dict[str, float | None]:
    """Means per case, of the program's own calls."""
    return Footprint.means([Footprint.of(outcome.rollout) for outcome in outcomes])


# After the search.


def _pair(run: Run) -> tuple[Candidate, Candidate]:
    return run.search.baseline, run.history.candidates[run.history.events(WinnerChosen)[-1].id]


async def _note_unscored(run: Run, outcomes: Sequence[Outcome]) -> None:
    reasons = Counter(each.grade.feedback[:300] for each in outcomes if each.grade.value is None)
    reached = {each.rollout.case.id for each in outcomes if not each.grade.denied}
    for reason, _ in reasons.most_common(1):
        unreached = [case.id for case in run.test_cases if case.id not in reached]
        await run.history.log(LeftUnscored(reason, unreached))


async def _score_references(run: Run) -> None:
    references = run.experiment.program.references()
    if not references or not run.test_cases:
        return
    outcomes: dict[str, Sequence[Outcome]] = {"the winner": run.outcomes_on(_pair(run)[1], "test")}
    for name, work in references.items():
        outcomes[name] = await run.runner.run_work(work, run.test_cases)
    scores = []
    for name, every in outcomes.items():
        if each := [outcome for outcome in every if outcome.grade.value is not None]:
            scores.append({"name": name} | _scored(run.search.scorecard, each) | _usage(each))
    await run.history.log(ReferencesScored(scores))


def _verdict(run: Run) -> tuple[str, TestScores | None]:
    before, after = (run.history.outcomes(candidate) for candidate in _pair(run))
    # Which cases the budget did not reach has nothing to do with their answers.
    unreached = left.unreached if (left := run.history.latest(LeftUnscored)) else ()
    cases = [case for case in run.test_cases if case.id not in unreached]
    old, new = (
        [side[c.id].grade if c.id in side else Grade(None) for c in cases]
        for side in (before, after)
    )
    groups = run.experiment.groups(cases)
    found = compare_unscored_too(run.search.scorecard, cases, old, new, groups)
    if not found.cases or found.cases < len(run.test_cases) / 2:
        return "untested", None
    interval = (0.0, 0.0) if before is after else found.interval
    verdict = "improved" if interval[0] > 0 else "no_reliable_gain"
    return verdict, TestScores(found.cases, found.baseline, found.best, interval)


def _usage_of_both(run: Run) -> dict[str, Any] | None:
    """What an answer takes, on the test cases that both answered, or else on any that both did."""
    before, after = (_answered(run, candidate) for candidate in _pair(run))
    shared = [case for case in before if case in after]
    tested = [case for case in shared if case in run.ids["test"]]
    if not (cases := tested or shared):
        return None
    usage: dict[str, Any] = {"cases": len(cases), "test": bool(tested)}
    for name, side in (("baseline", before), ("best", after)):
        usage[name] = _usage([side[case] for case in cases])
        del usage[name]["latency"]
    return usage


def _answered(run: Run, candidate: Candidate) -> dict[str, Outcome]:
    """By case. A rollout that was refused or cut short would make its prompts look cheap."""
    # A simulated user's calls are part of the measurement, and not of what ships.
    stand_in = "user" if run.experiment.program.kind == "episodes" else None
    answered = {}
    for case, outcome in run.history.outcomes(candidate).items():
        if outcome.grade.value is not None and not outcome.rollout.error:
            calls = [call for call in outcome.rollout.calls if call.node != stand_in]
            answered[case] = replace(outcome, rollout=replace(outcome.rollout, calls=calls))
    return answered


def _bundle(run: Run, verdict: str) -> Bundle:
    (first, winner), found = _pair(run), run.history.events(Discovered)[-1]
    original = {
        name: prompt if prompt.text.strip() else first.prompts[name]
        for name, prompt in prompts_from_dict(found.prompts).items()
    }
    program, endpoints = run.experiment.program, run.runner.endpoints
    models = {role: describe_model(endpoints.as_sent(m)) for role, m in endpoints.roles.items()}
    if own := program.models:
        sent = (describe_model(endpoints.as_sent(each)) for each in own)
        models["program"] = {str(place): each for place, each in enumerate(sent)}
    spec = program.with_models(endpoints.as_sent).spec() | {"bindings": found.bindings}
    spec["inputs"] = list(run.splits["train"][0].inputs)
    return Bundle(winner.prompts, original, spec, models, run.record.name, verdict)


def _metrics(run: Run, candidate: Candidate) -> dict[str, Any]:
    metrics = {}
    for split in run.splits:
        if grades := [outcome.grade for outcome in run.outcomes_on(candidate, split)]:
            metrics[split] = run.search.scorecard.metrics(grades)
    return metrics
