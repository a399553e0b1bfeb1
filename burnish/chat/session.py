"""A live chat: the episode graph, with the unfinished conversation kept in the store."""

import re
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

from filelock import FileLock
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessageChunk, BaseMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.store.sqlite import SqliteStore

from burnish.chat.allowance import SendAgain
from burnish.core import Message
from burnish.errors import RunError
from burnish.graphs.episode import build_episode
from burnish.lessons.memory import Memory
from burnish.models.secrets import public_url
from burnish.nodes.episode import Cast
from burnish.prompts.guard import without_thinking

_OPEN, _ENDED = "conversation", "ended"


class ChatSession:
    """A person's episode in progress, and those yet to be learned from. Both outlive the process.

    Each turn is stored before a model is asked, so an interruption loses nothing. Reflection runs
    on a thread of its own, which hands `tell` the graph's output or the error that stopped it.
    """

    def __init__(self, memory: Memory, tell: Callable[[dict[str, Any] | Exception], None]) -> None:
        self.memory, self._tell = memory, tell
        kept = memory.note(_OPEN) or {"messages": []}
        self.messages: list[Message] = kept["messages"]
        self.ended: list[dict[str, Any]] = memory.note(_ENDED) or []
        self.reflecting = False
        self._changed = threading.Condition()
        if kept.get("satisfied") is not None:
            self.end("", kept["satisfied"])

    @property
    def unanswered(self) -> bool:
        return bool(self.messages) and self.messages[-1]["role"] == "user"

    def say(self, cast: Cast, text: str) -> None:
        # If it was never answered, saying it again is no complaint.
        if self.messages[-1:] != [said := Message(role="user", content=text)]:
            self._keep([*self.messages, said])
        self.answer(cast)

    def answer(self, cast: Cast) -> None:
        self._keep(_run(cast, {"messages": self.messages})["messages"])

    def end(self, text: str, satisfied: bool) -> None:
        said = [{"role": "user", "content": text}] if text else []
        with self._changed:
            episode = {"messages": [*self.messages, *said], "satisfied": satisfied}
            self._keep_ended([*self.ended, episode])
        self._keep([])

    def reflect(self, cast: Cast) -> None:
        """Start learning from the episodes that have ended, oldest first."""
        with self._changed:
            if self.ended and not self.reflecting:
                self.reflecting = True
                # A daemon, so that Ctrl-C leaves at once. Its episode stays in the store.
                threading.Thread(target=self._learn, args=[cast], daemon=True).start()

    def wait(self) -> None:
        with self._changed:
            while self.reflecting:
                self._changed.wait(0.5)  # Windows cannot interrupt a bare wait.

    def drop(self) -> None:
        """Forget the episode in progress, or with none, the one that reflection has failed on."""
        with self._changed:
            if not (self.messages or self.reflecting):
                self._keep_ended(self.ended[1:])
        self._keep([])

    def erase(self) -> None:
        self.wait()
        self.messages, self.ended = [], []
        self.memory.erase()

    def _learn(self, cast: Cast) -> None:
        while self._learn_next(cast):
            pass

    def _learn_next(self, cast: Cast) -> bool:
        """Whether to go on. A failure stops the queue, as a later wish may reverse an earlier."""
        outcome: dict[str, Any] | Exception
        try:
            outcome = _run(cast, self.ended[0])
            with self._changed:
                self._keep_ended(self.ended[1:])
        except Exception as error:
            outcome = error
        with self._changed:
            self.reflecting = bool(self.ended) and not isinstance(outcome, Exception)
            self._changed.notify_all()
            self._tell(outcome)
            return self.reflecting

    def _keep(self, messages: list[Message]) -> None:
        self.messages = messages
        self.memory.set_note(_OPEN, {"messages": messages} if messages else None)

    def _keep_ended(self, episodes: list[dict[str, Any]]) -> None:
        self.memory.set_note(_ENDED, episodes or None)
        self.ended = episodes


def _run(cast: Cast, state: Any) -> dict[str, Any]:
    """Run the episode graph from this state, until it ends or waits for the person."""
    graph = build_episode(cast, InMemorySaver())
    result: dict[str, Any] = graph.invoke(state, {"configurable": {"thread_id": "chat"}})
    return result


@dataclass(frozen=True)
class AssistantSetup:
    """What an assistant remembers of its command line."""

    model: str | None = None
    base_url: str | None = None
    owner: str = ""

    @classmethod
    def load(cls, memory: Memory, model: str | None, url: str | None, owner: str | None) -> Self:
        kept = cls(**(memory.note("settings") or {}))
        # An address belongs to its provider, and must not be sent another provider's key.
        same = not model or model.partition(":")[0] == (kept.model or "").partition(":")[0]
        return cls(
            model or kept.model,
            kept.base_url if url is None and same else url or None,
            kept.owner if owner is None else owner,
        )

    def save(self, memory: Memory) -> None:
        public = replace(self, base_url=self.base_url and public_url(self.base_url))
        memory.set_note("settings", asdict(public))


@contextmanager
def open_memory(home: Path, name: str) -> Iterator[Memory]:
    path = home / "chat.db"
    try:
        if not home.is_dir():
            home.mkdir(parents=True, exist_ok=True)
            (home / ".gitignore").write_text("*\n")
    except OSError as error:
        raise RunError(f"Cannot make {home}: {error.strerror}. Set BURNISH_HOME.") from None
    try:
        connection = sqlite3.connect(path, 30, check_same_thread=False, isolation_level=None)
        with closing(connection):
            connection.execute("PRAGMA secure_delete = ON")
            store = SqliteStore(connection)
            with FileLock(home / "migration.lock"):  # Two first starts would both add the tables.
                store.setup()
            yield Memory(store, "terminal", assistant=name)
    except sqlite3.Error as error:
        raise RunError(
            f"Cannot use {path}: {error}. Check the file, or set BURNISH_HOME."
        ) from None


@dataclass
class ShownReply:
    """Sends a request, and shows the reply as it comes, less its thinking."""

    show: Callable[[str], None]
    streams: bool = True

    def __call__(self, model: BaseChatModel, messages: list[dict[str, Any]]) -> BaseMessage:
        whole: BaseMessage = AIMessageChunk(content="")
        shown = ""
        if not self.streams:
            whole = model.invoke(messages)
        for chunk in self._chunks(model, messages) if self.streams else ():
            whole += chunk
            # What may be the start of a <think> tag waits for the next chunk.
            visible = re.sub(r"<[a-z]{0,8}$", "", without_thinking(whole.text)).strip()
            shown = self._extend(shown, visible)
        self._extend(shown, without_thinking(whole.text).strip())
        return whole

    def _chunks(self, model: BaseChatModel, messages: list[dict[str, Any]]) -> Iterator[Any]:
        try:
            yield from model.stream(messages)
        except ValueError as error:
            # All that LangChain says of a server that answers a stream with plain JSON.
            if "No generation chunks" not in str(error):
                raise
            self.streams = False
            raise SendAgain from None

    def _extend(self, shown: str, visible: str) -> str:
        self.show(visible[len(shown) :] if visible.startswith(shown) else f"\n{visible}")
        return visible
