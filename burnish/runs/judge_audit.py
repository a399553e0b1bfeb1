"""The audit of a log's judge: does it rank the logged replies as their users rated them?"""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from burnish.core import Case, Rollout
from burnish.core.logged import logged
from burnish.errors import RunError
from burnish.evals.scorecard import Scorecard
from burnish.runs.plan import AUDIT_ROWS
from burnish.runs.run import Run
from burnish.runs.themes import Row, in_turns
from burnish.store.events import JudgeAudited, ThemesChosen

_FEWEST = 5  # Of each rating. With fewer, even a perfect judge could hardly be told from chance.
_BUDGET_SHARE = 0.1
_LEAST_AGREEMENT = 0.65
_LUCK = 0.05


async def audit_the_judge(run: Run) -> None:
    """Stops the run unless the judge does better than chance, where the ratings can show that."""
    if not (judge := run.experiment.scorecard.feedback):
        return
    liked, disliked = _sample(run)
    if min(len(liked), len(disliked)) < _FEWEST:
        audit = JudgeAudited(len(liked), len(disliked))
    else:
        # The judge is shown nothing of a row's own feedback, which would give its rating away.
        replies = [Rollout(Case(case.inputs), row.reply) for case, row in (*liked, *disliked)]
        grades = await run.runner.grade(replies, Scorecard([judge], run.splits["train"]))
        sides = (grades[: len(liked)], grades[len(liked) :])
        high, low = ([each.value for each in side if each.value is not None] for side in sides)
        if min(len(high), len(low)) < _FEWEST:
            reason = next(each.feedback for each in grades if each.value is None)
            raise RunError(f"The judge could not be audited. {reason}")
        audit = JudgeAudited(len(high), len(low), *_agreement(high, low))
    await run.history.log(audit)
    if not audit.passed:
        raise RunError(_why_it_stops(run, audit))
    if audit.agreement is None and not judge.rubric and not _has_corrections(run):
        raise RunError(
            "No wish is shared by several users in the train rows, and no reply is corrected, so "
            f"there is nothing to aim at. Give themes of your own: {_editing(run)} --add TEXT."
        )
    run.note(describe_audit(audit))


def describe_audit(audit: JudgeAudited) -> str:
    rated = f"{audit.liked} liked and {audit.disliked} disliked replies"
    if audit.agreement is None:
        return (
            f"The judge is not audited: the held-out rows have {rated}, and an audit takes "
            f"{_FEWEST} of each."
        )
    return (
        f"On {rated} that it had not seen, the judge agrees with the users' ratings "
        f"{audit.agreement:.0%} of the time; chance is 50%."
    )


def rests_on_a_judge(run: Run) -> Iterator[str]:
    """What a verdict on a log rests on."""
    if audit := run.history.latest(JudgeAudited):
        name = shlex.quote(run.record.name)
        yield (
            f"The verdict rests on a judge, not on people. {describe_audit(audit)} For a "
            f"person's check: burnish compare NEW_REQUESTS start:{name} run:{name} --labels 50"
        )


def feedback_figures(run: Run, metrics: Mapping[str, Any]) -> dict[str, Any]:
    """A result's "feedback": the audit, and the share of test answers that meet each theme."""
    chosen, audit = run.history.latest(ThemesChosen), run.history.latest(JudgeAudited)
    if not (chosen and audit):
        return {}
    met = {side: each.get("test", {}).get("themes", {}) for side, each in metrics.items()}
    themes = [
        {**theme, **{side: shares.get(theme["text"]) for side, shares in met.items()}}
        for theme in chosen.themes
    ]
    figures = {name: getattr(audit, name) for name in ("agreement", "liked", "disliked")}
    return {"feedback": {"themes": themes, "audit": figures}}


def _sample(run: Run) -> tuple[Sequence[Row], Sequence[Row]]:
    """Held-out rows, as evenly liked and disliked as they come. No strategy sees these grades."""
    ledger, (least, most) = run.runner.meter.ledger, AUDIT_ROWS
    size = int(max(least, min(most, _BUDGET_SHARE * (ledger.affordable() + ledger.calls))))
    cases = (*run.splits["validation"], *run.splits["test"])
    rows = [(c, row) for c in cases if c.id not in run.ids["train"] and (row := logged(c))]
    liked, disliked = (
        in_turns([each for each in rows if each[1].liked is rating], run.user_of)
        for rating in (True, False)
    )
    liked = liked[: max(size // 2, size - len(disliked))]
    return liked, disliked[: size - len(liked)]


def _agreement(liked: Sequence[float], disliked: Sequence[float]) -> tuple[float, bool]:
    """How often a liked reply outscores a disliked one, with ties as half; and if that will do."""
    from scipy.stats import mannwhitneyu

    test = mannwhitneyu(liked, disliked, alternative="greater")
    agreement = float(test.statistic) / (len(liked) * len(disliked))
    return agreement, bool(agreement >= _LEAST_AGREEMENT and test.pvalue <= _LUCK)


def _has_corrections(run: Run) -> bool:
    return any((row := logged(case)) and row.corrected for case in run.splits["train"])


def _editing(run: Run) -> str:
    return f"burnish themes {shlex.quote(run.record.name)}"


def _why_it_stops(run: Run, audit: JudgeAudited) -> str:
    by_corrections = (
        " To score by the corrections alone, start a run with --evaluator comparison_judge."
    )
    return (
        f"The judge is too near chance to be trusted, so no search was made. "
        f"{describe_audit(audit)} Check that each rating belongs to its reply and is read "
        f"the right way up. `{_editing(run)}` shows and edits the rubric. More ratings or a "
        f"stronger judge may help too.{by_corrections * _has_corrections(run)}"
    )
