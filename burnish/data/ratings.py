"""A column of ratings, in whatever form people recorded them, as liked, disliked or neither."""

import re
import shlex
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any

from burnish.core.text import fold, quote, quoted, series, where
from burnish.data.table import Table
from burnish.errors import InputError

_PAIRS = (
    "up/down thumbsup/thumbsdown thumbup/thumbdown upvote/downvote upvoted/downvoted true/false "
    "t/f yes/no y/n like/dislike liked/disliked good/bad positive/negative helpful/unhelpful "
    "helpful/nothelpful correct/incorrect approved/rejected accepted/rejected pass/fail "
    "👍/👎 ✅/❌ ✔/✖ ✓/✗"
)
_WORDS: dict[str, bool | None] = {"neutral": None, "😐": None} | {
    word: liked
    for pair in _PAIRS.split()
    for word, liked in zip(pair.split("/"), (True, False), strict=True)
}
_BLANKS = {"", "-", "n/a", "na", "nan", "none", "null", "unrated"}
# What divides words, and an emoji's skin tone and style.
_DRESSING = re.compile("[ _:\\-\U0001f3fb-\U0001f3ff]")
_FIGURE = r"[-+]?(?:\d{1,9}(?:[.,]\d+)?|\.\d+)"
_SCORE = re.compile(rf"({_FIGURE})(?: ?(?:/|of|out of) ?(\d+))?[ -]?(stars?|[★⭐])?")
_STARS = re.compile(r"([★⭐🌟*]+)(☆*)")
_RANGE = re.compile(rf"({_FIGURE})\.\.({_FIGURE})")

# By the top of the scale: its name, the most that is disliked and the least that is liked.
_SCALES = {1: ("0 to 1", 0.4, 0.7), 5: ("1 to 5", 2, 4), 10: ("0 to 10", 4, 7)}
_STRAY_SHARE = 0.1  # So few ratings above 5 may be slips among stars.

Meanings = Mapping[str, bool | None]


def read_ratings(
    table: Table, column: str, liked: Sequence[Any] = (), disliked: Sequence[Any] = ()
) -> tuple[list[bool | None], str]:
    """Whether each row's reply was liked, and a note on how the column was read.

    `liked` and `disliked` are the values that mean so, where the user has said which do.
    """
    cells = [_spelled(row[column]) for row in table.rows]
    uses = Counter(filter(None, cells))
    if liked or disliked:
        scale, meanings = "", _as_told(table, column, uses, liked, disliked)
    else:
        scale, meanings = _as_usual(table, column, cells)
    ratings = [meanings.get(cell) for cell in cells]
    parts = []
    for name, meaning in (("liked", True), ("disliked", False), ("neutral", None)):
        if values := _in_order(value for value in meanings if meanings[value] is meaning):
            parts.append(f"{sum(uses[value] for value in values):,} {name} ({series(values, 4)})")
    blank = sum(cell not in meanings for cell in cells)
    parts += [f"{blank:,} blank"] * bool(blank)
    return ratings, f"Read {quote(column)} as ratings{scale}: {series(parts)}."


def _spelled(cell: Any) -> str:
    """One spelling for each value, so that 4, "4" and 4.0 are the same."""
    text = unicodedata.normalize("NFKC", fold(cell)).replace("\ufe0f", "").replace("\u2212", "-")
    # A spreadsheet keeps +1 as text by a leading quote.
    return re.sub(r"(?<=\d)\.0+$", "", text.removeprefix("'"))


def _in_order(values: Iterable[str]) -> list[str]:
    return sorted(values, key=lambda value: ((_score(value) or (0,))[0], value))


def _score(value: str) -> tuple[float, int | None] | None:
    """The number in a rating, and the top of its scale if it says that."""
    if stars := _STARS.fullmatch(value.replace(" ", "")):
        return len(stars[1]), len(stars[0]) if stars[2] else 5
    if found := _SCORE.fullmatch(value):
        top = int(found[2]) if found[2] else 5 if found[3] else None
        return float(found[1].replace(",", ".")), top
    return None


