"""Fitting the split to the budget, and the estimate that is shown before the first call."""

import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from burnish.core import Budget, Case, Spend, as_text
from burnish.core.content import marked_length
from burnish.core.logged import logged
from burnish.core.power import describe_power, is_weak, smallest_gain
from burnish.core.text import count
from burnish.data import audit
from burnish.data.groups import grouping_notes, related_rows_warnings
from burnish.data.own_splits import marking_notes, split_as_marked
from burnish.errors import InputError
from burnish.evals.gains import Differences, gain_interval
from burnish.models import describe_model, is_local
from burnish.rollouts.endpoints import checked_tariff
from burnish.rollouts.replies import CHARACTERS_PER_TOKEN
from burnish.runs.experiment import Experiment
from burnish.strategies import tuning
from burnish.strategies.sizes import guessed_tokens

CALLS_WITHOUT_A_BUDGET = 600
FEWEST_TEST_CASES = 10
AUDIT_ROWS = (20, 60)  # The fewest and the most logged replies that a judge is audited on.
_FEWEST_VALIDATION_CASES = 8
_TURN_TOKENS = 10
_GROWTH_TOKENS = 150  # About what rules or demos add to a call, over a whole run.
_WITH_DEMOS = 0.6  # About the share of a run's calls that carry many demos, if those win.
_WORTH_A_WARNING = 0.25  # Dollars.
_MATCH_SHARE = 0.5  # The most of a cap on cost that the strong model's answers may take.

Splits = Mapping[str, Sequence[Case]]


@dataclass(frozen=True)
class Plan:
    """`estimate` gives calls, tokens and cost for the whole run, each None where unknown.

    `smallest_gain` is what the test is likely to show, or None if nothing; `proof` says so.
    """

    splits: Splits
    test_calls: int
    estimate: Mapping[str, float | None]
    warnings: Sequence[str]
    smallest_gain: float | None = None
    proof: str = ""

    def to_dict(self) -> dict[str, Any]:
        return {
            "cases": {split: len(cases) for split, cases in self.splits.items()},
            "test_calls": self.test_calls,
            "smallest_gain": self.smallest_gain,
            "estimate": dict(self.estimate),
            "warnings": list(self.warnings),
        }


def working_budget(experiment: Experiment) -> Budget:
    return experiment.budget or Budget(calls=CALLS_WITHOUT_A_BUDGET)


def tests_per_case(experiment: Experiment) -> int:
    """The baseline, the winner, and whatever is scored beside them."""
    return 2 + experiment.strategy.extra_tests() + len(experiment.program.references())


def affordable_test(experiment: Experiment, rollouts: float) -> int:
    """The test takes up to 30% of a small budget, and nearer 10% of a large one."""
    share = min(0.3 * rollouts, 60 + 0.1 * rollouts)
    return max(FEWEST_TEST_CASES, int(share / tests_per_case(experiment)))


def calls_to_test(experiment: Experiment, cases: int, per_rollout: float) -> float:
    """A strong model to match answers in one call, and is graded as the others are."""
    once = max(0.0, per_rollout - experiment.program.calls_per_case) + 1
    matching = once * ("match" in experiment.roles.models)
    return cases * (tests_per_case(experiment) * per_rollout + matching)


def fewest_calls(experiment: Experiment, test_cases: int, per_rollout: float) -> float:
    tested = calls_to_test(experiment, min(test_cases, FEWEST_TEST_CASES), per_rollout)
    audit = 1 + AUDIT_ROWS[0] if experiment.scorecard.feedback else 0
    return experiment.strategy.minimum_rollouts() * per_rollout + tested + audit


def affordable_match(experiment: Experiment, cases: int, cost: float | None) -> int:
    """How many of the test cases the strong model can answer, at this cost for each."""
    cap = working_budget(experiment).cost
    if not (cap and cost):
        return cases
    if (least := min(cases, FEWEST_TEST_CASES) * cost / _MATCH_SHARE) > cap:
        raise too_small("cost", cap, least)
    return min(cases, int(_MATCH_SHARE * cap / cost))


def make_plan(experiment: Experiment, splits: Splits | None = None) -> Plan:
    """Spends nothing. Raises InputError for a run that could not be useful."""
    experiment.program.check(experiment.cases)
    experiment.strategy.check(experiment.program.prompts, experiment.settings)
    per_call, match_cost = _per_call(experiment)
    caps = working_budget(experiment).caps
    if caps.keys() == {"cost"} and per_call["cost"] == 0:
        raise InputError(
            "The model is free, so a cap on cost would never stop it; add --max-calls."
        )
    room = {name: caps[name] / unit for name, unit in per_call.items() if unit and name in caps}
    calls = min(room.values(), default=None)
    per_rollout = experiment.program.calls_per_case + experiment.scorecard.requests_per_case
    splits = splits or _split(experiment, calls and calls / per_rollout)
    needed = math.ceil(fewest_calls(experiment, len(splits["test"]), per_rollout))
    if calls is not None and calls < needed:
        name = min(room, key=room.__getitem__)
        raise too_small(name, caps[name], needed * (per_call[name] or 0))
    tested = len(splits["test"])
    if calls:  # A split that was taken over may hold more than this budget can test.
        tested = min(tested, affordable_test(experiment, calls / per_rollout))
    tested = affordable_match(experiment, tested, match_cost)
    test_calls = math.ceil(calls_to_test(experiment, tested, per_rollout))
    matching = None if match_cost is None else tested * match_cost
    estimate = _estimate(experiment, per_call, room, tested, matching)
    groups = experiment.groups(splits["test"][:tested])
    proof = _proof(experiment, groups)
    warnings = [*_warnings(experiment), *_dear_demos(experiment, splits["train"], estimate)]
    if experiment.settings.train_ratio is not None and is_weak(groups):
        warnings.append(proof)
    warnings += _narrow_margin(experiment, groups)
    return Plan(splits, test_calls, estimate, warnings, smallest_gain(groups), proof)


