"""What one rollout shows of an app: its nodes, their states, its templates and its requests."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.outputs import LLMResult
from langchain_core.prompt_values import PromptValue

from burnish.core import Case
from burnish.programs.app.invoking import Onlooker
from burnish.programs.app.session import Sighting
from burnish.programs.app.sites import node_at
from burnish.programs.app.templates import Template
from burnish.programs.app.values import fields_of, texts_in


@dataclass(frozen=True)
class Observation:
    """A request, with the values and templates that the app had in hand when it made it.

    `turn` counts the calls that this execution of the node had made before.
    """

    case: Case
    sighting: Sighting
    turn: int
    values: Mapping[str, Sequence[str]]
    templates: Sequence[Template]

    @property
    def node(self) -> str:
        return node_at(self.sighting.request.place)


class Watcher(Onlooker):
    def __init__(self, case: Case) -> None:
        self.case, self.error = case, ""
        self.result: Any = None
        self.began({})

    def began(self, context: dict[str, Any]) -> None:
        self.visited: set[str] = set()
        self.observations: list[Observation] = []
        self._turns: Counter[str] = Counter()
        self._values = [*texts_in(self.case.inputs)]
        self._replies: list[tuple[str, str]] = []
        texts = [value for value in context.values() if isinstance(value, str)]
        self._templates = [each for each in map(Template.from_format, texts) if each.variables]

    def on_chain_start(self, serialized: Any, inputs: Any, **details: Any) -> None:
        place = (details.get("metadata") or {}).get("langgraph_checkpoint_ns", "")
        self.visited.add(node := node_at(place))
        if details.get("run_type") == "prompt":
            self._templates += _templates_in(serialized)
        state = dict(fields_of(inputs) or {})
        # Messages handed to an inner agent may have been written by the node around it.
        if node != details.get("name") or "/" in node:
            state.pop("messages", None)
        if not isinstance(inputs, PromptValue | BaseMessage):
            self._values += texts_in(state)

    def on_llm_end(self, response: LLMResult, **details: Any) -> None:
        self._replies += [("reply", each[0].text) for each in response.generations if each]

    def saw(self, sighting: Sighting) -> None:
        request, values = sighting.request, defaultdict(list)
        for name, text in dict.fromkeys([*self._values, *self._replies]):
            if any(text in slot.text for slot in request.slots):
                values[name].append(text)
        # The app may go on to change its list of messages.
        kept = sighting._replace(request=replace(request, messages=list(request.messages)))
        turn, templates = self._turns[request.place], list(self._templates)
        self.observations.append(Observation(self.case, kept, turn, values, templates))
        self._turns[request.place] += 1


def _templates_in(serialized: Any) -> Iterator[Template]:
    """The sources inside a serialized `ChatPromptTemplate` or `PromptTemplate`."""
    if isinstance(serialized, list):
        for each in serialized:
            yield from _templates_in(each)
    elif isinstance(serialized, dict) and isinstance(source := serialized.get("template"), str):
        if serialized.get("template_format", "f-string") == "f-string":
            yield Template.from_format(source)
        elif not re.search(r"\{\{\s*[#^]|\{%", source):
            slots = re.compile(r"\{\{\{?\s*(\w+)\s*\}?\}\}")
            names = tuple(dict.fromkeys(slots.findall(source)))
            yield Template(slots.sub(r"{\1}", source), names)
    elif isinstance(serialized, dict):
        yield from _templates_in(list(serialized.values()))
