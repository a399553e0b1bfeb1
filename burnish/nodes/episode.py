"""The steps of an episode: the user speaks, the assistant replies, and reflection learns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self, get_args

from langchain_core.messages import convert_to_messages
from langgraph.runtime import Runtime
from langgraph.types import interrupt
from pydantic import BaseModel, Field
from typing_extensions import TypedDict

from burnish.core import Ask, Message, Prompt, digest
from burnish.core.loops import offload
from burnish.errors import InputError
from burnish.lessons.checks import typed_rule
from burnish.lessons.memory import Memory
from burnish.lessons.reflect import REFLECTION, as_reflection, rewrite
from burnish.lessons.reflect import reflect as reflect_on
from burnish.lessons.rules import Episode, Lesson, Rule, applying, conversation, edited, render
from burnish.lessons.user import TRIES, SimulatedUser, UserTurn
from burnish.nodes.adapters import field_of
from burnish.rollouts.unmetered import ModelAsk

Method = Literal["rules", "rewrite", "none"]
NO_OWNER = Prompt("assistant", "")


class EpisodeInput(TypedDict, total=False):
    """What starts an episode.

    With `wishes` the user is simulated. Without, the graph interrupts to hear a person.
    """

    request: str
    wishes: Any
    tries: int
    rules: list[Any]
    messages: list[Any]
    satisfied: bool | None


class EpisodeOutput(TypedDict, total=False):
    """The finished episode, and what was learned from it."""

    messages: list[Any]
    satisfied: bool | None
    turns: int
    critique: str
    changes: list[str]
    rules: list[Any]
    instructions: str


class EpisodeState(EpisodeInput, EpisodeOutput, total=False):
    """All that the steps read and write."""

    reflected: str  # A digest of the messages, once they have been learned from.


def _prompt_field(default: str, *nodes: str) -> Any:
    extra: Any = {"langgraph_nodes": list(nodes), "langgraph_type": "prompt"}
    return Field(default, json_schema_extra=extra)


class EpisodeContext(BaseModel):
    """What can be set for one run, in Studio or with `context=`."""

    model: str = "local"
    base_url: str | None = None
    method: Method = "rules"
    owner: str = _prompt_field("", "assistant")
    reflection: str = _prompt_field(REFLECTION.text, "reflect")


@dataclass(frozen=True)
class Cast:
    """Who takes part in an episode: the context that the steps work in.

    `ask` gives a node, by name, its way to a model.
    """

    ask: Callable[[str], Ask]
    user: SimulatedUser | None = None
    memory: Memory | None = None
    owner: Prompt = NO_OWNER
    reflection: Prompt = REFLECTION
    method: Method = "rules"

    def __post_init__(self) -> None:
        if self.method not in get_args(Method):
            choices = ", ".join(get_args(Method))
            raise InputError(f"There is no method {self.method!r}; choose one of {choices}.")

    @classmethod
    def of(cls, context: Any) -> Self:
        """From the fields of `EpisodeContext`, of which a parent graph's context may lack any."""
        given = {
            name: field.default if (value := field_of(context, name)) is None else value
            for name, field in EpisodeContext.model_fields.items()
        }
        return cls(
            lambda _: ModelAsk(given["model"], given["base_url"]),
            owner=replace(NO_OWNER, text=given["owner"]),
            reflection=as_reflection(given["reflection"]),
            method=given["method"],
        )


async def user(state: EpisodeState, runtime: Runtime[Cast]) -> EpisodeState:
    """The user, simulated or a person, speaks or ends the episode."""
    messages = conversation(convert_to_messages(state.get("messages", [])))
    # A thread that has finished an episode starts the next with its rules and nothing else.
    if state.get("reflected") == digest(messages):
        messages = []
    if messages and state.get("satisfied") is not None and not state.get("reflected"):
        return {"messages": messages}
    turn = await _next_turn(runtime.context, state, messages)
    said = [{"role": "user", "content": turn.text}] if turn.text else []
    return {
        "messages": [*messages, *said],
        "satisfied": turn.satisfied,
        "request": "",
        "reflected": "",
    }


