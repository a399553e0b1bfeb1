"""The terminal side of `burnish chat`: its lines, its slash commands and its episodes."""

import io
import os
import re
import shlex
import subprocess
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from langchain_core.language_models import BaseChatModel

from burnish.chat.allowance import Allowance
from burnish.chat.session import AssistantSetup, ChatSession, ShownReply
from burnish.cli.console import aside, err, out, plain, print_diff
from burnish.core import Budget
from burnish.core.paths import write_file
from burnish.core.settings import Settings
from burnish.core.text import one_line
from burnish.errors import BurnishError, InputError, RunError
from burnish.lessons.memory import Memory
from burnish.lessons.rules import Lesson
from burnish.models import chat_model, describe_model, is_local
from burnish.models.chat import is_small
from burnish.models.secrets import public_url
from burnish.nodes.episode import NO_OWNER, Cast, Method
from burnish.rollouts.faults import BudgetExhausted, Fault
from burnish.rollouts.meter import DEFAULT_TIMEOUT
from burnish.runs.result import describe_spend

UNTESTED = "Untested: learned from live conversation, and not measured on held-out tasks."
_SERVED_TOKENS = 2048
_YOU = "you> "
HELP = """\
/good            end the episode, satisfied, and learn from it
/bad [REASON]    end it unsatisfied, and learn from it
/new             drop the episode, and learn nothing
/retry           ask again after a failure
/wait            wait until the episodes that have ended are learned from
/spent           show what replies and reflection have cost in this chat
/instructions    show the instructions
/history         show every change to them
/undo            take back the latest change
/add RULE        add a rule; begin "For emails:" to limit it to one kind of task
/edit            edit the rules in $EDITOR, one to a line
/export FILE     save the instructions as a plain prompt
/erase NAME      delete all that this assistant has stored
/quit            leave; an unfinished episode is kept
A backslash at the end of a line continues the message on the next."""


