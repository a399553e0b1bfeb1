"""The list of runs, and the pages on which one is read."""

import json
from collections.abc import Callable
from typing import Any

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from burnish.api.shipping import bundle_of
from burnish.dashboard.deployments import live_now
from burnish.dashboard.paging import Paging, number_in
from burnish.dashboard.responses import download, live, named, page, see, store_of
from burnish.errors import InputError
from burnish.report.case_rows import CaseSearch, rows_of
from burnish.report.formats import link
from burnish.report.pages import run_values
from burnish.report.story import Story
from burnish.store import Store
from burnish.store.reader import Iteration, RunView, run_names
from burnish.store.runs import RunRecord, Runs

_STATES = ("created", "running", "stopped", "finished")


def _runs(request: Request) -> Response:
    text, state = (request.query_params.get(name, "") for name in ("q", "state"))
    if state and state not in _STATES:
        raise InputError(f"No run's state is {state!r}; choose from {', '.join(_STATES)}.")
    with store_of(request) as store:
        words, total = text.casefold().split(), len(run_names(store))
        names = [n for n in run_names(store, state) if all(w in n.casefold() for w in words)]
        paging = Paging(request, names)
        views = [RunView(store, each) for each in map(Runs(store).find, paging.shown) if each]
        # A finished run is not counted through, but a comparison's labels may change its result.
        marks = [(view.record if view.record.result else view.progress_mark()) for view in views]
        values: dict[str, Any] = {"views": views, "paging": paging, "total": total}
        values |= {"text": text, "state": state, "states": _STATES, "home": store.home}
        values["live_now"] = serving = live_now(request)
        mark = [total, names, marks, serving]
        return live(request, mark, lambda: page(request, "runs.html", **values))


def _of_a_run(make: Callable[[Request, dict[str, Any]], Response]) -> Callable[..., Response]:
    """A route that is given the values of a run's page."""

    def route(request: Request) -> Response:
        with store_of(request) as store:
            record = Runs(store).find(request.path_params["name"])
            if record and record.kind == "compare":
                return see(link(record))
            record = named(request, store)
            mark = RunView(store, record).progress_mark()
            return live(request, mark, lambda: make(request, _values(request, store, record, mark)))

    return route


def _values(request: Request, store: Store, record: RunRecord, mark: object) -> dict[str, Any]:
    """Paging through a large run would otherwise read all of its cases for each page."""
    values, state = run_values(store, record), request.app.state
    if record.result:
        last_mark, last_story = state.last_read
        if last_mark == mark:
            values["story"].reuse(last_story)
        state.last_read = mark, values["story"]
    return values


@_of_a_run
def _run(request: Request, values: dict[str, Any]) -> Response:
    return page(request, "served_run.html", **values)


@_of_a_run
def _cases(request: Request, values: dict[str, Any]) -> Response:
    story, asked = values["story"], request.query_params
    search = CaseSearch(
        story,
        _iteration(request, story, "iteration") or story.preferred(None),
        show=asked.get("show") or "wrong",
        split=asked.get("split", ""),
        expected=asked.get("class", ""),
        predicted=asked.get("predicted", ""),
        text=asked.get("q", ""),
        evaluator=asked.get("evaluator", ""),
        shared=_iteration(request, story, "shared"),
    )
    paging = Paging(request, search.rows)
    return page(request, "served_cases.html", search=search, paging=paging, **values)


@_of_a_run
def _case(request: Request, values: dict[str, Any]) -> Response:
    story, id = values["story"], request.path_params["case"]
    subject = _iteration(request, story, "iteration") or story.preferred(None)
    if not (row := next((each for each in rows_of(story, subject) if each.case.id == id), None)):
        raise HTTPException(404, f"The run '{story.record.name}' has no such case.")
    return page(request, "served_case.html", row=row, subject=subject, uncut=True, **values)


@_of_a_run
def _metrics(request: Request, values: dict[str, Any]) -> Response:
    story = values["story"]
    subject = _iteration(request, story, "iteration") or story.preferred(None)
    return page(request, "served_metrics.html", subject=subject, own_page=True, **values)


@_of_a_run
def _prompts_file(request: Request, values: dict[str, Any]) -> Response:
    record = values["record"]
    text = json.dumps(bundle_of(record).to_dict(), indent=2, ensure_ascii=False) + "\n"
    return download(f"{record.name}.prompts.json", text, "application/json")


def _iteration(request: Request, story: Story, name: str) -> Iteration | None:
    if (number := number_in(request, name)) is None:
        return None
    if not 0 <= number < len(story.iterations):
        raise InputError(
            f"There is no iteration {number}; the run has {len(story.iterations)}, numbered from 0."
        )
    return story.iterations[number]


ROUTES = [
    Route("/", _runs),
    Route("/runs/{name}", _run),
    Route("/runs/{name}/cases", _cases),
    Route("/runs/{name}/cases/{case}", _case),
    Route("/runs/{name}/metrics", _metrics),
    Route("/runs/{name}/prompts.json", _prompts_file),
]
