"""Comparisons: making one of two runs, running it, reading it, and labelling its disagreements."""

from collections.abc import Callable, Mapping
from typing import Any
from urllib.parse import quote

from starlette.datastructures import FormData
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from burnish.api.compare import of_runs
from burnish.api.spec import RunSpec
from burnish.dashboard import processes
from burnish.dashboard.access import may_change
from burnish.dashboard.guard import private
from burnish.dashboard.responses import explained, live, page, see, store_of, with_form
from burnish.data.datasets import Datasets
from burnish.errors import InputError
from burnish.report.pages import comparison_values
from burnish.report.sections import Gallery
from burnish.runs.comparison import SKIPPED, brought_up_to_date, next_step
from burnish.runs.labelling import BATCH, Labelling
from burnish.store import Store
from burnish.store.reader import RunView
from burnish.store.runs import RunRecord, Runs

_CHOICES = ("1", "2", "equal", SKIPPED)
_STALE = "That key was meant for a row that is no longer the one in turn, so it was not counted."


def _choose(
    request: Request, form: Mapping[str, Any] | None = None, status: int = 200, **errors: str
) -> Response:
    with store_of(request) as store:
        runs = [each.name for each in reversed(Runs(store).all()) if each.result]
        values = {"comparisons": Runs(store).all("compare")[::-1], "data": Datasets(store).all()}
    sides = {
        f"{kind}:{name}": f"{name}: {what}"
        for name in runs
        for kind, what in (("run", "winner"), ("start", "starting prompt"))
    }
    usual = {"a": f"start:{runs[0]}", "b": f"run:{runs[0]}"} if runs else {}
    form = form or usual | dict(request.query_params)
    return page(request, "compare.html", status, sides=sides, form=form, errors=errors, **values)


@with_form
def _create(request: Request, form: FormData) -> Response:
    typed = {name: text for name, value in form.items() if (text := str(value).strip())}
    errors: dict[str, str] = {}

    def checked(name: str, **values: Any) -> None:
        try:
            RunSpec().changed(**values)
        except InputError as error:
            errors[name] = str(error)

    caps = {name: typed[name] for name in ("calls", "cost") if name in typed}
    for name, cap in caps.items():
        checked(name, budget={name: cap})
    checked("margin", margin=typed.get("margin"))
    if (labels := _whole(typed.get("labels"))) is None and "labels" in typed:
        errors["labels"] = "Give a whole number, such as 100."
    if errors:
        return _choose(request, form, 400, **errors)
    spec = RunSpec().changed(budget=caps, margin=typed.get("margin"), group=typed.get("group"))
    sides = (typed.get("a", ""), typed.get("b", ""))
    with store_of(request, read_only=False) as store:
        if "name" in typed and Runs(store).find(typed["name"]):
            return _choose(request, form, 400, name="That name is taken; choose another.")
        try:
            new = of_runs(store, *sides, typed.get("data"), spec, labels)
            record, _ = new.stored(store, typed.get("name"))
        except InputError as error:
            return _choose(request, form, 400, whole=str(error))
        processes.forget(store.home, record.name)
    return see(_address(record))


def _of_a_comparison(
    request: Request, route: Callable[[Store, RunRecord], Response], *, changes: bool = False
) -> Response:
    with store_of(request) as store:
        record = Runs(store).find(name := request.path_params["name"])
        if record is None or record.kind != "compare":
            return explained(request, f"There is no comparison named '{name}'.", 404)
        if not changes:
            return route(store, record)
    with store_of(request, read_only=False) as store:
        return route(store, record)


