"""Storing the run that a form describes. The user's code is never imported by the dashboard itself.

An imported module would go stale there when it is edited, and one project's `.env` would reach the
runs of every other.
"""

import os
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from multiprocessing import get_context
from pathlib import Path
from typing import Any, TypeVar

from burnish.api import lifecycle
from burnish.api.build import spec_of
from burnish.api.compare import of_runs, runs_in
from burnish.api.corrections import Corrections
from burnish.api.data import stem_of
from burnish.api.review import review_of
from burnish.api.spec import RunSpec
from burnish.dashboard.form import spec_with
from burnish.errors import InputError
from burnish.store import Store
from burnish.store.runs import RunRecord, Runs

T = TypeVar("T")


def create(home: Path, spec: RunSpec, replacing: RunRecord | None = None) -> RunRecord:
    """`replacing` is deleted in the same step, if it has still not been started."""
    code = spec.app is not None or _has_function(spec.evaluators or ())
    return _done(code, _create, home, spec, replacing)


def derive(home: Path, source: RunRecord, how: str, values: Mapping[str, Any]) -> RunRecord:
    """`how` is duplicate or continue."""
    return _done(_has_code(source), _derive, home, source, how, values)


def correct(home: Path, source: RunRecord, from_winner: bool, name: str | None) -> RunRecord:
    """The next experiment, on the run's corrected rows."""
    return _done(_has_code(source), _correct, home, source, from_winner, name)


def compare(home: Path, spec: RunSpec, a: str, b: str, labels: int | None) -> RunRecord:
    with Store(home, read_only=True) as store:
        code = any(map(_has_code, runs_in(store, a, b)))
    return _done(code, _compare, home, spec, a, b, labels)


def check(home: Path, record: RunRecord) -> None:
    """Store the review of a run that has none."""
    _done(_has_code(record), _check, home, record)


def starting_spec(store: Store, source: RunRecord, how: str) -> RunSpec:
    return (lifecycle.sequel_of if how == "continue" else spec_of)(store, source)


def _create(home: Path, spec: RunSpec, replacing: RunRecord | None) -> RunRecord:
    experiment, plan = lifecycle.prepared(spec)
    with Store(home) as store, store.transaction():
        if replacing and Runs(store).find(replacing.name) == replacing:
            Runs(store).delete(replacing)
        return lifecycle.create(store, experiment, plan, spec.name, stem_of(spec.data.source))


def _derive(home: Path, source: RunRecord, how: str, values: Mapping[str, Any]) -> RunRecord:
    with Store(home) as store:
        spec = spec_with(starting_spec(store, source, how), values)
        new = (lifecycle.continued if how == "continue" else lifecycle.duplicated)(store, spec)
        return new.create(store, spec.name)


def _correct(home: Path, source: RunRecord, from_winner: bool, name: str | None) -> RunRecord:
    with Store(home) as store:
        new = Corrections(store, source).next_experiment(from_winner=from_winner)
        return new.create(store, name)


def _compare(home: Path, spec: RunSpec, a: str, b: str, labels: int | None) -> RunRecord:
    with Store(home) as store:
        return of_runs(store, spec, a, b, labels).stored(store, spec.name)[0]


def _check(home: Path, record: RunRecord) -> None:
    with Store(home) as store:
        Runs(store).log(record, review_of(*lifecycle.prepared_again(store, record)))


def _has_code(record: RunRecord) -> bool:
    return record.spec["program"]["kind"] == "app" or _has_function(record.spec["evaluators"])


def _has_function(evaluators: Any) -> bool:
    return any(each["kind"] == "function" for each in evaluators)


def _done(apart: bool, work: Callable[..., T], *arguments: Any) -> T:
    if not apart:
        return work(*arguments)
    # What the code prints goes to standard error, since the output is the dashboard's address.
    with ProcessPoolExecutor(1, get_context("spawn"), os.dup2, (2, 1)) as pool:
        try:
            return pool.submit(work, *arguments).result()
        except (BrokenProcessPool, SystemExit):
            raise InputError(
                "The experiment's code ended its process as it was imported. The dashboard's "
                "terminal has what it printed."
            ) from None
