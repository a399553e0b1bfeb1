"""Finding what belongs to one user of a log in a text that is meant for all of them."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator

from burnish.core import Case
from burnish.core.logged import Voice, are_several, texts_of, voice_of
from burnish.prompts.passages import split, without

_ADDRESS = re.compile(
    r"(?P<mark>[\w.+-]{1,64}@|://)?"
    r"(?P<host>(?:[A-Za-z0-9-]{1,63}\.){1,8}(?P<ending>[A-Za-z]{2,24}))\b(?P<path>(?:/[\w~%-]+)*)",
    re.A,
)
# With no "@", scheme or "www.", only its ending tells a site from a file's name or from code.
_SITE_ENDINGS = re.compile(
    "com|org|net|edu|gov|info|biz|app|dev|xyz|site|shop|store|online|example"
    "|(?!js|ts|py|rb|rs|cs|go|kt|sh|md|db|gz|id)[a-z]{2}"
)
_NUMBER = re.compile(r"\d(?:[ ./()-]{0,2}\d){6,}")
_DIGITS = re.compile(r"\d{5,}")
_DAY = r"[0-3]?\d[./-][0-3]?\d"
# A date that is too late for a user's birth, a figure with cents, and round thousands.
_NOBODYS_NUMBER = re.compile(
    rf"(?<![\d.,/-])(?:20[2-9]\d[./-]{_DAY}|{_DAY}[./-]20[2-9]\d"
    r"|\d{1,9}(?:[.,]\d{3})*[.,]\d\d|(?<!\d )\d{1,3}(?:[ .,]?000)+)(?![ .,/-]?\d)"
)
_CODE = re.compile(r"[A-Za-z0-9]+(?:[_-][A-Za-z0-9]+)*")
_WORD = re.compile(r"[^\W_]+(?:[_-][^\W_]+)*")
_SHORTEST = 3
_SHORTEST_CODE = 6
_LAST_DIGITS = 7  # A phone number is the same with or without its country's code.
_NOUN_SHARE = 0.02  # More of the users than have any one surname.


class PrivateDetails:
    """The addresses, long numbers, codes and full names that only one user's rows hold.

    `named` are the details that a model found to be personal. They count whoever's rows hold them.
    Nothing counts that is in the `public` texts, which the program's owner wrote or has approved.
    """

    def __init__(
        self,
        cases: Iterable[Case],
        user_of: Callable[[Case], str],
        named: Iterable[str] = (),
        public: Iterable[str] = (),
    ) -> None:
        owners, words = defaultdict[str, set[Voice]](set), defaultdict[str, set[Voice]](set)
        for case in cases:
            voice, text = voice_of(case, user_of), _plain(texts_of(case))
            for detail, _ in _details(text):
                owners[detail].add(voice)
            for word in _WORD.findall(text):
                words[word].add(voice)
        many = _NOUN_SHARE * len(set[Voice]().union(*words.values()))

        def ordinary(name: str, users: Collection[Voice]) -> bool:
            """Whether others write a part in lower case, or many have its last word as a noun."""
            parts = name.lower().split()
            noun = words.get(parts[-1].title(), set()).difference(users)
            lower = (words.get(part, set()).difference(users) for part in parts if part.isalpha())
            return any(lower) or (len(parts) > 1 and are_several(noun) and len(noun) >= many)

        self._own = {
            detail
            for detail, users in owners.items()
            if not (are_several(users) or ordinary(detail, users))
        }
        names = {_plain(each) for each in named if len(each.strip().encode()) >= _SHORTEST}
        self._own.update(detail for each in names for detail, _ in _details(each))
        parts = {word for each in names for word in _WORD.findall(each) if word.istitle()}
        names |= {
            word
            for word in parts
            if word in words and not (are_several(words[word]) or ordinary(word, words[word]))
        }
        # In any letter case, but for a name such as Bill, which is a word too.
        patterns = (
            re.escape(each)
            if each.istitle() and each.lower() in words
            else f"(?i:{re.escape(each)})"
            for each in sorted(names, key=len, reverse=True)
        )
        self._named = re.compile(
            rf"(?<![A-Za-z0-9])(?:{'|'.join(patterns) or '(?!)'})(?![A-Za-z0-9])"
        )
        self._public = {detail for text in public for detail in self._held(text)}

    def found(self, text: str) -> set[str]:
        """As the text spells them."""
        return {said for key, said in self._held(text).items() if key not in self._public}

    def removed(self, before: str, after: str) -> str:
        """`after` less its passages that hold a detail which `before` lacked."""
        allowed, passages = {*self._public, *self._held(before)}, split(after)
        gone = {n for n, each in enumerate(passages) if self._held(each.text).keys() - allowed}
        return without(passages, gone, {each.key for each in split(before)}) if gone else after

    def _held(self, text: str) -> dict[str, str]:
        text = _plain(text)
        named = {each.lower(): each for each in self._named.findall(text)}
        return named | {key: said for key, said in _details(text) if key in self._own}


def _plain(text: str) -> str:
    return unicodedata.normalize("NFKC", text)


def _details(text: str) -> Iterator[tuple[str, str]]:
    """Each in one spelling, so that another case or spacing does not hide it; and as it stands."""
    yield from _addresses(text)
    figures = _NOBODYS_NUMBER.sub("_", text)
    for number in (*_NUMBER.findall(figures), *_DIGITS.findall(figures)):
        yield re.sub(r"\D", "", number)[-_LAST_DIGITS:], number
    for code in _CODE.findall(figures):
        if len(code) >= _SHORTEST_CODE and code.lower().islower():
            yield from [(code.lower(), code)] * (sum(map(str.isdigit, code)) > 2)
    last = None
    for word in _WORD.finditer(text):
        if last and text[last.end() : word.start()] == " " and word[0].istitle():
            yield (name := f"{last[0]} {word[0]}").lower(), name
        last = word if word[0].istitle() else None


def _addresses(text: str) -> Iterator[tuple[str, str]]:
    """A page on a site that many use may still be one user's."""
    for found in _ADDRESS.finditer(text):
        mark, host, path = found["mark"] or "", found["host"].lower(), found["path"].lower()
        if mark or host.startswith("www.") or _SITE_ENDINGS.fullmatch(found["ending"].lower()):
            address = mark.lower().removeprefix("://") + host.removeprefix("www.")
            yield from ((each, found[0].removeprefix("://")) for each in (address, address + path))
