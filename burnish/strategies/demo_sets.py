"""Choosing and ordering demos. Nothing here calls a model."""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from burnish.core import Case, Demo
from burnish.strategies.vocabulary import words

T = TypeVar("T")

_COMPARED = 200  # Examples of one class; more would take longer and find none more typical.


@dataclass(frozen=True, eq=False)
class Example:
    """One train case as a demo for each prompt that it passes through.

    `label` is its class, or "" where the task has none. `size` is the characters that it adds.
    """

    case: Case
    demos: Mapping[str, Demo]
    label: str
    size: int


@dataclass(frozen=True)
class Room:
    """The most demos, and the most characters of them."""

    count: int
    size: float

    def holds(self, examples: Sequence[Example]) -> bool:
        return len(examples) <= self.count and sum(each.size for each in examples) <= self.size


def typical_set(examples: Sequence[Example], room: Room, rng: random.Random) -> list[Example]:
    """Of each class, the few whose words together come closest to the rest of it."""
    classes = sorted(by_label(examples), key=len, reverse=True)
    weights = _word_weights(examples)
    ranked = [_covering(members[:_COMPARED], weights, room.count) for members in classes]
    return _arranged(_filled(ranked, room), rng)


def random_set(examples: Sequence[Example], room: Room, rng: random.Random) -> list[Example]:
    return _arranged(_filled(by_label(rng.sample(examples, len(examples))), room), rng)


def with_failures(
    current: Sequence[Example], failed: Sequence[Example], room: Room, rng: random.Random
) -> list[Example]:
    """The set, with half of each class's failures mixed in and room made for them."""
    halves = [members[: math.ceil(len(members) / 2)] for members in by_label(failed)]
    most = Room(min(room.count, max(2, len(current) // 4)), room.size / min(2, len(current) or 1))
    added = _filled(sorted(halves, key=len, reverse=True), most)
    kept, troubled = list(current), {each.label for each in added}
    while not room.holds([*kept, *added]):
        sizes = Counter(each.label for each in (*kept, *added))
        kept.remove(max(kept, key=lambda each: (sizes[each.label], each.label not in troubled)))
    for example in added:
        kept.insert(rng.randint(0, len(kept)), example)
    return kept


def halved(current: Sequence[Example]) -> list[Example]:
    """The later half, as even among the classes as it can be."""
    kept = in_turns(by_label(current[::-1]))[: len(current) // 2]
    return [each for each in current if each in kept]


def by_label(examples: Iterable[Example]) -> list[list[Example]]:
    classes = defaultdict(list)
    for example in examples:
        classes[example.label].append(example)
    return list(classes.values())


def in_turns(groups: Iterable[Sequence[T]]) -> list[T]:
    """The first of each group, then the second of each, and so on."""
    return [item for row in zip_longest(*groups) for item in row if item is not None]


def _filled(classes: Sequence[Sequence[Example]], room: Room) -> list[Example]:
    chosen: list[Example] = []
    for example in in_turns(classes):
        if len(chosen) < room.count and room.holds([*chosen, example]):
            chosen.append(example)
    return chosen


def _arranged(chosen: Sequence[Example], rng: random.Random) -> list[Example]:
    """In rounds of one per class, each shuffled so that the order suggests no next answer.

    The first choices come last, nearest to the question.
    """
    rounds = [[each for each in row if each] for row in zip_longest(*by_label(chosen))]
    return [each for row in reversed(rounds) for each in rng.sample(row, len(row))]


def _word_weights(examples: Sequence[Example]) -> dict[str, float]:
    """Rare words weigh more, except that a word seen once says little about any other case."""
    counts = Counter(word for each in examples for word in words(each.case.text))
    return {word: math.log(len(examples) / n) if n > 1 else 1.0 for word, n in counts.items()}


def _covering(members: Sequence[Example], weights: Mapping[str, float], most: int) -> list[Example]:
    """Greedily, each the one that is closest to those which the earlier ones are far from."""
    likeness = _likeness([words(each.case.text) for each in members], weights)
    covered, chosen = np.zeros(len(members)), list[int]()
    for _ in range(min(most, len(members))):
        gains = np.maximum(likeness - covered, 0).sum(axis=1).round(6)
        gains[chosen] = -1
        chosen.append(best := int(gains.argmax()))
        covered = np.maximum(covered, likeness[best])
        covered[best] = 1
    return [members[index] for index in chosen]


def _likeness(texts: Sequence[frozenset[str]], weights: Mapping[str, float]) -> NDArray[np.float64]:
    """The cosine of each pair, and zero for a text with itself."""
    shared = sorted(w for w, n in Counter(w for text in texts for w in text).items() if n > 1)
    vectors = np.array([[weights[word] * (word in text) for word in shared] for text in texts])
    vectors /= [[math.hypot(*(weights[word] for word in sorted(text))) or 1.0] for text in texts]
    likeness: NDArray[np.float64] = vectors @ vectors.T
    np.fill_diagonal(likeness, 0)
    return likeness
