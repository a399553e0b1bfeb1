"""One rollout's way to the models, and its record of what they said."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from burnish.core import Call, Case, Message, Prompt, Reply, digest
from burnish.errors import InputError, RunError
from burnish.rollouts.endpoints import Endpoint, Endpoints
from burnish.rollouts.faults import Unscored
from burnish.rollouts.meter import Request, Send
from burnish.store.calls import Answer


class Gate(Protocol):
    """The meter, or a stand-in for it on another machine."""

    async def call(self, request: Request, send: Send) -> Answer: ...


class Trace:
    """`fault` outlives any handler in the program: once set, the rollout cannot be scored."""

    def __init__(self, case: Case, gate: Gate, endpoints: Endpoints, role: str = "target") -> None:
        self.case, self.gate, self.endpoints, self.role = case, gate, endpoints, role
        self.calls: list[Call] = []
        self.fault: Unscored | RunError | InputError | None = None
        self._asked: Counter[str] = Counter()

    def restart(self) -> None:
        """Begin the rollout again; the answers that it has had are replayed."""
        self.calls, self.fault, self._asked = [], None, Counter()

    async def endpoint(self, model: Any = None) -> Endpoint:
        try:
            return await self.endpoints.get(model, self.role)
        except InputError as error:
            self.fault = error
            raise

    async def send(
        self, endpoint: Endpoint, content: Any, send: Send, *, fallible: bool = False
    ) -> Answer:
        """Pass the meter. `content` is plain JSON of all that the model is sent."""
        key, size = digest(endpoint.id, content, self.case.inputs), _characters(content)
        if self.role == "target":
            # A program that asks the same thing twice wants two answers.
            self._asked[key] += 1
            key += f"/{self._asked[key]}"
        try:
            return await self.gate.call(Request(key, self.role, endpoint, size, fallible), send)
        except (Unscored, RunError, InputError) as error:
            self.fault = error
            raise

    async def ask(self, messages: Sequence[Message], *, model: Any = None, salt: str = "") -> Reply:
        """A reply, with nothing added to `calls`."""
        endpoint = await self.endpoint(model)
        return (await self.send(endpoint, [messages, salt], lambda: endpoint.send(messages))).reply

    async def ask_prompt(
        self,
        prompt: Prompt,
        inputs: Mapping[str, Any],
        *,
        model: Any = None,
        node: str | None = None,
    ) -> Reply:
        """Send a prompt, with its demos, and record the call."""
        messages = prompt.messages(inputs)
        reply = await self.ask(messages, model=model)
        own = [message for message in messages[:-1] if message["role"] == "system"] + messages[-1:]
        self.calls.append(Call(node or prompt.name, own, reply, (prompt.name,), inputs))
        return reply


def _characters(content: Any) -> int:
    if isinstance(content, str):
        return len(content)
    parts = content.values() if isinstance(content, dict) else content
    return sum(map(_characters, parts)) if isinstance(content, dict | list | tuple) else 0
