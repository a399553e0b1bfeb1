"""What is learned and what it is learned from: rules and their edits, episodes and feedback."""

import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import groupby
from typing import Any, NamedTuple, Self

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

from burnish.core import Message, digest
from burnish.core.text import fold
from burnish.prompts.guard import without_thinking
from burnish.prompts.library import own_prompt

MAX_RULES = 40
MAX_RULE_LENGTH = 240
_RECALLED = 3
_LEAST_LIKENESS = 0.25
_STEM, _ENDING = 4, 3  # Letters: the fewest that a name is known by, and the most that may vary.
_SHORT_PAIR = 10  # Letters in two words, such as "code" and "coding", that need share only three.


@dataclass(frozen=True)
class Rule:
    """One thing that a user wants.

    `scope` is empty for a standing rule; otherwise it holds names for one kind of task, the
    user's own first. `unless` names the kinds of task that a later wish took out of a standing
    rule. `source` is what the user said. A `prose` rule is a whole free-text rewrite.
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
        """Whether it may apply. It is sent with its limits, so the assistant has the last word."""
        return not self.scope or _Request(request).names(self.scope)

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
class RuleEdit:
    """A rule that was added or removed, and why."""

    rule: Rule
    reason: str
    removed: bool = False

    def __str__(self) -> str:
        return f"- {self.rule} ({self.reason})" if self.removed else f"+ {self.rule}"


@dataclass(frozen=True)
class Lesson:
    """What reflection made of an episode.

    `problems` say what was wrong with the model's answer. They hold none of the user's words, so
    they can be logged.
    """

    critique: str = ""
    edits: tuple[RuleEdit, ...] = ()
    problems: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        edits = [asdict(edit) | {"rule": edit.rule.to_dict()} for edit in self.edits]
        return {"critique": self.critique, "edits": edits}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        edits = (
            RuleEdit(**edit | {"rule": Rule.from_dict(edit["rule"])}) for edit in data["edits"]
        )
        return cls(data["critique"], tuple(edits))


class Utterance(NamedTuple):
    """Something the user said, with the episode's request and the reply that it follows."""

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

    def feedback(self) -> list[Utterance]:
        """The user's messages that are yet to be learned from. The first has no request."""
        found, request, reply = [], "", ""
        for at, message in enumerate(self.messages):
            if message["role"] != "user":
                reply = message["content"]
                continue
            if at >= self.since:
                found.append(Utterance(message["content"], request, reply))
            request = request or message["content"]
        return found


def _bare(text: str) -> str:
    """A text without the letter case, accents and widths that vary between forms of a word."""
    apart = unicodedata.normalize("NFKD", fold(text))
    return unicodedata.normalize("NFC", re.sub("[\u0300-\u036f]", "", apart)).lower()


class _Request:
    """What a user said, read once for the names of kinds of task, with or without its hyphens."""

    def __init__(self, said: str) -> None:
        self._text = _bare(f"{said} {said.replace('-', '')}")
        self._words = {"".join(run) for cased, run in groupby(self._text, str.islower) if cased}

    def names(self, scope: Sequence[str]) -> bool:
        for name in (_bare(name.replace("-", "")) for name in scope):
            words = [word for word in name.split() if len(word) >= _STEM] or [name]
            if any(map(self._has, words)):
                return True
        return False

    def _has(self, word: str) -> bool:
        """It errs towards yes: a miss loses a wish, and a false match only sends a limited rule."""
        stem = word[: max(_STEM, len(word) - _ENDING)]
        # Scripts that have no letter case may have no spaces between their words either.
        if not all(map(str.islower, stem)):
            return stem in self._text
        # A compound, as "Liebesbrief" is of "Briefe". Fewer letters would be there by chance.
        if len(word) > _STEM and word[: max(_STEM + 1, len(stem))] in self._text:
            return True
        start = word[: _STEM - 1]
        alike = (theirs for theirs in self._words if theirs.startswith(start))
        return any(theirs.startswith(stem) or len(word + theirs) <= _SHORT_PAIR for theirs in alike)


def edited(rules: Sequence[Rule], edits: Iterable[RuleEdit]) -> list[Rule]:
    """The rules after these edits, oldest first."""
    kept = list(rules)
    for edit in edits:
        kept = [rule for rule in kept if rule.id != edit.rule.id]
        kept += [] if edit.removed else [edit.rule]
    return kept


def overflow(rules: Sequence[Rule]) -> list[RuleEdit]:
    reason = f"the oldest, and at most {MAX_RULES} rules are kept"
    return [RuleEdit(rule, reason, removed=True) for rule in rules[:-MAX_RULES]]


def applying(rules: Sequence[Rule], messages: Sequence[Message]) -> list[Rule]:
    """The rules that may apply to anything that the user has said."""
    if not any(rule.scope for rule in rules):
        return list(rules)
    request = _Request("\n".join(turn["content"] for turn in messages if turn["role"] == "user"))
    return [rule for rule in rules if not rule.scope or request.names(rule.scope)]


def render(rules: Sequence[Rule], owner: str = "") -> str:
    """The system prompt, highest level first."""
    if owner:
        return "\n\n".join(filter(None, [owner, addendum(rules)]))
    return _under("chat_rules", rules)


def addendum(rules: Sequence[Rule]) -> str:
    """The rules, worded to follow an owner's instructions."""
    return _under("chat_rules_under_owner", rules)


def _under(heading: str, rules: Sequence[Rule]) -> str:
    ranked = sorted(rules, key=lambda rule: bool(rule.scope))
    lines = "\n".join(rule.text if rule.prose else f"- {rule}" for rule in ranked)
    return own_prompt(heading, rules=lines) if lines else ""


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


def recall(said: Sequence[Utterance], past: Sequence[Episode]) -> list[Utterance]:
    """What the user said on other requests that is most like this, by its runs of letters."""
    wanted = [_trigrams(feedback.text) for feedback in said]
    requests = {"", *(feedback.request for feedback in said)}
    likeness = {}
    for earlier in (each for episode in reversed(past) for each in episode.feedback()):
        if earlier.request not in requests and (theirs := _trigrams(earlier.text)):
            shares = (len(ours & theirs) / len(ours | theirs) for ours in wanted)
            likeness[earlier._replace(reply="")] = max(shares, default=0.0)
    alike = [earlier for earlier, share in likeness.items() if share >= _LEAST_LIKENESS]
    return sorted(alike, key=lambda earlier: -likeness[earlier])[:_RECALLED]


def _trigrams(text: str) -> set[str]:
    start = fold(text[:300])
    return {start[at : at + 3] for at in range(len(start) - 2)}
