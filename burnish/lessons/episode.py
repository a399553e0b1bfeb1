"""One conversation about one request, and what in it is feedback."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

from burnish.core import Message
from burnish.lessons import words
from burnish.prompts.reading import without_thinking

RECALLED = 2


class Feedback(NamedTuple):
    """Something the user said, with the request and the reply that it follows."""

    text: str
    request: str
    reply: str


@dataclass(frozen=True)
class Episode:
    """The user's and the assistant's messages. `satisfied` is None where the user did not say.

    The messages before `since` are only context: they have been learned from already.
    """

    messages: Sequence[Message]
    satisfied: bool | None = None
    since: int = 0

    @property
    def turns(self) -> int:
        """How many replies the user had to ask for."""
        return sum(message["role"] == "assistant" for message in self.messages)

    @property
    def request(self) -> str:
        """The task now in hand: the latest message to name one, else the first after greetings."""
        said = [message["content"] for message in self.messages if message["role"] == "user"]
        said = [text for text in said if not words.is_greeting(text)]
        return next(filter(words.names_a_task, reversed(said)), said[0] if said else "")

    def feedback(self) -> Iterator[Feedback]:
        """The user's turns that may hold a wish, each once."""
        request, reply, seen = "", "", set()
        for at, message in enumerate(self.messages):
            if message["role"] != "user":
                reply = message["content"]
                continue
            text = words.without_sign_off(message["content"])
            may_wish = words.is_lasting(text) or (request and not words.is_pleasantry(text))
            for wish in words.wishes(text) if may_wish and at >= self.since else ():
                if wish not in seen:
                    seen.add(wish)
                    yield Feedback(wish, request, reply)
            if not request or words.is_new_task(text):
                request = text


def conversation(messages: Sequence[BaseMessage]) -> list[Message]:
    """What the user wrote and saw. Tool calls and their results teach nothing about the user."""
    return [
        {"role": "user", "content": str(message.text)}
        if isinstance(message, HumanMessage)
        else {"role": "assistant", "content": without_thinking(str(message.text))}
        for message in messages
        if isinstance(message, HumanMessage)
        or (isinstance(message, AIMessage) and not message.tool_calls)
    ]


def recall(feedback: Feedback, past: Sequence[Episode]) -> list[Feedback]:
    """The earlier feedback that is most like this, given on other requests."""
    wanted = words.content(feedback.text)
    ranked = {
        earlier: words.overlap(wanted, words.content(earlier.text))
        for episode in reversed(past)
        for earlier in episode.feedback()
        if earlier.request != feedback.request
    }
    alike = [earlier for earlier, likeness in ranked.items() if likeness >= 1 / 3]
    return sorted(alike, key=lambda earlier: -ranked[earlier])[:RECALLED]
