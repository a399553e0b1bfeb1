"""One round of the search."""

from collections.abc import Sequence

from burnish.core import Candidate, Outcome
from burnish.nodes.state import State
from burnish.runs.run import Run
from burnish.runs.summaries import scored, usage

_IDLE_ROUNDS = 3


async def propose(run: Run) -> State:
    run.report("search")
    search = run.search
    _let_the_rewriter_think(run)
    # A round that was stopped after it had added candidates goes on from there.
    this_round = len(search.candidates) > run.history.latest("round").get("candidates", 1)
    if not (this_round and search.having("pending")):
        await run.experiment.strategy.propose(search)
    return {"round": search.round, "calls": search.spent}


async def evaluate(run: Run) -> State:
    await run.experiment.strategy.evaluate(run.search, run.search.having("pending"))
    return {"calls": run.search.spent}


async def select(run: Run) -> State:
    search = run.search
    selection = await run.experiment.strategy.select(search)
    run.set_test_share_aside()
    held_out = scored(search.scorecard, outcomes_on(run, selection.best, "validation"))
    score, stop = held_out["score"], selection.stop or _reason_to_stop(run)
    record = {"number": search.round, "best": selection.best.id, "calls": search.spent}
    record |= {"score": score, "cases": held_out["cases"], "candidates": len(search.candidates)}
    await run.history.log("round", record | {"stop": stop})
    await summarize(run)
    run.report()
    return {"best": selection.best.id, "score": score, "calls": search.spent, "stop": stop}


async def choose(run: Run) -> State:
    """Freeze the winner. Nothing after this can change it."""
    run.report("choose")
    if not run.history.latest("winner"):
        winner = await run.experiment.strategy.choose(run.search)
        await run.search.stragglers.finish()
        await run.history.log("winner", {"id": winner.id})
    return {"best": run.history.latest("winner")["id"], "calls": run.search.spent}


def _let_the_rewriter_think(run: Run) -> None:
    """Raise burnish's own cap on its replies, once thinking alone has used that up."""
    roles = run.experiment.roles
    if "rewriter" in roles.capped and run.history.latest("rejected").get("starved"):
        current = run.runner.endpoints.roles
        if current["rewriter"] is roles.models["rewriter"]:
            current["rewriter"] = roles.with_room_to_think()["rewriter"]


def _reason_to_stop(run: Run) -> str | None:
    search = run.search
    if search.remaining < 1:
        return f"the cap on {run.runner.meter.ledger.nearest_cap()} was reached"
    if search.settings.rounds and search.round >= search.settings.rounds:
        return "the cap on rounds was reached"
    earlier = run.history.events("round")[-_IDLE_ROUNDS:]
    if len(earlier) == _IDLE_ROUNDS and earlier[0]["calls"] == search.spent:
        return "nothing was left to try"
    return None


def outcomes_on(run: Run, candidate: Candidate, split: str) -> Sequence[Outcome]:
    ids = run.ids[split]
    return [each for case, each in run.history.outcomes(candidate).items() if case in ids]


async def summarize(run: Run) -> None:
    """Bring the stored figures up to date, for candidates that have new rollouts."""
    history = run.history
    for candidate in [history.candidates[changed] for changed in history.changed]:
        splits = {split: outcomes_on(run, candidate, split) for split in run.splits}
        scores = {name: scored(run.search.scorecard, each) for name, each in splits.items() if each}
        everything = list(history.outcomes(candidate).values())
        await history.summarize(candidate, scores | usage(everything))
