"""One request to a chat model, and the places in it where a prompt can sit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage

from burnish.core import Message, as_text

_ROLES = {"human": "user", "ai": "assistant", "developer": "system", "function": "tool"}


class Slot(NamedTuple):
    """A message's text, or one text block of a message that has several."""

    message: int
    block: int | None
    role: str
    text: str


@dataclass(frozen=True)
class Request:
    """`place` is LangGraph's namespace for this one execution of a node.

    `prompts` names those that it carries, and `inputs` is what a demo of the first would need.
    `demos` are kept apart from `messages` until it is sent.
    """

    place: str
    messages: Sequence[BaseMessage]
    options: Mapping[str, Any]
    prompts: tuple[str, ...] = ()
    inputs: Mapping[str, Any] = field(default_factory=dict)
    demos: Sequence[Message] = ()

    @cached_property
    def slots(self) -> list[Slot]:
        """System text, and user text other than history and the app's own examples."""
        slots = []
        for index, message in enumerate(self.messages):
            role = role_of(message)
            if role == "system" or (role == "user" and not self._answered(index)):
                slots += [Slot(index, block, role, text) for block, text in _texts(message)]
        return slots

    def _answered(self, index: int) -> bool:
        following = self.messages[index + 1 :]
        if not following or not isinstance(following[0], AIMessage) or following[0].tool_calls:
            return False
        return any(role_of(message) == "user" for message in following)

    @property
    def tools(self) -> dict[str, str]:
        """Descriptions by name. A tool that only carries a structured answer is not one."""
        if self.options.get("ls_structured_output_format"):
            return {}
        specs = [_function(tool) for tool in self.options.get("tools") or ()]
        return {spec["name"]: spec.get("description") or "" for spec in specs if "name" in spec}

    @property
    def question(self) -> str | None:
        """The last message, if it is the user's, is all text, and follows no use of tools."""
        last = self.messages[-1]
        if role_of(last) != "user" or any(role_of(each) == "tool" for each in self.messages):
            return None
        whole = isinstance(last.content, str) or len(_texts(last)) == len(last.content)
        return str(last.text) if whole else None

    def with_text(self, slot: Slot, text: str) -> Self:
        message = self.messages[slot.message]
        content: Any = text
        if slot.block is not None:
            content = list(message.content)
            old = content[slot.block]
            content[slot.block] = text if isinstance(old, str) else {**old, "text": text}
        messages = list(self.messages)
        messages[slot.message] = message.model_copy(update={"content": content})
        return replace(self, messages=messages)

    def with_guidance(self, text: str) -> Self:
        return replace(self, messages=self._inserting([SystemMessage(text)]))

    def with_description(self, name: str, text: str) -> Self:
        def described(tool: Any) -> Any:
            if (spec := _function(tool)).get("name") != name:
                return tool
            spec = {**spec, "description": text}
            return {**tool, "function": spec} if "function" in tool else spec

        tools = [described(tool) for tool in self.options["tools"]]
        return replace(self, options={**self.options, "tools": tools})

    def sent(self) -> list[BaseMessage]:
        kinds = {"user": HumanMessage, "assistant": AIMessage}
        return self._inserting([kinds[turn["role"]](turn["content"]) for turn in self.demos])

    def _inserting(self, new: Sequence[BaseMessage]) -> list[BaseMessage]:
        """The messages, with others put after the opening system messages."""
        roles = [*map(role_of, self.messages), "end"]
        at = next(index for index, role in enumerate(roles) if role != "system")
        if at == len(self.messages) and new and role_of(new[0]) != "system":
            at = 0  # A demo's answer must not be the last word.
        return [*self.messages[:at], *new, *self.messages[at:]]

    def transcript(self) -> list[Message]:
        return [{"role": role_of(each), "content": _said(each)} for each in self.messages]


def role_of(message: BaseMessage) -> str:
    role = str(vars(message).get("role", message.type))
    return _ROLES.get(role, role)


def _texts(message: BaseMessage) -> list[tuple[int | None, str]]:
    if isinstance(message.content, str):
        return [(None, message.content)]
    return [
        (index, block if isinstance(block, str) else block["text"])
        for index, block in enumerate(message.content)
        if isinstance(block, str) or (block.get("type") == "text" and "text" in block)
    ]


def _function(tool: Any) -> Mapping[str, Any]:
    """OpenAI's chat format nests what Anthropic's and the Responses format do not."""
    if not isinstance(tool, Mapping):
        return {}
    spec: Mapping[str, Any] = tool.get("function", tool)
    return spec if spec.keys() & {"description", "parameters", "input_schema"} else {}


def _said(message: BaseMessage) -> str:
    uses = message.tool_calls if isinstance(message, AIMessage) else ()
    calls = [f"[calls {use['name']} with {as_text(use['args'])}]" for use in uses]
    return " ".join(filter(None, [str(message.text), *calls]))
