"""Why a run came out as it did, and what to try."""

import math
import shlex
from collections import Counter
from collections.abc import Iterator

from burnish.core import Candidate
from burnish.core.text import count, fold, series
from burnish.evals.gains import labels_needed
from burnish.rollouts.faults import Fault
from burnish.runs.findings import findings
from burnish.runs.judge_audit import rests_on_a_judge
from burnish.runs.plan import seen_before
from burnish.runs.result import TestScores
from burnish.runs.run import Run
from burnish.store.events import Drafted, LeftUnscored, Matched, RewriteRejected

_ENOUGH_TEST_CASES = 50
_USUAL_GAIN = 0.04  # Real gains on a decent prompt are 2 to 6 points.
_REMEDIES = {
    "cut off": "use a --rewriter with room for a longer reply",
    "too long": "raise --max-length or --max-prompt-tokens",
}


def advise(run: Run, winner: Candidate, verdict: str, test: TestScores | None) -> list[str]:
    notes = [
        *rests_on_a_judge(run),
        *_caveats(run),
        *_unscored_tests(run, winner),
        *_faults(run),
        *_bad_replies(run, winner),
    ]
    if verdict == "untested":
        notes.append(_why_untested(run))
    if verdict != "improved":
        notes += _why_no_gain(run, winner, test)
        if verdict == "no_reliable_gain" and winner.id != run.search.baseline.id:
            notes.append(_how_to_settle(run, winner))
        notes += _rejections(run)
    if match := run.history.latest(Matched):
        notes += match.notes
    return [*notes, *findings(run, winner)]


def _caveats(run: Run) -> Iterator[str]:
    if run.splits["test"]:
        yield from seen_before(run.experiment)
    if run.history.latest(Drafted):
        yield "The starting prompt was drafted from the data, so the gain is against that draft."


def _unscored_tests(run: Run, winner: Candidate) -> Iterator[str]:
    cases, why = {case.id for case in run.test_cases}, run.history.latest(LeftUnscored)
    before, after = (cases - run.history.outcomes(c).keys() for c in (run.search.baseline, winner))
    sides = {"the starting prompt alone": before - after, "the winner alone": after - before}
    counts = [
        f"{len(ids)} for {side}" for side, ids in {**sides, "both": before & after}.items() if ids
    ]
    if counts and why:
        reading = (
            " The interval allows for the least favourable reading: that the starting prompt got "
            "its missing cases right, and the winner got its own wrong."
        )
        reading *= bool((before | after) - set(why.unreached))
        yield (
            f"Of {len(cases)} test cases, {len(before | after)} went unscored: {series(counts)}."
            f"{reading} The commonest reason: {why.reason}"
        )


def _faults(run: Run) -> Iterator[str]:
    if denied := run.runner.meter.denied["rewriter"] if run.runner.meter.ledger.cost else 0:
        yield f"The budget had no room for {denied} of the rewriter's calls; try a cheaper one."
    if faults := Counter(
        {kind: n for kind, n in run.runner.meter.faults.items() if Fault(kind).passing}
    ):
        counts = ", ".join(f"{n} {kind}" for kind, n in faults.most_common())
        yield f"Failed requests: {counts}. A provider's fault is never scored as a wrong answer."
    if unscored := run.runner.unscored:
        reason = unscored.most_common(1)[0][0]
        yield f"{unscored.total()} rollouts were left unscored. The commonest reason: {reason}"


def _bad_replies(run: Run, winner: Candidate) -> Iterator[str]:
    cap = "--reply-tokens" if run.experiment.program.needs_model else "a higher max_tokens"
    both = {"starting prompt": run.search.baseline, "winner": winner}
    for name, candidate in list(both.items())[: 1 + (winner.id != run.search.baseline.id)]:
        rollouts = [outcome.rollout for outcome in run.history.outcomes(candidate).values()]
        cut = sum(any(call.reply.cut_off for call in each.calls) for each in rollouts)
        if cut > len(rollouts) / 10:
            yield (
                f"The {name}'s reply was cut off on {cut} of {len(rollouts)} cases. If its answers "
                f"come late in the reply, that understates its score; {cap} gives room."
            )
        refusals = [
            call.reply.refusal for each in rollouts if not each.error for call in each.calls
        ]
        if refusals := [*filter(None, refusals)]:
            yield f"The {name} was refused in {count(len(refusals), 'call')}. {refusals[0]}"
        errors = Counter(each.error for each in rollouts if each.error)
        if errors.total() > len(rollouts) / 10:
            yield (
                f"The {name} gave no answer on {errors.total()} of {len(rollouts)} cases. "
                f"The commonest reason: {errors.most_common(1)[0][0]}"
            )


