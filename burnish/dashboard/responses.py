"""What every route of the dashboard answers with."""

from collections.abc import Awaitable, Callable
from functools import partial, wraps
from typing import Any
from urllib.parse import quote

from starlette.concurrency import run_in_threadpool
from starlette.datastructures import FormData
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from burnish.core import digest
from burnish.dashboard.access import is_workbench, may_change
from burnish.dashboard.form import in_form_terms
from burnish.dashboard.processes import launched
from burnish.dashboard.standing import RunStanding
from burnish.redaction import hide_keys
from burnish.report.pages import Templates
from burnish.store import Store
from burnish.store.runs import RunRecord, Runs

_TEMPLATES = Templates(("burnish.dashboard", "burnish.report"), served=True)
_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    # Under "no-referrer" a browser would send a form's origin as "null".
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


def store_of(request: Request, *, read_only: bool = True) -> Store:
    """Opened for each request, since the store may be made or replaced under the dashboard."""
    return Store(request.app.state.home, read_only=read_only)


def named(request: Request, store: Store | None = None) -> RunRecord:
    """The run or the comparison that the address names."""
    if store is None:
        with store_of(request) as opened:
            return named(request, opened)
    compared = request.url.path.startswith("/comparisons/")
    kind, noun = ("compare", "comparison") if compared else ("optimize", "run")
    record = Runs(store).find(name := request.path_params["name"])
    if record is None or record.kind != kind:
        raise HTTPException(404, f"There is no {noun} named '{name}'.")
    return record


def page(request: Request, template: str, status: int = 200, **values: Any) -> Response:
    rights = {"workbench": is_workbench(request), "may_change": may_change(request)}
    values["editable"] = request.app.state.submissions.forms
    values["standing_of"] = partial(RunStanding, request.app.state.home)
    values["here"] = request.url.path
    values |= {"live_tag": getattr(request.state, "live_tag", None), "status_code": status}
    values["worded"] = in_form_terms if rights["may_change"] else str
    headers = _HEADERS | {"Content-Security-Policy": f"{_TEMPLATES.policy}; frame-ancestors 'none'"}
    if request.method == "POST":  # Or Back, to a form that had an error, shows the browser's own.
        headers["Cache-Control"] = "private, no-cache"
    return HTMLResponse(_TEMPLATES.render(template, **rights, **values), status, headers)


def live(request: Request, mark: object, make: Callable[[], Response]) -> Response:
    """A page that the browser keeps asking for, and is made again once its `mark` has changed."""
    name = request.path_params.get("name")
    process = name and launched(request.app.state.home, name)
    tag = {"ETag": f'"{digest(mark, process, may_change(request))}"'}
    if request.headers.get("If-None-Match") == tag["ETag"]:
        return Response(None, 304, _HEADERS | tag)
    request.state.live_tag = tag["ETag"] if request.method == "GET" else None
    response = make()
    response.headers.update(tag)
    return response


def download(name: str, text: str, media_type: str) -> Response:
    saved_as = {"Content-Disposition": f"attachment; filename*=UTF-8''{quote(name)}"}
    return Response(hide_keys(text), 200, _HEADERS | saved_as, media_type)


def see(path: str) -> Response:
    """Where the browser goes after a change."""
    return RedirectResponse(path, 303, _HEADERS)


def explained(request: Request, message: str, status: int) -> Response:
    return page(request, "problem.html", status, message=message)


def with_form(
    route: Callable[[Request, FormData], Response],
) -> Callable[[Request], Awaitable[Response]]:
    """A route that is given the posted form, with the line breaks that were typed and not CRLF."""

    @wraps(route)
    async def read(request: Request) -> Response:
        async with request.form(max_files=1, max_fields=10_000) as sent:
            typed = [
                (name, value.replace("\r\n", "\n") if isinstance(value, str) else value)
                for name, value in sent.multi_items()
            ]
            return await run_in_threadpool(route, request, FormData(typed))

    return read