class Talk:
    """One chat at the terminal. The methods from `good` on are its slash commands."""

    def __init__(
        self,
        name: str,
        memory: Memory,
        setup: AssistantSetup,
        method: Method,
        settings: Settings,
        budget: Budget | None,
    ) -> None:
        self.name, self.memory, self.setup = name, memory, setup
        self.method, self.settings = method, settings
        self.allowance = Allowance(budget)
        self.rulebook = Rulebook(name, memory, setup.owner)
        self.session = ChatSession(memory, self._reflected)
        self.interactive = sys.stdin.isatty()
        self._outcomes: deque[dict[str, Any] | Exception] = deque()
        self._screen = threading.Lock()
        self._at_prompt = False

    def run(self) -> None:
        if self.setup.model or self.interactive:
            _ = self.cast  # A bad model name is refused before it is remembered.
        self.setup.save(self.memory)
        self._greet()
        try:
            if self.session.ended:
                # Never fatal, or an episode that cannot be learned from could not be dropped.
                self._attempt(self._reflect, forgiving=True)
            for line in self._lines():
                if line.lower().split()[0] in ("/quit", "/exit"):
                    break
                self._attempt(partial(self._handle, line), forgiving=self.interactive)
            self._attempt(self.wait, forgiving=self.interactive)
        finally:
            again = f"`burnish chat {self.name}`"
            if self.session.messages:
                aside(f"The unfinished episode is kept; {again} continues it.")
            if self.session.ended:
                aside(f"What has not been learned from yet is kept; {again} takes it up.")

    def _model(self, *, reflects: bool = False) -> BaseChatModel:
        if not self.setup.model:
            raise InputError(
                f"'{self.name}' has no model yet. Give --model, such as openai:gpt-4.1-mini, "
                "or local for the embedded model."
            )
        name, url = self.setup.model, self.setup.base_url
        # Small models ramble until they are stopped; the embedded one has a cap of its own.
        served = is_small(name, url) and not is_local(name)
        usual = _SERVED_TOKENS if served else None
        cap = self.settings.reply_tokens or usual
        if reflects:  # A model that thinks first needs more room, and short replies need no less.
            cap = usual and max(usual, cap or 0)
        timeout = self.settings.timeout or DEFAULT_TIMEOUT
        return chat_model(name, base_url=url, timeout=timeout, max_tokens=cap)

    @cached_property
    def cast(self) -> Cast:
        asks = {
            "assistant": self.allowance.ask(self._model(), "assistant", ShownReply(_show)),
            "reflect": self.allowance.ask(self._model(reflects=True), "reflect"),
        }
        owner = replace(NO_OWNER, text=self.setup.owner)
        return Cast(asks.__getitem__, memory=self.memory, owner=owner, method=self.method)

    def _greet(self) -> None:
        if self.interactive:
            where = f" at {public_url(self.setup.base_url)}" if self.setup.base_url else ""
            aside(f"'{self.name}' runs on {self.setup.model}{where}.")
            aside("Say what you want changed, and end with /good or /bad.")
            aside("/quit leaves, and /help lists the rest.")
        if messages := self.session.messages:
            aside("Continuing an unfinished episode (/new drops it):")
            for message in messages:
                aside(f"{message['role']}: {message['content']}")
            if self.session.unanswered:
                aside("That was not answered; /retry asks again.")

    def _lines(self) -> Iterator[str]:
        if self.interactive:
            with suppress(ImportError):
                import readline  # noqa: F401  (It gives input() editing and history.)
        if isinstance(sys.stdin, io.TextIOWrapper):
            with suppress(io.UnsupportedOperation):
                sys.stdin.reconfigure(errors="replace")
        while (line := self._next_line()) is not None:
            while line.endswith("\\"):
                line = f"{line[:-1]}\n{self._read('...> ') or ''}"
            if line := line.strip():
                yield line

    def _next_line(self) -> str | None:
        """At a terminal, a lesson is shown before the prompt, or over it when it comes."""
        if not self.interactive:
            return self._read("")
        try:
            with self._screen:
                self._attempt(self._show_outcomes, forgiving=True)
                self._at_prompt = True
            return self._read(_YOU)
        finally:
            with self._screen:
                self._at_prompt = False

    def _reflected(self, outcome: dict[str, Any] | Exception) -> None:
        with self._screen:
            self._outcomes.append(outcome)
            if self._at_prompt and isinstance(outcome, dict | Fault | BurnishError):
                out.file.write("\r\x1b[K")
                self._attempt(self._show_outcomes, forgiving=True)
                editor = sys.modules.get("readline")
                typed = editor.get_line_buffer() if editor else ""
                # Until a key is pressed, some line editors still hold the last whole line.
                out.file.write(_YOU + ("" if typed.endswith("\n") else typed))
                out.file.flush()

    def _read(self, prompt: str) -> str | None:
        """One line, less what Windows puts around it. None at the end of the input."""
        try:
            return input(prompt if self.interactive else "").strip("\ufeff\r")
        except EOFError:
            return None

    def _attempt(self, step: Callable[[], None], *, forgiving: bool) -> None:
        """A person can try again; a script must not go on as if its line had worked."""
        try:
            with self._explained():
                step()
        except BurnishError as error:
            if not forgiving:
                raise
            err.print(plain(error, "red"))

    def _handle(self, line: str) -> None:
        command = re.fullmatch(r"/([A-Za-z]+)(?:\s+(.*))?", line, re.DOTALL)
        if not command:
            self._say(line)
            return
        name = command[1].lower()
        if name not in re.findall(r"^/(\w+)", f"{HELP}\n/help", re.MULTILINE):
            raise InputError(f"There is no command /{name}; /help lists them.")
        if not hasattr(self, name):
            self.wait()  # These show or change the rules, which a reflection is about to do too.
        getattr(self if hasattr(self, name) else self.rulebook, name)(command[2] or "")

    def _say(self, text: str) -> None:
        self.session.say(self.cast, text)
        out.print()

    def _end(self, text: str, *, satisfied: bool) -> None:
        if not self.session.messages:
            aside("There is no episode to end; ask for something first.")
            return
        self.session.end(text, satisfied)
        self._reflect()

    def _reflect(self) -> None:
        """A person goes on meanwhile. A script waits, so that it does the same on every run."""
        self.session.reflect(self.cast)
        if self.interactive:
            aside("Learning in the background; go on, or /wait for it.")
        else:
            self.wait()

    def _show_outcomes(self) -> None:
        while self._outcomes:
            if isinstance(result := self._outcomes.popleft(), Exception):
                aside("Reflection has stopped at an episode. Between episodes, /new drops it.")
                raise result
            out.print(plain(f"Turns: {result['turns']}. Critique: {result['critique'] or 'none'}"))
            print_diff("\n".join(result["changes"]) or "The instructions are unchanged.")
            if result["changes"]:
                aside(f"{UNTESTED} /undo takes it back.")
            aside(f"Reflection so far: {describe_spend(self.allowance.spent('reflect'))}.")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except BudgetExhausted as error:
            raise RunError(
                f"The budget denied a call. {error} Nothing is lost: `burnish chat {self.name}` "
                "goes on from here, with a new budget."
            ) from None
        except Fault as fault:
            cause = fault.explain(describe_model(self._model()))
            cause = cause.replace(", or lower --concurrency", "")
            raise RunError(f"{cause} Nothing is lost: /retry asks again.") from fault

    def good(self, words: str) -> None:
        self._end(words, satisfied=True)

    def bad(self, reason: str) -> None:
        self._end(reason, satisfied=False)

    def new(self, _: str) -> None:
        self.session.drop()

    def retry(self, _: str) -> None:
        stuck = self.session.ended and not self.session.reflecting
        if not (stuck or self.session.unanswered):
            raise InputError("Nothing has failed, so there is nothing to retry.")
        if stuck:
            self._reflect()
        if self.session.unanswered:
            self.session.answer(self.cast)
            out.print()

    def wait(self, _: str = "") -> None:
        if self.interactive and self.session.reflecting:
            aside("Waiting for reflection; Ctrl-C leaves it for the next start.")
        self.session.wait()
        self._show_outcomes()

    def spent(self, _: str) -> None:
        for heading, role in (("Replies", "assistant"), ("Reflection", "reflect")):
            out.print(f"{heading}: {describe_spend(self.allowance.spent(role))}.")

    def help(self, _: str) -> None:
        out.print(HELP)

    def erase(self, name: str) -> None:
        if name != self.name:
            raise InputError(f"This cannot be undone; to go ahead, type `/erase {self.name}`.")
        self.session.erase()
        self._outcomes.clear()
        self.setup.save(self.memory)
        aside("The rules, their history and the episodes are deleted.")


