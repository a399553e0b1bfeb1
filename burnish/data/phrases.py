"""Lists and counts as they read in a message."""

from collections.abc import Iterable, Sequence


def count(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def series(items: Iterable[str], most: int = 5) -> str:
    """`a, b and c`, with a count in place of whatever is past `most`."""
    words = list(items)
    if len(words) > most:
        words = [*words[:most], f"{len(words) - most:,} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def quote(value: object) -> str:
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def quoted(values: Iterable[object], most: int = 20) -> str:
    return series(map(quote, values), most)


def where(unit: str, places: Sequence[int]) -> str:
    """`line 4`, or `lines 4, 9 and 12`."""
    numbers = list(dict.fromkeys(places))
    return f"{unit}{'s' * (len(numbers) > 1)} {series(map(str, numbers))}"