def _why_untested(run: Run) -> str:
    if not run.splits["test"]:
        return "No cases were held out for a test. For proof, add cases or set --train-ratio."
    return (
        f"Fewer than half of the {len(run.test_cases)} test cases could be scored. "
        f"Score the winner on new cases: burnish evaluate DATA --run {run.record.name}"
    )


def _why_no_gain(run: Run, winner: Candidate, test: TestScores | None) -> Iterator[str]:
    tried = len(run.search.candidates) - 1
    if test and test.baseline >= 0.95:
        yield "The starting prompt leaves little to gain on these cases. Add harder ones."
    elif not tried:
        yield f"No candidate was made: {run.why_stopped}."
    elif winner.id == run.search.baseline.id:
        yield (
            f"None of the {tried} candidates beat the starting prompt on validation, so it stays. "
            f"The search ended as {run.why_stopped}. "
            "Try a larger budget or a stronger --rewriter."
        )
    elif test and test.best > test.baseline and test.cases < len(run.test_cases):
        yield "The winner is ahead on the scored cases. Mend what left the others unscored."
    elif test and test.best > test.baseline:
        few = "too few to prove" if test.cases < _ENOUGH_TEST_CASES else "not enough to prove"
        bound = "a larger budget" if len(run.experiment.cases) > 6 * test.cases else "more cases"
        yield f"The winner is ahead, but {test.cases} test cases are {few} it. Try {bound}."
    elif test:
        yield (
            "The winner led on validation but not on the test, so its lead may have been luck. "
            "Keep the starting prompt, or try more cases and a stronger --rewriter."
        )


def _how_to_settle(run: Run, winner: Candidate) -> str:
    before, after = (run.history.outcomes(each) for each in (run.search.baseline, winner))
    pairs = [
        (before[c.id], after[c.id]) for c in run.test_cases if c.id in before and c.id in after
    ]
    gains = [(new.grade.value or 0.0) - (old.grade.value or 0.0) for old, new in pairs]
    unlike = [fold(old.rollout.text) != fold(new.rollout.text) for old, new in pairs]
    # So few rows exaggerate, so one win and one loss are imagined beside them.
    rows = len(pairs) + 2
    wins, losses = ((1 + sum(way * gain > 0 for gain in gains)) / rows for way in (1, -1))
    differ = max(wins + losses, sum(unlike) / rows)
    what = "A lead like the test's"
    if wins <= losses:
        what = f"The test shows no lead. A usual gain, of {100 * _USUAL_GAIN:.0f} points,"
        decided = max(wins + losses, 2 * _USUAL_GAIN)
        wins, losses = (decided + _USUAL_GAIN) / 2, (decided - _USUAL_GAIN) / 2
        differ = max(differ, decided)
    labels = _round_figure(labels_needed(wins, losses, differ) or 0)
    name, group = shlex.quote(run.record.name), run.experiment.data.get("group")
    command = f"burnish compare NEW_ROWS start:{name} run:{name} --labels {labels}"
    return (
        f"{what} would take about {labels:,} labels to prove, on the rows where the two differ "
        f"among about {_round_figure(labels / differ):,} new ones"
        + (", or more if they are related" if group else "")
        + f": {command}"
        + (f" --group {shlex.quote(group)}" if group else "")
    )


def _round_figure(number: float) -> int:
    """Rounded up to tens, or to two digits."""
    step = int(10 ** max(1, len(str(int(number))) - 2))
    return math.ceil(number / step) * step


def _rejections(run: Run) -> Iterator[str]:
    if kinds := Counter(event.why for event in run.history.events(RewriteRejected)):
        counts = ", ".join(f"{n} {kind}" for kind, n in kinds.most_common())
        remedy = _REMEDIES.get(kinds.most_common(1)[0][0], "use a stronger --rewriter")
        yield f"The guard rejected {count(kinds.total(), 'rewrite')} ({counts}); {remedy}."
