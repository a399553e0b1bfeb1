"""Values as JSON, as content hashes and as text for a person to read."""

import dataclasses
import hashlib
import json
import operator
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import Enum
from typing import Any, TypeVar, cast

from burnish.errors import InputError
from burnish.redaction import hide_keys

T = TypeVar("T")
_SURROGATE = re.compile("[\ud800-\udfff]")
# These would steer a terminal, hide or reorder what is shown, or could not be written as UTF-8.
_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, set | frozenset):
        return sorted(value, key=str)
    if isinstance(value, type):
        schema = getattr(value, "model_json_schema", None)
        return schema() if schema else value.__qualname__
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if hasattr(value, "tolist"):
        return value.tolist()
    return str(value)


def to_json(value: Any, *, indent: int | None = None) -> str:
    """JSON for any value; dataclasses and Pydantic models become objects."""
    return json.dumps(value, default=_plain, indent=indent)


def as_text(value: Any) -> str:
    """A value as a model or a person should read it."""
    if isinstance(value, str):
        return value
    return "" if value is None else json.dumps(value, default=_plain, ensure_ascii=False)


def one_line(text: str) -> str:
    """The text with each run of white space as one space."""
    return " ".join(text.split())


def fold(value: Any) -> str:
    """A value's text with differences of letter case, spacing and Unicode form taken out."""
    return one_line(unicodedata.normalize("NFC", as_text(value)).casefold())


def words(text: str) -> list[str]:
    """The words of a text in order, without their letter case."""
    return re.findall(r"\w+", text.casefold())


def excerpt(text: str, length: int) -> str:
    """The start of a text, on one line."""
    text = one_line(text)
    return text if len(text) <= length else f"{text[:length]}..."


def clipped(text: str, width: int, head: int | None = None) -> str:
    """Both ends of a long text, since a question or a final answer tends to come last.

    `head` is how many of the characters come from its start; by default half.
    """
    head = width // 2 if head is None else head
    return text if len(text) <= width else f"{text[:head]} [...] {text[head - width :]}"


def visible(text: str) -> str:
    """Text with its control characters spelled out, apart from tabs and line breaks."""
    return _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def mended(value: T) -> T:
    """Text or plain JSON, with U+FFFD for each lone surrogate, which UTF-8 cannot carry.

    A value that has none is returned itself, and not a copy.
    """
    return cast(T, each_text(value, _whole))


def cleaned(value: T) -> T:
    """As `mended`, and with the keys in use hidden."""
    return cast(T, each_text(value, lambda text: hide_keys(_whole(text))))


def refuse_keys(value: Any, what: str) -> None:
    """Data that is measured or shipped cannot have a key hidden in it, as it would then differ."""
    text = to_json(value)
    if hide_keys(text) != text:
        raise InputError(
            f"{what} holds an API key that is in use here, and burnish neither stores nor ships "
            "a key. Take it out."
        )


def _whole(text: str) -> str:
    if text.isascii() or not _SURROGATE.search(text):
        return text
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def each_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return change(value)
    if not isinstance(value, dict | list | tuple):
        return value
    old = [*value, *value.values()] if isinstance(value, dict) else value
    new = [each_text(part, change) for part in old]
    if all(map(operator.is_, old, new)):
        return value
    return dict(zip(new, new[len(value) :], strict=False)) if isinstance(value, dict) else new


def digest(*values: Any) -> str:
    """A short id that depends on content alone, so it is the same in every process."""
    text = json.dumps(values, default=_plain, sort_keys=True)
    return hashlib.blake2b(text.encode(), digest_size=10).hexdigest()


def count(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def series(items: Iterable[str], most: int = 5) -> str:
    """`a, b and c`, with a count in place of whatever is past `most`."""
    parts = list(items)
    if len(parts) > most:
        parts = [*parts[:most], f"{len(parts) - most:,} more"]
    return " and ".join(filter(None, [", ".join(parts[:-1]), *parts[-1:]]))


def quote(value: object) -> str:
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def quoted(values: Iterable[object], most: int = 20) -> str:
    return series(map(quote, values), most)


def where(unit: str, places: Sequence[int]) -> str:
    """`line 4`, or `lines 4, 9 and 12`."""
    numbers = list(dict.fromkeys(places))
    return f"{unit}{'s' * (len(numbers) > 1)} {series(map(str, numbers))}"


def tagged(material: Sequence[tuple[str, Any]], *around: str) -> str:
    """Each text between its tags. None can open or close one of those, or one that is `around`."""
    names = "|".join({*around, *(tag for tag, _ in material)})
    tags = re.compile(rf"<(?=/?(?:{names})[\s>])", re.IGNORECASE)
    return "\n\n".join(f"<{t}>\n{tags.sub('&lt;', as_text(v))}\n</{t}>" for t, v in material)