@dataclass(frozen=True)
class Rulebook:
    """The slash commands that show and change an assistant's rules.

    Each method is the command of that name, and takes the rest of its line.
    """

    name: str
    memory: Memory
    owner: str

    def instructions(self, _: str = "") -> None:
        if text := self.memory.instructions(owner=self.owner):
            out.print(plain(text))
        aside(UNTESTED if self.memory.rules() else f"'{self.name}' has learned nothing yet.")

    def history(self, _: str) -> None:
        revisions = self.memory.history()
        for revision in revisions:
            when = f"{revision.time.astimezone():%Y-%m-%d %H:%M}{' (undone)' * revision.undone}"
            out.print(plain(f"{when}  {revision.lesson.critique}", "bold"))
            _print_edits(revision.lesson)
        if not revisions:
            aside("The instructions have never changed.")

    def undo(self, _: str) -> None:
        _print_edits(self.memory.undo() or Lesson())

    def add(self, rule: str) -> None:
        if not rule:
            raise InputError("Give the rule too, as in `/add Never use emoji.`")
        _print_edits(self.memory.edit([*map(str, self.memory.rules()), rule]))

    def edit(self, _: str) -> None:
        editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
        descriptor, name = tempfile.mkstemp(".txt", "burnish-rules-")
        with os.fdopen(descriptor, "w", encoding="utf-8") as file:
            file.writelines(f"{one_line(str(rule))}\n" for rule in self.memory.rules())
        try:
            subprocess.run([*shlex.split(editor), name], check=True)
            _print_edits(self.memory.edit(Path(name).read_text(encoding="utf-8-sig")))
        except (OSError, subprocess.CalledProcessError) as error:
            raise InputError(f"The editor failed ({error}); check EDITOR, or use /add.") from None
        except ValueError as error:
            raise InputError(f"{error} Nothing was changed; your text is in {name}.") from None
        Path(name).unlink()

    def export(self, path: str) -> None:
        if not path:
            raise InputError("Give the file too, as in `/export prompt.txt`.")
        write_file(path, self.memory.instructions(owner=self.owner) + "\n", overwrite=False)
        aside(f"Saved {path}. {UNTESTED}")


def _print_edits(lesson: Lesson) -> None:
    print_diff("\n".join(map(str, lesson.edits)) or "The instructions are unchanged.")


def _show(text: str) -> None:
    out.print(plain(text), end="")
