"""Comparisons: making one of two runs, reading it, and labelling its disagreements."""

from functools import partial
from typing import Any

from starlette.datastructures import FormData
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from burnish.api.spec import RunSpec
from burnish.core.text import count
from burnish.dashboard import creation, entries, sources
from burnish.dashboard.access import may_change
from burnish.dashboard.entries import Input
from burnish.dashboard.form import Filled, spec_with
from burnish.dashboard.guard import private
from burnish.dashboard.responses import live, named, page, see, store_of, with_form
from burnish.data.datasets import PREFIX, Datasets
from burnish.errors import InputError
from burnish.report.formats import link, moment
from burnish.report.pages import comparison_values
from burnish.report.sections import Gallery
from burnish.runs.comparison import SKIPPED, brought_up_to_date, next_step
from burnish.runs.labelling import BATCH, Labelling
from burnish.store import Store
from burnish.store.reader import RunView
from burnish.store.runs import RunRecord, Runs

# fmt: off
_TERMS = (
    Input("calls", "Most calls", "number", "No cap", own_help="For both sides together. A cap ends "
          "the comparison on a random part of the rows."),
    Input("cost", "Most dollars", "number", "No cap", own_help="Needs a model with a known price."),
    Input("margin", "Margin", "number", "None", own_help="With 0.02, B counts as good enough if it "
          "is less than two points worse."),
)
_MORE = (
    Input("expected", "Expected output", "exact", "Automatic", own_help="The column of right "
          "answers. Write none if it holds only what your app replied."),
    Input("group", "Related rows", "exact", "None"),
    Input("name", "Name", example="Automatic", own_help="A name for the comparison."),
    *entries.READING,
)
# fmt: on
_CHOICES = ("1", "2", "equal", SKIPPED)
_STALE = "That key was meant for a row that is no longer the one in turn, so it was not counted."


def _choose(request: Request, form: Filled | None = None) -> Response:
    with store_of(request) as store:
        runs = [each.name for each in reversed(Runs(store).all()) if each.result]
        values = {"comparisons": Runs(store).all("compare")[::-1], "rows": _rows(store)}
    sides = {
        f"{kind}:{name}": f"{what} of {name}"
        for name in runs
        for kind, what in (("run", "Winner"), ("start", "Starting prompt"))
    }
    usual = {"a": f"start:{runs[0]}", "b": f"run:{runs[0]}"} if runs else {}
    form = form or Filled.of((usual | dict(request.query_params)).items())
    status = 400 if form.errors else 200
    return page(
        request, "compare.html", status, sides=sides, form=form, terms=_TERMS, more=_MORE, **values
    )


def _rows(store: Store) -> dict[str, str]:
    """What the sides can be compared on, by its source."""
    rows = {"": "Test cases that neither search saw"}
    for each in Datasets(store).all():
        rows[PREFIX + each["name"]] = f"{each['name']} (data set, {count(each['rows'], 'row')})"
    for each in sources.uploads(store.home):
        rows[each["source"]] = f"{each['name']} (uploaded {moment(each['created'])})"
    return rows


@with_form
def _create(request: Request, sent: FormData) -> Response:
    home, form = request.app.state.home, Filled.of(sent.multi_items())
    values = {key: v for key, v in form.values((*_TERMS, *_MORE)).items() if v is not None}
    if source := form.text("source"):
        with form.blaming("source"):
            values["source"] = sources.located(home, source)
    if (labels := _whole(typed := form.text("labels").strip())) is None and typed:
        form.errors["labels"] = "Give a whole number, such as 100."
    with store_of(request) as store:
        if Runs(store).find(values.get("name", "")):
            form.errors["name"] = "That name is taken; choose another."
    if not form.errors:
        try:
            spec = spec_with(RunSpec(), values)
            record = creation.compare(home, spec, form.text("a"), form.text("b"), labels)
            return see(link(record))
        except InputError as error:
            form.refuse(error, (*_TERMS, *_MORE))
    return _choose(request, form)


def _comparison(request: Request) -> Response:
    with store_of(request) as store:
        view = RunView(store, record := named(request, store))
        make = partial(_result, request, store, record)
        if record.result is None:
            values = {"record": record, "view": view, "gallery": Gallery()}
            make = partial(page, request, "comparing.html", 200, **values)
        return live(request, (view.progress_mark(), record.result), make)


def _result(request: Request, store: Store, record: RunRecord) -> Response:
    values = comparison_values(store, record)
    if "all" in request.query_params:
        values |= {"most_rows": values["found"].cases, "uncut": True}
    # The page has a button where the notes name a command.
    unsaid = [*next_step(values["found"])] if may_change(request) else []
    return page(request, "compared.html", unsaid=unsaid, **values)


# Labelling.


def _question(request: Request) -> Response:
    since = _whole(request.query_params.get("since"))
    with store_of(request) as store:
        labelling = Labelling(store, record := named(request, store), since)
    if (question := labelling.next()) is None:
        return see(link(record))
    values = {"record": record, "labelling": labelling, "question": question, "batch": BATCH}
    values["since"] = len(labelling.rows.labels) if since is None else since
    notice = _STALE if "stale" in request.query_params else ""
    return page(request, "label.html", 200, notice=notice, gallery=Gallery(), **values)


@with_form
def _label(request: Request, form: FormData) -> Response:
    """A key counts only if nothing has been labelled or undone since its page was made."""
    choice, since = str(form.get("choice")), _whole(form.get("since"))
    if choice not in (*_CHOICES, "undo"):
        raise InputError("That is no label; choose an answer, or call them equal.")
    with (
        store_of(request, read_only=False) as store,
        Runs(store).claim(record := named(request, store)),
    ):
        labelling = Labelling(store, record, since)
        rows, question = labelling.rows, labelling.next()
        again = link(record, "label", since=len(rows.labels) if since is None else since)
        if question is None or form.get("seen") != f"{question.id}.{rows.changes}":
            return see(f"{again}&stale")
        was_due = len(rows.given) >= rows.planned
        if choice == "undo":
            labelling.undo()
        else:
            labelling.give(question, choice)
        brought_up_to_date(store, record)
    return see(link(record) if len(rows.given) >= rows.planned and not was_due else again)


def _whole(text: Any) -> int | None:
    return int(text) if isinstance(text, str) and text.isdecimal() and len(text) < 10 else None


ROUTES = [
    Route("/compare", _choose),
    Route("/compare", _create, methods=["POST"]),
    Route("/comparisons/{name}", _comparison),
    Route("/comparisons/{name}/label", private(_question)),
    Route("/comparisons/{name}/label", _label, methods=["POST"]),
]