def _estimate(
    experiment: Experiment,
    per_call: Mapping[str, float | None],
    room: Mapping[str, float],
    tested: int,
    matching: float | None,
) -> dict[str, float | None]:
    """`room` is the calls that each cap allows. `matching` is what the strong model will cost."""
    more, usual = 0.0, per_call["cost"]
    if "match" in experiment.roles.models:
        if matching is None or usual is None:
            per_call = {**per_call, "cost": None}
        else:
            more = matching - tested * usual
    if "cost" in room and usual:
        room = {**room, "cost": room["cost"] - more / usual}
    calls = min(room.values(), default=None)
    return {
        name: None
        if calls is None or unit is None
        else round(calls * unit + more * (name == "cost"), _digits(name))
        for name, unit in per_call.items()
    }


def _proof(experiment: Experiment, groups: Sequence[Hashable]) -> str:
    if experiment.settings.train_ratio is None:
        return "No cases are held out, so no gain can be proved."
    more = "groups" if len(set(groups)) < len(groups) else "cases"
    more = "a larger budget" if len(experiment.cases) > 6 * len(groups) > 0 else f"more {more}"
    advice = f" For a finer test, give {more}." if is_weak(groups) else ""
    return f"A test on {describe_power(groups)}{advice}"


def _narrow_margin(experiment: Experiment, groups: Sequence[Hashable]) -> Iterator[str]:
    if "match" in experiment.roles.models and groups:
        low, _ = gain_interval(Differences.of([(1.0, 1.0)] * len(groups), groups=groups))
        if -low >= experiment.margin:
            yield (
                f"Even if the winner ties with the strong model on every test case, it may be "
                f"{-low:.3f} worse, so only a lead can show it as good within "
                f"{experiment.margin:g}. Test on more cases, or give a wider --margin."
            )


def check_new_budget(
    experiment: Experiment, old: Mapping[str, Any] | None, spent: Spend, test_cases: int
) -> None:
    """A cap given on resume counts what is spent, and one too low would end the run untested."""
    per_rollout = experiment.program.calls_per_case + experiment.scorecard.requests_per_case
    calls = spent.calls + calls_to_test(experiment, test_cases, per_rollout)
    for name, cap in working_budget(experiment).caps.items() if spent.calls else ():
        used, before = getattr(spent, name) or 0, (old or {}).get(name) or math.inf
        if cap < min(before, needed := used * calls / spent.calls):
            raise InputError(
                f"A cap on {name} counts what the run has spent already, {used:g}, so {cap:g} "
                f"leaves too little for the final test. Give --max-{name} "
                f"{_rounded_up(name, min(before, needed))} or more."
            )


def _rounded_up(name: str, amount: float) -> float:
    return math.ceil(amount * 1e4) / 1e4 if name in ("cost", "minutes") else math.ceil(amount)


def too_small(name: str, cap: float, needed: float) -> InputError:
    figure = _rounded_up(name, needed)
    return InputError(
        f"A cap on {name} of {cap:g} is too small for a search and a final test. "
        f"The least that would do is --max-{name} {figure}; ten times that is a fair start."
    )


def _digits(name: str) -> int | None:
    return 4 if name == "cost" else None


