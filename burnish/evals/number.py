"""The evaluator of numbers, and reading the final number of a worked solution."""

import copy
import math
import re
import sys
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from burnish.core import Ask, Case, Rollout, Score, as_text
from burnish.errors import InputError
from burnish.evals import english
from burnish.evals.base import Evaluator, check_amount, cited, references, require_expected
from burnish.evals.stated import BOXED, offers_both

# All that may be one number, so that no part of one is ever taken for the whole.
_DIGITS = r"\d+(?:[.,'_]\d+| \d{3}(?![\d/]|-[^\W\d]))*|(?<![\w.])\.\d+"
_NOTATIONS = {
    point: re.compile(
        rf"(?P<units>\d*|[1-9]\d{{0,2}}(?P<gap>[{other} '_])(?:\d{{3}}(?P=gap))*\d{{3}}{lakhs})"
        rf"(?:[{point}](?P<decimals>\d+))?",
        re.ASCII,
    )
    for point, other, lakhs in [(".", ",", r"|[1-9]\d?(?:,\d\d)+,\d{3}"), (",", ".", "")]
}
_SEPARATORS = {
    ",": r"\{,\}|,\\[,!]|\uff0c",
    " ": r"\\[,!; ]|[~\u00a0\u2007\u2009\u202f\u066c]",
    ".": r"[\u066b\uff0e]",
    "'": r"\u2019",
}
_NUMBER = re.compile(
    r"(?P<minus>(?<![a-z\d_)%\u00c0-\u052f])-(?:[a-z]{0,2}\$|[\u00a2-\u00a5\u20a0-\u20bf])?)?"
    r"(?<![a-z\d^])"
    r"(?:(?P<whole>\d+) (?=\d+/\d))?"
    rf"(?P<top>{_DIGITS})(?P<power>e[-+]?\d+)?(?: ?/ ?(?P<bottom>{_DIGITS}))?",
    re.IGNORECASE,
)
# What makes a number a part of something else: a power, a root, a time, a range or a date.
_BEFORE_A_PART = re.compile(r"(?:[√∛]|\\sqrt\{|\^[{(]?|\}\{|\d[-\u2013:/·万億亿만]|(?<!\S)-?,)\Z")
_AFTER_A_PART = re.compile(
    r"[\^⁰¹²³⁴-⁹⁻]|[-\u2013:/·万億亿만]\d|\.\(\d|\}\{| ?(?:[√∛π]|\\(?:sqrt|pi)\b)"
)
_UNEQUAL = re.compile(r"(?:[≠≤≥]|\w [<>])[ $*]*\Z")
_RELATIONS = {"≠": r"(?<!\d)!=|\\neq?\b", "≤": r"<=|\\leq?\b", "≥": r"(?<!>)>=|\\geq?\b"}
_ANNOUNCED = re.compile(rf"(?:{english.ANNOUNCES}|\nA:)[*:\s]*\Z", re.IGNORECASE)
_POWER_OF_TEN = re.compile(
    r"(?<=\d) ?(?:[x*·\u00d7]|\\times|\\cdot) ?10(?:\^[{(]?([-+]?\d+)[})]?|(⁻?[⁰¹²³⁴-⁹]+))"
)
_MARKS = [
    re.compile(pattern, re.IGNORECASE | re.MULTILINE)
    for pattern in (
        BOXED,
        r"<answer>([^<]*)</answer>",
        r"####[ \t]*(?!\d+[.)] +[a-z*])([-$€£]*\.?\d.*)",
        r"(?:^[ \t]*A:|\banswer[*\"]*[ \t]*(?:is\b[*:]*|[:=]))[*\s]*(?=(.{0,200}))",
    )
]
# One word and another number end the answer, as in "18 or 19".
_HEDGE = re.compile(rf" ?(?:[^\W\d]{{1,5}}|[+*,]) ?[$€£]?(?:{_DIGITS})[.*\s]*")
_HEADING = re.compile(r"\A\W*(?:A|answer)\**:[*\s]*(?=1[.)] .*\n+2[.)] |[a-z]{2})", re.IGNORECASE)
_AFTERTHOUGHT = re.compile(r"\b(?:check|verif|explanation|reasoning|because)", re.IGNORECASE)
# The circumstances come before the answer in "After 3 days, she has 18".
_LEAD_IN = re.compile(
    r"(?:after|before|in|for|with|at|on|by|if|when|since|because|given|out of|of|from|during) "
    r"(?!(?:total|all|most|least)\b)"
    r"(?:(?:(?!, ).)*, (?!(?:which|and|or|but|not|as|so|since|because)\b)"
    r"|\D*\d(?:(?!, ).)*? (?:has|have|had|is|are|was|were|will) )",
    re.IGNORECASE,
)
_SPELLED_NUMBERS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen "
    "fifteen sixteen seventeen eighteen nineteen twenty"
)


