"""What a user is told of an experiment before it spends anything."""

from collections.abc import Mapping, Sequence
from typing import Any

from burnish.core import as_text
from burnish.core.text import excerpt
from burnish.models import describe_model
from burnish.runs.experiment import Experiment
from burnish.runs.plan import Plan, working_budget
from burnish.store.events import Reviewed

_CHARACTERS_SHOWN = 200


def review_of(experiment: Experiment, plan: Plan) -> Reviewed:
    prompts = experiment.start or experiment.program.prompts
    return Reviewed(
        lines=plan_lines(experiment, plan),
        estimate=plan.estimate,
        warnings=experiment.data.get("warnings", warnings_of(experiment, plan)),
        prompts={name: prompt.text for name, prompt in prompts.items()},
    )


def warnings_of(experiment: Experiment, plan: Plan) -> list[str]:
    return [*getattr(experiment.cases, "notes", ()), *plan.warnings]


def plan_lines(experiment: Experiment, plan: Plan) -> dict[str, str]:
    data, sizes = experiment.data, plan.to_dict()["cases"]
    evaluators = experiment.scorecard.describe_score()
    caps = ", ".join(_amount(*cap) for cap in working_budget(experiment).caps.items())
    estimate = ", ".join(_amount(name, n) for name, n in plan.estimate.items() if n)
    aside = f"about {plan.test_calls:,} calls are set aside for the final test"
    lines = {
        "Cases": f"{len(experiment.cases):,}: " + ", ".join(f"{n:,} {s}" for s, n in sizes.items()),
        "Columns": _columns(data),
        "Task": f"{experiment.task or 'not inferred'}, scored by {evaluators}",
        "Models": _models(experiment),
        "Search": f"{experiment.strategy.name}, seed {experiment.settings.seed}",
        "Budget": caps + (f"; {aside}" if plan.test_calls else ""),
        "Proof": plan.proof not in plan.warnings and plan.proof,
        "Estimate": estimate
        and f"about {estimate}, if the whole budget is used; many demos add tokens",
    }
    return {heading: text for heading, text in lines.items() if text}


def scoring_lines(evaluators: Sequence[Mapping[str, Any]]) -> list[str]:
    """One for each of a stored run's evaluators."""
    total = sum(each["weight"] for each in evaluators)
    return [
        "; ".join([f"{each['name']}, {each['weight'] / total:.0%} of the score", *_details(each)])
        for each in evaluators
    ]


def _columns(data: Mapping[str, Any]) -> str:
    parts = [f"{key} by {data[key]}" for key in ("group", "split") if key in data]
    if "inputs" in data:
        feedback = [data[key] for key in ("rating", "comment", "expected") if data.get(key)]
        answer = data["expected"] or "none"
        if "predicted" in data:
            answer = f"{data['predicted']}, with feedback in {', '.join(feedback)}"
        parts.insert(0, f"{', '.join(data['inputs'])} -> {answer}")
    return "; ".join(parts)


def _amount(name: str, amount: float) -> str:
    if name == "cost":
        return f"${amount:g}"
    return f"{amount:,.0f} {name}" if amount == int(amount) else f"{amount:g} {name}"


def _models(experiment: Experiment) -> str:
    described = {role: describe_model(model) for role, model in experiment.roles.models.items()}
    judges = [each for each in experiment.scorecard.evaluators if each.calls_per_case]
    own = {f"judge '{each.name}'": each.model for each in judges if each.model is not None}
    if len(own) == len(judges):
        described.pop("judge", None)
    described |= {role: describe_model(model) for role, model in own.items()}
    parts = [] if "target" in described else ["the app's own"]
    if not described.keys() & {"target", "rewriter"}:
        parts.append("rewriter the app's first model")
    for role, model in described.items():
        same = role != "target" and model["name"] == described.get("target", {}).get("name")
        where = f" at {model['base_url']}" if "base_url" in model else ""
        parts.append(f"{role} the same" if same else f"{role} {model['name']}{where}")
        parts[-1] += f", within {experiment.margin:g}" * (role == "match")
    return "; ".join(parts)


def _details(evaluator: Mapping[str, Any]) -> list[str]:
    shown = {
        key: describe_model(value)["name"] if key == "model" else as_text(value)
        for key, value in evaluator.items()
        if key not in ("name", "weight", "code") and value not in ("", [], {}, evaluator["name"])
    }
    return [f"{key} {excerpt(value, _CHARACTERS_SHOWN)}" for key, value in shown.items()]
