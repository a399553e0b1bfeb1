"""The pages on which data is added, and on which one sees and corrects how it was read."""

from collections import Counter
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from starlette.datastructures import FormData, UploadFile
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from burnish.api.data import table_at, table_to_keep
from burnish.api.spec import RunSpec
from burnish.api.survey import DataSurvey, survey
from burnish.core import as_text
from burnish.core.content import readable
from burnish.core.text import excerpt
from burnish.dashboard import entries, guard, sources
from burnish.dashboard.form import Filled, in_form_terms, spec_with
from burnish.dashboard.guard import private
from burnish.dashboard.responses import page, see, store_of, with_form
from burnish.data.datasets import PREFIX, Datasets
from burnish.data.logs import is_named_as_reply
from burnish.demo import TICKETS
from burnish.errors import InputError

_ROWS_SHOWN, _COLUMNS_SHOWN, _CHARACTERS_SHOWN, _CLASSES_SHOWN = 12, 30, 240, 30


@private
def _data(request: Request) -> Response:
    return _listing(request)


def _listing(request: Request, error: str = "") -> Response:
    with store_of(request) as store:
        found = {"datasets": Datasets(store).all(), "uploads": sources.uploads(store.home)}
    limit = {"megabytes": guard.MOST_MEGABYTES, "too_large": guard.TOO_LARGE}
    return page(request, "data.html", 400 if error else 200, error=error, **found, **limit)


@with_form
def _upload(request: Request, form: FormData) -> Response:
    try:
        if not isinstance(file := form.get("file"), UploadFile) or not file.filename:
            raise InputError("Choose a file first.")
        return _kept(request, file.filename, file.file.read())
    except InputError as error:
        return _listing(request, str(error))


def _sample(request: Request) -> Response:
    return _kept(request, TICKETS.name, TICKETS.read_bytes())


def _kept(request: Request, name: str, content: bytes) -> Response:
    with store_of(request, read_only=False) as store:  # A new store keeps its folder out of Git.
        return see(f"/preview?source={sources.save_upload(store.home, name, content)}")


@with_form
def _delete(request: Request, form: FormData) -> Response:
    sources.delete_upload(request.app.state.home, str(form.get("source")))
    return see("/data")


@with_form
def _keep(request: Request, sent: FormData) -> Response:
    form = Filled.of(sent.multi_items())
    source, name = sources.located(request.app.state.home, form.text("source")), form.text("as")
    with form.blaming("as"):
        spec = _spec(form, source)
        if not form.errors:
            table, _ = table_to_keep(spec.data)
            with store_of(request, read_only=False) as store:
                Datasets(store).add(name.strip(), table)
            return see(f"/data/{quote(name.strip())}")
    return data_page(request, form)


@private
def _named(request: Request) -> Response:
    return data_page(request, Filled({"source": [PREFIX + request.path_params["name"]]}))


@private
def _view(request: Request) -> Response:
    return data_page(request, Filled.of(request.query_params.multi_items()))


def data_page(request: Request, form: Filled) -> Response:
    source = sources.located(request.app.state.home, form.text("source"))
    seen = surveyed(form, source)
    values = {"form": form, "entries": entries, "name": Path(source).name, "seen": seen}
    shown = _preview(seen) if seen else {}
    return page(request, "data_view.html", 400 if form.errors else 200, **values, **shown)


def surveyed(form: Filled, source: str) -> DataSurvey | None:
    """None if there is no table to show. Whatever stands in the way of a run is in `errors`."""
    spec, seen = _spec(form, source), None
    try:
        seen = DataSurvey(table := table_at(spec.data), table.notes)
        if (seen := survey(spec.data, spec.task, table)).doubt:
            raise InputError(seen.doubt)
    except InputError as error:
        shown = () if seen is None else entries.ROLES
        form.refuse(error, shown if source.startswith(PREFIX) else (*shown, *entries.READING))
    return seen


def _spec(form: Filled, source: str) -> RunSpec:
    return spec_with(RunSpec(), form.values(entries.DATA) | {"source": source})


def _preview(seen: DataSurvey) -> dict[str, Any]:
    table, cases = seen.as_read, seen.cases
    roles = dict.fromkeys(cases.input_columns, "input") if cases else {}
    roles |= {cases.expected_column: "expected"} if cases and cases.expected_column else {}
    roles = {name: role for name, role in roles.items() if name in table.columns}
    others = [name for name in table.columns if name not in roles][:_COLUMNS_SHOWN]
    names = [name for name in table.columns if name in roles or name in others]
    rows = [
        (place, [excerpt(readable(row[name]), _CHARACTERS_SHOWN) for name in names])
        for place, row in zip(table.places, table.rows[:_ROWS_SHOWN], strict=False)
    ]
    classes: Counter[str] = Counter()
    for case in cases if cases and seen.task in ("classification", "multilabel") else ():
        labels = case.expected if isinstance(case.expected, list) else [case.expected]
        classes.update(map(as_text, labels))
    return {
        "like_a_log": _may_be_a_log(seen),
        "roles": {name: roles.get(name) for name in names},
        "rows": rows,
        "notes": [*map(in_form_terms, seen.notes)],
        "classes": classes.most_common(_CLASSES_SHOWN),
        "class_count": len(classes),
    }


def _may_be_a_log(seen: DataSurvey) -> bool:
    """Whether the columns are in doubt, and one is named as a logged reply usually is."""
    return seen.cases is None and any(map(is_named_as_reply, seen.table.columns))


def address_of(form: Filled) -> str:
    """Of the page that shows this form's data."""
    return "/preview?" + urlencode([("source", form.text("source")), *form.pairs(entries.DATA)])


ROUTES = [
    Route("/data", _data),
    Route("/preview", _view),
    Route("/data/upload", _upload, methods=["POST"]),
    Route("/data/{name}", _named),
    Route("/data/keep", _keep, methods=["POST"]),
    Route("/data/sample", _sample, methods=["POST"]),
    Route("/data/delete", _delete, methods=["POST"]),
]
