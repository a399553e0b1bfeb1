"""Correcting a finished run's rows, and using the corrections in the next experiment."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from starlette.datastructures import FormData
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from burnish.api.corrections import Corrections
from burnish.core import as_text
from burnish.dashboard import creation
from burnish.dashboard.form import in_form_terms
from burnish.dashboard.guard import private
from burnish.dashboard.responses import named, page, see, store_of, with_form
from burnish.errors import InputError
from burnish.report.formats import link
from burnish.report.sections import Gallery


def _listed(
    request: Request, form: Mapping[str, Any] | None = None, status: int = 200, **said: str
) -> Response:
    with store_of(request) as store:
        record = named(request, store)
        values = {"record": record, "corrections": Corrections(store, record), "said": said}
        return page(request, "corrections.html", status, form=form or {}, **values)


def _row(request: Request, typed: str | None = None, error: str = "") -> Response:
    with store_of(request) as store:
        record = named(request, store)
        corrections = Corrections(store, record)
        split, case = corrections.find(request.path_params["case"])
        now = as_text(corrections.expected.get(case.id, case.expected))
        values = {"record": record, "corrections": corrections, "split": split, "case": case}
        values |= {"typed": now if typed is None else typed, "error": error, "gallery": Gallery()}
        return page(request, "correct.html", 400 if error else 200, **values)


@with_form
def _correct(request: Request, form: FormData) -> Response:
    id, typed = request.path_params["case"], str(form.get("expected", ""))
    with store_of(request, read_only=False) as store:
        corrections = Corrections(store, record := named(request, store))
        try:
            if "undo" in form:
                corrections.undo(id)
            else:
                corrections.correct(id, typed)
        except InputError as error:
            return _row(request, typed, str(error))
    return see(link(record, "corrections"))


@with_form
def _next_experiment(request: Request, form: FormData) -> Response:
    source, name = named(request), str(form.get("name", "")).strip() or None
    from_winner = form.get("start") == "winner"
    try:
        record = creation.correct(request.app.state.home, source, from_winner, name)
    except InputError as error:
        return _listed(request, form, 400, experiment=in_form_terms(str(error)))
    return see(link(record))


@with_form
def _save(request: Request, form: FormData) -> Response:
    with store_of(request, read_only=False) as store:
        corrections = Corrections(store, named(request, store))
        try:
            saved = corrections.save_as(str(form.get("dataset", "")).strip())
        except InputError as error:
            return _listed(request, form, 400, dataset=str(error))
    return see(f"/data/{quote(saved['name'])}")


ROUTES = [
    Route("/runs/{name}/corrections", _listed),
    Route("/runs/{name}/corrections/experiment", _next_experiment, methods=["POST"]),
    Route("/runs/{name}/corrections/dataset", _save, methods=["POST"]),
    Route("/runs/{name}/correct/{case}", private(_row)),
    Route("/runs/{name}/correct/{case}", _correct, methods=["POST"]),
]
