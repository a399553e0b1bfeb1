"""A `Prompt` as an agent's system prompt."""

from collections.abc import Awaitable, Callable
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest, ModelResponse
from langchain_core.messages import HumanMessage, SystemMessage, convert_to_messages

from burnish.core import Prompt
from burnish.errors import InputError
from burnish.programs.app.values import fields_of


class PromptMiddleware(AgentMiddleware):
    """Gives a `create_agent` agent this prompt and its demos, or whatever is bound in their place.

    Variables are filled from the agent's state and context. The prompt follows any system prompt
    that the agent has already.
    """

    def __init__(self, prompt: Prompt) -> None:
        if not isinstance(prompt, Prompt) or prompt.role != "system":
            raise InputError(
                "PromptMiddleware takes a system prompt with a name, "
                "like burnish.Prompt('support', 'You answer questions about orders.')."
            )
        super().__init__()
        self.prompt = prompt

    @property
    def name(self) -> str:
        return f"PromptMiddleware[{self.prompt.name}]"

    def wrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], ModelResponse]
    ) -> ModelResponse:
        return handler(self._prompted(request))

    async def awrap_model_call(
        self, request: ModelRequest, handler: Callable[[ModelRequest], Awaitable[ModelResponse]]
    ) -> ModelResponse:
        return await handler(self._prompted(request))

    def _prompted(self, request: ModelRequest) -> ModelRequest:
        known: dict[str, Any] = {**(fields_of(request.runtime.context) or {}), **request.state}
        values = {name: known[name] for name in self.prompt.variables if name in known}
        asked = [str(each.text) for each in request.messages if isinstance(each, HumanMessage)]
        *turns, _ = self.prompt.messages({**values, "message": "".join(asked[-1:])})
        texts = [str(request.system_message.text)] if request.system_message else []
        texts += [turn["content"] for turn in turns if turn["role"] == "system"]
        demos: Any = convert_to_messages([dict(t) for t in turns if t["role"] != "system"])
        system = SystemMessage("\n\n".join(texts)) if texts else None
        return request.override(system_message=system, messages=[*demos, *request.messages])
