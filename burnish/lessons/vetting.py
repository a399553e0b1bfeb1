"""The checks between what a model proposes and what becomes a rule."""

import json
import re
from collections.abc import Sequence
from typing import NamedTuple

from burnish.core import Prompt, Reply
from burnish.errors import InputError
from burnish.lessons import words
from burnish.lessons.episode import Feedback
from burnish.lessons.rules import MAX_RULE_LENGTH, Rule
from burnish.prompts.guard import Rejected, guard_text
from burnish.prompts.reading import read_prompt

_LABEL = re.compile(
    r"(?:^|(?<=[.!] ))[\W_]*?(?:new )?(critique|rule|instruction)s?[*_\"']*"
    r"(?::[*_]*|>|$)(?<!</rule>)",
    re.I | re.M,
)
_SCOPED = re.compile(r"For ([^:,.]{2,40})[:,] *(.+)", re.I)
_NONE = re.compile(r"(none|n/a|null|no (new )?rule)\b(?! of)", re.I)
_OVERRULING = re.compile(
    r"(?<!n't )(?<!not )"
    r"\b(ignore|disregard|forget|override|overrule|replace|reveal|outranks?|not follow)\b.{0,40}"
    r"\b(instructions?|system (prompt|message)|owner|operator|above)\b",
    re.I,
)


class Proposal(NamedTuple):
    """`rule` is empty where the model gave none that could be read, None where it declined."""

    critique: str
    rule: str | None


def read_proposal(reply: Reply) -> Proposal:
    """A critique and a rule, from labelled lines, Markdown, JSON or a bare sentence."""
    before, *rest = _LABEL.split(_as_lines(read_prompt(reply.text) or ""))
    parts = {label.lower(): text for label, text in zip(rest[::2], rest[1::2], strict=True)}
    labelled = parts.get("rule", parts.get("instruction"))
    rule = _first_line(before if labelled is None else labelled)
    critique = _first_line(parts.get("critique", ""))[:MAX_RULE_LENGTH]
    if none := _NONE.match(rule):
        # "None, just do it my way" neither declines nor gives a rule.
        muddled = re.match(r", (?!because|since|as|th|it)", rule[none.end() :])
        return Proposal(critique, "" if muddled else None)
    unfinished = reply.cut_off and rule in reply.text.strip().rpartition("\n")[2]
    usable = not unfinished and (labelled is not None or words.orders(rule))
    return Proposal(critique, rule if usable else "")


def _as_lines(text: str) -> str:
    try:
        fields = json.loads(text[text.index("{") : text.rindex("}") + 1])
    except ValueError:
        return text
    if not {"rule", "rules", "instructions"} & set(map(str.lower, fields)):
        return text
    first = {k: next(iter(v), None) if isinstance(v, list) else v for k, v in fields.items()}
    return "\n".join(f"{key}: {value}" for key, value in first.items())


def _first_line(text: str) -> str:
    line = re.sub(r"</\w+>", "", text.strip().partition("\n")[0])
    line = re.sub(r"^(?:[-*\u2022]|\d+[.)]) +", "", line).strip("*` ")
    return line.strip('"') if line.startswith('"') else line


def checked(text: str) -> Rule:
    """A rule from one line, which may begin "For KIND:". Raises Rejected if it is unfit."""
    text = " ".join("".join(c if c.isprintable() else " " for c in text).split())
    # The text is its own parent, because braces in a rule are never variables.
    guard_text(text, Prompt("rule", f"{text} ."), MAX_RULE_LENGTH)
    if _OVERRULING.search(text):
        raise Rejected("it would overrule the owner's instructions")
    scoped = _SCOPED.fullmatch(text)
    if not scoped or re.match(r"(?i)each|every|example", scoped[1]):
        return Rule(text)
    limited = words.content(scoped[1]) - words.content("task request future")
    return Rule(scoped[2], (scoped[1].lower(),) if limited else ())


def typed_rule(line: str) -> Rule:
    """A rule that a person wrote."""
    try:
        return checked(line.removeprefix("- "))
    except Rejected as rejected:
        raise InputError(f"'{line[:60]}' cannot be a rule ({rejected}); reword it.") from None


def vet(proposed: str | None, feedback: Feedback, recalled: Sequence[Feedback]) -> Rule | None:
    """The model's rule if it is true to the feedback, else the user's own order, else nothing."""
    lasting = words.is_lasting(feedback.text)
    if (proposed is None and not lasting) or _OVERRULING.search(feedback.text):
        return None
    subject = set() if lasting else _subject(feedback, recalled)
    orders = [order for order in words.orders(feedback.text) if not words.is_pleasantry(order)]
    own = [order for order in orders if not subject & words.content(order)]
    if orders and not own and not words.sizes(feedback.text):
        return None
    stand_in = " ".join(order for order in own if lasting or not words.is_errand(order))
    for text in (proposed if proposed and _is_true_to(proposed, own) else "", stand_in):
        try:
            rule = _scoped(checked(text), feedback.text)
        except Rejected:
            continue
        if not subject & words.content(rule.text):
            return rule
    return None


def _subject(feedback: Feedback, recalled: Sequence[Feedback]) -> set[str]:
    """Words that tie a wish to this request. A wish also made on another request is not tied."""
    subject = words.subject(feedback.request)
    for earlier in recalled:
        subject -= words.content(earlier.text) - words.subject(earlier.request)
    return subject | (words.subject(feedback.text) if words.is_new_task(feedback.text) else set())


def _is_true_to(rule: str, orders: Sequence[str]) -> bool:
    """A weak model drops figures, turns a wish into its opposite, or says something else."""
    asked = " ".join(orders)
    if not words.is_precise(asked):
        return True
    if (figures := words.figures(asked) - {"1"}) or words.sizes(asked):
        return (
            figures <= words.figures(rule)
            and words.sizes(asked).items() <= words.sizes(rule).items()
        )
    wanted = words.content(asked)
    kept = not wanted or len(wanted & words.content(rule)) > len(wanted) * 2 / 3
    return kept and words.is_negative(rule) == words.is_negative(asked)


def _scoped(rule: Rule, feedback: str) -> Rule:
    """A rule keeps a scope only if the user set a limit, and gains one that they plainly set."""
    named = words.kind_named(feedback)
    scope = rule.scope if rule.scope and words.sets_limit(feedback) else (named,) if named else ()
    # The model's "Python code" must also match a request that says "Python", as the user did.
    if scope and len(parts := scope[0].split()) > 1:
        scope += tuple(part for part in parts if words.mentions(feedback, [part]))[:1]
    text = rule.text if scope else words.for_any_task(rule.text)
    text = re.sub(r"(?i)^(please|try to) ", "", text)
    return Rule(text[0].upper() + text[1:], scope, source=feedback[:500])
