"""Reflection with a prompt whose answer is two labelled lines, "Rule:" and "Critique:".

Runs and prompts files from burnish 0.1 hold such prompts. They were tuned on one question for each
message, so that is what they are asked, and a second call finds what a new rule replaces.
"""

import re
from collections.abc import Sequence

from burnish.core import Ask, Demo, Prompt, Reply
from burnish.core.text import excerpt
from burnish.evals.json_values import json_in
from burnish.lessons.checks import (
    CUT_OFF,
    LOST_FIGURE,
    UNREADABLE,
    RuleChange,
    edits_for,
    figures,
    lesson_of,
    split_scope,
)
from burnish.lessons.rules import Episode, Lesson, Rule, RuleEdit, Utterance, edited, recall
from burnish.lessons.user import complaint_in
from burnish.prompts.guard import Rejected
from burnish.prompts.library import own_prompt

_EXAMPLES = [text.split("\n=>\n") for text in own_prompt("chat_labelled_examples").split("\n\n")]
DEMOS = tuple(Demo({"question": question}, answer) for question, answer in _EXAMPLES)
_LINE = re.compile(r"^\**(rule|critique)\**:\**[ \t]*(.*)", re.I | re.M)
_NO_RULE = re.compile(r"\W*none\s*($|[^\w\s])", re.I)  # The word that such a prompt asks for.


def is_asked_for(text: str) -> bool:
    """Whether a prompt's text asks for the two lines."""
    return len({label.lower() for label, _ in _LINE.findall(text)}) == 2


async def reflect(
    episode: Episode, rules: Sequence[Rule], ask: Ask, past: Sequence[Episode], prompt: Prompt
) -> Lesson:
    """Ask about each message after the request, or about the request if it stands alone."""
    said = episode.feedback()
    said = [each for each in said if each.request] or said
    distinct = {text: each for each in said if (text := complaint_in(each.text))}
    edits: list[RuleEdit] = []
    critiques, refusals = [], []
    for text, each in distinct.items():
        feedback, present = each._replace(text=text), edited(rules, edits)
        question = _question(feedback, present, recall([feedback], past))
        try:
            rule, critique = _read(await ask(prompt.messages({"question": question})))
            critiques.append(critique)
            if not _NO_RULE.match(rule):
                edits += await _edits(rule, critique, text, present, ask)
        except Rejected as rejected:
            refusals.append(rejected.kind)
    return lesson_of(rules, " ".join(dict.fromkeys(critiques)), edits, refusals)


def _question(feedback: Utterance, rules: Sequence[Rule], recalled: Sequence[Utterance]) -> str:
    lines = [
        *(f"Existing rule: {excerpt(str(rule), 300)}" for rule in rules[-5:]),
        *(f"Said on an earlier request: {excerpt(past.text, 200)}" for past in recalled),
        f"Request: {excerpt(feedback.request, 200)}" if feedback.request else "",
        f"Reply: {excerpt(feedback.reply, 600)}" if feedback.reply else "",
        f"Feedback: {excerpt(feedback.text, 1000)}",
    ]
    return "\n".join(filter(None, lines))


def _read(reply: Reply) -> tuple[str, str]:
    lines = {label.lower(): text.strip() for label, text in _LINE.findall(reply.text)}
    if reply.cut_off or "rule" not in lines:
        raise Rejected(CUT_OFF if reply.cut_off else UNREADABLE)
    return lines["rule"], lines.get("critique", "")


async def _edits(
    line: str, critique: str, said: str, rules: Sequence[Rule], ask: Ask
) -> list[RuleEdit]:
    text, scope = split_scope(line)
    # With no quote to say which of a message's figures are the wish, one of them must do.
    if figures(said) and figures(said).isdisjoint(figures(line)):
        raise Rejected(LOST_FIGURE)
    change = RuleChange(quote=said, rule=text, scope=list(scope))
    listed = [rule for rule in rules if not rule.prose]
    edits = edits_for(change, listed, rules, critique)
    if not (edits and listed):
        return edits
    numbered = "\n".join(f"{number}. {rule}" for number, rule in enumerate(listed, start=1))
    conflict = Prompt("conflict", own_prompt("chat_conflict"))
    reply = await ask(conflict.messages({"question": f"Rules:\n{numbered}\nNew rule: {line}"}))
    match json_in(reply.text):
        case [list(numbers)] if all(type(number) is int for number in numbers):
            change.replaces = numbers
            return edits_for(change, listed, rules, critique)
    raise Rejected(UNREADABLE)