def _per_call(experiment: Experiment) -> tuple[dict[str, float | None], float | None]:
    """What one call takes of each cap, and what one of a strong model to match costs.

    Both are guessed from the lengths of the prompt and the cases.
    """
    budget = experiment.budget
    if budget is not None and not budget.caps:
        raise InputError("The budget has no cap; give calls, tokens, cost or minutes.")
    judges = [each.model for each in experiment.scorecard.evaluators if each.model is not None]
    roles = dict(experiment.roles.models)
    strong = roles.pop("match", None)
    models = [*roles.values(), *experiment.program.models, *judges]
    tariffs = [checked_tariff(describe_model(model), budget) for model in models]
    sample = experiment.cases[:500]
    draft = experiment.scorecard.describe_answer()
    prompts = [len(prompt.text or draft) for prompt in experiment.program.prompts.values()] or [0]
    given = fmean(marked_length(case.text) for case in sample) / CHARACTERS_PER_TOKEN
    answers = (row.reply if (row := logged(case)) else as_text(case.expected) for case in sample)
    received = fmean(map(len, answers)) / CHARACTERS_PER_TOKEN + 1
    most = 0 if "demos" in experiment.strategy.ignores else experiment.settings.demos or 0
    demos = most * (given + received + _TURN_TOKENS)
    sent = fmean(prompts) / CHARACTERS_PER_TOKEN + given + max(_GROWTH_TOKENS, demos)
    tariff = tariffs[0] if tariffs and all(tariffs) else None
    cost = tariff(int(sent), int(received)) if tariff else None
    tokens, scorecard = sent + received, experiment.scorecard
    chats = experiment.program.calls_per_case + scorecard.calls_per_case
    for calls, model in enumerate(scorecard.hosted_embeddings, start=1):
        # Into the mean goes a request that holds the reply and the expected output.
        price, share = checked_tariff(model, budget), 1 / (chats + calls)
        tokens += share * (2 * received - tokens)
        own = price(int(2 * received), 0) if price else None
        cost = None if cost is None or own is None else cost + share * (own - cost)
    dear = strong and checked_tariff(describe_model(strong), budget)
    plain = fmean(prompts) / CHARACTERS_PER_TOKEN + given
    match_cost = dear(int(plain), int(received)) if dear else None
    return {"calls": 1, "tokens": tokens, "cost": cost}, match_cost


def _split(experiment: Experiment, rollouts: float | None) -> Splits:
    settings = experiment.settings
    split = split_as_marked(
        experiment.cases,
        seed=settings.seed,
        train_ratio=settings.train_ratio,
        max_validation=max(_FEWEST_VALIDATION_CASES, int(rollouts / 4)) if rollouts else None,
        max_test=affordable_test(experiment, rollouts) if rollouts else None,
        column=experiment.data.get("split"),
        group=(group := experiment.data.get("group")),
    )
    if group and not (split.train and split.validation):
        raise InputError(
            f"The groups of '{group}' cannot be split into train, validation and test: they are "
            "too few, or all have the same inputs. Add groups, or give --group a finer column."
        )
    if not split.train or not split.validation:
        raise InputError(
            f"{len(experiment.cases)} cases are too few to split into train, validation and test. "
            "Add cases, or use them all with --train-ratio none, which gives no proof."
        )
    return {"train": split.train, "validation": split.validation, "test": split.test}


def _warnings(experiment: Experiment) -> list[str]:
    warnings = [*experiment.notes, *audit(experiment.cases, experiment.task or "generation")]
    cases, group, split = experiment.cases, *map(experiment.data.get, ("group", "split"))
    if experiment.settings.train_ratio is not None:
        aside = [split] if split else []
        warnings += grouping_notes(cases, group) if group else related_rows_warnings(cases, aside)
        warnings += marking_notes(cases, split, group)
    warnings += [*experiment.scorecard.warnings, *experiment.program.warnings]
    judges = [each for each in experiment.scorecard.evaluators if each.calls_per_case]
    if any(is_local(each.model or experiment.roles.models.get("judge")) for each in judges):
        warnings.append("The embedded model is too small to judge; give the judge a larger one.")
    if experiment.settings.train_ratio is not None:
        warnings += seen_before(experiment)
    return warnings


def _dear_demos(
    experiment: Experiment, train: Sequence[Case], estimate: Mapping[str, float | None]
) -> Iterator[str]:
    """The estimate cannot know whether many demos will win, and a cap on calls lets them."""
    settings, calls = experiment.settings, estimate["calls"]
    capped = not working_budget(experiment).caps.keys().isdisjoint({"tokens", "cost"})
    if capped or settings.demos is not None or "demos" in experiment.strategy.ignores:
        return
    if not (calls and estimate["cost"] and estimate["tokens"]):
        return
    rows = (guessed_tokens(c.text, as_text(c.expected)) for c in train[: tuning.MANY_DEMOS])
    demos = min(sum(rows), tuning.MOST_DEMO_TOKENS, settings.max_prompt_tokens or math.inf)
    cost = estimate["cost"] * (1 + _WITH_DEMOS * calls * demos / estimate["tokens"])
    if cost >= max(_WORTH_A_WARNING, 2 * estimate["cost"]):
        yield (
            f"If many demos win, a call takes up to {demos:,.0f} more tokens, and the run costs "
            f"about ${cost:,.2f}. --max-cost or --max-prompt-tokens limits that."
        )


def seen_before(experiment: Experiment) -> Iterator[str]:
    """Why the test cases are not as good as new."""
    corrected = experiment.data.get("corrected")
    if experiment.parent:
        yield (
            f"This run continues '{experiment.parent}' on the same split, so its test set has been "
            "seen before. Confirm a gain on new cases."
        )
    elif corrected:
        yield (
            f"This run has the corrected rows of '{corrected['run']}', whose test has been seen "
            "before. Confirm a gain on new cases."
        )
    if corrected and corrected["test"]:
        yield (
            f"The rows have {count(corrected['test'], 'correction')} made to test cases after "
            "their answers were known. That favours prompts which answer as the earlier ones did."
        )


def default_concurrency(models: Sequence[Any]) -> int:
    """The embedded model answers one call at a time."""
    return 1 if models and all(map(is_local, models)) else 8
