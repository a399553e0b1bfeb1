"""Gathering a log's themes, and editing them before the search."""

from collections.abc import Sequence

from starlette.datastructures import FormData
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from burnish.api.themes import edit, editable
from burnish.core import digest
from burnish.dashboard.controls import launch_on
from burnish.dashboard.guard import private
from burnish.dashboard.responses import named, page, see, store_of, with_form
from burnish.errors import InputError
from burnish.report.formats import link
from burnish.store.events import Theme
from burnish.store.runs import RunRecord


def _gather(request: Request) -> Response:
    return launch_on(request, named(request), "themes")


def _themes(request: Request, record: RunRecord) -> Sequence[Theme]:
    with store_of(request) as store:
        return editable(store, record).themes


@private
def _form(request: Request) -> Response:
    themes = _themes(request, record := named(request))
    return page(request, "edit_themes.html", record=record, themes=themes, shown=digest(themes))


@with_form
def _save(request: Request, form: FormData) -> Response:
    record = named(request)
    if form.get("shown") != digest(_themes(request, record)):
        raise InputError("The themes have changed since you opened that form. Open it again.")
    changed = dict(enumerate(map(str, form.getlist("theme")), start=1))
    with store_of(request, read_only=False) as store:
        edit(store, record, changed, str(form.get("added", "")).splitlines())
    return see(f"{link(record)}#themes")


ROUTES = [
    Route("/runs/{name}/themes/gather", _gather, methods=["POST"]),
    Route("/runs/{name}/themes", _form),
    Route("/runs/{name}/themes", _save, methods=["POST"]),
]
