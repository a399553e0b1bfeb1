"""Reflection: from an episode to a lesson, as edits to the rules or by one free-text rewrite."""

import re
from collections.abc import Sequence
from dataclasses import replace

from burnish.core import Ask, Message, Prompt, as_text
from burnish.core.text import clipped, excerpt
from burnish.lessons import labelled
from burnish.lessons.checks import check_faithful, edits_for, lesson_of, read_proposal
from burnish.lessons.rules import Episode, Lesson, Rule, RuleEdit, edited, recall
from burnish.lessons.user import complaint_in
from burnish.prompts.guard import MIN_LENGTH_CAP, Rejected, guard_text
from burnish.prompts.library import own_prompt

# The form of the answer is the prompt's `format`, so that no rewrite of its text can lose it.
REFLECTION = Prompt(
    "reflection", own_prompt("chat_reflection"), format=own_prompt("chat_reflection_format")
)
_MESSAGES_SHOWN = 60
_WIDTHS = {"user": 3000, "assistant": 600}


def as_reflection(given: Prompt | str | None) -> Prompt:
    """A tuned prompt as it is, or a text with what shows the form of its answer."""
    prompt = given if isinstance(given, Prompt) else Prompt("reflection", given or REFLECTION.text)
    if not (prompt.format or prompt.demos or labelled.is_asked_for(prompt.text)):
        return replace(prompt, format=REFLECTION.format)
    return given if isinstance(given, Prompt) else replace(prompt, demos=labelled.DEMOS)


async def reflect(
    episode: Episode,
    rules: Sequence[Rule],
    ask: Ask,
    *,
    past: Sequence[Episode] = (),
    prompt: Prompt = REFLECTION,
) -> Lesson:
    """Ask the model what the user's messages change in the rules, and check each change."""
    if not prompt.format:
        return await labelled.reflect(episode, rules, ask, past, prompt)
    if not (said := episode.feedback()):
        return Lesson()
    # A free-text rewrite holds many wishes, so a reversal of one must not remove it.
    listed = [rule for rule in rules if not rule.prose]
    reply = await ask(prompt.messages({"question": _question(episode, listed, past)}))
    try:
        proposal = read_proposal(reply)
    except Rejected as rejected:
        return lesson_of(rules, "", [], [rejected.kind])
    edits: list[RuleEdit] = []
    refusals = []
    for change in proposal.changes:
        try:
            check_faithful(change, said, listed)
            edits += edits_for(change, listed, edited(rules, edits), proposal.critique)
        except Rejected as rejected:
            refusals.append(rejected.kind)
    return lesson_of(rules, proposal.critique, edits, refusals)


def _question(episode: Episode, rules: Sequence[Rule], past: Sequence[Episode]) -> str:
    """JSON, so that no message can pass for another speaker's, or for a part of the prompt."""
    complaints = [each for each in episode.feedback() if complaint_in(each.text)]
    earlier = [
        {"request": excerpt(each.request, 200), "user": excerpt(each.text, 300)}
        for each in recall(complaints, past)
    ]
    return as_text(
        {
            "rules": {number: str(rule) for number, rule in enumerate(rules, start=1)},
            "earlier": earlier,
            "context": _shown(episode.messages[: episode.since]),
            "conversation": _shown(episode.messages[episode.since :]),
        }
    )


def _shown(messages: Sequence[Message]) -> list[dict[str, str]]:
    kept = [*messages[:1], *messages[1:][-_MESSAGES_SHOWN:]]
    return [{turn["role"]: clipped(turn["content"], _WIDTHS[turn["role"]])} for turn in kept]


async def rewrite(episode: Episode, rules: Sequence[Rule], ask: Ask) -> Lesson:
    """The original method: one call reads the transcript and writes all the instructions anew."""
    current = "\n".join(map(str, rules))
    transcript = "\n".join(f"{turn['role']}: {turn['content']}" for turn in episode.messages)
    question = own_prompt("chat_rewrite", instructions=current or "(none)", transcript=transcript)
    reply = await ask([{"role": "user", "content": question}])
    *before, text = re.split(r"(?im)^\W*(?:new )?instructions\W*?:[*_]*", reply.text)
    critique = re.sub(r"(?i)^\W*critique\W*", "", before[0]).strip() if before else ""
    try:
        if reply.cut_off:
            raise Rejected("cut off")
        new = guard_text(text.strip(), Prompt("instructions", current), MIN_LENGTH_CAP)
    except Rejected as rejected:
        return Lesson(f"{critique} The rewrite was rejected: {rejected}.".strip())
    removals = [RuleEdit(rule, "rewritten", removed=True) for rule in rules]
    return Lesson(critique, (*removals, RuleEdit(Rule(new.text, prose=True), critique)))
