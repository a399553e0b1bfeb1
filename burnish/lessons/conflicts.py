"""Which earlier rules a new one replaces. A rule is removed only for a reason."""

import re
from collections.abc import Sequence
from dataclasses import replace

from burnish.core import Ask, Prompt
from burnish.lessons import words
from burnish.lessons.rules import Edit, Rule
from burnish.prompts.library import own_prompt

# The commonest either-or wishes, so that a model too weak to see a conflict is not needed to.
_CHOICES = [
    [words.content(side) for side in choice.split("|")]
    for choice in (
        "short shorter brief concise terse|long longer detailed thorough",
        "formal|casual informal",
        "metric|imperial",
        "uppercase|lowercase",
        "arabic|chinese|dutch|english|french|german|hindi|italian|japanese|korean|portuguese|"
        "russian|spanish",
    )
]
_BOUNDS = words.content(
    "under below over above less fewer more least most exactly maximum minimum within limit long "
    "length ensure sure up exceed total"
)
_NOT = words.content("avoid leave out include add anymore more longer")
_HARMLESS = "Get dates right."
_MAX_EXCEPTIONS = 24  # Names of tasks, synonyms included.
_PREFERENCE = re.compile(r"\b(?:not|never|instead of|rather than|over|before)\b", re.I)
_ABOVE = re.compile(r"at least|minimum|(more|longer) than|\bover\b|exceed", re.I)
_BELOW = re.compile(r"at most|maximum|(less|fewer) than|under|below|within", re.I)


def is_repeat(new: Rule, old: Rule) -> bool:
    """Whether the old rule already says all that the new one does."""
    covers = _same_scope(new, old) or (not old.scope and old.applies_to(" ".join(new.scope)))
    return (
        covers
        and bool(words.content(new.text) or new.text == old.text)
        and words.content(new.text) == words.content(old.text)
        and words.figures(new.text) == words.figures(old.text)
        and words.is_negative(new.text) == words.is_negative(old.text)
        and not _reversed(new.text, old.text)
    )


async def displaced(new: Rule, rules: Sequence[Rule], ask: Ask) -> list[Edit]:
    """The edits that make way for a new rule."""
    rivals = [old for old in rules if not old.prose and _can_meet(new, old)]
    contrary = [old for old in rivals if plainly_contrary(new.text, old.text)]
    if rivals and not contrary:
        contrary = await _judged_contrary(new, rivals, ask)
    edits = []
    for old in contrary:
        edits.append(Edit(old, f"contrary to the later wish: {new}", removed=True))
        if new.scope and not old.scope:
            narrowed = replace(old, unless=(*old.unless, *new.scope)[-_MAX_EXCEPTIONS:])
            edits.append(Edit(narrowed, "it still holds for other tasks"))
    return edits


def _same_scope(new: Rule, old: Rule) -> bool:
    return new.scope == old.scope or any(words.mentions(name, old.scope) for name in new.scope[:1])


def _can_meet(new: Rule, old: Rule) -> bool:
    return not new.scope or old.applies_to(new.scope[0])


def plainly_contrary(new: str, old: str) -> bool:
    """Whether two rules differ only in a size, a "not", or the side of an either-or."""
    if _reversed(new, old):
        return True
    ours, theirs = words.content(new), words.content(old)
    if words.is_negative(new) != words.is_negative(old) and not words.sizes(f"{new} {old}"):
        return words.overlap(ours - _NOT, theirs - _NOT) >= 2 / 3
    if not words.is_negative(new) and any(_opposed(ours, theirs, sides) for sides in _CHOICES):
        return True
    figures = words.content(" ".join(words.NUMBERS))
    return ours - _BOUNDS - figures == theirs - _BOUNDS - figures and _sizes_clash(new, old)


def _reversed(new: str, old: str) -> bool:
    """Whether one rule says "tabs, not spaces" and the other "spaces, not tabs"."""
    ours, theirs = ([*map(words.content, _PREFERENCE.split(rule))][-2:] for rule in (new, old))
    if len(ours) < 2 or len(theirs) < 2:
        return False
    gained, lost = ours[0] - theirs[0], theirs[0] - ours[0]
    return bool(gained & theirs[1] and lost & ours[1])


def _opposed(ours: set[str], theirs: set[str], sides: list[set[str]]) -> bool:
    taken = [{at for at, side in enumerate(sides) if side & rule} for rule in (ours, theirs)]
    rest = (ours ^ theirs).difference(*sides, words.content("tone language style unit"))
    return all(taken) and taken[0] != taken[1] and not rest


def _sizes_clash(new: str, old: str) -> bool:
    ours, theirs = words.sizes(new), words.sizes(old)
    for unit in ours.keys() & theirs.keys():
        (_, low), (_, high) = sorted([(ours[unit], new), (theirs[unit], old)])
        if (_bound(low), _bound(high)) != (1, -1):
            return True
    return False


def _bound(text: str) -> int:
    """1 for a floor, -1 for a ceiling, and 0 for an exact size."""
    side = bool(_ABOVE.search(text)) - bool(_BELOW.search(text))
    return -side if words.is_negative(text) else side


async def _judged_contrary(new: Rule, rivals: Sequence[Rule], ask: Ask) -> list[Rule]:
    """The model must name a rule and then confirm it, so one that guesses removes nothing."""
    listed = "\n".join(f"{number}. {old.text}" for number, old in enumerate(rivals, start=1))
    answer = await _answer(ask, "chat_conflict", f"Rules:\n{listed}\nNew rule: {new.text}")
    numbers = re.match(r"\W*(?:rules? )?((?:\d+\W*(?:and )?)*)", answer)
    named = re.findall(r"\d+", numbers[1]) if numbers else []
    suspects = [old for number, old in enumerate(rivals, start=1) if str(number) in named]
    return [old for old in suspects if await _confirmed(new, old, ask)]


async def _confirmed(new: Rule, old: Rule, ask: Ask) -> bool:
    # Small models find a conflict in any pair, so they must also find none in a harmless one.
    for other, expected in ((new.text, "no"), (_HARMLESS, "yes")):
        answer = await _answer(ask, "chat_both", f"1. {old.text}\n2. {other}")
        if not re.match(rf"\W*{expected}\b", answer):
            return False
    return True


async def _answer(ask: Ask, name: str, question: str) -> str:
    reply = await ask(Prompt(name, own_prompt(name)).messages({"question": question}))
    return reply.text.strip().lower()
