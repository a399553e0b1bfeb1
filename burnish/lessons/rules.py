"""Instructions as a list of rules, and the edits that change them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

from burnish.core import digest
from burnish.lessons import words
from burnish.prompts.library import own_prompt

MAX_RULES = 40
MAX_RULE_LENGTH = 240


@dataclass(frozen=True)
class Rule:
    """One thing that a user wants.

    `scope` is empty for a standing rule; otherwise it holds names for one kind of task, the
    user's own first. `unless` names the kinds of task that a later wish took out of a standing
    rule. `source` is the feedback that taught it. A `prose` rule is a whole free-text rewrite.
    """

    text: str
    scope: tuple[str, ...] = ()
    unless: tuple[str, ...] = ()
    source: str = ""
    prose: bool = False

    @property
    def id(self) -> str:
        return digest(self.text.casefold(), self.scope[:1], self.unless)

    def applies_to(self, request: str) -> bool:
        if self.scope:
            return words.mentions(request, self.scope)
        return not words.mentions(request, self.unless)

    def __str__(self) -> str:
        if self.scope:
            return f"For {self.scope[0]}: {self.text}"
        return f"Except for {', '.join(self.unless)}: {self.text}" if self.unless else self.text

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"scope": list(self.scope), "unless": list(self.unless)}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        scope, unless = tuple(data.get("scope", ())), tuple(data.get("unless", ()))
        return cls(data["text"], scope, unless, data.get("source", ""), data.get("prose", False))


@dataclass(frozen=True)
class Edit:
    """A rule that was added or removed, and why."""

    rule: Rule
    reason: str
    removed: bool = False

    def __str__(self) -> str:
        return f"- {self.rule} ({self.reason})" if self.removed else f"+ {self.rule}"


@dataclass(frozen=True)
class Lesson:
    """What reflection made of an episode."""

    critique: str = ""
    edits: tuple[Edit, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        edits = [asdict(edit) | {"rule": edit.rule.to_dict()} for edit in self.edits]
        return {"critique": self.critique, "edits": edits}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        edits = (Edit(**edit | {"rule": Rule.from_dict(edit["rule"])}) for edit in data["edits"])
        return cls(data["critique"], tuple(edits))


def edited(rules: Sequence[Rule], edits: Iterable[Edit]) -> list[Rule]:
    """The rules after these edits, oldest first."""
    kept = list(rules)
    for edit in edits:
        kept = [rule for rule in kept if rule.id != edit.rule.id]
        kept += [] if edit.removed else [edit.rule]
    return kept


def overflow(rules: Sequence[Rule]) -> list[Edit]:
    reason = f"the oldest, and at most {MAX_RULES} rules are kept"
    return [Edit(rule, reason, removed=True) for rule in rules[:-MAX_RULES]]


def render(rules: Sequence[Rule], owner: str = "", request: str | None = None) -> str:
    """The system prompt, highest level first. Given a request, only the rules that apply to it."""
    if owner:
        return "\n\n".join(filter(None, [owner, addendum(rules, request)]))
    return _under("chat_rules", rules, request)


def addendum(rules: Sequence[Rule], request: str | None = None) -> str:
    """The rules, worded to follow an owner's instructions."""
    return _under("chat_rules_under_owner", rules, request)


def _under(heading: str, rules: Sequence[Rule], request: str | None) -> str:
    rules = [rule for rule in rules if request is None or rule.applies_to(request)]
    ranked = sorted(rules, key=lambda rule: bool(rule.scope))
    lines = "\n".join(rule.text if rule.prose else f"- {rule}" for rule in ranked)
    return own_prompt(heading, rules=lines) if lines else ""