@dataclass
class Number(Evaluator):
    """A check that the reply's final number is the expected one, within a relative `tolerance`."""

    kind = "number"
    tolerance: float = 1e-6
    _point = "."

    def __post_init__(self) -> None:
        super().__post_init__()
        check_amount(self.tolerance, f"The tolerance of '{self.name}'")

    def prepare(self, cases: Sequence[Case]) -> Self:
        require_expected(self.name, cases)
        ready = copy.copy(self)
        ready._point = _decimal_mark(cases)
        if wrong := [case for case in cases if not ready._accepted(case)]:
            raise InputError(
                f"The evaluator '{self.name}' finds no number in {len(wrong)} of {len(cases)} "
                f"expected outputs (the first is {cited(wrong[0].expected, 60)}). Correct them, "
                "or choose another task or evaluator."
            )
        return ready

    def _accepted(self, case: Case) -> list[float]:
        numbers = (final_number(each, self._point) for each in references(case.expected))
        return [number for number in numbers if number is not None]

    def describe_answer(self) -> str:
        return (
            'The answer is a number. Working may come first; the last line is "Answer: <number>".'
        )

    async def score(self, rollout: Rollout, ask: Ask) -> Score:
        accepted, given = self._accepted(rollout.case), final_number(rollout.output, self._point)
        if given is not None and any(close_enough(given, n, self.tolerance) for n in accepted):
            return Score(1.0, f"Correct: {given:.15g}.")
        wanted = " or ".join(f"{number:.15g}" for number in accepted)
        came = 'has no number that can be read. End with a line such as "Answer: 1234.5"'
        if given is not None:
            came = f"has {given:.15g} as its final number"
        return Score(0.0, f"Expected {wanted}, but the reply {came}.")

    def metrics(self, scores: Sequence[Score]) -> dict[str, Any]:
        return {"accuracy": self.aggregate(scores)}


def _decimal_mark(cases: Sequence[Case]) -> str:
    """A comma, if some expected number can only be read with one, and none only with a point."""
    texts = [each for case in cases for each in references(case.expected) if isinstance(each, str)]
    numerals = (re.findall(_DIGITS, _ordinary_notation(text)) for text in texts)
    fits = {
        "".join(point for point, form in _NOTATIONS.items() if form.fullmatch(found[-1]))
        for found in numerals
        if found
    }
    return "," if "," in fits and "." not in fits else "."


def close_enough(given: float, expected: float, tolerance: float) -> bool:
    """Relative closeness, except that whole numbers need a wider tolerance to ever be alike."""
    if tolerance <= 1e-6 and given % 1 == 0 and expected % 1 == 0:
        return given == expected
    if max(abs(given), abs(expected)) > sys.float_info.max:  # JSON's integers have no limit.
        return given == expected
    return math.isclose(given, expected, rel_tol=tolerance, abs_tol=1e-12 if not expected else 0)


def final_number(answer: Any, point: str = ".") -> float | None:
    """The last number that is marked as the answer, or else the last; None if that is unclear.

    `point` is the decimal mark in a number that could be read either way, such as 1,250.
    """
    point = point if isinstance(answer, str) else "."
    text = _without_heading(_ordinary_notation(as_text(answer)))
    marks = sorted((m for mark in _MARKS for m in mark.finditer(text)), key=lambda m: -m.start())
    if marked := [(mark, found) for mark in marks if (found := _marked_number(mark[1]))]:
        last, found = marked[0]
        value = _value(found, point)
        hedged = _HEDGE.fullmatch(found.string, found.end())
        doubted = bool(hedged) or english.denies(text, last.start())
        boxes = ((mark, each) for mark, each in marked[1:] if mark.re is not _MARKS[-1])
        if (box := next(boxes, None)) and _value(box[1], point) != value:
            doubted = doubted or not _corrects(last, box[0])
        return None if doubted else value
    numbers = _numbers(re.sub(r"\([^()]*\)\W*\Z", "", text)) or _numbers(text)
    return _value(numbers[-1], point) if numbers else _spelled(text)


