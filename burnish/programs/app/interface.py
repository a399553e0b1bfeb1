"""How a case goes into an app, and how its answer comes out."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import BaseMessage, HumanMessage
from langchain_core.prompts import BasePromptTemplate
from langchain_core.runnables import RunnableAssign, RunnableBinding, RunnableSequence

from burnish.core import Case
from burnish.core.case import inputs_text
from burnish.errors import InputError
from burnish.programs.app.loading import Chain
from burnish.programs.app.sites import listed
from burnish.programs.app.values import fields_of
from burnish.prompts.reading import without_thinking

_ANSWERS = ("answer", "final_answer", "output", "response", "result")
_EXAMPLES = 8


class Interface:
    """`in_context` names the fields of the graph's context, which a column may fill too."""

    def __init__(self, app: Chain, output: str | None, in_context: Collection[str]) -> None:
        self._app, self._output, self._in_context = app, output, in_context
        self._builder: Any = getattr(app, "builder", None)

    @cached_property
    def _schema(self) -> Mapping[str, Any]:
        with suppress(Exception):  # A state may hold types that have no JSON Schema.
            return self._app.get_input_jsonschema()
        return {}

    @cached_property
    def _keys(self) -> list[str]:
        if builder := getattr(self._first, "builder", None):
            keys = list(builder.schemas[builder.input_schema])
            return [] if keys == ["__root__"] else keys
        return [key for key in self._schema.get("properties", ()) if key != "root"]

    @cached_property
    def _first(self) -> Any:
        step: Any = self._app
        while isinstance(step, RunnableSequence | RunnableBinding):
            step = step.first if isinstance(step, RunnableSequence) else step.bound
        return step

    @property
    def _takes_a_state(self) -> bool:
        return hasattr(self._first, "builder")

    def check(self, cases: Sequence[Case]) -> None:
        for case in {tuple(case.inputs): case for case in cases}.values():
            self.input(case)
        if self._builder:
            keys = list(self._builder.schemas[self._builder.output_schema])
            if keys != ["__root__"] and (self._output or "messages" not in keys):
                self._answer_key(keys, self.input(cases[0]))

    def context(self, case: Case) -> dict[str, Any]:
        return {name: value for name, value in case.inputs.items() if name in self._in_context}

    def input(self, case: Case) -> Any:
        keys, own = self._keys, self.context(case)
        columns = {n: value for n, value in case.inputs.items() if n in keys or n not in own}
        if isinstance(self._first, BaseChatModel) or (self._takes_a_state and not keys):
            return inputs_text(columns)
        if not keys:
            # A step that is not annotated has an empty schema of type "object", and takes anything.
            takes_a_dict = self._schema.get("additionalProperties")
            whole = len(columns) != 1 or takes_a_dict or isinstance(self._first, RunnableAssign)
            return columns if whole else next(iter(columns.values()))
        state = {name: value for name, value in columns.items() if name in keys}
        others = {name: value for name, value in columns.items() if name not in keys}
        if "messages" in keys:
            given = state.get("messages", inputs_text(others or state))
            return state | {"messages": given if isinstance(given, list) else [HumanMessage(given)]}
        return self._without_messages(state, others)

    def _without_messages(self, state: dict[str, Any], others: dict[str, Any]) -> dict[str, Any]:
        strict = isinstance(self._first, BasePromptTemplate)
        needed = self._first.input_variables if strict else self._keys
        missing = [key for key in needed if key not in state]
        if len(others) == len(missing) == len(needed) == 1:
            return state | {missing[0]: next(iter(others.values()))}
        if others and (self._takes_a_state or not state):
            raise InputError(
                f"The column '{next(iter(others))}' is not among the app's inputs, which are "
                f"{listed(self._keys)}. Rename the column, or choose others with --input."
            )
        if missing and strict:
            raise InputError(
                f"The app's prompt needs '{missing[0]}', and the cases have only "
                f"{listed([*state, *others])}. Add that column, or name it with --input."
            )
        return state | others

    def examples(self) -> list[Case]:
        """Made-up cases, for looking at an app without any data."""
        fields = self._schema.get("properties", {})
        texts = [key for key in self._keys if fields.get(key, {}).get("type", "string") == "string"]
        names = ["message"] if "messages" in self._keys else texts or ["input"]
        return [
            Case({name: f"Example {name} number {number}" for name in names})
            for number in range(1, _EXAMPLES + 1)
        ]

    def answer(self, result: Any, given: Any) -> Any:
        if not self._output and not isinstance(result, Mapping):
            return _plain(result)
        state = fields_of(result)
        if state is None:
            raise InputError(f"The app returns a {type(result).__name__}; leave out --output.")
        if self._output:
            return _plain(_at(state, self._output))
        if state.get("structured_response") is not None:
            return state["structured_response"]
        if state.get("messages") and not isinstance(state["messages"][-1], HumanMessage):
            return _plain(state["messages"][-1])
        if not self._builder:
            return state
        keys = list(self._builder.schemas[self._builder.output_schema])
        return _plain(_at(state, self._answer_key(keys, given)))

    def _answer_key(self, keys: Sequence[str], given: Any) -> str:
        if self._output and self._output.partition(".")[0] in keys:
            return self._output
        if self._output:
            raise InputError(f"The app's state has no '{self._output}'; it has {listed(keys)}.")
        written = [key for key in keys if key not in (fields_of(given) or ())] or list(keys)
        likely = written if len(written) == 1 else [key for key in _ANSWERS if key in written]
        if len(likely) != 1 and "messages" not in keys:
            raise InputError(
                f"The app's answer could be any of {listed(written)}; choose with --output KEY "
                "(output= on burnish.App)."
            )
        return likely[0] if likely else "messages"


def _at(state: Mapping[str, Any], path: str) -> Any:
    value: Any = state
    for key in path.split("."):
        fields = fields_of(value) or {}
        if key not in fields or (key == "messages" and _unanswered(fields[key])):
            ended = "was interrupted" if "__interrupt__" in state else "ended"
            raise LookupError(f"The app {ended} without an answer in '{path}'.")
        value = fields[key]
    return value


def _unanswered(messages: Sequence[Any]) -> bool:
    return not messages or isinstance(messages[-1], HumanMessage)


def _plain(value: Any) -> Any:
    if isinstance(value, list) and value and isinstance(value[-1], BaseMessage):
        value = value[-1]
    match value:
        case BaseMessage():
            value = str(value.text)
        case {"role": "assistant", "content": text} | ("assistant" | "ai", text):
            value = text
    return without_thinking(value) if isinstance(value, str) else value
