"""Finding what belongs to one user of a log in a text that is meant for all of them."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator

from burnish.prompts.passages import split, without

_ADDRESS = re.compile(r"(?:[\w.+-]{1,64}@)?(?:[A-Za-z0-9-]{1,63}\.){1,8}[A-Za-z]{2,24}\b", re.A)
_NUMBER = re.compile(r"\d(?:[ ./()-]{0,2}\d){4,}")
_WORD = re.compile(r"[^\W_]+(?:[_-][^\W_]+)*")
_SHORTEST = 3
_SHORTEST_CODE = 6


class PrivateDetails:
    """The addresses, long numbers, codes and full names that only one user's rows hold.

    `named` are the details that a model found to be personal. They count whoever's rows hold them.
    """

    def __init__(self, texts: Iterable[tuple[Hashable, str]], named: Iterable[str] = ()) -> None:
        owners, words = defaultdict(set), defaultdict(set)
        for user, text in texts:
            for detail in _details(text):
                owners[detail].add(user)
            for word in _WORD.findall(text):
                words[word].add(user)

        def ordinary(word: str, users: set[Hashable]) -> bool:
            """Whether someone else writes it in lower case, as they would not a name."""
            return word.isalpha() and bool(words.get(word.lower(), set()) - users)

        self._own = {
            detail
            for detail, users in owners.items()
            if len(users) == 1 and not any(ordinary(word, users) for word in detail.split())
        }
        named = [each for each in named if len(each.encode()) >= _SHORTEST]
        parts = (word for each in named for word in _WORD.findall(each) if word.istitle())
        named += [w for w in parts if len(words.get(w, ())) == 1 and not ordinary(w, words[w])]
        self._own.update(detail for each in named for detail in _details(each))
        either = "|".join(map(re.escape, sorted(set(named), key=len, reverse=True))) or "(?!)"
        self._named = re.compile(rf"(?<![A-Za-z0-9])(?:{either})(?![A-Za-z0-9])")

    def found(self, text: str) -> set[str]:
        return {*self._own.intersection(_details(text)), *self._named.findall(text)}

    def removed(self, before: str, after: str) -> str:
        """`after` less its passages that hold a detail which `before` lacked."""
        allowed, passages = self.found(before), split(after)
        gone = {n for n, each in enumerate(passages) if self.found(each.text) - allowed}
        return without(passages, gone, {each.key for each in split(before)}) if gone else after


def _details(text: str) -> Iterator[str]:
    """Each in one spelling, so that another case or spacing does not hide it."""
    yield from (each.lower().removeprefix("www.") for each in _ADDRESS.findall(text))
    yield from (re.sub(r"\D", "", each) for each in _NUMBER.findall(text))
    last = None
    for word in _WORD.finditer(text):
        letters, digits = (sum(map(kind, word[0])) for kind in (str.isalpha, str.isdigit))
        if letters and digits > 2 and len(word[0]) >= _SHORTEST_CODE and word[0].isascii():
            yield word[0].lower()
        if last and text[last.end() : word.start()] == " " and (last[0] + " " + word[0]).istitle():
            yield f"{last[0]} {word[0]}".lower()
        last = word if word[0].istitle() else None
