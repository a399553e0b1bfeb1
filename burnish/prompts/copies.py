"""Finding the train cases that a rewrite has pasted into a prompt, whole or nearly."""

import unicodedata
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from burnish.prompts.passages import split, without

# Texts are compared by their letters and digits alone, and every length here counts those.
_LONG = 62  # About 80 characters of English. A shorter case may be a phrase that a rule needs.
_SHORTEST = 10  # A case under this is a word or two, which any prompt may hold by chance.
_TELLING = 36  # A short case of this length is seldom written by chance.
_FEW = 6  # How many short cases may be quoted.
_CASES_FOR_CHANCE = 500  # With this many, chance explains about half of the shortest matches.
_NEARLY = 0.75  # The share of a long case that makes a copy.
_LONGEST_CLAUSE = 54
_LONGEST_ALIGNED = 600  # Aligning is slow, and a longer case is caught by its stretches.
_STRETCH, _NEARLY_A_STRETCH = 140, 0.85  # The same, for part of a case.
_BOILERPLATE = 40  # A run of this length is nobody's own if many cases have it.
_ANCHOR, _STRIDE, _BAND = 8, 4, 32  # Cases are indexed by an anchor at every stride.
_FEWEST_ANCHORS = 5
_MOST_HITS = 300_000
_PIECE, _OLD_PIECE = 5, 16
_WEIGHTS = np.random.default_rng(0).integers(2**64, size=_BOILERPLATE, dtype=np.uint64)

Hashes = NDArray[np.uint64]
Mask = NDArray[np.bool_]


class _Copy(NamedTuple):
    """A case, and the places of its letters among those of the prompt."""

    text: str
    places: Sequence[int]


