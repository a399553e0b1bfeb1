"""What is live for each component, and deploying, rolling back and undeploying."""

import threading
from collections.abc import Callable
from typing import Any
from urllib.parse import quote

from starlette.datastructures import FormData
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from burnish.api.shipping import bundle_of, proven_bundle
from burnish.core import digest
from burnish.dashboard.guard import private
from burnish.dashboard.responses import live, named, page, see, store_of, with_form
from burnish.errors import BurnishError, InputError
from burnish.report.sections import Gallery
from burnish.store.documents import Deployment, Deployments
from burnish.store.registry import open_registry
from burnish.store.runs import Runs

# A double click sends two forms at once, and the second must find the first one's change.
_CHANGING = threading.Lock()
_STALE = "Nothing was done, since what is live has changed since you opened that page. Look again."


def live_now(request: Request) -> dict[str, Any]:
    """Each component's latest change, or why the registry cannot say."""
    try:
        with open_registry(request.app.state.home, read_only=True) as registry:
            latest = [each.summary() for each in registry.all()]
            return {"components": latest, "where": registry.where, "fault": None}
    except BurnishError as error:
        return {"components": [], "where": None, "fault": str(error)}


def _components(request: Request) -> Response:
    now = live_now(request)
    return live(request, now, lambda: page(request, "deployments.html", live_now=now))


def _component(request: Request, component: str, error: str = "", status: int = 200) -> Response:
    with open_registry(request.app.state.home, read_only=True) as registry:
        if registry.latest(component) is None:
            raise HTTPException(404, f"There is no component '{component}'.")
        history = registry.history(component)
    wanted = request.query_params.get("version")
    shown = next((each for each in history if str(each.version) == wanted), history[-1])
    with store_of(request) as store:
        runs = {each.version: _evidence(Runs(store), each) for each in history}
    values = {"history": history, "shown": shown, "runs": runs, "gallery": Gallery()}
    return page(request, "component.html", status, error=error, **values)


def _evidence(runs: Runs, change: Deployment) -> str | None:
    """The name of the run that the prompts came from, if it is that run still, and is here."""
    record = runs.find(change.summary()["run"] or "")
    stored = record and record.result and record.result.get("bundle")
    same = stored and change.bundle and stored["prompts"] == change.bundle["prompts"]
    return record.name if record and same else None


def _change(request: Request, form: FormData, make: Callable[[Deployments, str], Any]) -> Response:
    """Only if the component is at the version that the form was made for."""
    component, home = str(form.get("component", "")), request.app.state.home
    with _CHANGING:
        with open_registry(home, read_only=True) as registry:
            latest = registry.latest(component)
        if latest is None or str(latest.version) != form.get("seen"):
            return _component(request, component, _STALE, 409)
        with open_registry(home) as registry:
            make(registry, component)
    return see(_address(component))


@with_form
def _rollback(request: Request, form: FormData) -> Response:
    # Even one step back names its version, so that another machine's rollback is not added to.
    if not (to := str(form.get("to", ""))).isdecimal() or len(to) > 9:
        raise InputError("Choose the version to go back to.")
    return _change(request, form, lambda registry, name: registry.rollback(name, int(to)))


@with_form
def _undeploy(request: Request, form: FormData) -> Response:
    return _change(request, form, lambda registry, name: registry.undeploy(name))


def _deploy_form(
    request: Request, form: FormData | None = None, status: int = 200, **errors: str
) -> Response:
    record, now = named(request), live_now(request)
    bundle = bundle_of(record).to_dict()
    values = {"record": record, "bundle": bundle, "live_now": now, "gallery": Gallery()}
    seen = digest(bundle, now["components"])
    return page(request, "deploy.html", status, form=form or {}, errors=errors, seen=seen, **values)


@with_form
def _deploy(request: Request, form: FormData) -> Response:
    record, component = named(request), str(form.get("component", "")).strip()
    if not component:
        return _deploy_form(request, form, 400, component="Give the component a name.")
    if bundle_of(record).verdict != "improved" and "force" not in form:
        return _deploy_form(request, form, 400, force="Tick this to deploy them all the same.")
    bundle = proven_bundle(record, "force" in form).to_dict()
    with _CHANGING, open_registry(request.app.state.home) as registry:
        latest = registry.latest(component)
        if not (latest and latest.bundle == bundle):
            if digest(bundle, [each.summary() for each in registry.all()]) != form.get("seen"):
                return _deploy_form(request, form, 409, stale=_STALE)
            try:
                registry.deploy(component, bundle)
            except InputError as error:
                return _deploy_form(request, form, 400, component=str(error))
    return see(_address(component))


def _address(component: str) -> str:
    """With its slashes as they are, a browser would take the `..` out of a name."""
    return f"/deployments/{quote(component, safe='')}"


def _history(request: Request) -> Response:
    return _component(request, request.path_params["component"])


ROUTES = [
    Route("/deployments", _components),
    Route("/deployments/{component:path}", _history),
    Route("/runs/{name}/deploy", private(_deploy_form)),
    Route("/runs/{name}/deploy", _deploy, methods=["POST"]),
    Route("/rollback", _rollback, methods=["POST"]),
    Route("/undeploy", _undeploy, methods=["POST"]),
]
