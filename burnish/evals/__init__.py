"""Evaluators: each gives an answer a score from 0 to 1, and a reason."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from burnish.errors import InputError
from burnish.evals.agents import ToolSelection, Turns
from burnish.evals.assertions import Assertions
from burnish.evals.base import Evaluator
from burnish.evals.feedback import Feedback
from burnish.evals.function import Function
from burnish.evals.judges import ComparisonJudge, Judge, ReferenceJudge
from burnish.evals.label import Label
from burnish.evals.multilabel import MultiLabel
from burnish.evals.number import Number
from burnish.evals.structured import Structured
from burnish.evals.text import Contains, Exact, Similarity

__all__ = [
    "ComparisonJudge",
    "Contains",
    "Exact",
    "Feedback",
    "Function",
    "Judge",
    "Label",
    "MultiLabel",
    "Number",
    "ReferenceJudge",
    "Similarity",
    "Structured",
    "ToolSelection",
]

_CLASSES: list[type[Evaluator]] = [
    Label,
    MultiLabel,
    Exact,
    Contains,
    Number,
    Similarity,
    Judge,
    ReferenceJudge,
    ComparisonJudge,
    Feedback,
    Structured,
    ToolSelection,
    Turns,
    Assertions,
    Function,
]
KINDS = {cls.kind: cls for cls in _CLASSES}
# By a setting's annotation: the plain types that will do, and how to ask for them.
_PLAIN: dict[Any, tuple[Any, str]] = {
    bool: (bool, "true or false"),
    bool | None: (bool | None, "true or false"),
    str: (str, "text"),
    str | None: (str | None, "text"),
    float | None: (int | float | None, "a number"),
    Sequence[str]: (list | tuple | str, "a list of texts"),
    Sequence[Any] | None: (list | tuple | str | None, "a list"),
}


def from_spec(spec: Mapping[str, Any]) -> Evaluator:
    """The inverse of `Evaluator.spec`."""
    kind = spec.get("kind") if isinstance(spec, Mapping) else None
    if not isinstance(kind, str) or kind not in KINDS:
        found = f"has no kind: {spec!r}" if kind is None else f"has the unknown kind {kind!r}"
        raise InputError(f"An evaluator {found}. Set kind to one of {', '.join(KINDS)}.")
    # A function's "code" is there to show that it has changed, and is no setting.
    ignored = {"kind", "code"} if kind == Function.kind else {"kind"}
    settings = {key: value for key, value in spec.items() if key not in ignored}
    _check_keys(kind, settings)
    return KINDS[kind](**settings)


def _check_keys(kind: str, settings: Mapping[str, Any]) -> None:
    known = inspect.signature(KINDS[kind]).parameters
    for key in settings:
        if key not in known:
            raise InputError(
                f"The evaluator '{kind}' has no setting '{key}'. It takes {', '.join(known)}."
            )
    for key, parameter in known.items():
        if parameter.default is parameter.empty and key not in settings:
            raise InputError(f"The evaluator '{kind}' needs the setting '{key}'; add it.")
        types, wanted = _PLAIN.get(parameter.annotation, (object, ""))
        if key in settings and not isinstance(settings[key], types):
            raise InputError(f"The {key} of '{kind}' is {settings[key]!r}; give {wanted}.")


def default_kind(task: str) -> str:
    """What scores a task when the user names no evaluator."""
    kinds = {
        "classification": "label",
        "multilabel": "multilabel",
        "number": "number",
        "extraction": "structured",
        "generation": "similarity",
    }
    if task not in kinds:
        raise InputError(f"There is no task {task!r}; choose one of {', '.join(kinds)}.")
    return kinds[task]


def default_evaluators(task: str, schema: Any = None) -> list[Evaluator]:
    settings = {"schema": schema} if task == "extraction" else {}
    return [from_spec({"kind": default_kind(task), **settings})]
