"""The answer that a worked reply states at its end."""

import re

from burnish.evals import english

BOXED = r"\\boxed\s*\{(?P<said>(?:[^{}]|\{[^{}]*\})*)\}"
_MARKS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        BOXED,
        r"<answer>(?P<said>(?s:(?!<answer>).)*?)</answer>",
        r"(?m:^####)(?P<said>.+)\s*\Z",
        rf"{english.ANNOUNCES}(?<=\S)(?:\*\*)?(?:\s+|(?<=:))(?=(?P<said>.+))",
    )
]
_KEYED = re.compile(r"(?::\** |\uff1a)(?!.*(?:: |\uff1a))(.+)")
_WRAPPED = re.compile(r"(\*{1,2}|[`$\"'])(.+)\1|[“«「](.+)[”»」]|\\text\{(.+)\}")


def marked_answer(text: str) -> str | None:
    """What the last mark holds, such as a box, unless words on a later line may take it back."""
    if not (found := _marks_in(text)):
        return None
    last = found[-1]
    if re.search(r"\w", text[last.end("said") :].partition("\n")[2]):
        return None
    boxes = [each for each in found if each.re in _MARKS[:2]]
    rivals = [each for each in boxes if each["said"] != last["said"]] if last in boxes else []
    hedged = any(offers_both(text[each.end() : last.start()]) for each in rivals)
    return None if hedged or english.denies(text, last.start("said")) else last["said"].strip()


def _marks_in(text: str) -> list[re.Match[str]]:
    found = (match for mark in _MARKS for match in mark.finditer(text))
    return sorted(found, key=lambda match: match.start("said"))


def offers_both(between: str) -> bool:
    """Whether two boxes are a short word apart at most, so that neither corrects the other."""
    return bool(re.fullmatch(r"[ $,/]*(?:\w{1,5}[ $]*)?", between))


def stated_answer(text: str) -> str:
    """The marked answer; else what follows a colon in the last line, or all of that line."""
    if (marked := marked_answer(text)) is not None:
        return marked
    line = text.strip().removesuffix("\n```").rpartition("\n")[2]
    # After a mark, the key may be "Ruled out:".
    keyed = None if _marks_in(text) else _KEYED.search(line)
    said = (keyed[1] if keyed else line).strip()
    return text.strip() if english.denies(text, text.rfind(said)) else said


def readings(answer: str) -> list[str]:
    """A stated answer as it is, and less each full stop, emphasis or pair of quotes around it."""
    found = [answer]
    for _ in range(4):
        if wrapped := _WRAPPED.fullmatch(answer):
            answer = wrapped[wrapped.lastindex or 0].strip()
        else:
            answer = re.sub(r"(?<=[^.])(?:[.。]|\*\*)\Z", "", answer)
        found.append(answer)
    return found
