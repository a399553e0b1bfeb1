"""Asking a model for a score, and reading it."""

import re
from collections.abc import Sequence
from typing import Any

from burnish.core import Ask, Message, Score, as_text
from burnish.evals.base import quoted
from burnish.prompts.library import own_prompt

Scale = tuple[float, float]

_FIGURE = (
    r"(?P<figure>-?\d+(?:\.\d+)?)(?![.,]?\d| ?(?:-|\u2013|to) ?\d|\w)"
    r"(?: ?(?:/|out of) ?(?P<top>\d+(?:\.\d+)?))?"
)
_NAMED = r"(?:score|rating|grade)(?: ?\([^()\n]*\))?[*\"']*(?: is| of)? ?[:=>]?[\s*\"\[]*"
# From the form that was asked for to the loosest that still leaves no doubt.
_FORMS = [
    re.compile(pattern, re.IGNORECASE | re.MULTILINE)
    for pattern in (
        rf"^[ \t*#<-]*(?:(?:final|overall) )?{_NAMED}{_FIGURE}",
        rf"[{{,]\s*\"(?:score|rating|grade)\": ?\"?{_FIGURE}",
        rf"(?<![\"'`\u201c\u2018])(?:\b{_NAMED}|\[\[){_FIGURE}",
        rf"(?:\A|^(?=.*\Z))[ *]*{_FIGURE}[ *]*(?:\.?$|[-:\u2013\u2014] )",
        rf"(?<![\w.\"'/-])(?=[\d.]+ ?(?:/|out of) ?\d){_FIGURE}",
    )
]
_YES_OR_NO = re.compile(r"\W*(yes|no)\**(?:[.,!:\n]|\Z)", re.IGNORECASE)
_TAGS = re.compile(r"<(?=/?(?:input|expected|answer)>)", re.IGNORECASE)


def question(
    template: str, material: Sequence[tuple[str, Any]], scale: Scale, **values: str
) -> list[Message]:
    """One of burnish's judging prompts. The material is tagged, and cannot close its own tag."""
    blocks = [f"<{tag}>\n{_TAGS.sub('&lt;', as_text(value))}\n</{tag}>" for tag, value in material]
    ending = own_prompt("judge_ending", low=scale[0], high=scale[1])
    text = own_prompt(template, material="\n\n".join(blocks), ending=ending, **values)
    return [{"role": "user", "content": text}]


async def judged(
    ask: Ask, messages: Sequence[Message], scale: Scale, model: Any, answer: str
) -> Score:
    """The judge's score for `answer`, from 0 to 1. It is asked twice at most."""
    low, high = scale
    reason = said = (await ask(messages, model=model)).text.strip()
    if (figure := read_score(said, scale, answer)) is None:
        again: list[Message] = [
            *messages,
            {"role": "assistant", "content": said or "(nothing)"},
            {"role": "user", "content": own_prompt("judge_again", low=low, high=high)},
        ]
        said = (await ask(again, model=model, salt="again")).text.strip()
        figure = read_score(said, scale, answer)
    if figure is None:
        problem = f"The judge twice gave no score from {low:g} to {high:g}"
        return Score(None, f"{problem}; it last said {quoted(said, 120)}.")
    feedback = f"The judge gave {figure:g} on a scale of {low:g} to {high:g}: {quoted(reason, 800)}"
    return Score((figure - low) / (high - low), feedback, {"score": figure})


def read_score(reply: str, scale: Scale, answer: str = "") -> float | None:
    """The judge's own figure if it is on the scale, and never one that it quotes from `answer`."""
    low, high = scale
    answer = answer.strip()
    if any(form.search(answer) and not form.fullmatch(answer) for form in _FORMS[:3]):
        reply = reply.replace(answer, "")
    found = [match for form in _FORMS for match in reversed(list(form.finditer(reply.strip())))]
    if not found:
        word = _YES_OR_NO.match(reply)
        return None if not word else high if word[1].lower() == "yes" else low
    claimed = {match["figure"] for form in _FORMS for match in form.finditer(answer)}
    named = [match for match in found if match.re in _FORMS[:3]]
    suspect = any(form.search(answer) for form in _FORMS[:3])
    best = next((m for m in named if suspect and m["figure"] not in claimed), found[0])
    on_scale = low <= float(best["figure"]) <= high and float(best["top"] or high) == high
    return float(best["figure"]) if on_scale else None
