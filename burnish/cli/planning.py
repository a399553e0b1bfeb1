"""From DATA and flags, or from an experiment file, to an experiment and its plan."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from burnish.api.experiment_file import read_experiment_file
from burnish.cli.assembly import experiment_from
from burnish.cli.console import stdout_to_stderr
from burnish.cli.overriding import experiment_in, in_terms_of_the_file
from burnish.cli.reading import is_file, stem_of
from burnish.core.paths import user_path
from burnish.errors import InputError
from burnish.runs.experiment import Experiment
from burnish.runs.plan import Plan, make_plan


class Planned(NamedTuple):
    """With no `name`, the run takes the first free one from `stem`."""

    experiment: Experiment
    plan: Plan
    name: str | None
    stem: str


def planned(data: str, groups: Sequence[Any], name: str | None) -> Planned:
    """`groups` are the flags, in the order that `experiment_from` takes them."""
    with stdout_to_stderr():
        if not (is_file(data) and data.lower().endswith(".toml")):
            return _with_plan(experiment_from(data, *groups), name, stem_of(data))
        path = user_path(data)
        file = read_experiment_file(path)
        try:
            experiment = experiment_in(file, path.parent, groups)
            return _with_plan(experiment, name, file.name or stem_of(experiment.data["source"]))
        except InputError as error:
            raise in_terms_of_the_file(error, path) from None


def _with_plan(experiment: Experiment, name: str | None, stem: str) -> Planned:
    plan = make_plan(experiment)
    # The stored cases lack the skipped rows and some duplicates, so a review could not find these.
    warnings = [*getattr(experiment.cases, "notes", ()), *plan.warnings]
    experiment = replace(experiment, data={**experiment.data, "warnings": warnings})
    return Planned(experiment, plan, name, stem)
