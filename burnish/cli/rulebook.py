"""The slash commands of `burnish chat` that show and change the instructions."""

import os
import shlex
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

from burnish.cli.console import aside, out, plain, print_diff
from burnish.errors import InputError
from burnish.lessons.memory import Memory
from burnish.lessons.rules import Lesson

UNTESTED = "Untested: learned from live conversation, and not measured on held-out tasks."


@dataclass(frozen=True)
class Rulebook:
    """Each method is the command of that name, and takes the rest of its line."""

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
            file.writelines(f"{' '.join(str(rule).split())}\n" for rule in self.memory.rules())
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
        try:
            with Path(path).expanduser().open("x", encoding="utf-8") as file:
                file.write(self.memory.instructions(owner=self.owner) + "\n")
        except OSError as error:
            raise InputError(f"Cannot write {path}: {error.strerror}. Try another name.") from None
        aside(f"Saved {path}. {UNTESTED}")


def _print_edits(lesson: Lesson) -> None:
    print_diff("\n".join(map(str, lesson.edits)) or "The instructions are unchanged.")