def after_user(state: EpisodeState) -> Literal["assistant", "reflect"]:
    return "assistant" if state.get("satisfied") is None else "reflect"


async def assistant(state: EpisodeState, runtime: Runtime[Cast]) -> EpisodeState:
    """The assistant replies, under its owner's instructions and the rules that apply."""
    cast, messages = runtime.context, state["messages"]
    text = render(applying(await _rules(cast, state), messages), cast.owner.render())
    reply = await cast.ask("assistant")([*opening(cast.owner, text), *messages])
    return {"messages": [*messages, {"role": "assistant", "content": reply.text}]}


async def reflect(state: EpisodeState, runtime: Runtime[Cast]) -> EpisodeState:
    """Learn from the episode, and keep the lesson."""
    cast = runtime.context
    rules = await _rules(cast, state)
    episode = Episode(state["messages"], state["satisfied"])
    lesson = await _lesson(cast, episode, rules)
    if cast.memory and episode.messages:
        await offload(cast.memory.record, episode, lesson)
    rules = edited(rules, lesson.edits)
    return {
        "turns": episode.turns,
        "critique": lesson.critique,
        "changes": [str(edit) for edit in lesson.edits],
        "rules": [rule.to_dict() for rule in rules],
        "instructions": render(rules, cast.owner.render()),
        "reflected": digest(conversation(convert_to_messages(state["messages"]))),
    }


def opening(prompt: Prompt, system: str) -> list[Message]:
    """What comes before the conversation: the system message, if any, and the demos."""
    first: list[Message] = [{"role": "system", "content": system}] if system else []
    return [*first, *prompt.demo_turns()]


async def _next_turn(cast: Cast, state: EpisodeState, messages: Sequence[Message]) -> UserTurn:
    simulated = cast.user
    if state.get("wishes"):
        simulated = SimulatedUser.from_spec(state["wishes"], state.get("tries", TRIES))
    if request := state.get("request", "").strip():
        return UserTurn(request)
    if messages and messages[-1]["role"] == "user":
        return UserTurn("")
    if simulated is None:
        return _hear(messages[-1]["content"] if messages else None)
    if not messages:
        raise InputError('A simulated episode needs a request; pass {"request": "..."}.')
    turns = Episode(messages).turns
    return await simulated.respond(messages[-1]["content"], turns, cast.ask("user"))


def _hear(reply: str | None) -> UserTurn:
    """Ask until the answer can be used: raising would leave the thread stuck on a bad one."""
    while True:
        answer = interrupt({"reply": reply, "answer_with": "a message, /good or /bad [REASON]"})
        match answer:
            case {"satisfied": bool() as satisfied}:
                return UserTurn(str(answer.get("text") or ""), satisfied)
            case {"text": str() as text} if text.strip():
                return UserTurn(text)
            case str() if answer.strip():
                command, _, rest = answer.strip().partition(" ")
                ending = {"/good": True, "/bad": False}.get(command)
                return UserTurn(answer if ending is None else rest.strip(), ending)


async def _lesson(cast: Cast, episode: Episode, rules: list[Rule]) -> Lesson:
    if cast.method == "none" or not episode.messages:
        return Lesson()
    if cast.method == "rewrite":
        return await rewrite(episode, rules, cast.ask("reflect"))
    past = await offload(cast.memory.episodes) if cast.memory else []
    return await reflect_on(episode, rules, cast.ask("reflect"), past=past, prompt=cast.reflection)


async def _rules(cast: Cast, state: EpisodeState) -> list[Rule]:
    if memory := cast.memory:
        return await offload(memory.rules)
    given = state.get("rules", [])
    return [typed_rule(r) if isinstance(r, str) else Rule.from_dict(r) for r in given]