def _comparison(request: Request) -> Response:
    def read(store: Store, record: RunRecord) -> Response:
        view, launch = RunView(store, record), processes.launched(store.home, record.name)

        def make() -> Response:
            if record.result is None:
                values = {"record": record, "spent": view.spent, "gallery": Gallery()}
                return page(request, "comparing.html", launch=launch, **values)
            values = comparison_values(store, record)
            if "all" in request.query_params:
                values["most_rows"] = values["found"].cases
            # The page has a button where the notes name a command.
            unsaid = [*next_step(values["found"])] if may_change(request) else []
            return page(request, "compared.html", unsaid=unsaid, **values)

        return live(request, (view.progress_mark(), record.result, launch), make)

    return _of_a_comparison(request, read)


def _start(request: Request) -> Response:
    def start(store: Store, record: RunRecord) -> Response:
        if record.status in ("created", "stopped"):
            processes.launch(store.home, record.name, "resume", record.name)
        return see(_address(record))

    return _of_a_comparison(request, start)


@with_form
def _stop(request: Request, form: FormData) -> Response:
    def stop(store: Store, record: RunRecord) -> Response:
        processes.stop(store.home, record.name, force="force" in form)
        return see(_address(record))

    return _of_a_comparison(request, stop)


@with_form
def _delete(request: Request, form: FormData) -> Response:
    def delete(store: Store, record: RunRecord) -> Response:
        if form.get("created") != record.created:
            raise InputError(f"'{record.name}' now names a newer comparison, so it was kept.")
        launch = processes.launched(store.home, record.name)
        if launch and launch.alive and record.result is None:
            raise InputError(f"'{record.name}' is running; stop it first.")
        with Runs(store).claim(record):
            Runs(store).delete(record)
        processes.forget(store.home, record.name)
        return see("/compare")

    return _of_a_comparison(request, delete, changes=True)


# Labelling.


def _question(request: Request) -> Response:
    def ask(store: Store, record: RunRecord) -> Response:
        since = _whole(request.query_params.get("since"))
        labelling = Labelling(store, record, since)
        if (question := labelling.next()) is None:
            return see(_address(record))
        values = {"record": record, "labelling": labelling, "question": question, "batch": BATCH}
        values["since"] = len(labelling.rows.labels) if since is None else since
        notice = _STALE if "stale" in request.query_params else ""
        return page(request, "label.html", notice=notice, gallery=Gallery(), **values)

    return _of_a_comparison(request, ask)


@with_form
def _label(request: Request, form: FormData) -> Response:
    """A key counts only if nothing has been labelled or undone since its page was made."""
    choice, since = form.get("choice"), _whole(form.get("since"))

    def label(store: Store, record: RunRecord) -> Response:
        again = f"{_address(record)}/label" + ("?" if since is None else f"?since={since}")
        with Runs(store).claim(record):
            labelling = Labelling(store, record, since)
            rows, question = labelling.rows, labelling.next()
            if question is None or form.get("seen") != f"{question.id}.{rows.changes}":
                return see(f"{again}&stale")
            was_due = len(rows.given) >= rows.planned
            if choice == "undo":
                labelling.undo()
            elif choice in _CHOICES:
                labelling.give(question, str(choice))
            else:
                raise InputError("That is no label; choose an answer, or call them equal.")
            brought_up_to_date(store, record)
        return see(_address(record) if len(rows.given) >= rows.planned and not was_due else again)

    return _of_a_comparison(request, label, changes=True)


def _whole(text: Any) -> int | None:
    return int(text) if isinstance(text, str) and text.isdecimal() and len(text) < 10 else None


def _address(record: RunRecord) -> str:
    return f"/comparisons/{quote(record.name)}"


ROUTES = [
    Route("/compare", _choose),
    Route("/compare", _create, methods=["POST"]),
    Route("/comparisons/{name}", _comparison),
    Route("/comparisons/{name}/start", _start, methods=["POST"]),
    Route("/comparisons/{name}/stop", _stop, methods=["POST"]),
    Route("/comparisons/{name}/delete", _delete, methods=["POST"]),
    Route("/comparisons/{name}/label", private(_question)),
    Route("/comparisons/{name}/label", _label, methods=["POST"]),
]
