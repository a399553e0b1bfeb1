"""`burnish compare` and `burnish label`."""

import shlex
import sys
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from burnish.cli.console import (
    err,
    labelled,
    out,
    plain,
    print_json,
    print_table,
    stdout_to_stderr,
    warn,
)
from burnish.cli.options import (
    AppOptions,
    AsJson,
    BudgetOptions,
    Data,
    DataOptions,
    DryRun,
    ModelOptions,
    NewName,
    ScoringOptions,
    flag_values,
    grouped,
    option,
    with_flags,
)
from burnish.core.text import count, excerpt
from burnish.errors import InputError, RunError
from burnish.store import Store
from burnish.store.runs import RunRecord, Runs

if TYPE_CHECKING:
    from burnish.api.compare import PlannedComparison
    from burnish.runs.comparison import Comparison
    from burnish.runs.labelling import Labelling
    from burnish.runs.sides import ComparisonJob

_VERDICTS = {"better": "green", "as_good": "green", "worse": "red", "undecided": "yellow"}
_ROWS_SHOWN, _CELL_CHARACTERS = 4, 60
_SIDE = "prompt:TEXT, prompt:@FILE, run:NAME, start:NAME, file:FILE, app:NAME or column:NAME."
_side = partial(option, "One side's own")
_verdict = partial(option, "The verdict")

FailIf = Annotated[
    list[str] | None, _verdict("--fail-if", "VERDICT", "Exit with 1 on this verdict; repeatable.")
]


@dataclass(frozen=True)
class SideOptions:
    model_a: Annotated[str | None, _side("--model-a", "M", "A's model.")] = None
    model_b: Annotated[str | None, _side("--model-b", "M", "B's model.")] = None
    base_url_a: Annotated[str | None, _side("--base-url-a", "URL", "A's server.")] = None
    base_url_b: Annotated[str | None, _side("--base-url-b", "URL", "B's server.")] = None
    params_a: Annotated[list[str] | None, _side("--param-a", "KEY=VALUE", "For A's model.")] = None
    params_b: Annotated[list[str] | None, _side("--param-b", "KEY=VALUE", "For B's model.")] = None
    config_a: Annotated[list[str] | None, _side("--config-a", "KEY=VALUE", "For A's app.")] = None
    config_b: Annotated[list[str] | None, _side("--config-b", "KEY=VALUE", "For B's app.")] = None

    def of(self, side: str) -> dict[str, Any]:
        own = {key[:-2]: value for key, value in vars(self).items() if key.endswith(side)}
        return flag_values(AppOptions(config=own.pop("config")), ModelOptions(**own))


@dataclass(frozen=True)
class VerdictOptions:
    margin: Annotated[
        float | None, _verdict("--margin", "M", "A loss that is smaller than this is as good.")
    ] = None
    group: Annotated[
        str | None, _verdict("--group", "COLUMN", "Marks related rows, which then count once.")
    ] = None
    seed: Annotated[int | None, _verdict("--seed", "N", "Fixes the order of the rows.")] = None


