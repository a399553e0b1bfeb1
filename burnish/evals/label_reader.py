"""Finding which label a reply gives."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

# Chinese and Japanese have no spaces, so each character counts as a word.
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_WORD = rf"\d+(?:\.\d+)+|[{_UNSPACED}]|[^\W_{_UNSPACED}]+"
_NEGATED = re.compile(
    r"(?:\b(?:not|non|never|neither|nor|rather than|instead of)|n['\u2019]t|\bcannot)"
    r"(?: (?:an?|the|be|about|really|very|actually|considered|(?:classified|labell?ed|count) as"
    r"|(?:look|seem|sound)(?: like)?|(?:appear|seem) to"
    r"|(?:think|believe|say)(?: that)? (?:this|it|that)(?: is|['\u2019]s)))*[ \-*\"'`]*\Z"
    r"|\bno \Z"
)
_DENIED = re.compile(r"[*\"']*[:?=][ *\"']*(?:no|false)[*\"']* *(?:\Z|[\n.,}])")
_HAVING = re.compile(r"\b(?:have|has|had|with|there is|there are|there['\u2019]s) \Z")
_OUT_OF = re.compile(r"\d(?: stars?)? ?(?:/|out of) ?\Z")
_MARK = r"[\W_]*?(?:\bis\b|\bwould be\b|\bshould be\b|\bas\b|[:=>{])[\W_]*(?:option\W+)?\Z"
_FINAL = re.compile(rf"\bfinal (?:answer|label){_MARK}")
_ANNOUNCED = re.compile(
    r"\b(?:answer|label|labell?ed|category|class|classification|classified|classify (?:it|this)"
    rf"|intent|sentiment|verdict|prediction|result|output|boxed){_MARK}"
)
_LIST_GAP = re.compile(r"(?:[^\w\n.!?]|\b(?:or|and|maybe|perhaps|possibly)\b)*")
_OPENS_SENTENCE = re.compile(r"(?:\A|\n|[.!?] )[\W\d_]*\Z")
_CLOSES_CLAUSE = re.compile(r"[ *_\"'`)\]]*(?:\Z|[\n.,:;!(\u2013\u2014]|- |because\b|since\b)")
_ARTICLE = re.compile(r"[ai](?: (?!is\b|or\b|and\b|because\b|since\b)\w|['\u2019]\w)")
_CONTEXT = 60


class _Mention(NamedTuple):
    label: str
    start: int
    end: int
    before: str
    after: str


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold().strip()


def _identity(label: str) -> str:
    """What is left of a label when differences of mere spelling are taken away."""
    text = re.sub(r"[\s_]+|(?<=[^\W\d])-(?=\w)|(?<=\d)\.0+\b", "", _folded(label))
    return text.rstrip(".?!") or text or label


def _telling_symbols(identities: Iterable[str]) -> str:
    """The punctuation that must be heeded, as it alone tells C from C++, or 1 from -1."""
    alike = defaultdict(list)
    for identity in identities:
        alike["".join(re.findall(_WORD, identity))].append(identity)
    clashing = "".join("".join(group) for key, group in alike.items() if len(group) > 1 or not key)
    return re.sub(_WORD, "", clashing)


class LabelReader:
    """Reads replies in time that does not depend on the number of labels."""

    def __init__(self, labels: Iterable[str]) -> None:
        self._spellings: dict[str, str] = {}
        for label in labels:
            self._spellings.setdefault(_identity(label), label.strip())
        symbols = _telling_symbols(self._spellings)
        self._token = re.compile(f"{_WORD}|[{re.escape(symbols)}]" if symbols else _WORD)
        self._by_key = {self._key(label): label for label in self._spellings.values()}
        self._by_key.pop("", None)
        self._prefixes = {key[:end] for key in self._by_key for end in range(1, len(key) + 1)}
        self.labels = tuple(sorted(self._spellings.values()))
        ratings = [label for label in self.labels if re.fullmatch(r"\d{1,3}", label)]
        self._top_rating = max(ratings, key=int) if len(ratings) > 2 else None

    def canonical(self, label: str) -> str:
        """The spelling that stands for this label's class."""
        return self._spellings.get(_identity(label), label)

    def read(self, reply: str) -> tuple[str | None, list[str]]:
        """The reply's answer, or None if it has no plain one, and every label that it names."""
        if whole := self._spellings.get(_identity(reply)):
            return whole, [whole]
        found = [m for m in self._mentions(_folded(reply)) if not self._is_incidental(m)]
        mentions = [m for m in found if not (_NEGATED.search(m.before) or _DENIED.match(m.after))]
        if not mentions and (opposite := self._opposite({m.label for m in found})):
            return opposite, [opposite]
        named = list(dict.fromkeys(mention.label for mention in mentions))
        return (named[0] if len(named) == 1 else _plain_answer(mentions)), named

    def _is_incidental(self, mention: _Mention) -> bool:
        """The 5 of "4 out of 5", and the no of "I have no idea"."""
        if mention.label == self._top_rating:
            return bool(_OUT_OF.search(mention.before))
        return _identity(mention.label) == "no" and bool(_HAVING.search(mention.before))

    def _opposite(self, denied: set[str]) -> str | None:
        """`not_spam`, if that is a label and all that a reply does is to deny `spam`."""
        keys = (self._key(f"{word} {label}") for label in denied for word in ("not", "non", "no"))
        opposites = [self._by_key[key] for key in keys if key in self._by_key]
        return opposites[0] if len(denied) == len(opposites) == 1 else None

    def _key(self, label: str) -> str:
        return "".join(map(_plain_number, self._token.findall(_folded(label))))

    def _mentions(self, text: str) -> Iterator[_Mention]:
        """Labels from left to right, the longest where several start together."""
        tokens = list(self._token.finditer(text))
        taken = 0
        for index, token in enumerate(tokens):
            start = token.start()
            if start < taken or not (found := self._longest(text, tokens, index)):
                continue
            label, taken = found
            before, after = text[max(0, start - _CONTEXT) : start], text[taken : taken + _CONTEXT]
            inside_name = re.search(r"[^\W_]_\Z", before) or re.match(r"_[^\W_]", after)
            if not inside_name and not (taken - start == 1 and _ARTICLE.match(text, start)):
                yield _Mention(label, start, taken, before, after)

    def _longest(
        self, text: str, tokens: list[re.Match[str]], first: int
    ) -> tuple[str, int] | None:
        key, found = "", None
        for index in range(first, len(tokens)):
            key += _plain_number(tokens[index][0])
            end = tokens[index].end()
            if key not in self._prefixes or "\n" in text[tokens[first].start() : end]:
                break
            if key in self._by_key:
                found = self._by_key[key], end
        return found


def _plain_number(token: str) -> str:
    return re.sub(r"\.0+\Z", "", token) if "." in token else token


def _plain_answer(mentions: list[_Mention]) -> str | None:
    """The label that the reply singles out: by announcing it, leading with it or stressing it."""
    listed: set[_Mention] = set()
    for left, right in pairwise(mentions):
        gap = right.start - left.end
        if left.label != right.label and gap < _CONTEXT and _LIST_GAP.fullmatch(left.after[:gap]):
            listed |= {left, right}
    free = [mention for mention in mentions if mention not in listed]
    leading = [mention for mention in free if _OPENS_SENTENCE.search(mention.before)]
    for chosen in (
        {m.label for m in free if _FINAL.search(m.before)},
        {m.label for m in free if _ANNOUNCED.search(m.before)},
        {m.label for m in leading if _CLOSES_CLAUSE.match(m.after)},
        {m.label for m in free if m.before.endswith("**") and m.after.startswith("**")},
    ):
        if len(chosen) == 1:
            return chosen.pop()
    return None
