"""The forms that create a run: a new one, a duplicate, or one that continues another."""

import secrets
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from starlette.datastructures import FormData
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from burnish.api.lifecycle import result_of
from burnish.api.spec import RunSpec, section_of
from burnish.core import as_text, digest
from burnish.dashboard import creation, entries, keys, processes, sources
from burnish.dashboard.data import address_of, data_page, surveyed
from burnish.dashboard.form import (
    FOR_A_COPY,
    FOR_A_NEW_RUN,
    MOST_EVALUATORS,
    Filled,
    settings_of,
)
from burnish.dashboard.guard import private
from burnish.dashboard.responses import named, page, see, store_of, with_form
from burnish.data.logs import Log
from burnish.errors import InputError
from burnish.evals import default_kind
from burnish.report.formats import link
from burnish.runs.plan import CALLS_WITHOUT_A_BUDGET
from burnish.store.runs import RunRecord, Runs


@dataclass
class Submissions:
    """The runs that this dashboard's forms have made, so that a form sent twice makes one."""

    made: dict[str, RunRecord] = field(default_factory=dict)
    forms: dict[int, Filled] = field(default_factory=dict)  # By run, to be edited.
    lock: threading.Lock = field(default_factory=threading.Lock)


def _once(request: Request, form: Filled, make: Callable[[], RunRecord]) -> RunRecord:
    sent: Submissions = request.app.state.submissions
    key = digest(request.url.path, form.typed)
    with sent.lock, store_of(request) as store:
        if key not in sent.made or not Runs(store).find(sent.made[key].name):
            sent.made[key] = make()
        return sent.made[key]


# A new run.


@private
def _new(request: Request) -> Response:
    if "source" not in (query := request.query_params):
        return see("/data")
    # Only the data comes from the address, so that no link can fill in a server or an app.
    chosen = [("source", query["source"]), *Filled.of(query.multi_items()).pairs(entries.DATA)]
    return _new_page(request, Filled.of([*chosen, ("calls", CALLS_WITHOUT_A_BUDGET)]))


@private
def _edit(request: Request) -> Response:
    record = named(request)
    form = request.app.state.submissions.forms.get(record.id)
    if form is None or record.status != "created":
        return see(link(record, "duplicate"))
    return _new_page(request, Filled({**form.typed, "replaces": [record.name]}))


@with_form
def _create(request: Request, sent: FormData) -> Response:
    form, home = Filled.of(sent.multi_items()), request.app.state.home
    source = sources.located(home, form.text("source"))
    if "add" in form.typed and not form.text("kind-0"):  # A second one joins the usual one.
        form = Filled({**form.typed, "kind-0": form.typed["add"]})
    try:
        if "add" not in form.typed and (spec := form.new_spec(source)):
            record = _once(request, form, lambda: creation.create(home, spec, _old(request, form)))
            request.app.state.submissions.forms[record.id] = form
            return see(link(record))
    except InputError as error:
        form.refuse(error, FOR_A_NEW_RUN)
    return _new_page(request, form)


def _old(request: Request, form: Filled) -> RunRecord | None:
    """The run that is being edited, unless it has been started meanwhile."""
    with store_of(request) as store:
        record = Runs(store).find(name := form.text("replaces"))
    if not record or record.id not in request.app.state.submissions.forms:
        return None
    launch = processes.launched(store.home, name)
    return record if record.status == "created" and not (launch and launch.alive) else None


def _new_page(request: Request, form: Filled) -> Response:
    source = sources.located(request.app.state.home, form.text("source"))
    seen = surveyed(data := Filled(form.typed), source)
    if seen is None or data.errors:
        return data_page(request, data)
    usual = default_kind(seen.task) if seen.task else "assertions"
    if isinstance(seen.cases, Log) and seen.task in (None, "generation"):
        usual = "feedback"
    values = {"seen": seen, "name": Path(source).name, "back": address_of(form), "usual": usual}
    takes = {kind: [each.key for each in settings_of(kind)] for kind in entries.EVALUATORS}
    return _form_page(request, "new.html", form, takes=takes, most=MOST_EVALUATORS, **values)


def _form_page(request: Request, template: str, form: Filled, **values: Any) -> Response:
    values |= {"entries": entries, "keys": keys.present(), "once": secrets.token_hex(8)}
    return page(request, template, 400 if form.errors else 200, form=form, **values)


# A run that is made from another.


def _copy(how: str, request: Request) -> Response:
    source = named(request)
    return _copy_page(request, source, how, _as_stored(request, source, how))


def _create_copy(how: str, request: Request, sent: FormData) -> Response:
    source, form = named(request), Filled.of(sent.multi_items())
    before = _as_stored(request, source, how)
    values = form.values(e for e in FOR_A_COPY if form.text(e.key) != before.text(e.key))
    try:
        if not form.errors:
            make = partial(creation.derive, request.app.state.home, source, how, values)
            return see(link(_once(request, form, make)))
    except InputError as error:
        form.refuse(error, FOR_A_COPY)
    return _copy_page(request, source, how, form)


def _as_stored(request: Request, source: RunRecord, how: str) -> Filled:
    """The form with a run's own settings. Its models stay blank, which keeps them."""
    if how == "continue":
        result_of(source)  # It says why an unfinished run cannot be continued.
    with store_of(request) as store:
        spec = creation.starting_spec(store, source, how)
    shown = (each.key for each in FOR_A_COPY if each.kind != "lines")
    texts = [(key, _text_of(spec, key)) for key in shown]
    return Filled.of([*texts, ("program", source.spec["program"]["kind"])])


def _text_of(spec: RunSpec, key: str) -> str:
    value = getattr(getattr(spec, section) if (section := section_of(key)) else spec, key)
    if value is None or isinstance(value, bool):
        return "on" if value else "none" if key == "train_ratio" else ""
    return as_text(value)


def _copy_page(request: Request, source: RunRecord, how: str, form: Filled) -> Response:
    models = source.spec["models"]
    roles = {"model": "target", "rewriter": "rewriter", "match": "match"}
    kept = {key: models[role]["name"] for key, role in roles.items() if role in models}
    kept["base_url"] = models.get("target", {}).get("base_url", "")
    return _form_page(request, "copy.html", form, record=source, how=how, kept=kept)


ROUTES = [
    Route("/new", _new),
    Route("/new", _create, methods=["POST"]),
    Route("/runs/{name}/edit", _edit),
]
for _how in ("duplicate", "continue"):
    _path = f"/runs/{{name}}/{_how}"
    ROUTES.append(Route(_path, private(partial(_copy, _how))))
    ROUTES.append(Route(_path, with_form(partial(_create_copy, _how)), methods=["POST"]))
