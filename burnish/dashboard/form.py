"""A form as it was filled in: from its texts to a `RunSpec`, and from errors back to its fields."""

import inspect
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

from burnish.api.experiment_file import FLAG, key_of
from burnish.api.spec import BudgetSection, RunSpec, section_of, spec_field
from burnish.dashboard import entries
from burnish.dashboard.entries import Input
from burnish.errors import InputError
from burnish.evals import KINDS
from burnish.models import chat_model

MOST_EVALUATORS = 12
SETTINGS = (entries.NAME, *entries.MODELS, *entries.BUDGET)
FOR_A_COPY = (*SETTINGS, *chain(*entries.CHANGES.values()))
FOR_A_NEW_RUN = (*entries.PROGRAM, *entries.MORE_PROGRAM, *FOR_A_COPY)
EVERY = (*entries.DATA, *FOR_A_NEW_RUN)
_LABELS = {each.key: each.label for each in EVERY}
_LABELS |= {"--evaluator": "Evaluator", "individual": "Individual"}
_FOR_OTHER_DOORS = re.compile(
    r" \((?:--[^()]*|(?:[^()]|\([^()]*\))* in Python)\)|, or use `[^`]*` or `burnish show [^`]*`"
)
_BUTTONS = {
    "start": "Start",
    "resume": "Resume",
    "duplicate": "Duplicate",
    "continue": "Continue",
    "compare": "Compare",
    "evaluate": "Compare",
    "label": "Label the rows",
    "themes": "Edit the themes",
    "undeploy": "Undeploy",
    "deployments": "Deployments",
    "datasets list": "Data",
    "runs": "Runs",
}
# A command is in backticks, or else follows a colon and ends its note.
_COMMAND = re.compile(r"(?:`|(?<=: ))burnish ({})\b[^`\n]*(?:`|$)".format("|".join(_BUTTONS)))


