"""One user's rules, their history and past episodes, in any LangGraph store."""

import re
import secrets
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any

from langgraph.store.base import BaseStore, PutOp

from burnish.core import digest
from burnish.core.text import cleaned, one_line
from burnish.errors import InputError
from burnish.lessons.checks import typed_rule
from burnish.lessons.rules import (
    MAX_RULES,
    Episode,
    Lesson,
    Rule,
    RuleEdit,
    edited,
    overflow,
    render,
)

FORMAT = 1
MAX_EPISODES = 200
MAX_REVISIONS = 200
_MAX_MESSAGES = 40
_MAX_MESSAGE_LENGTH = 2000
_PAGE = 500


@dataclass(frozen=True)
class Revision:
    """One change to the rules."""

    id: str
    time: datetime
    lesson: Lesson
    undone: bool


class Memory:
    """What one assistant has learned about one user.

    Each rule is an item of its own. Stores have no compare-and-swap, so this is what lets two
    processes learn at once without either overwriting the other.
    """

    def __init__(self, store: BaseStore, user: object, *, assistant: str = "default") -> None:
        # An object that prints as its address would hand its lessons to the next one made there.
        if user is None or user == "" or re.search(r" at 0x[0-9a-fA-F]+>", str(user)):
            raise InputError(f"The user is {user!r}; give an id, so that users are kept apart.")
        self.store = store
        # Hashed, because a namespace cannot hold a dot and some stores match it as a pattern.
        self.id = digest(assistant, str(user))
        self._namespace = ("burnish", self.id)

    def rules(self) -> list[Rule]:
        """The rules, oldest first."""
        return self._all_rules()[-MAX_RULES:]

    def instructions(self, request: str | None = None, *, owner: str = "") -> str:
        """The rules as a plain prompt. Given a request, only those that may apply to it."""
        rules = [rule for rule in self.rules() if request is None or rule.applies_to(request)]
        return render(rules, owner)

    def episodes(self) -> list[Episode]:
        return [Episode(item["messages"], item["satisfied"]) for item in self._items("episodes")]

    def history(self) -> list[Revision]:
        return [
            Revision(
                item["key"],
                datetime.fromtimestamp(item["at"], UTC),
                Lesson.from_dict(item),
                item["undone"],
            )
            for item in self._items("revisions")
        ]

    def edit(self, lines: Sequence[str]) -> Lesson:
        """Make these the rules. A line that begins "For KIND:" holds for that kind of task."""
        if isinstance(lines, str):
            lines = lines.splitlines()
        old = {one_line(str(rule)): rule for rule in self.rules()}
        typed = dict.fromkeys(one_line(line) for line in lines if line.strip())
        if len(typed) > MAX_RULES:
            raise InputError(f"That is {len(typed)} rules, and at most {MAX_RULES} are kept.")
        edits = [RuleEdit(old[line], "edited", removed=True) for line in old if line not in typed]
        # A line shows only the first name of its kind of task, so the others are carried over.
        scopes = {tuple(map(str.lower, rule.scope[:1])): rule.scope for rule in old.values()}
        added = [typed_rule(line) for line in typed if line not in old]
        edits += [RuleEdit(replace(r, scope=scopes.get(r.scope, r.scope)), "edited") for r in added]
        lesson = Lesson("Edited by hand.", tuple(edits))
        self._write(self._revising(lesson))
        self._trim()
        return lesson

    def undo(self) -> Lesson | None:
        """Take back the latest change that still stands. Returns the edits that this took."""
        last = next((r for r in reversed(self._items("revisions")) if not r["undone"]), None)
        if last is None:
            return None
        edits = reversed(Lesson.from_dict(last).edits)
        lesson = Lesson("Undone.", tuple(RuleEdit(e.rule, "undone", not e.removed) for e in edits))
        marked = self._put("revisions", last["key"], last | {"undone": True})
        self._write([*self._editing(lesson.edits), marked])
        return lesson

    def export(self) -> dict[str, list[dict[str, Any]]]:
        """All that is stored about the user, as plain JSON."""
        return {kind: self._items(kind) for kind in ("rules", "revisions", "episodes", "notes")}

    def erase(self) -> None:
        """Delete all that is stored about the user."""
        self._write([PutOp(item.namespace, item.key, None) for item in self._search()])

    def record(self, episode: Episode, lesson: Lesson) -> None:
        """Keep an episode and make its edits, in one batch."""
        turns = [*episode.messages[:1], *episode.messages[1:][-_MAX_MESSAGES:]]
        messages = [{**turn, "content": turn["content"][:_MAX_MESSAGE_LENGTH]} for turn in turns]
        value = {"messages": messages, "satisfied": episode.satisfied}
        self._write([self._put("episodes", secrets.token_hex(8), value), *self._revising(lesson)])
        self._trim()

    def note(self, key: str) -> Any:
        """A value that a front end left here, such as an unfinished conversation."""
        item = self.store.get((*self._namespace, "notes"), key)
        return _readable(item.value)["value"] if item else None

    def set_note(self, key: str, value: Any) -> None:
        self._write([self._put("notes", key, None if value is None else {"value": value})])

    def _all_rules(self) -> list[Rule]:
        return [Rule.from_dict(item) for item in self._items("rules")]

    def _revising(self, lesson: Lesson) -> list[PutOp]:
        if not lesson.edits:
            return []
        revision = lesson.to_dict() | {"undone": False}
        return [
            *self._editing(lesson.edits),
            self._put("revisions", secrets.token_hex(8), revision),
        ]

    def _editing(self, edits: Sequence[RuleEdit]) -> list[PutOp]:
        kept = edited([], edits)
        gone = {edit.rule.id for edit in edits} - {rule.id for rule in kept}
        return [
            *(self._put("rules", key, None) for key in gone),
            *(
                self._put("rules", rule.id, rule.to_dict() | {"n": n})
                for n, rule in enumerate(kept)
            ),
        ]

    def _trim(self) -> None:
        stale = [
            self._put(kind, item["key"], None)
            for kind, most in (("episodes", MAX_EPISODES), ("revisions", MAX_REVISIONS))
            for item in self._items(kind)[:-most]
        ]
        surplus = Lesson("There were too many rules.", tuple(overflow(self._all_rules())))
        self._write([*stale, *self._revising(surplus)])

    def _put(self, kind: str, key: str, value: dict[str, Any] | None) -> PutOp:
        # Some stores keep their own times only to the second, which cannot order the items.
        stamped = None if value is None else {"format": FORMAT, "at": time.time(), **value}
        return PutOp((*self._namespace, kind), key, cleaned(stamped), index=False)

    def _write(self, operations: list[PutOp]) -> None:
        if operations:
            self.store.batch(operations)

    def _items(self, kind: str) -> list[dict[str, Any]]:
        items = [_readable(item.value) | {"key": item.key} for item in self._search(kind)]
        return sorted(items, key=lambda item: (item["at"], item.get("n", 0)))

    def _search(self, *kind: str) -> Iterator[Any]:
        offset = 0
        while page := self.store.search((*self._namespace, *kind), limit=_PAGE, offset=offset):
            yield from page
            if len(page) < _PAGE:
                return
            offset += _PAGE


def _readable(value: dict[str, Any]) -> dict[str, Any]:
    if value.get("format") != FORMAT:
        raise InputError(
            f"These lessons are stored in format {value.get('format')}, and this burnish reads "
            f"format {FORMAT}; upgrade burnish."
        )
    return value
