"""`burnish iterations`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from burnish.cli.console import err, out, plain, print_json
from burnish.cli.options import AsJson, RunName
from burnish.core.case import inputs_text
from burnish.core.prompt import prompts_from_dict
from burnish.data.phrases import count
from burnish.errors import InputError
from burnish.store import Store
from burnish.store.runs import RunRecord, Runs

Record = Mapping[str, Any]
Number = Annotated[
    int | None, typer.Argument(metavar="[NUMBER]", help="Show this one whole; 0 is the first.")
]
Best = Annotated[bool, typer.Option("--best", help="Show the best on validation, whole.")]
Prefer = Annotated[
    str | None,
    typer.Option(metavar="faster|shorter", help="Choose among those that do as well as the best."),
]
Out = Annotated[
    Path | None,
    typer.Option("--out", metavar="FILE", help="Write the chosen iteration as a prompts file."),
]


def iterations(
    name: RunName,
    number: Number = None,
    best: Best = False,
    prefer: Prefer = None,
    path: Out = None,
    as_json: AsJson = False,
) -> None:
    """List every prompt that a run tried, with its scores, tokens, cost and latency."""
    from burnish.runs import iterations as stored

    if number is not None and (best or prefer):
        raise InputError("Give an iteration's number or --best, not both.")
    with Store(read_only=True) as store:
        record = Runs(store).get(name)
        every = stored.listed(store, record)
        one = stored.best(store, record, prefer) if best or prefer else _numbered(every, number)
    if path:
        _save(record, one, path)
    if as_json:
        print_json(one or every)
    elif one:
        _show_one(one)
    elif every:
        _show_all(every, name)
    else:
        out.print(plain(f"{name} has no iterations yet; it is {record.status}."))


def show_prompts(prompts: Mapping[str, Record]) -> None:
    for name, prompt in prompts.items():
        out.print(plain(f"\nPrompt '{name}':", "bold"))
        out.print(plain("\n\n".join(filter(None, [prompt["text"], prompt["format"]]))))
        for demo in prompt["demos"]:
            out.print(plain(f"[demo] {inputs_text(demo['inputs'])} -> {demo['output']}", "dim"))


def _save(record: RunRecord, iteration: Record | None, path: Path) -> None:
    from burnish.runs.result import result_of

    if iteration is None:
        raise InputError("--out writes one iteration; give its number, or --best.")
    bundle = result_of(record).bundle
    if not iteration["best"]:  # The verdict is about the winner alone.
        prompts = prompts_from_dict(iteration["prompts"])
        bundle = replace(bundle, prompts=prompts, verdict="untested")
    bundle.save(path)
    err.print(plain(f"Wrote {path}. The verdict of these prompts is {bundle.verdict}."))


def _numbered(every: Sequence[Record], number: int | None) -> Record | None:
    if number is not None and not 0 <= number < len(every):
        raise InputError(
            f"There is no iteration {number}; the run has {len(every)}, numbered from 0."
        )
    return None if number is None else every[number]


def _show_all(every: Sequence[Record], name: str) -> None:
    evaluators = list(dict.fromkeys(key for each in every for key in _parts(each)))
    evaluators = evaluators if len(evaluators) > 1 else []
    headings = ["", "made by", "train", "validation", *evaluators, "tokens", "cost", "latency"]
    _print_columns([headings, *(_row(each, evaluators) for each in every)])
    out.print(
        plain(
            "* is the best. Scores are on the number of cases in brackets; prompt tokens, cost and "
            f"latency are for one case. `burnish iterations {name} NUMBER` shows a prompt.",
            "dim",
        ),
        soft_wrap=False,
    )


def _print_columns(rows: Sequence[Sequence[str]]) -> None:
    """Not a Rich table, which on a narrow screen would break the figures across lines."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for number, row in enumerate(rows):
        line = "  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True))
        out.print(plain(line.rstrip(), "" if number else "bold"))


def _row(iteration: Record, evaluators: Sequence[str]) -> list[str]:
    parts = _parts(iteration)
    return [
        f"{iteration['number']}{'*' * iteration['best']}",
        _origin(iteration),
        *(_score(iteration[split]) for split in ("train", "validation")),
        *(_figure("{:.2f}", parts.get(name)) for name in evaluators),
        *_usage(iteration),
    ]


def _show_one(iteration: Record) -> None:
    why = f" ({iteration['why']})" if iteration["why"] else ""
    heading = plain(f"Iteration {iteration['number']}:", "bold")
    out.print(heading, plain(f"{_origin(iteration)}; {iteration['status']}{why}."))
    for split in ("train", "validation"):
        if (scored := iteration[split]) and scored["cases"]:
            parts = (f"{key} {_figure('{:.3f}', n)}" for key, n in scored["evaluators"].items())
            figure = f"{_figure('{:.3f}', scored['score'])} on {count(scored['cases'], 'case')}"
            out.print(plain(f"{split.capitalize()}: {figure} ({', '.join(parts)})."))
    tokens, cost, latency = _usage(iteration)
    out.print(plain(f"For one case: prompt tokens {tokens}, cost {cost}, latency {latency}."))
    show_prompts(iteration["prompts"])


def _origin(iteration: Record) -> str:
    parents = "+".join(map(str, iteration["parents"]))
    return f"{iteration['operator']} from {parents}" if parents else iteration["operator"]


def _parts(iteration: Record) -> Mapping[str, float | None]:
    """Each evaluator's score on validation."""
    parts: Mapping[str, float | None] = (iteration["validation"] or {}).get("evaluators", {})
    return parts


def _score(scored: Record | None) -> str:
    if not scored or scored["score"] is None:
        return "-"
    return f"{scored['score']:.2f} ({scored['cases']})"


def _usage(iteration: Record) -> list[str]:
    forms = {"prompt_tokens": "{:,.0f}", "cost": "${:.6f}", "latency": "{:.2f} s"}
    return [_figure(form, iteration[name]) for name, form in forms.items()]


def _figure(form: str, value: float | None) -> str:
    return "-" if value is None else form.format(value)