@dataclass
class Filled:
    """What was typed, by field, and what is wrong with it. The error under "" is of the whole."""

    typed: Mapping[str, list[str]]
    errors: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, pairs: Iterable[tuple[str, Any]]) -> "Filled":
        typed: dict[str, list[str]] = {}
        for name, value in pairs:
            typed.setdefault(name, []).append(str(value))
        return cls(typed)

    def text(self, name: str) -> str:
        return next(iter(self.typed.get(name, ())), "")

    def pairs(self, shown: Iterable[Input]) -> list[tuple[str, str]]:
        return [(e.key, text) for e in shown for text in self.typed.get(e.key, ()) if text]

    @property
    def program(self) -> str:
        return self.text("program") or "prompt"

    @property
    def evaluator_rows(self) -> range:
        rows = sum(f"kind-{row}" in self.typed for row in range(MOST_EVALUATORS))
        return range(min(MOST_EVALUATORS, max(1, rows) + ("add" in self.typed)))

    @contextmanager
    def blaming(self, name: str) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.errors.setdefault(name, in_form_terms(str(error)))

    def values(self, shown: Iterable[Input]) -> dict[str, Any]:
        """By key, each checked alone so that all that is wrong is found at once. Blank is None."""
        values = {}
        for entry in shown:
            if self._offers(entry):
                with self.blaming(entry.key):
                    value = entry.value_of(self.typed.get(entry.key, []))
                    if value is not None:
                        spec_with(self._blank(), {entry.key: value})
                    values[entry.key] = value
        return values

    def _offers(self, entry: Input) -> bool:
        return not entry.only or self.program in entry.only.split()

    def _blank(self) -> RunSpec:
        app = "app" if self.program == "app" else None
        return RunSpec().changed(app=app, individual=self.program == "individual")

    def new_spec(self, source: str) -> RunSpec | None:
        """None if a field is wrong."""
        values = {key: value for key, value in self.values(EVERY).items() if value is not None}
        values |= {"source": source, "evaluators": self._evaluators() or None}
        if self.program == "app" and "app" not in values:
            self.errors.setdefault("app", "Name the app.")
        return None if self.errors else spec_with(self._blank(), values)

    def _evaluators(self) -> list[dict[str, Any]]:
        tables = []
        for row in self.evaluator_rows:
            if kind := self.text(f"kind-{row}"):
                table = {"kind": kind}
                for entry in settings_of(kind):
                    with self.blaming(name := f"{entry.key}-{row}"):
                        table[entry.key] = entry.value_of(self.typed.get(name, []))
                tables.append({key: value for key, value in table.items() if value is not None})
        return tables

    def refuse(self, error: InputError, shown: Iterable[Input]) -> None:
        """Put an error of the whole experiment beside the field that it is about, if one is."""
        message = str(error)
        keys = [each.key for each in shown if self._offers(each)]
        name = self._evaluator_in(message) or self._model_in(message)
        name = name or next(self._fields_in(message, keys), "")
        self.errors[name] = in_form_terms(re.sub(r"^Evaluator number \d+: ", "", message))

    def _evaluator_in(self, message: str) -> str | None:
        rows = {row: kind for row in self.evaluator_rows if (kind := self.text(f"kind-{row}"))}
        if numbered := re.match(r"Evaluator number (\d+):", message):
            row = [*rows][int(numbered[1]) - 1]
        elif (row := next((n for n in rows if self._is_about(n, message)), -1)) < 0:
            return None
        typed = {each.key: self.text(f"{each.key}-{row}") for each in settings_of(rows[row])}
        named = (key for key, text in typed.items() if key in message or f"'{text}'" in message)
        return f"{next(named, 'kind')}-{row}"

    def _is_about(self, row: int, message: str) -> bool:
        names = (self.text(f"kind-{row}"), self.text(f"function-{row}"))
        about = re.search(r"evaluator|weight|function|Importing", message)
        return bool(about) and any(f"'{name}'" in message for name in names if name)

    def _model_in(self, message: str) -> str | None:
        """The field whose model, made alone, fails in the same words."""
        roles = ("model", "rewriter", "match", "compare_with")
        names = (name for name in self.typed if name.split("-")[0].endswith(roles))
        models = ((name, self.text(name).strip()) for name in names)
        return next((name for name, each in models if each and _failure(each) == message), None)

    def _fields_in(self, message: str, keys: Sequence[str]) -> Iterator[str]:
        """Those whose text it quotes, then its subject, then those whose flags it names."""
        for key in keys:
            lines = filter(None, map(str.strip, "\n".join(self.typed.get(key, ())).split("\n")))
            if any(f"'{line}'" in message for line in lines):
                yield key
        subjects = re.findall(r"(?:^A |^The |cap on |^Importing )(\w+)", message)
        module = self.text("app").partition(":")[0]
        if "app" in keys and (f"'{module}'" in message or module.split(".")[0] in subjects):
            yield "app"
        yield from (key for key in subjects if key in keys)
        flagged = [key for key in map(key_of, FLAG.findall(message)) if key and key in keys]
        yield from sorted(flagged, key=lambda key: not self.text(key))


def _failure(model: str) -> str:
    try:
        chat_model(model)
    except InputError as error:
        return str(error)
    return ""


def settings_of(kind: str) -> Sequence[Input]:
    """Those of the form's settings that this kind of evaluator takes."""
    takes = inspect.signature(KINDS[kind]).parameters if kind in KINDS else ()
    return [each for each in entries.SCORING if each.key in takes]


def spec_with(spec: RunSpec, values: Mapping[str, Any]) -> RunSpec:
    """The spec with these values. A blank one puts back the default."""
    caps = {key: value for key, value in values.items() if section_of(key) == "budget"}
    rest = {key: value for key, value in values.items() if key not in caps}
    if rest.get("train_ratio", "") is None:  # To the spec, None means that there is no split.
        rest["train_ratio"] = spec_field("train_ratio").default
    if caps:
        budget = {key: getattr(spec.budget, key) for key in BudgetSection.model_fields} | caps
        rest["budget"] = {key: cap for key, cap in budget.items() if cap not in (None, {})} or None
    return spec.changed(**rest)


def in_form_terms(message: str) -> str:
    """The engine's messages name flags and commands, where a page has labels and buttons."""

    def label(flag: re.Match[str]) -> str:
        name = _LABELS.get(key_of(flag[0]) or flag[0])
        in_command = message.count("`", 0, flag.start()) % 2
        return f"\u201c{name}\u201d" if name and not in_command else flag[0]

    def button(command: re.Match[str]) -> str:
        name = f"\u201c{_BUTTONS[command[1]]}\u201d"
        return name if command[0].endswith("`") else f"choose {name}."

    message = _COMMAND.sub(button, _FOR_OTHER_DOORS.sub("", message))
    return FLAG.sub(label, message)
