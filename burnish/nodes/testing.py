"""After the search: the only use of the test cases, and the verdict."""

import asyncio
import json
from collections.abc import Sequence
from typing import Any

from burnish.core import Candidate, Outcome, to_json
from burnish.core.prompt import prompts_from_dict
from burnish.evals.statistics import compare
from burnish.models import describe_model
from burnish.nodes.searching import outcomes_on, summarize
from burnish.nodes.state import State
from burnish.prompts.bundle import Bundle
from burnish.runs.advice import advise
from burnish.runs.result import Result, TestScores
from burnish.runs.run import SPARE_CALLS, Run
from burnish.runs.summaries import scored, usage
from burnish.store.runs import Runs
from burnish.strategies.racing import together

_SMALLEST_BLOCK = 4


async def test(run: Run) -> State:
    run.report("test")
    ledger, cases = run.runner.meter.ledger, run.test_cases
    pair = {candidate.id: candidate for candidate in _pair(run)}.values()
    ledger.held = 0
    # Where a cap or a crash may cut it short, taking turns in blocks leaves pairs, not one side.
    sure = ledger.affordable() >= 2 * len(cases) * run.runner.calls_per_rollout
    crash_proof = run.search.concurrency - SPARE_CALLS <= 0.4 * len(cases)
    exact = sure and crash_proof and ledger.budget.caps.keys() == {"calls"}
    block = len(cases) if cases and exact else max(_SMALLEST_BLOCK, len(cases) // 4)
    for _ in range(2):  # The second pass takes up cases that a fault left unscored.
        blocks = (cases[start : start + block] for start in range(0, len(cases), block))
        await together(*(run.runner.run(each, some) for some in blocks for each in pair))
    await _score_references(run)
    for other in await run.experiment.strategy.after_test(run.search):
        await run.runner.run(other, cases)
    return {"calls": run.search.spent}


async def finish(run: Run) -> State:
    await summarize(run)
    verdict, scores = await asyncio.to_thread(_verdict, run)
    first, winner = _pair(run)
    stored = {
        "name": run.record.name,
        "verdict": verdict,
        "bundle": _bundle(run, verdict).to_dict(),
        "test": scores,
        "spent": run.runner.meter.ledger.spent,
        "notes": advise(run, winner, verdict, scores),
        "references": run.history.latest("references").get("scores", []),
        "winner": winner.id,
        "stopped": run.history.latest("round").get("stop"),
        "metrics": {"baseline": _metrics(run, first), "best": _metrics(run, winner)},
    }
    stored = json.loads(to_json(stored))
    await run.store.do(Runs(run.store).finish, run.record, stored)
    run.result = Result(stored, run.experiment.program, run.runner.endpoints.roles.get("target"))
    run.report("finish")
    return {"result": run.result.to_dict()}


def _pair(run: Run) -> tuple[Candidate, Candidate]:
    return run.search.baseline, run.history.candidates[run.history.latest("winner")["id"]]


async def _score_references(run: Run) -> None:
    references = run.experiment.program.references()
    if not references or not run.test_cases:
        return
    outcomes: dict[str, Sequence[Outcome]] = {"the winner": outcomes_on(run, _pair(run)[1], "test")}
    for name, work in references.items():
        outcomes[name] = await run.runner.run_work(work, run.test_cases)
    scores = []
    for name, every in outcomes.items():
        if each := [outcome for outcome in every if outcome.grade.value is not None]:
            scores.append({"name": name} | scored(run.search.scorecard, each) | usage(each))
    await run.history.log("references", {"scores": scores})


def _verdict(run: Run) -> tuple[str, TestScores | None]:
    before, after = (run.history.outcomes(candidate) for candidate in _pair(run))
    paired = [case.id for case in run.test_cases if case.id in before and case.id in after]
    if not paired or len(paired) < len(run.test_cases) / 2:
        return "untested", None
    grades = ([side[case].grade for case in paired] for side in (before, after))
    found = compare(run.search.scorecard, *grades)
    interval = (0.0, 0.0) if before is after else found.interval
    verdict = "improved" if interval[0] > 0 else "no_reliable_gain"
    return verdict, TestScores(found.cases, found.baseline, found.best, interval)


def _bundle(run: Run, verdict: str) -> Bundle:
    (first, winner), found = _pair(run), run.history.latest("discovered")
    original = {
        name: prompt if prompt.text.strip() else first.prompts[name]
        for name, prompt in prompts_from_dict(found["prompts"]).items()
    }
    program = run.experiment.program
    models = {role: describe_model(model) for role, model in run.runner.endpoints.roles.items()}
    if own := program.models:
        models["program"] = {str(place): describe_model(each) for place, each in enumerate(own)}
    spec = program.spec() | {"bindings": found["bindings"]}
    spec["inputs"] = list(run.splits["train"][0].inputs)
    return Bundle(winner.prompts, original, spec, models, run.record.name, verdict)


def _metrics(run: Run, candidate: Candidate) -> dict[str, Any]:
    metrics = {}
    for split in run.splits:
        if grades := [outcome.grade for outcome in outcomes_on(run, candidate, split)]:
            metrics[split] = run.search.scorecard.metrics(grades)
    return metrics
