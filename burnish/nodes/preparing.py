"""Before the search: find or draft the starting prompts, size the test, score the baseline."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

from burnish.core import Candidate, Prompt, as_text
from burnish.core.prompt import prompts_from_dict, prompts_to_dict
from burnish.errors import InputError, RunError
from burnish.nodes.searching import summarize
from burnish.nodes.state import State
from burnish.prompts.library import own_prompt
from burnish.rollouts.faults import Refused, Unscored
from burnish.runs.plan import affordable_test, fewest_rollouts, too_small
from burnish.runs.roles import THINKING_TOKENS, lent_to
from burnish.runs.run import Run

_DRAFT_EXAMPLES = 8
_EXAMPLE_CHARACTERS = 400
_TRIAL_CASES = 4


async def prepare(run: Run) -> State:
    run.report("prepare")
    found = await _discover(run)
    if run.history.latest("room_to_think"):
        run.runner.endpoints.roles |= run.experiment.roles.with_room_to_think()
    if not run.history.candidates:
        prompts = run.experiment.start or {name: await _drafted(run, found[name]) for name in found}
        await run.history.add(Candidate(prompts), calls=run.search.spent, status="accepted")
    if not run.history.latest("test_size"):
        await _try_out(run)
        await _size_the_test(run)
    run.set_test_share_aside()
    return {"name": run.record.name, "calls": run.search.spent}


async def baseline(run: Run) -> State:
    run.report("baseline")
    search, history = run.search, run.history
    if not history.latest("baseline"):
        cases = run.experiment.strategy.baseline_cases(search)
        rollouts = [each.rollout for each in (await search.run(search.baseline, cases)).values()]
        if not rollouts and run.runner.unscored:
            reason = run.runner.unscored.most_common(1)[0][0]
            raise RunError(f"The starting prompt could not be scored on any case. {reason}")
        if rollouts and all(each.error and not each.calls for each in rollouts):
            raise RunError(
                f"The starting prompt got no answer on any case. {rollouts[0].error} "
                "Shorten the prompt or the cases, or use another model."
            )
        await history.log("baseline", {"calls": search.spent})
        await summarize(run)
    run.set_test_share_aside()
    return {"calls": search.spent, "stop": history.latest("round").get("stop")}


async def _discover(run: Run) -> Mapping[str, Prompt]:
    program, runner = run.experiment.program, run.runner
    told = set(program.warnings)
    if stored := run.history.latest("discovered"):
        program.restore(prompts_from_dict(stored["prompts"]), stored["bindings"])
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
        found = {"prompts": prompts_to_dict(program.prompts), "bindings": program.bindings()}
        await run.history.log("discovered", found)
    elif prompts_from_dict(stored["prompts"]) != program.prompts:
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
            for case in run.splits["train"][:_DRAFT_EXAMPLES]
        )
        request = own_prompt("draft", examples=examples)
        with suppress(Refused):
            reply = await run.search.ask([{"role": "user", "content": request}])
            draft = reply and await run.search.guard(reply, prompt)
            text = draft.text if draft else text
    text = f"{text}\n{run.experiment.scorecard.describe_answer()}".strip()
    await run.history.log("drafted", {"text": text})
    run.note(f"Drafted a first prompt from the data:\n{text}")
    return replace(prompt, text=text)


async def _try_out(run: Run) -> None:
    """A few calls show what one costs; they are stored, so the baseline gets them for nothing."""
    roles, caps = run.experiment.roles, run.runner.meter.ledger.budget.caps
    if "target" not in roles.capped and caps.keys() == {"calls"}:
        return
    work = partial(run.runner.execute, run.search.baseline.prompts)
    outcomes = await run.runner.run_work(work, run.splits["validation"][:_TRIAL_CASES])
    calls = [call for outcome in outcomes for call in outcome.rollout.calls]
    if "target" in roles.capped and any(call.reply.starved for call in calls):
        run.runner.endpoints.roles |= roles.with_room_to_think()
        await run.history.log("room_to_think", {"tokens": THINKING_TOKENS})
        run.note(f"The model thinks before it answers; replies may take {THINKING_TOKENS} tokens.")


async def _size_the_test(run: Run) -> None:
    """Only now is it known how many calls an app makes, and how long and dear they are."""
    ledger, per_rollout = run.runner.meter.ledger, run.runner.calls_per_rollout
    held_out = len(run.splits["test"])
    needed = fewest_rollouts(run.experiment, held_out) * per_rollout
    if ledger.budget.calls is not None and ledger.budget.calls < needed:
        raise too_small("calls", ledger.budget.calls, needed + ledger.calls)
    rollouts = (ledger.affordable() + ledger.calls) / per_rollout
    size = min(held_out, affordable_test(run.experiment, rollouts))
    await run.history.log("test_size", {"cases": size})
    if size < held_out:
        run.note(f"The budget affords {size} of the {held_out} test cases.")