@grouped
def compare(
    data: Data,
    a: Annotated[str, typer.Argument(metavar="A", help=f"What you have: {_SIDE}")],
    b: Annotated[str, typer.Argument(metavar="B", help="What may take its place, written alike.")],
    terms: VerdictOptions,
    sides: SideOptions,
    models: ModelOptions,
    app: AppOptions,
    budget: BudgetOptions,
    scoring: ScoringOptions,
    reading: DataOptions,
    output: Annotated[
        str | None,
        option("Program", "--output", "KEY", "An app's answer; by default its last message."),
    ] = None,
    labels: Annotated[
        int | None, _verdict("--labels", "N", "How many rows you plan to label; 100 unless set.")
    ] = None,
    fail_if: FailIf = None,
    name: NewName = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Say whether B is better than A. Only rows on which they differ need a label."""
    from burnish.api.compare import OF_A_SIDE, Side, planned
    from burnish.api.experiment_file import with_texts_read

    failing, values = _checked(fail_if), flag_values(models, app, output=output)
    shared = {key: values.pop(key) for key in OF_A_SIDE if key in values}
    spec = with_texts_read(with_flags(None, terms, budget, scoring, reading, source=data, **values))
    with stdout_to_stderr():
        new = planned(spec, shared, Side(a, **sides.of("_a")), Side(b, **sides.of("_b")), labels)
    _show_plan(new)
    if dry_run:
        err.print("Dry run: nothing was sent or stored.")
        if as_json:
            print_json(
                {"cases": len(new.job.referee.cases), "estimate": {"calls": new.job.most_calls}}
            )
        return
    with Store() as store:
        record, fresh = new.stored(store, name)
        found = _run(store, record, new.job, fresh=fresh)
        if found.waiting and found.verdict == "undecided" and _can_ask() and not as_json:
            found = _label_here(store, record)
    show_comparison(found, as_json=as_json, failing=failing)


def label(
    name: Annotated[
        str, typer.Argument(metavar="NAME", help="A comparison, as `burnish runs` lists it.")
    ],
    sheet: Annotated[
        Path | None,
        typer.Option("--out", metavar="FILE", help="Write the rows to a CSV, to fill in."),
    ] = None,
    filled: Annotated[
        Path | None, typer.Option("--from", metavar="FILE", help="Read the labels from such a CSV.")
    ] = None,
    cases: Annotated[
        Path | None,
        typer.Option("--cases", metavar="FILE", help="Write the labelled rows as cases."),
    ] = None,
    fail_if: FailIf = None,
    as_json: AsJson = False,
) -> None:
    """Label the rows on which a comparison's sides differ, blind to the side."""
    from burnish.runs.comparison import brought_up_to_date
    from burnish.runs.labelling import Labelling

    failing = _checked(fail_if)
    for path in filter(None, (sheet, cases)):
        if path.exists():
            raise InputError(
                f"{path} exists, and may hold labels. Remove it, or give another path."
            )
    with Store() as store:
        record = Runs(store).get(name, any_kind=True)
        if record.kind != "compare":
            raise InputError(
                f"'{name}' is no comparison. This makes one of it: "
                f"burnish compare DATA start:{shlex.quote(name)} run:{shlex.quote(name)}"
            )
        if not (sheet or filled or cases):
            if not _can_ask():
                raise InputError("Labelling needs a terminal. Without one, use --out and --from.")
            show_comparison(_label_here(store, record), as_json=as_json, failing=failing)
            return
        with Runs(store).claim(record):
            labelling = Labelling(store, record)
            if filled:
                err.print(
                    plain(f"Read {count(labelling.read_sheet(filled), 'new label')} from {filled}.")
                )
            found = brought_up_to_date(store, record)
            if sheet:
                _write_sheet(labelling, sheet, name)
            if cases:
                err.print(plain(f"Wrote {count(labelling.write_cases(cases), 'case')} to {cases}."))
    if filled or as_json or failing:
        show_comparison(found, as_json=as_json, failing=failing)


def _write_sheet(labelling: "Labelling", sheet: Path, name: str) -> None:
    written, left = labelling.write_sheet(sheet), labelling.rows.planned - len(labelling.rows.given)
    some = f"the first {left:,}" if 0 < left < written else "them"
    err.print(plain(f"Wrote {count(written, 'row')} to {sheet}."))
    err.print(plain(f"For {some}, put 1, 2 or equal in the column 'better'. Then:"))
    err.print(plain(f"  {shlex.join(['burnish', 'label', name, '--from', str(sheet)])}"))


def resume_comparison(store: Store, record: RunRecord, *groups: Any, as_json: bool) -> None:
    from burnish.api.compare import as_it_stands, reopened
    from burnish.runs.comparison import Comparison

    if record.result is not None:
        if flag_values(*groups):
            warn(as_it_stands(record))
        show_comparison(Comparison(store, record), as_json=as_json)
        return
    with stdout_to_stderr():
        job = reopened(store, record, lambda spec: with_flags(spec, *groups))
    show_comparison(_run(store, record, job), as_json=as_json)


def show_comparison(found: "Comparison", *, as_json: bool, failing: tuple[str, ...] = ()) -> None:
    if as_json:
        print_json(found.to_dict())
    else:
        out.print()
        out.print(
            plain(f"{found.name}: {found.verdict}.", f"bold {_VERDICTS[found.verdict]}"),
            plain(found.headline),
        )
        for line in (*found.figures(), *found.notes):
            out.print(plain(line))
        _show_rows(found)
    if found.verdict in failing:
        raise RunError(f"The verdict is {found.verdict}, which --fail-if names.")


def _show_rows(found: "Comparison") -> None:
    """None that waits for a label, or the labelling would not be blind."""
    rows = []
    for better, sign in (("A", -1), ("B", 1)):
        some = [each for each in found.differences if (each.gain or 0) * sign > 0][:_ROWS_SHOWN]
        rows += [
            [better, *(excerpt(text, _CELL_CHARACTERS) for text in (e.case.text, e.a, e.b))]
            for e in some
        ]
    if rows:
        out.print()
        print_table(["better", "input", "A", "B"], rows)
        out.print(plain(f"\n`burnish report {shlex.quote(found.name)}` shows more rows.", "dim"))


def _checked(verdicts: list[str] | None) -> tuple[str, ...]:
    named = tuple(
        each.strip().replace("-", "_") for text in verdicts or () for each in text.split(",")
    )
    if wrong := [each for each in named if each not in _VERDICTS]:
        raise InputError(f"--fail-if {wrong[0]} is no verdict; give {', '.join(_VERDICTS)}.")
    return named


def _show_plan(new: "PlannedComparison") -> None:
    referee, data, plan = new.job.referee, new.spec["referee"]["data"], new.spec["plan"]
    known, calls = plan["expected"], plan["calls"]
    rows = f"{len(referee.cases):,}; {f'{known:,}' if known else 'none'} with an expected output"
    if known or new.job.scores_all:
        rows += f", scored by {', '.join(each.name for each in referee.scorecard.evaluators)}"
    columns = f"{', '.join(data['inputs']) or 'none'} -> {data['expected'] or 'none'}"
    lines = {"Rows": rows, "Columns": columns}
    for name, side in new.spec["sides"].items():
        lines[name.upper()] = side["said"] + (f" on {side['model']}" if side["model"] else "")
    for name, text in (lines | ({"Estimate": f"about {calls:,} calls"} if calls else {})).items():
        err.print(labelled(name, text))
    for note in (*plan["warnings"], *new.spec["notes"]):
        warn(note)


def _run(
    store: Store, record: RunRecord, job: "ComparisonJob", *, fresh: bool = False
) -> "Comparison":
    from burnish.api.compare import finished
    from burnish.cli.display import progress_bar
    from burnish.core import Spend
    from burnish.core.loops import run_sync
    from burnish.runs.result import describe_spend

    def advance(spent: Spend) -> None:
        bar.show("comparing", min(1, spent.calls / max(1, job.most_calls)), describe_spend(spent))

    try:
        with stdout_to_stderr(), progress_bar() as bar:
            return run_sync(finished(store, record, job, advance, fresh=fresh))
    except KeyboardInterrupt:
        command = f"burnish resume {shlex.quote(record.name)}"
        err.print(plain(f"Interrupted. Nothing paid for is lost: `{command}` goes on from here."))
        raise


def _can_ask() -> bool:
    return sys.stdin.isatty() and sys.stderr.isatty()


def _label_here(store: Store, record: RunRecord) -> "Comparison":
    from burnish.cli.labelling import ask_for_labels
    from burnish.runs.comparison import brought_up_to_date
    from burnish.runs.labelling import Labelling

    with Runs(store).claim(record):
        try:
            ask_for_labels(Labelling(store, record))
        except KeyboardInterrupt:
            command = f"burnish label {shlex.quote(record.name)}"
            err.print(plain(f"\nThe labels are saved: `{command}` goes on from here."))
            brought_up_to_date(store, record)
            raise
        return brought_up_to_date(store, record)
