"""Simulated episodes as a program for `optimize`."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, Self

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import convert_to_messages
from langchain_core.runnables import Runnable, RunnableLambda
from langgraph.store.memory import InMemoryStore

from burnish.core import Call, Case, Message, Prompt, Reply
from burnish.core.prompt import inputs_text
from burnish.errors import InputError
from burnish.graphs.episode import build_episode
from burnish.lessons.memory import Memory
from burnish.lessons.reflect import as_reflection
from burnish.lessons.rules import Episode, conversation
from burnish.lessons.user import TRIES, SimulatedUser, complaint_in
from burnish.nodes.episode import NO_OWNER, Cast, opening
from burnish.prompts.library import own_prompt
from burnish.rollouts.program import Program, RolloutContext
from burnish.rollouts.unmetered import ModelAsk, as_reply

WISHES = "wishes"


class Episodes(Program):
    """An assistant that talks with a simulated user.

    With `tune="assistant"` a case is one request, and the assistant's instructions are optimized.
    With `tune="reflection"` a case is a list of requests, between which the assistant learns, and
    the reflection prompt is optimized. A case's "wishes" column stands in for `user`.
    """

    kind = "episodes"

    def __init__(
        self,
        user: SimulatedUser | None = None,
        *,
        tune: Literal["assistant", "reflection"] = "assistant",
        prompt: str | None = None,
        owner: str = "",
    ) -> None:
        if tune not in ("assistant", "reflection"):
            raise InputError(f"There is no prompt {tune!r}; tune 'assistant' or 'reflection'.")
        if not isinstance(user, SimulatedUser | None):
            raise InputError(f"{user!r} is not a simulated user; pass SimulatedUser([...]).")
        self.user, self.tune, self.prompt, self.owner = user, tune, prompt, owner
        self.calls_per_case = self._tries if tune == "assistant" else 2 * self._tries + 1
        self._reflection = as_reflection(prompt)

    @property
    def _tries(self) -> int:
        return self.user.tries if self.user else TRIES

    @property
    def prompts(self) -> Mapping[str, Prompt]:
        if self.tune == "reflection":
            return {self.tune: self._reflection}
        text = f"{self.owner}\n\n{self.prompt or own_prompt('chat_assistant')}".strip()
        frozen = (self.owner.strip(),) if self.owner.strip() else ()
        return {self.tune: Prompt(self.tune, text, frozen=frozen)}

    def restore(self, original: Mapping[str, Prompt], bindings: Any) -> None:
        """A run keeps the reflection prompt that it began with, even if the default has changed."""
        self._reflection = original.get("reflection", self._reflection)

    def check(self, cases: Sequence[Case]) -> None:
        fewest = 2 if self.tune == "reflection" else 1
        for number, case in enumerate(cases, start=1):
            if self._user(case) is None:
                raise InputError(
                    f"Case {number} has no simulated user. Pass one to Episodes, or add a column "
                    f"'{WISHES}' with JSON such as {{\"max_characters\": 200}}."
                )
            if len(self._requests(case)) < fewest:
                raise InputError(
                    f"Case {number} has too few requests. Tuning the assistant needs one, and "
                    "tuning the reflection a list of two or more: one to learn from, one to test."
                )

    async def run(self, prompts: Mapping[str, Prompt], context: RolloutContext) -> dict[str, Any]:
        if self.tune == "reflection":
            prompts = {self.tune: as_reflection(prompts[self.tune])}
        cast = self._cast(prompts, partial(_RecordedAsk, context, prompts[self.tune]))
        memory = Memory(InMemoryStore(), "simulated")
        graph = build_episode(replace(cast, user=self._user(context.case), memory=memory))
        episodes, instructions = [], ""
        for request in self._requests(context.case):
            end = await graph.ainvoke({"request": request})
            complaints = _complaints(Episode(end["messages"]))
            episodes.append({key: end[key] for key in ("turns", "satisfied")})
            episodes[-1] |= {"first_reply": end["messages"][1]["content"], "complaints": complaints}
            instructions = end["instructions"]
        learned = {"learned": instructions} if self.tune == "reflection" else {}
        return {"episodes": episodes, **learned}

    def runnable(
        self, prompts: Mapping[str, Prompt], model: BaseChatModel | None
    ) -> Runnable[Any, Any]:
        """The tuned assistant, or the episode graph with the tuned reflection."""
        if model is None:
            raise InputError("An assistant needs a model to run on; pass model=.")
        if self.tune == "reflection":
            return build_episode(self._cast(prompts, lambda _: ModelAsk(model)))
        prompt = prompts[self.tune]

        def messages(given: Any) -> Any:
            turns = [inputs_text(given)] if isinstance(given, Mapping) else given
            turns = convert_to_messages([turns] if isinstance(turns, str) else turns)
            return [*opening(prompt, prompt.render()), *conversation(turns)]

        return RunnableLambda(messages) | model | (lambda message: as_reply(message).text)

    def _cast(self, prompts: Mapping[str, Prompt], ask: Any) -> Cast:
        if self.tune == "assistant":
            return Cast(ask, self.user, owner=prompts[self.tune], method="none")
        owner = replace(NO_OWNER, text=self.owner)
        return Cast(ask, self.user, owner=owner, reflection=as_reflection(prompts[self.tune]))

    def _user(self, case: Case) -> SimulatedUser | None:
        wishes = case.extra.get(WISHES) or case.inputs.get(WISHES)
        return SimulatedUser.from_spec(wishes, self._tries) if wishes else self.user

    def _requests(self, case: Case) -> list[str]:
        values = {name: value for name, value in case.inputs.items() if name != WISHES}
        if self.tune == "assistant":
            return [text] if (text := inputs_text(values).strip()) else []
        return [str(item) for value in values.values() for item in _listed(value) if item]

    def spec(self) -> dict[str, Any]:
        settings = {"tune": self.tune, "prompt": self.prompt, "owner": self.owner}
        return {"kind": self.kind, "user": self.user and self.user.spec(), **settings}

    @classmethod
    def from_spec(cls, spec: Mapping[str, Any]) -> Self:
        user = SimulatedUser.from_spec(**spec["user"]) if spec["user"] else None
        return cls(user, tune=spec["tune"], prompt=spec["prompt"], owner=spec["owner"])


def _complaints(episode: Episode) -> list[str]:
    said = (complaint_in(each.text) for each in episode.feedback() if each.request)
    return list(dict.fromkeys(filter(None, said)))


def _listed(value: Any) -> list[Any]:
    """A list, which a CSV file can hold only as JSON text."""
    with suppress(TypeError, ValueError, RecursionError):
        value = json.loads(value)
    return list(value) if isinstance(value, list | tuple) else [value]


@dataclass(frozen=True)
class _RecordedAsk:
    """An `Ask` inside the budget, which notes each call and whether it carried the prompt."""

    context: RolloutContext
    prompt: Prompt
    node: str

    async def __call__(
        self, messages: Sequence[Message], *, model: Any = None, salt: str = ""
    ) -> Reply:
        reply = await self.context.ask(messages, model=model, salt=salt)
        head = opening(self.prompt, self.prompt.render())
        call = Call(self.node, messages, reply)
        if list(messages[: len(head)]) == head:
            rest = messages[len(head) :]
            inputs = {"request": rest[0]["content"]}
            call = Call(self.node, [head[0], *rest], reply, (self.prompt.name,), inputs)
        self.context.calls.append(call)
        return reply