class CopyCheck:
    """An index of the train cases' texts, made once and asked about every rewrite."""

    def __init__(self, texts: Sequence[str]) -> None:
        self._texts = {_letters(text): text for text in texts}
        self._common = _common_runs(list(self._texts))
        own = {each: _picked(each, ~self._boilerplate(each)) for each in self._texts}
        self._shared = {each for each in own if not own[each]}
        self._long = [(self._texts[each], own[each]) for each in own if len(own[each]) >= _LONG]
        # The long cases lie end to end, each from a multiple of the stride.
        sizes = (len(each) // _STRIDE * _STRIDE + _STRIDE for _, each in self._long)
        self._starts = np.array([0, *accumulate(sizes)])
        anchors = _hashes("".join(self._padded()), _ANCHOR)[::_STRIDE]
        self._order = np.argsort(anchors)
        self._anchors = anchors[self._order]

    def copied(self, before: str, after: str) -> str | None:
        """The text of a case that `after` took in and `before` lacked, if there is one."""
        return next((copy.text for copy in self._copies(before, after)), None)

    def without_copies(self, before: str, after: str) -> str:
        """`after` less its new passages that hold copies, and the headings left with nothing."""
        old = {passage.key for passage in split(before)}
        while places := [place for copy in self._copies(before, after) for place in copy.places]:
            passages = split(after)
            sizes = [len(_letters(passage.text)) for passage in passages]
            held = np.bincount(np.searchsorted(np.cumsum(sizes), np.unique(places), "right"))
            gone = {
                number
                for number, count in enumerate(held)
                if count > min(_SHORTEST, sizes[number] / 2) and passages[number].key not in old
            }
            if not gone:
                return before
            after = without(passages, gone, old)
        return after

    def _copies(self, before: str, after: str) -> Iterator[_Copy]:
        old, new = _letters(before), _letters(after)
        short = []
        for each in [each for each in self._texts if each in new and each not in old]:
            copy = _Copy(self._texts[each], range(start := new.index(each), start + len(each)))
            if len(each) >= _LONG and each not in self._shared:
                yield copy
            elif len(each) >= _SHORTEST:
                short.append(copy)
        if self._too_many(short):
            yield from short
        yield from self._near_copies(old, new)

    def _too_many(self, short: Sequence[_Copy]) -> bool:
        """The shorter a case and the more cases there are, the likelier that a match is chance."""
        chance = len(self._texts) / (len(self._texts) + _CASES_FOR_CHANCE)
        total, reached = 0.0, 0
        for copy in sorted(short, key=lambda each: (each.places[0], -len(each.places))):
            if copy.places[-1] > reached:  # A case within another is not a second quotation.
                total += 1 - chance * (1 - min(1, len(copy.places) / _TELLING) ** 3)
                reached = copy.places[-1]
        return total > _FEW * (1 + chance**2)

    def _near_copies(self, old: str, new: str) -> Iterator[_Copy]:
        kept = np.flatnonzero(~self._boilerplate(new))
        fresh = ~_covered(new, old, _OLD_PIECE)[kept]
        prompt = "".join(new[place] for place in kept)
        for number, offset in self._alignments(prompt, fresh):
            text, case = self._long[number]
            start = max(0, offset - 2 * _BAND)
            window = prompt[start : max(0, offset + len(case) + 2 * _BAND)]
            part = case[max(0, -offset - 2 * _BAND) : len(prompt) - offset + 2 * _BAND]
            new_here = fresh[start : start + len(window)]
            places = _nearly_whole(case, window) if len(case) <= _LONGEST_ALIGNED else []
            if 2 * new_here[places].sum() <= len(places):
                places = _stretches(_covered(window, part, _ANCHOR) & new_here)
            if places:
                yield _Copy(text, kept[start:][places].tolist())

    def _alignments(self, prompt: str, fresh: Mask) -> list[tuple[int, int]]:
        """The cases of which several anchors line up in the prompt, and where each would begin."""
        hashes = _hashes(prompt, _ANCHOR)
        first = np.searchsorted(self._anchors, hashes)
        counts = (np.searchsorted(self._anchors, hashes, "right") - first) * fresh[: len(hashes)]
        rarest = np.argsort(counts, kind="stable")
        counts[rarest[np.cumsum(counts[rarest]) > _MOST_HITS]] = 0
        at = np.repeat(np.arange(len(counts)), counts)
        within = np.arange(len(at)) - (np.cumsum(counts) - counts)[at]
        places = self._order[first[at] + within] * _STRIDE
        cases = np.searchsorted(self._starts, places, "right") - 1
        offsets = at - (places - self._starts[cases])
        found = {}
        for shift in (0, _BAND // 2):  # Altered words move the rest, perhaps over a band's edge.
            bands = (cases << 32) + (offsets + shift) // _BAND
            _, hits, votes = np.unique(bands, return_index=True, return_counts=True)
            for hit in hits[votes >= _FEWEST_ANCHORS]:
                found[int(cases[hit]), int(offsets[hit]) // _BAND] = int(offsets[hit])
        return [(case, offset) for (case, _), offset in found.items()]

    def _padded(self) -> Iterator[str]:
        for (_, case), size in zip(self._long, np.diff(self._starts), strict=True):
            yield case.ljust(size)

    def _boilerplate(self, letters: str) -> Mask:
        if len(letters) < _BOILERPLATE or not len(self._common):
            return np.zeros(len(letters), bool)
        hashes = _hashes(letters, _BOILERPLATE)
        nearest = self._common.take(np.searchsorted(self._common, hashes), mode="clip")
        return _spread(nearest == hashes, _BOILERPLATE)


class _Letters(dict[int, str]):
    """For `str.translate`. An ideograph or a kana says as much as a few letters, and counts so."""

    def __missing__(self, code: int) -> str:
        self[code] = "".join(
            each * (1 + (each >= "\u3040") + (each >= "\u3400"))
            for each in unicodedata.normalize("NFKD", chr(code)).casefold()
            if unicodedata.category(each)[0] in "LNM" and not unicodedata.combining(each)
        )
        return self[code]


_LETTERS = _Letters()


def _letters(text: str) -> str:
    return text.translate(_LETTERS)


def _codes(letters: str) -> NDArray[np.uint32]:
    return np.frombuffer(letters.encode("utf-32-le"), np.uint32)


def _picked(letters: str, mask: Mask) -> str:
    return _codes(letters)[mask].tobytes().decode("utf-32-le")


def _hashes(letters: str, length: int) -> Hashes:
    """One for the run of that length at each place."""
    if len(letters) < length:
        return np.zeros(0, np.uint64)
    return np.correlate(_codes(letters).astype(np.uint64), _WEIGHTS[:length])


def _common_runs(cases: Sequence[str]) -> Hashes:
    """Sorted. A quarter of all runs stand for the rest, and every case picks the same ones."""
    runs = (_hashes(case, _BOILERPLATE) for case in cases)
    picked = [np.unique(each[each < 2**62]) for each in runs if len(each)]
    hashes, counts = np.unique(np.concatenate([_hashes("", 1), *picked]), return_counts=True)
    return hashes[counts >= min(10, 3 + len(cases) // 100)]


def _spread(starts: Mask, length: int) -> Mask:
    """The places that lie in a run of that length from one of the starts."""
    return np.convolve(starts, np.ones(length)) > 0


def _covered(letters: str, other: str, length: int) -> Mask:
    """Which letters lie in a run of that length that the other text has too."""
    if len(letters) < length:
        return np.zeros(len(letters), bool)
    return _spread(np.isin(_hashes(letters, length), _hashes(other, length)), length)


def _nearly_whole(case: str, window: str) -> list[int]:
    """The places in the window that hold most of the case in its order, or none."""
    if _covered(case, window, _PIECE).sum() < _NEARLY * len(case):  # Far quicker than aligning.
        return []
    blocks = SequenceMatcher(None, case, window, autojunk=False).get_matching_blocks()
    blocks = [block for block in blocks if block.size >= _PIECE]
    places = [place for block in blocks for place in range(block.b, block.b + block.size)]
    if len(places) < _NEARLY * len(case):
        return []
    # A rule may share one clause with a case that is barely long, but not both of its ends.
    ends = blocks[0].a < _SHORTEST and blocks[-1].a + blocks[-1].size > len(case) - _SHORTEST
    return places if ends or len(places) > _LONGEST_CLAUSE else []


def _stretches(taken: Mask) -> list[int]:
    """The taken places that lie in a long stretch of which nearly all is taken."""
    if taken.sum() < _NEARLY_A_STRETCH * _STRETCH or len(taken) < _STRETCH:
        return []
    dense = np.convolve(taken, np.ones(_STRETCH), "valid") >= _NEARLY_A_STRETCH * _STRETCH
    return [*map(int, np.flatnonzero(taken & _spread(dense, _STRETCH)))]
