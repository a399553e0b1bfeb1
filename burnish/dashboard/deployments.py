"""What is live for each component, and deploying, rolling back and undeploying."""

import math
import threading
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext, suppress
from functools import cache
from typing import TYPE_CHECKING, Any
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
from burnish.errors import BurnishError, InputError, RunError
from burnish.report.sections import Gallery
from burnish.store.documents import Deployment, Deployments
from burnish.store.registry import open_at, open_registry, registry_address
from burnish.store.runs import Runs

if TYPE_CHECKING:
    from burnish.store.postgres import PostgresAddress

_STALE = "Nothing was done, since what is live has changed since you opened that page. Look again."
_BRIEF_SECONDS = 0.5
_RECENT_SECONDS = 30


class _RegistryGlance:
    """Reads a database for a page that must not wait, one reading at a time on one connection."""

    def __init__(self, address: "PostgresAddress") -> None:
        self._open = ExitStack()
        self._registry = self._open.enter_context(open_at(address, read_only=True))
        self._lock, self._reader = threading.Lock(), threading.Thread()
        self._began = self._ended = -math.inf
        self._last: dict[str, Any] = {}

    def listing(self) -> dict[str, Any]:
        """A fresh reading if it comes soon, else a recent one. The page asks again anyway."""
        with self._lock:
            if not self._reader.is_alive():
                self._reader = threading.Thread(target=self._read, daemon=True)
                self._began = time.monotonic()
                self._reader.start()
            reader, deadline = self._reader, self._began + _BRIEF_SECONDS
        reader.join(deadline - time.monotonic())
        if time.monotonic() - self._ended < _RECENT_SECONDS:
            return self._last
        return _unknown(f"The registry {self._registry.where} has not answered yet.")

    def _read(self) -> None:
        self._last = _listing(nullcontext(self._registry))
        self._ended = time.monotonic()


_glance_at = cache(_RegistryGlance)


def live_now(request: Request) -> dict[str, Any]:
    """What is live, for a page about other things, which a silent database must not hold up."""
    with suppress(InputError):  # Which the listing gives as its fault.
        if address := registry_address():
            return _glance_at(address).listing()
    return _listing(_reading(request))


def _reading(request: Request) -> AbstractContextManager[Deployments]:
    return open_registry(request.app.state.home, read_only=True)


def _listing(opening: AbstractContextManager[Deployments]) -> dict[str, Any]:
    """Each component's latest change, or why the registry cannot say."""
    try:
        with opening as registry:
            latest = [each.summary() for each in registry.all()]
            return {"components": latest, "where": registry.where, "fault": None}
    except BurnishError as error:
        return _unknown(str(error))


def _unknown(fault: str) -> dict[str, Any]:
    return {"components": [], "where": None, "fault": fault}


def _components(request: Request) -> Response:
    now = _listing(_reading(request))
    return live(request, now, lambda: page(request, "deployments.html", live_now=now))


def _component(request: Request, component: str, error: str = "", status: int = 200) -> Response:
    with _reading(request) as registry:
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
    component = str(form.get("component", ""))
    with _reading(request) as registry:  # A wrong name must not leave a store or tables behind.
        known = registry.latest(component)
    if known:
        with open_registry(request.app.state.home) as registry, registry.transaction():
            if str(registry.history(component)[-1].version) == form.get("seen"):
                make(registry, component)
                return see(_address(component))
    return _component(request, component, _STALE, 409)


@with_form
def _rollback(request: Request, form: FormData) -> Response:
    if not (to := str(form.get("to", ""))).isdecimal() or len(to) > 9:
        raise InputError("Choose the version to go back to.")
    return _change(request, form, lambda registry, name: registry.rollback(name, int(to)))


@with_form
def _undeploy(request: Request, form: FormData) -> Response:
    return _change(request, form, lambda registry, name: registry.undeploy(name))


def _deploy_form(
    request: Request, form: FormData | None = None, status: int = 200, **errors: str
) -> Response:
    record, now = named(request), _listing(_reading(request))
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
    try:
        with open_registry(request.app.state.home) as registry, registry.transaction():
            latest = registry.latest(component)
            now = digest(bundle, [each.summary() for each in registry.all()])
            if wanted := now == form.get("seen") or (latest and latest.bundle == bundle):
                registry.deploy(component, bundle)
    except InputError as error:
        return _deploy_form(request, form, 400, component=str(error))
    except RunError as error:
        return _deploy_form(request, form, 503, stale=str(error))
    return see(_address(component)) if wanted else _deploy_form(request, form, 409, stale=_STALE)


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