def _as_usual(table: Table, column: str, cells: Sequence[str]) -> tuple[str, Meanings]:
    uses = Counter(cell for cell in cells if cell not in _BLANKS)
    words = {value: _WORDS[key] for value in uses if (key := _DRESSING.sub("", value)) in _WORDS}
    scores = {value: score for value in uses if (score := _score(value))}
    if unknown := [value for value in uses if value not in words and value not in scores]:
        places = [
            place for place, cell in zip(table.places, cells, strict=True) if cell in unknown[:5]
        ]
        raise InputError(
            f"{table.name}, {where(table.unit, places)}: {quote(column)} has {quoted(unknown, 5)}, "
            "which burnish does not know as a rating. Mend that, or say which values mean what, "
            "as in --liked A,B --disliked C. If these are remarks, give the column to --comment."
        )
    if not scores:
        return "", words
    if (scale := _scale(scores, uses, beside_words=bool(words))) is None:
        values = _in_order(scores)
        low, high = shlex.quote(values[0]), shlex.quote(values[-1])
        example = f"--liked {high} --disliked {low}"
        if len(values) == 1:
            example = f"--liked {high} or --disliked {low}"
        raise InputError(
            f"{quote(column)} in {table.name} has {series(values, 11)}, so its scale is not clear. "
            f"Say which values mean what, as in {example}. Each takes a list or a range, such as "
            "4,5 or 70..100, and other values are neutral."
        )
    name, meaning = scale
    return name, words | {value: meaning(number) for value, (number, _) in scores.items()}


def _scale(
    scores: Mapping[str, tuple[float, int | None]], uses: Counter[str], *, beside_words: bool
) -> tuple[str, Callable[[float], bool | None]] | None:
    """The scale's name and what a number means on it; None unless just one scale fits."""
    numbers = [number for number, _ in scores.values()]
    low, high = min(numbers), max(numbers)
    tops = {top for _, top in scores.values() if top is not None}
    is_signed = low < 0 or any(value.startswith("+") for value in scores)
    if is_signed and not tops:
        fits = (low >= -1 and high <= 1) or low == -high
        return (" by their sign", lambda number: number > 0 if number else None) if fits else None
    rated = sum(uses[value] for value in scores)
    over_five = sum(uses[value] for value, (number, _) in scores.items() if number > 5)
    if tops:
        top = tops.pop() if len(tops) == 1 and low >= 0 else 0
    elif high <= 1:
        top = 1 if low < 1 or beside_words else 0
    elif high <= 5:  # Among stars, a 0 is as often no rating as the worst one.
        top = 5 if high >= 4 and low >= 1 else 0
    else:
        top = 10 if high >= 8 and over_five >= _STRAY_SHARE * rated else 0
    if top not in _SCALES or high > top:
        return None
    name, bad, good = _SCALES[top]
    return f" from {name}", lambda number: None if bad < number < good else number >= good


def _as_told(
    table: Table,
    column: str,
    values: Collection[str],
    liked: Sequence[Any],
    disliked: Sequence[Any],
) -> Meanings:
    good, bad = (
        {value for value in values if any(_covers(_spelled(each), value) for each in named)}
        for named in (liked, disliked)
    )
    if both := good & bad:
        raise InputError(f"Both --liked and --disliked cover {quoted(_in_order(both))}; pick one.")
    rest = {*values} - good - bad - _BLANKS
    named = [_spelled(each) for each in (*liked, *disliked)]
    absent = [n for n in named if n not in values and not (_score(n) or _RANGE.fullmatch(n))]
    if rest and (absent or not (good or bad)):
        raise InputError(
            f"{quote(column)} in {table.name} has {quoted(_in_order(values), 11)}, but not "
            f"{quoted(absent or named)}. Give --liked and --disliked its own values."
        )
    return dict.fromkeys(rest) | dict.fromkeys(good, True) | dict.fromkeys(bad, False)


def _covers(named: str, value: str) -> bool:
    score, ends = _score(value), _RANGE.fullmatch(named)
    limits = [*map(_score, ends.groups() if ends else [named])]
    numbers = [limit[0] for limit in limits if limit]
    return named == value or bool(score and numbers and min(numbers) <= score[0] <= max(numbers))
