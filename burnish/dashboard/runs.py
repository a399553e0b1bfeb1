"""The list of runs, and the pages on which one is read."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from burnish.dashboard.responses import explained, live, page, store_of
from burnish.report.pages import run_values
from burnish.store.reader import RunView
from burnish.store.runs import Runs


def _runs(request: Request) -> Response:
    with store_of(request) as store:
        views = [RunView(store, record) for record in reversed(Runs(store).all())]

        def make() -> Response:
            runs = [(view.record, view.spent) for view in views]
            return page(request, "runs.html", runs=runs, home=store.home)

        return live(request, [view.progress_mark() for view in views], make)


def _run(request: Request) -> Response:
    with store_of(request) as store:
        record = Runs(store).find(name := request.path_params["name"])
        if record is None or record.kind != "optimize":
            return explained(request, f"There is no run named '{name}'.", 404)
        mark = RunView(store, record).progress_mark()
        return live(
            request, mark, lambda: page(request, "served_run.html", **run_values(store, record))
        )


ROUTES = [Route("/", _runs), Route("/runs/{name}", _run)]
