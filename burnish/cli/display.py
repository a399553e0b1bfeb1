"""What the user sees of a run: its plan, its review, its progress and its result."""

import shlex
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr
from typing import Any

from rich import progress as bars

from burnish.api.review import plan_lines, scoring_lines, warnings_of
from burnish.cli.console import (
    err,
    labelled,
    out,
    plain,
    print_diff,
    print_json,
    print_prompts,
    warn,
)
from burnish.cli.themes import show_themes
from burnish.core import as_text
from burnish.core.prompt import prompts_to_dict
from burnish.runs.experiment import Experiment
from burnish.runs.plan import Plan
from burnish.runs.result import VERDICTS, Result, describe_spend
from burnish.runs.run import Observer, Progress
from burnish.store.events import Theme
from burnish.store.runs import RunRecord

_SECONDS_BETWEEN_LINES = 15
_SECONDS_BETWEEN_FRAMES = 0.1
_DEMOS_SHOWN = 8
_COLOURS = {"improved": "bold green", "no_reliable_gain": "bold yellow", "untested": "bold yellow"}


def show_plan(experiment: Experiment, plan: Plan) -> None:
    for heading, text in plan_lines(experiment, plan).items():
        err.print(labelled(heading, text))
    for note in warnings_of(experiment, plan):
        warn(note)


class Bar(Observer):
    """A progress bar on a terminal; elsewhere a line now and then."""

    def __init__(self, bar: bars.Progress) -> None:
        self._bar = bar
        self._task = bar.add_task("starting", total=1.0, figures="")
        self._shown = time.monotonic()
        self._stage = ""
        self.shows_themes = True

    def themes_chosen(self, themes: Sequence[Theme]) -> None:
        if self.shows_themes:
            show_themes(themes, err)

    def noted(self, text: str) -> None:
        warn(text)

    def estimated(self, text: str) -> None:
        err.print(labelled("Tried", text))

    def progressed(self, progress: Progress) -> None:
        stage = f"round {progress.round}" if progress.stage == "search" else progress.stage
        best = "" if progress.score is None else f"best {progress.score:.2f} (n={progress.cases}), "
        self.show(stage, progress.fraction, best + describe_spend(progress.spent))

    def show(self, stage: str, fraction: float, figures: str) -> None:
        pause = _SECONDS_BETWEEN_FRAMES if err.is_terminal else _SECONDS_BETWEEN_LINES
        if time.monotonic() - self._shown < pause and (stage == self._stage or not err.is_terminal):
            return
        self._shown, self._stage = time.monotonic(), stage
        if err.is_terminal:
            self._bar.update(self._task, description=stage, completed=fraction, figures=figures)
        else:
            err.print(plain(f"[{fraction:4.0%}] {stage}: {figures}"))


@contextmanager
def progress_bar() -> Iterator[Bar]:
    columns = (
        bars.SpinnerColumn(),
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(bar_width=16),
        bars.TextColumn("{task.fields[figures]}", markup=False),
    )
    hidden = not err.is_terminal
    with bars.Progress(*columns, console=err, transient=True, disable=hidden) as bar:
        yield Bar(bar)


def show_result(result: Result, *, as_json: bool = False, whole: bool = False) -> None:
    """Unless `whole`, a long list of demos is cut short."""
    if as_json:
        print_json(result.to_dict())
        return
    headline = plain(f"{result.name}: {result.verdict}.", _COLOURS[result.verdict])
    out.print()
    out.print(headline, plain(VERDICTS[result.verdict]))
    for line in (*result.figures(), *result.notes):
        out.print(plain(line))
    for name, diff in result.diffs.items():
        out.print(plain(f"\nPrompt '{name}':", "bold"))
        print_diff(diff if whole else _shortened(diff, result.name))
    out.print(plain("\nNext:", "bold"))
    for command, purpose in _next_steps(result):
        out.print(plain(f"  {command}") + plain(f"  # {purpose}", "dim"))


def _shortened(diff: str, name: str) -> str:
    lines = diff.splitlines()
    demos = [place for place, line in enumerate(lines) if line[1:].startswith("[demo] ")]
    if len(demos) <= _DEMOS_SHOWN + 1:
        return diff
    rest = f" ... and {len(demos) - _DEMOS_SHOWN} more demos; `burnish show {name}` lists them"
    return "\n".join([*lines[: demos[_DEMOS_SHOWN]], rest])


def _next_steps(result: Result) -> list[tuple[str, str]]:
    name = shlex.quote(result.name)
    report = (f"burnish report {name}", "see every case, in one HTML file")
    if result.verdict == "improved":
        return [report, (f"burnish export {name} --out prompts.json", "keep the winner")]
    return [report, (f"burnish continue {name} --max-calls {2 * result.spent.calls}", "search on")]


_SET_UP = ("parent", "task", "models", "evaluators", "strategy", "settings", "budget")
_SETTINGS = ("rounds", "train_ratio", "demos", "reasoning")


def show_review(record: RunRecord, experiment: Experiment, plan: Plan, *, as_json: bool) -> None:
    prompts = prompts_to_dict(experiment.start or experiment.program.prompts)
    if as_json:
        head = {"name": record.name, "status": record.status, "prompts": prompts}
        data = {key: value for key, value in record.spec["data"].items() if key != "warnings"}
        set_up = {key: record.spec[key] for key in _SET_UP} | {"data": data}
        warnings = experiment.data.get("warnings", plan.warnings)
        print_json(head | set_up | plan.to_dict() | {"warnings": warnings})
        return
    _line("Run", f"{record.name} ({record.status})")
    _line("Data", experiment.data.get("source", "given in Python"))
    _show_set_up(record.spec)
    with redirect_stderr(sys.stdout):
        show_plan(experiment, plan)
    if any(prompt["text"].strip() for prompt in prompts.values()):
        print_prompts(prompts)
    else:
        how = "drafted from the train cases" if prompts else "found by running the app"
        out.print(plain(f"\nThe first prompt is {how} when the run starts."))
    if record.status == "created" and experiment.scorecard.feedback:
        name = shlex.quote(record.name)
        steps = f"`burnish themes {name}` shows what its users want, and `burnish start {name}`"
        out.print(plain(f"\n{steps} runs it."))
    elif record.status == "created":
        out.print(
            plain(f"\nNothing is spent yet. `burnish start {shlex.quote(record.name)}` runs it.")
        )


def _show_set_up(spec: Mapping[str, Any]) -> None:
    settings = {key: spec["settings"][key] for key in _SETTINGS}
    unset = {"rounds": "no cap", "train_ratio": "none", "demos": "as many as help"}
    settings["reasoning"] = bool(settings["reasoning"])
    values = {key: unset[key] if value is None else value for key, value in settings.items()}
    _line("Settings", ", ".join(f"{key} {as_text(value)}" for key, value in values.items()))
    for number, line in enumerate(scoring_lines(spec["evaluators"])):
        _line("" if number else "Scoring", line)


def _line(heading: str, text: str) -> None:
    out.print(labelled(heading, text))