def _corrects(mark: re.Match[str], box: re.Match[str]) -> bool:
    """Whether it replaces an earlier box, unlike "a common wrong answer is 18" or "or [18]"."""
    text = mark.string
    if mark.re is _MARKS[-1]:
        return bool(_ANNOUNCED.search(text[max(mark.start() - 80, 0) : mark.start(1)]))
    return not offers_both(text[box.end() : mark.start()])


def _without_heading(text: str) -> str:
    """An opening "Answer:" marks nothing where it is the working that follows."""
    if not (heading := _HEADING.match(text)):
        return text
    body = text[heading.end() :]
    later = "".join(re.split(r"\. |\n", body, maxsplit=1)[1:])
    return body if "=" in later and not _AFTERTHOUGHT.search(body) else text


def _ordinary_notation(text: str) -> str:
    """Text with LaTeX and typographic numbers written the ordinary way."""
    text = re.sub(r"(?![0-9])\d", lambda digit: str(unicodedata.decimal(digit[0])), text)
    for ordinary, others in _SEPARATORS.items():
        text = re.sub(rf"(?<=\d)(?:{others})(?=\d)", ordinary, text)
    for ordinary, others in _RELATIONS.items():
        text = re.sub(others, ordinary, text)
    text = _POWER_OF_TEN.sub(lambda m: f"e{unicodedata.normalize('NFKC', m[1] or m[2])}", text)
    text = re.sub(r"(?<=\d)(?=[¼-¾⅐-⅞])", " ", text)
    text = re.sub(r"[¼-¾⅐-⅞]", lambda m: unicodedata.normalize("NFKC", m[0]), text)
    text = re.sub(r"[\u2212\uff0d]|(?<!\S)\u2013", "-", text).replace("\\$", "$")
    text = text.replace("\u2044", "/")
    text = re.sub(r"(?<=\d)(?=\\[dt]?frac)", " ", text)
    return re.sub(r"\\[dt]?frac\{(-?[\d.,]+)\}\{([\d.,]+)\}", r"\1/\2", text)


def _marked_number(marked: str) -> re.Match[str] | None:
    """The result in what follows a mark: "18 eggs in 3 days", or "9 * 2 = 18 (as 9 = 16 - 7)"."""
    opening = marked.partition(". ")[0]
    if (lead := _LEAD_IN.match(opening)) and _numbers(opening[lead.end() :]):
        marked = opening[lead.end() :]
    sentence = re.split(r"\. |, (?!\d+\W*\Z)| because | since | \((?![^()]*\)[^=a-z]*=)", marked)[0]
    numbers = _numbers(sentence.rpartition("=")[2])
    return numbers[0] if numbers and not sentence.startswith("not ") else None


def _numbers(text: str) -> list[re.Match[str]]:
    return list(_NUMBER.finditer(text))


def _value(number: re.Match[str], point: str) -> float | None:
    text, (start, end) = number.string, number.span()
    if _BEFORE_A_PART.search(text, max(start - 6, 0), start) or _AFTER_A_PART.match(text, end):
        return None
    if _UNEQUAL.search(text, max(start - 9, 0), start) or english.denies(text, start):
        return None
    top, bottom = (_plain(number[part] or "1", point) for part in ("top", "bottom"))
    if top is None or bottom is None or not float(bottom):
        return None
    value = float(number["whole"] or 0) + float(f"{top}{number['power'] or ''}") / float(bottom)
    if not math.isfinite(value):
        return None
    if top.isdigit() and not (number["whole"] or number["power"] or number["bottom"]):
        value = int(top.lstrip("0") or 0)  # A float cannot tell long numbers apart.
    return -value if number["minus"] else value


def _plain(numeral: str, point: str) -> str | None:
    """The numeral as Python writes it, or None if it fits neither notation."""
    for mark in (point, *_NOTATIONS):
        if parts := _NOTATIONS[mark].fullmatch(numeral):
            units = re.sub(r"\D", "", parts["units"])
            return f"{units}.{parts['decimals']}" if parts["decimals"] else units
    return None


def _spelled(text: str) -> float | None:
    last = re.search(r"(?:\A|\bis |: )([a-z]+)\W*\Z", text.strip().lower())
    words = _SPELLED_NUMBERS.split()
    return float(words.index(last[1])) if last and last[1] in words else None
