"""Reading the changes that a model proposes, and the checks on them, which need no language."""

import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator

from burnish.core import Prompt, Reply
from burnish.core.text import excerpt, fold, one_line
from burnish.errors import InputError
from burnish.evals.json_values import json_in
from burnish.lessons.rules import (
    MAX_RULE_LENGTH,
    Lesson,
    Rule,
    RuleEdit,
    Utterance,
    edited,
    overflow,
)
from burnish.prompts.guard import Rejected, guard_text

UNREADABLE, CUT_OFF = "unreadable", "cut off"
LOST_FIGURE = "it lost a figure that the user gave"
_UNUSABLE = {
    UNREADABLE: "could not be read, so it changed nothing; try a stronger model",
    CUT_OFF: "was cut off, so it changed nothing; allow the model more tokens",
}
_MAX_NAMES = 12  # Of one kind of task.
_MAX_NAME_LENGTH = 40
_MAX_EXCEPTIONS = 24
_JOINERS = "\u200c\u200d"  # Unprintable, but a part of the spelling in Persian and Indic scripts.
_FIGURE = re.compile(r"\d{1,3}(?:[,.' \u066c]\d{3})+(?!\d)|\d+")
# How a rule with a scope is shown, and so how one is typed.
_SCOPED = re.compile(r"For (?!(?:each|every|all|any|example)\b)([^:,.]{2,40}): *(.+)", re.I)


def _as_text(value: Any) -> Any:
    return "" if value is None else value


def _as_list(value: Any) -> Any:
    if value in (None, ""):
        return []
    return value if isinstance(value, list) else [value]


def _as_number(value: Any) -> Any:
    """The model is shown the rules' numbers as JSON keys, which are strings."""
    return int(value) if isinstance(value, str) and value.isdecimal() else value


_Text = Annotated[str, BeforeValidator(_as_text)]
_Number = Annotated[int, BeforeValidator(_as_number)]


class RuleChange(BaseModel):
    """One wish as the model reads it. `quote` is the user's words, and `replaces` numbers rules."""

    model_config = ConfigDict(strict=True, extra="allow")
    quote: str
    rule: _Text
    scope: Annotated[list[str], BeforeValidator(_as_list)] = []
    replaces: Annotated[list[_Number], BeforeValidator(_as_list)] = []

    @model_validator(mode="after")
    def _spelled_right(self) -> Self:
        # To pass over "replace" would leave two contrary rules, and over "scopes" widen one.
        if self.model_extra and not {"scope", "replaces"} <= self.model_fields_set:
            raise ValueError("an unknown key may stand for a missing one")
        return self


class Proposal(BaseModel):
    """A model's answer to the reflection prompt."""

    model_config = ConfigDict(strict=True)
    critique: _Text = ""
    changes: Annotated[list[RuleChange], BeforeValidator(_as_list)]


def read_proposal(reply: Reply) -> Proposal:
    """The one answer in a finished reply. Raises Rejected if its meaning is in any doubt."""
    if reply.cut_off:
        raise Rejected(CUT_OFF)
    found = [each for each in json_in(reply.text) if isinstance(each, dict) and "changes" in each]
    if not found or any(each != found[0] for each in found):
        raise Rejected(UNREADABLE)
    try:
        return Proposal.model_validate(found[0])
    except ValidationError:
        raise Rejected(UNREADABLE) from None


def check_faithful(change: RuleChange, said: Sequence[Utterance], listed: Sequence[Rule]) -> None:
    """Raises Rejected unless it rests on the user's own words, and keeps their figures."""
    quote = _letters(change.quote)
    if not quote or not any(quote in _letters(feedback.text) for feedback in said):
        raise Rejected("it is not something that the user said")
    # "500 words, not 200" gives up the figure of the rule that it replaces.
    replaced = [rule.text for at, rule in enumerate(listed, start=1) if at in change.replaces]
    kept = figures("\n".join([change.rule, *change.scope, *replaced]))
    if change.rule.strip() and figures(change.quote) - kept:
        raise Rejected(LOST_FIGURE)


def _letters(text: str) -> str:
    """Models change spaces and punctuation when they copy. Symbols stay, since emoji are ones."""
    plain = fold(unicodedata.normalize("NFKC", text))
    return "".join(c for c in plain if unicodedata.category(c)[0] not in "PZC")


