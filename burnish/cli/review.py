"""A stored experiment, shown before it is started."""

import shlex
import sys
from collections.abc import Mapping
from contextlib import redirect_stderr
from dataclasses import replace
from typing import Any

from burnish.api.lifecycle import reopen
from burnish.cli.console import labelled, out, plain, print_json, stdout_to_stderr
from burnish.cli.display import show_plan
from burnish.cli.iterations import show_prompts
from burnish.core import as_text
from burnish.core.content import excerpt
from burnish.core.prompt import prompts_to_dict
from burnish.models import describe_model
from burnish.runs.experiment import Experiment
from burnish.runs.plan import Plan, make_plan
from burnish.store import Store
from burnish.store.runs import RunRecord, Runs

_SET_UP = ("parent", "task", "models", "evaluators", "strategy", "settings", "budget")
_SETTINGS = ("rounds", "train_ratio", "demos", "reasoning")
_CHARACTERS_SHOWN = 200


def review_stored(store: Store, record: RunRecord, *, as_json: bool) -> None:
    with stdout_to_stderr():
        experiment = reopen(store, record)
        plan = make_plan(experiment, Runs(store).cases(record))
    plan = replace(plan, warnings=experiment.data.get("warnings", plan.warnings))
    show_review(record, experiment, plan, as_json=as_json)


def show_review(record: RunRecord, experiment: Experiment, plan: Plan, *, as_json: bool) -> None:
    prompts = prompts_to_dict(experiment.start or experiment.program.prompts)
    if as_json:
        head = {"name": record.name, "status": record.status, "prompts": prompts}
        data = {key: value for key, value in record.spec["data"].items() if key != "warnings"}
        set_up = {key: record.spec[key] for key in _SET_UP} | {"data": data}
        warnings = experiment.data.get("warnings", plan.warnings)
        print_json(head | set_up | plan.to_dict() | {"warnings": warnings})
        return
    _line("Run", f"{record.name} ({record.status})")
    _line("Data", experiment.data.get("source", "given in Python"))
    _show_set_up(record.spec)
    with redirect_stderr(sys.stdout):
        show_plan(experiment, plan)
    if any(prompt["text"].strip() for prompt in prompts.values()):
        show_prompts(prompts)
    else:
        how = "drafted from the train cases" if prompts else "found by running the app"
        out.print(plain(f"\nThe first prompt is {how} when the run starts."))
    if record.status == "created":
        out.print(
            plain(f"\nNothing is spent yet. `burnish start {shlex.quote(record.name)}` runs it.")
        )


def _show_set_up(spec: Mapping[str, Any]) -> None:
    settings = {key: spec["settings"][key] for key in _SETTINGS}
    unset = {"rounds": "no cap", "train_ratio": "none", "demos": "as many as help"}
    values = {key: unset[key] if value is None else value for key, value in settings.items()}
    _line("Settings", ", ".join(f"{key} {as_text(value)}" for key, value in values.items()))
    total = sum(each["weight"] for each in spec["evaluators"])
    for number, each in enumerate(spec["evaluators"]):
        share = f"{each['name']}, {each['weight'] / total:.0%} of the score"
        _line("" if number else "Scoring", "; ".join([share, *_details(each)]))


def _details(evaluator: Mapping[str, Any]) -> list[str]:
    shown = {
        key: describe_model(value)["name"] if key == "model" else as_text(value)
        for key, value in evaluator.items()
        if key not in ("name", "weight", "code") and value not in ("", [], {}, evaluator["name"])
    }
    return [f"{key} {excerpt(value, _CHARACTERS_SHOWN)}" for key, value in shown.items()]


def _line(heading: str, text: str) -> None:
    out.print(labelled(heading, text))
