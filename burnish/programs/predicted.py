"""Outputs that exist already, in a column of the data."""

from collections.abc import Mapping, Sequence
from typing import Any, NoReturn, Self

from burnish.core import Case, Prompt
from burnish.errors import InputError
from burnish.programs.base import Program
from burnish.prompts.reading import without_thinking
from burnish.rollouts.trace import Trace


class Predicted(Program):
    kind = "predicted"
    needs_model = False
    calls_per_case = 0.0

    def __init__(self, column: str) -> None:
        self.column = column

    @property
    def prompts(self) -> Mapping[str, Prompt]:
        return {}

    def check(self, cases: Sequence[Case]) -> None:
        if not any(self.column in case.extra or self.column in case.inputs for case in cases):
            raise InputError(f"The cases have no column '{self.column}'; check its spelling.")

    async def run(self, prompts: Mapping[str, Prompt], trace: Trace) -> Any:
        output = trace.case.extra.get(self.column, trace.case.inputs.get(self.column))
        return without_thinking(output) if isinstance(output, str) else output

    def runnable(self, prompts: Mapping[str, Prompt], model: Any) -> NoReturn:
        raise InputError("A column of outputs cannot be run.")

    def spec(self) -> dict[str, Any]:
        return {"kind": self.kind, "column": self.column}

    @classmethod
    def from_spec(cls, spec: Mapping[str, Any]) -> Self:
        return cls(spec["column"])