def figures(text: str) -> set[str]:
    """The numbers that are written in digits, of any script, less the marks between thousands."""
    found = _FIGURE.findall(unicodedata.normalize("NFKC", text))
    return {"".join(str(int(c)) for c in figure if c.isdecimal()) for figure in found}


def edits_for(
    change: RuleChange, listed: Sequence[Rule], present: Sequence[Rule], critique: str
) -> list[RuleEdit]:
    """The edits that make a change, or Rejected. `listed` are the rules as the model saw them."""
    if not all(1 <= number <= len(listed) for number in change.replaces):
        raise Rejected("it replaces a rule that does not exist")
    replaced = [listed[number - 1] for number in dict.fromkeys(change.replaces)]
    scope = _scope(change.scope)
    if not change.rule.strip() and replaced:
        return _displacing(replaced, scope, present, f"withdrawn: {excerpt(change.quote, 100)}")
    new = Rule(_line(change.rule), scope, source=change.quote[:500])
    others = [old for old in replaced if old.id != new.id]
    edits = _displacing(others, scope, present, f"replaced by the later wish: {new}")
    if known := next((old for old in present if old.id == new.id), None):
        # A rule is asked for again when none of its scope's words was in the request.
        if set(scope) <= set(known.scope):
            return edits
        new = replace(new, scope=_scope([*scope, *known.scope]))
        edits.append(RuleEdit(known, "its kind of task has more names", removed=True))
    return [*edits, RuleEdit(new, _critique(critique))]


def _displacing(
    rules: Sequence[Rule], scope: tuple[str, ...], present: Sequence[Rule], reason: str
) -> list[RuleEdit]:
    """A wish for one kind of task takes only that kind out of a standing rule."""
    edits = []
    # An earlier change in the same answer may have narrowed a rule already, or removed it.
    for old in present:
        if any((old.text, old.scope) == (rule.text, rule.scope) for rule in rules):
            edits.append(RuleEdit(old, reason, removed=True))
            if scope and not old.scope:
                unless = tuple(dict.fromkeys((*old.unless, scope[0])))[-_MAX_EXCEPTIONS:]
                edits.append(
                    RuleEdit(replace(old, unless=unless), "it still holds for other tasks")
                )
    return edits


def lesson_of(
    rules: Sequence[Rule], critique: str, edits: Sequence[RuleEdit], refusals: Sequence[str]
) -> Lesson:
    """The lesson, with the rules kept to their number and a word on whatever was refused."""
    problems = tuple(
        f"The model's answer {_UNUSABLE[why]}."
        if why in _UNUSABLE
        else f"A change that the model proposed was refused: {why}."
        for why in dict.fromkeys(refusals)
    )
    told = " ".join(filter(None, [_critique(critique), *problems]))
    return Lesson(told, (*edits, *overflow(edited(rules, edits))), problems)


def _critique(text: str) -> str:
    return excerpt(text, 2 * MAX_RULE_LENGTH)


def _scope(names: Sequence[str]) -> tuple[str, ...]:
    """The first name is shown in the rule. The others only help to find it, so one may be lost."""
    kept = [_line(name, _MAX_NAME_LENGTH) for name in names[:1]]
    for name in names[1:]:
        with suppress(Rejected):
            kept.append(_line(name, _MAX_NAME_LENGTH))
    return tuple(dict.fromkeys(kept))[:_MAX_NAMES]


def _line(text: str, longest: int = MAX_RULE_LENGTH) -> str:
    """The text as one printable line. Raises Rejected if it is empty or too long."""
    text = one_line("".join(c if c.isprintable() or c in _JOINERS else " " for c in text))
    # The text is its own parent, because braces in a rule are never variables.
    return guard_text(text, Prompt("rule", f"{text} ."), longest).text


def split_scope(line: str) -> tuple[str, tuple[str, ...]]:
    """The text and the scope of a rule that may begin "For KIND:"."""
    scoped = _SCOPED.fullmatch(line)
    return (scoped[2], (scoped[1].lower(),)) if scoped else (line, ())


def typed_rule(line: str) -> Rule:
    """A rule that a person wrote."""
    try:
        return Rule(*split_scope(_line(line.removeprefix("- "))))
    except Rejected as rejected:
        raise InputError(f"'{line[:60]}' cannot be a rule ({rejected}); reword it.") from None
