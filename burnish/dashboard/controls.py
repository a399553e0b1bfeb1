"""Starting, stopping, resuming and deleting a run or a comparison."""

from functools import partial

from starlette.datastructures import FormData
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from burnish.api.removal import Stakes, remove, stakes_of
from burnish.api.spec import section_of
from burnish.dashboard import creation, entries, processes
from burnish.dashboard.form import Filled
from burnish.dashboard.guard import private
from burnish.dashboard.responses import named, page, see, store_of, with_form
from burnish.dashboard.standing import mark_of
from burnish.errors import InputError
from burnish.report.formats import link
from burnish.store.reader import RunView
from burnish.store.runs import RunRecord

_ON_RESUME = (*entries.BUDGET, entries.BASE_URL, *entries.PACE)


def _check(request: Request) -> Response:
    creation.check(request.app.state.home, record := named(request))
    return see(link(record))


@with_form
def _start(request: Request, sent: FormData) -> Response:
    """A created run, or a stopped one from where it got to."""
    record, form = named(request), Filled.of(sent.multi_items())
    flags = [
        f"--{'max-' * (section_of(key) == 'budget')}{key.replace('_', '-')}={value}"
        for key, value in form.values(_ON_RESUME).items()
        if value is not None
    ]
    if form.errors:
        return _resume_page(request, record, form)
    return launch_on(request, record, "resume", *flags)


def launch_on(request: Request, record: RunRecord, *command: str) -> Response:
    if record.status in ("created", "stopped"):
        with store_of(request) as store:
            mark = mark_of(RunView(store, record))
        processes.launch(store.home, record.name, *command, "--", record.name, note=mark)
    return see(link(record))


@private
def _resume(request: Request) -> Response:
    return _resume_page(request, named(request), Filled({}))


def _resume_page(request: Request, record: RunRecord, form: Filled) -> Response:
    caps = record.spec.get("referee", record.spec)["budget"] or {}
    kept = {each.key: f"{caps[each.key]:.10g}" for each in entries.BUDGET if caps.get(each.key)}
    with store_of(request) as store:
        values = {"record": record, "spent": RunView(store, record).spent, "kept": kept}
    status = 400 if form.errors else 200
    return page(request, "resume.html", status, form=form, entries=entries, **values)


@with_form
def _stop(request: Request, form: FormData) -> Response:
    record = named(request)
    processes.stop(request.app.state.home, record.name, force="force" in form)
    return see(link(record))


@private
def _ask_to_delete(request: Request) -> Response:
    return _deletion_page(request, named(request))


def _deletion_page(request: Request, record: RunRecord, error: str = "") -> Response:
    with store_of(request) as store:
        values = {"record": record, "stakes": stakes_of(store, record), "error": error}
    return page(request, "delete.html", 400 if error else 200, **values)


@with_form
def _delete(request: Request, form: FormData) -> Response:
    record = named(request)
    try:
        with store_of(request, read_only=False) as store:
            remove(store, record, partial(_confirm, request, record, form))
    except InputError as error:
        return _deletion_page(request, record, str(error))
    processes.forget(store.home, record.name)
    return see("/compare" if record.kind == "compare" else "/")


def _confirm(request: Request, record: RunRecord, form: FormData, stakes: Stakes) -> None:
    launch = processes.launched(request.app.state.home, record.name)
    if launch and launch.alive and record.result is None:
        raise InputError(f"'{record.name}' is running; wait for it, or stop it first.")
    if form.get("id") != str(record.id):
        raise InputError("Another run has this name now. Check that you mean this one.")
    if (stakes.live or stakes.fault) and "live" not in form:
        doubt = "may be" if stakes.fault else "are"
        raise InputError(f"Its prompts {doubt} live. Tick the box to delete it all the same.")


ROUTES = [Route("/runs/{name}/check", _check, methods=["POST"])]
for _path in ("/runs/{name}", "/comparisons/{name}"):
    ROUTES += [
        Route(f"{_path}/start", _start, methods=["POST"]),
        Route(f"{_path}/resume", _resume),
        Route(f"{_path}/stop", _stop, methods=["POST"]),
        Route(f"{_path}/delete", _ask_to_delete),
        Route(f"{_path}/delete", _delete, methods=["POST"]),
    ]
