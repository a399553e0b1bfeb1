"""The judge of a log: it checks an answer against the users' themes, and its own row's feedback."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from statistics import fmean
from typing import Any, Self

from burnish.core import Ask, Case, Message, Rollout, Score, as_text
from burnish.core.logged import Logged, logged
from burnish.core.text import clipped, one_line, tagged
from burnish.errors import InputError
from burnish.evals.base import Evaluator, cited
from burnish.prompts.library import own_prompt

_ANSWERS, _COMMENT, _CORRECTION, _APPROVED = own_prompt("judge_feedback_cases").splitlines()
# What the rewriter is told. A comment's own words would let one user write a rule for all.
_MISSED = {
    _ANSWERS: "It is no proper reply, or it is wrong.",
    _COMMENT: "It does not do what this one user's comment asks.",
    _CORRECTION: "It differs from the corrected reply.",
    _APPROVED: "It falls short of the reply that this user approved.",
}
_TAGS = ("correction", "approved_reply", "rejected_reply", "earlier_reply", "comment")
_LINE = re.compile(r"^\W*(\d{1,3})\W+(yes|no)\b[ \t,.:;*\u2013\u2014-]*(.*)", re.I | re.M)
_LONGEST_COMMENT = 2000
_LONGEST_REASON = 200


@dataclass
class Feedback(Evaluator):
    """A model that checks an answer against what the users of a log want.

    `themes` are sentences that are true of a good answer. Without them, a run gathers its own from
    the train rows. A row's comment, correction or approved reply is checked on that row alone.
    """

    kind = "feedback"
    themes: Sequence[str] = ()
    _: KW_ONLY
    model: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        given = [self.themes] if isinstance(self.themes, str) else self.themes
        if not all(isinstance(each, str) and each.strip() for each in given):
            raise InputError(f"The themes of '{self.name}' are {given!r}; give each as a sentence.")
        # A run puts the themes that it gathers in `rubric`, so that its spec stays as it was given.
        self.themes = self.rubric = tuple(dict.fromkeys(map(one_line, given)))

    def prepare(self, cases: Sequence[Case]) -> Self:
        if not (self.themes or any(map(logged, cases))):
            raise InputError(
                f"The evaluator '{self.name}' has nothing to go by. Optimize a log, with "
                "--predicted and --rating or --comment, or give the evaluator its themes."
            )
        return self

    @property
    def calls_per_case(self) -> float:
        return 1.0

    def describe_answer(self) -> str:
        listed = " ".join(f"({number}) {each}" for number, each in enumerate(self.rubric, start=1))
        return listed and f"A judge checks each of these, which the users want: {listed}"

    async def score(self, rollout: Rollout, ask: Ask) -> Score:
        """The share of the requirements that are met, or zero for what is no proper reply."""
        own, material = _about_the_row(rollout.case)
        asked = [_ANSWERS, *self.rubric, *own]
        blocks = tagged([("input", rollout.case.text), *material, ("answer", rollout.text)], *_TAGS)
        listed = "\n".join(f"{number}. {each}" for number, each in enumerate(asked, start=1))
        request = own_prompt("judge_feedback", material=blocks, requirements=listed)
        faults = await self._faults([{"role": "user", "content": request}], asked, ask)
        if isinstance(faults, Score):
            return faults
        met = {each: each not in faults for each in asked[1:]}
        value = 0.0 if _ANSWERS in faults else fmean(met.values() or [1])
        said = (
            f"{_MISSED.get(each, f'It misses: {each}')} {'' if _COMMENT in own else why}".strip()
            for each, why in faults.items()
        )
        themes = {each: met[each] and _ANSWERS not in faults for each in self.rubric}
        return Score(value, "\n".join(said) or "It meets every requirement.", {"themes": themes})

    async def _faults(
        self, messages: list[Message], asked: Sequence[str], ask: Ask
    ) -> dict[str, str] | Score:
        """The judge's reason for each requirement that is missed. It is asked twice at most."""
        for salt in ("", "again"):
            said = (await ask(messages, model=self.model, salt=salt)).text.strip()
            if (faults := _read_faults(said, asked)) is not None:
                return faults
            messages = [
                *messages,
                {"role": "assistant", "content": said or "(nothing)"},
                {"role": "user", "content": own_prompt("judge_feedback_again", count=len(asked))},
            ]
        problem = "The judge twice gave no yes or no for each requirement"
        return Score(None, f"{problem}; it last said {cited(said, 120)}.")

    def failed(self, case: Case, reason: str) -> Score:
        return Score(0.0, reason, {"themes": dict.fromkeys(self.rubric, False)})

    def metrics(self, scores: Sequence[Score]) -> dict[str, Any]:
        """The share of answers that meet each theme."""
        scored = [each.details["themes"] for each in scores if each.value is not None]
        return {"themes": {t: fmean(each[t] for each in scored) for t in self.rubric if scored}}


def _about_the_row(case: Case) -> tuple[list[str], list[tuple[str, str]]]:
    """The row's own requirements, and what the judge is shown for them."""
    row = logged(case) or Logged("", corrected=True)  # Outside a log, the expected output is right.
    own, material = [], []
    if expected := as_text(case.expected).strip():
        own.append(_CORRECTION if row.corrected else _APPROVED)
        material.append(("correction" if row.corrected else "approved_reply", expected))
    if row.liked is False or (row.comment and _APPROVED not in own):
        material.append(("rejected_reply" if row.liked is False else "earlier_reply", row.reply))
    if row.comment:
        own.append(_COMMENT)
        material.append(("comment", clipped(row.comment, _LONGEST_COMMENT)))
    return own, material


def _read_faults(reply: str, asked: Sequence[str]) -> dict[str, str] | None:
    """None unless every requirement has one verdict."""
    verdicts, reasons = defaultdict(set), {}
    for number, word, why in _LINE.findall(unicodedata.normalize("NFKC", reply)):
        verdicts[int(number)].add(word.lower())
        reasons[int(number)] = f"({clipped(why.strip(), _LONGEST_REASON)})" if why.strip() else ""
    numbered = dict(enumerate(asked, start=1))
    if any(len(verdicts[number]) != 1 for number in numbered):
        return None
    return {each: reasons[number] for number, each in numbered.items() if "no" in verdicts[number]}
