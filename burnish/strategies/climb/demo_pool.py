"""The demos that a leader could be given, and the ways to pick a set of them."""

import math
import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from burnish.core import Candidate, Case, Demo, Prompt, Rollout, as_text, digest
from burnish.core.content import marks_in
from burnish.core.enforced import as_reply
from burnish.core.logged import logged
from burnish.core.prompt import inputs_text
from burnish.core.text import count, fold, words
from burnish.store.events import DemosOverflowed
from burnish.strategies import tuning
from burnish.strategies.base import Search
from burnish.strategies.climb.vocabulary import terms
from burnish.strategies.sizes import context_of, demo_tokens

T = TypeVar("T")


# Evaluators for which the expected value is itself a right answer.
_WANT_THE_EXPECTED = {"label", "multilabel", "exact", "structured", "similarity"}


@dataclass(frozen=True, eq=False)
class WorkedExample:
    """One train case as a demo for each prompt that it passes through.

    `label` is its class, or "" where the task has none. `size` is the tokens that it adds.
    """

    case: Case
    demos: Mapping[str, Demo]
    label: str
    size: float


@dataclass(frozen=True)
class DemoRoom:
    """The limits on a set: the most demos, and the most tokens of them."""

    count: int
    size: float

    def holds(self, examples: Sequence[WorkedExample]) -> bool:
        return len(examples) <= self.count and sum(each.size for each in examples) <= self.size


class DemoPool:
    """The examples that a leader could be given, and those that it has."""

    def __init__(self, search: Search, leader: Candidate) -> None:
        self.search, self.leader, self._prompts = search, leader, carriers(leader)
        self._has_classes = bool(search.scorecard.labels)

    @cached_property
    def cases(self) -> list[Case]:
        """Train cases with distinct inputs, the classes interleaved, in one order all run long."""
        train = list({digest(case.inputs): case for case in self.search.train}.values())
        random.Random(self.search.settings.seed).shuffle(train)
        classes = defaultdict(list)
        for case in train:
            classes[self._label(case)].append(case)
        return _interleaved(classes.values())[: tuning.DEMO_CASES]

    @cached_property
    def classes(self) -> int:
        return len({self._label(case) for case in self.cases})

    @cached_property
    def labelled(self) -> list[WorkedExample]:
        """From the cases' expected values, where the program's reply is its answer."""
        if not self.search.program.labelled_demos:
            return []
        schema = self.search.program.schema
        return [
            self._example(
                case, dict.fromkeys(self._prompts, Demo(case.inputs, as_reply(answer, schema)))
            )
            for case in self.cases
            if (answer := self._answer(case)).strip()
        ]

    @cached_property
    def bootstrapped(self) -> list[WorkedExample]:
        """From every candidate's best rollouts, the latest candidate's first."""
        known = [self.search.outcomes(each) for each in self.search.candidates.values()][::-1]
        outcomes = [each[case.id] for each in known for case in self.cases if case.id in each]
        best = max((each.grade.value or 0 for each in outcomes), default=0)
        bar = max(tuning.LEAST_DEMO_SCORE, tuning.DEMO_SHARE_OF_BEST * best)
        successes = [
            self._example(each.rollout.case, demos)
            for each in outcomes
            if (each.grade.value or 0) >= bar and (demos := self._replay(each.rollout))
        ]
        failures = [each.rollout for each in outcomes if (each.grade.value or 0) < bar]
        return [*successes, *self._corrected(failures, successes)]

    def _corrected(
        self, failures: Sequence[Rollout], successes: Sequence[WorkedExample]
    ) -> list[WorkedExample]:
        """From an app's failures, which a small model has far more of than successes."""
        kinds = {each.kind for each in self.search.scorecard.evaluators}
        if self.search.program.kind != "app" or not kinds & _WANT_THE_EXPECTED:
            return []
        lenders = (
            (each.label, Precedent(each.case, each.demos)) for each in successes if each.label
        )
        alike = {label: each for label, each in lenders if each.made_choices(self._prompts)}
        examples = []
        for rollout in failures:
            case = rollout.case
            # Also without a success to go by: a demo made before there was one may be in use.
            for label in dict.fromkeys([self._label(case), ""]):
                demos = corrected(rollout, self._answer(case), alike.get(label))
                if demos and demos.keys() <= self._prompts.keys():
                    examples.append(self._example(case, demos))
        return examples

    @cached_property
    def current(self) -> list[WorkedExample]:
        """The leader's demos, as far as they came from here. Any others are the user's own."""
        carried = {
            digest(name, demo): place
            for name, prompt in self._prompts.items()
            for place, demo in enumerate(prompt.demos)
        }
        found: dict[str, tuple[int, WorkedExample]] = {}
        for example in (*self.labelled, *self.bootstrapped) if carried else ():
            keys = [digest(*pair) for pair in example.demos.items()]
            if all(key in carried for key in keys):
                found.setdefault(example.case.id, (carried[keys[0]], example))
        return [example for _, example in sorted(found.values(), key=lambda pair: pair[0])]

    def room(self, size: int) -> DemoRoom:
        """Room for so many demos, within the user's caps and the target's context."""
        if (cap := self.search.settings.demos) is not None:
            size = max(0, min(size, cap - max(len(self._own(name)) for name in self._prompts)))
        return DemoRoom(size, self._tokens)

    @cached_property
    def _tokens(self) -> float:
        search = self.search
        target = search.runner.endpoints.roles.get("target")
        contexts = (context_of(each) for each in (*search.program.models, target))
        context = min(filter(None, contexts), default=tuning.ASSUMED_CONTEXT)
        found = (each.tokens for each in search.events(DemosOverflowed))
        most = min(tuning.CONTEXT_SHARE * context, tuning.MOST_DEMO_TOKENS, *found)
        bare = self.prompts_with([])
        allowed = min(search.token_room(bare[name]) for name in self._prompts)
        # Under a cap on tokens or cost, the races and the test must stay affordable.
        rollouts = tuning.DEMO_ROLLOUTS_AFFORDED * len(self._prompts)
        return min(most, allowed, search.tokens_left(self._tariff) / rollouts)

    def _tariff(self, sent: int, received: int) -> float:
        """At the price of the baseline's calls, which is too high by what their replies cost."""
        outcomes = self.search.outcomes(self.search.baseline).values()
        replies = [call.reply for each in outcomes for call in each.rollout.calls]
        tokens = sum(each.input_tokens + each.output_tokens for each in replies)
        return (sent + received) * math.fsum(each.cost or 0 for each in replies) / max(1, tokens)

    def usable(self, examples: Sequence[WorkedExample]) -> list[WorkedExample]:
        """The first for each case, of those that are short enough and may be shown."""
        room, first = self.room(1), dict[str, WorkedExample]()
        for example in examples:
            if room.holds([example]) and self._may_show(example):
                first.setdefault(example.case.id, example)
        return list(first.values())

    def _may_show(self, example: WorkedExample) -> bool:
        """From a log: an approved or corrected row, with nothing that belongs to one user."""
        if not (private := self.search.private):
            return True
        demos = example.demos.values()
        texts = (text for demo in demos for text in (inputs_text(demo.inputs), demo.output))
        rejected = any((example.case.text, fold(d.output)) in self._rejected for d in demos)
        return not (example.case.expected is None or rejected or any(map(private.found, texts)))

    @cached_property
    def _rejected(self) -> set[tuple[str, str]]:
        rows = ((case, row) for case in self.search.train if (row := logged(case)))
        return {(c.text, fold(row.reply)) for c, row in rows if row.liked is False or row.corrected}

    def prompts_with(self, examples: Sequence[WorkedExample]) -> dict[str, Prompt]:
        def demos(name: str) -> tuple[Demo, ...]:
            return (*self._own(name), *(e.demos[name] for e in examples if name in e.demos))

        return self.leader.replacing(
            *(replace(p, demos=demos(n)) for n, p in self._prompts.items())
        )

    def candidate(self, examples: Sequence[WorkedExample], notes: Mapping[str, Any]) -> Candidate:
        """The leader with these examples in place of those that it has."""
        leader, new = self.leader, len(set(examples) - set(self.current))
        reason = f"{count(len(examples), 'train case')} as demos"
        reason += f", {new} of them new." if self.current else "."
        notes = {**notes, "shown": [each.case.id for each in (*examples, *self.current)]}
        prompts = self.prompts_with(examples)
        return Candidate(prompts, (leader.id,), "demos", reason, leader.generation + 1, notes)

    def _own(self, name: str) -> list[Demo]:
        given = self.search.baseline.prompts[name].demos
        ours = [example.demos.get(name) for example in self.current] if given else []
        return [demo for demo in self._prompts[name].demos if demo in given and demo not in ours]

    def _replay(self, rollout: Rollout) -> dict[str, Demo]:
        """Each prompt's first call. One that used tools is left out: its answer came from them."""
        demos = {}
        for name, prompt in self._prompts.items():
            calls = [call for call in rollout.calls if name in call.prompts[:1]]
            if not calls or any(call.reply.tool_calls for call in calls):
                continue
            inputs, reply = calls[0].inputs, calls[0].reply
            needed = prompt.variables if prompt.role == "user" else ()
            if any(marks_in(value) for value in inputs.values() if isinstance(value, str)):
                continue  # The demo would speak of an image, and not have it.
            if inputs and set(needed) <= set(inputs) and reply.text.strip() and not reply.cut_off:
                demos[name] = Demo(inputs, reply.text)
        return demos

    def _example(self, case: Case, demos: Mapping[str, Demo]) -> WorkedExample:
        alone = (replace(self._prompts[name], demos=(demo,)) for name, demo in demos.items())
        return WorkedExample(case, demos, self._label(case), max(map(demo_tokens, alone)))

    def _label(self, case: Case) -> str:
        return self._answer(case).strip().casefold() if self._has_classes else ""

    def _answer(self, case: Case) -> str:
        return self.search.scorecard.model_answer(case)


def carriers(candidate: Candidate) -> dict[str, Prompt]:
    """The prompts that demos can follow. A tool's description, for one, has no turns."""
    return {name: p for name, p in candidate.prompts.items() if p.role != "tool"}


# Demos from an app's failures.


@dataclass(frozen=True)
class Precedent:
    """A case that went right, with each prompt's part in that, for failures to follow."""

    case: Case
    demos: Mapping[str, Demo]

    def made_choices(self, prompts: Mapping[str, Prompt]) -> bool:
        """Whether each reply is the answer, or an option that its prompt names.

        Any other reply is about its own case, or was nonsense that the app happened to survive.
        """
        answer = _phrase(as_text(self.case.expected))
        return all(
            (said := _phrase(demo.output)) == answer or said in _phrase(prompts[name].text)
            for name, demo in self.demos.items()
        )

    def lent_to(self, case: Case) -> Mapping[str, Demo]:
        """The same choices for another case of its class, if each was made on the input alone."""
        theirs = {
            as_text(value): as_text(case.inputs.get(n)) for n, value in self.case.inputs.items()
        }
        theirs[self.case.text] = case.text
        lent = {}
        for name, demo in self.demos.items():
            given = {key: theirs.get(as_text(value)) for key, value in demo.inputs.items()}
            if None in given.values():
                return {}
            lent[name] = Demo(given, demo.output)
        return lent


def corrected(rollout: Rollout, answer: str, alike: Precedent | None) -> Mapping[str, Demo]:
    """What the rollout's prompts should have said, as far as that can be known.

    A success of the same class shows the route to take. Without one, the expected answer can still
    stand for the last reply, where the app passes that reply on as its output.
    """
    if alike and (lent := alike.lent_to(rollout.case)):
        return lent
    if not rollout.calls or not answer.strip() or any(c.reply.tool_calls for c in rollout.calls):
        return {}
    last = rollout.calls[-1]
    passed_on = last.reply.text.strip().casefold() == rollout.text.strip().casefold()
    usable = passed_on and last.prompts and last.inputs
    return {last.prompts[0]: Demo(last.inputs, answer)} if usable else {}


def _phrase(text: str) -> str:
    """A text's words with a space around each, so that `in` matches only whole words."""
    return f" {' '.join(words(text))} "


# Picking a set.


def typical_set(
    examples: Sequence[WorkedExample], room: DemoRoom, rng: random.Random
) -> list[WorkedExample]:
    """Of each class, the few whose words together come closest to the rest of it."""
    classes = sorted(_by_label(examples), key=len, reverse=True)
    weights = _term_weights(examples)
    ranked = [
        _covering(alike[: tuning.DEMO_CASES_COMPARED], weights, room.count) for alike in classes
    ]
    return _arranged(_filled(ranked, room), rng)


def random_set(
    examples: Sequence[WorkedExample], room: DemoRoom, rng: random.Random
) -> list[WorkedExample]:
    return _arranged(_filled(_by_label(rng.sample(examples, len(examples))), room), rng)


def with_failures(
    current: Sequence[WorkedExample],
    failed: Sequence[WorkedExample],
    room: DemoRoom,
    rng: random.Random,
) -> list[WorkedExample]:
    """The set, with half of each class's failures mixed in and room made for them."""
    halves = [alike[: math.ceil(len(alike) / 2)] for alike in _by_label(failed)]
    size = max(tuning.FEW_ADDED_DEMOS, len(current) // tuning.ADDED_DEMOS_DIVISOR)
    most = DemoRoom(min(room.count, size), room.size / min(2, len(current) or 1))
    added = _filled(sorted(halves, key=len, reverse=True), most)
    kept, troubled = list(current), {each.label for each in added}
    while not room.holds([*kept, *added]):
        sizes = Counter(each.label for each in (*kept, *added))
        kept.remove(max(kept, key=lambda each: (sizes[each.label], each.label not in troubled)))
    for example in added:
        kept.insert(rng.randint(0, len(kept)), example)
    return kept


def fewer(current: Sequence[WorkedExample], size: int) -> list[WorkedExample]:
    """So many of the last, as even among the classes as they can be."""
    kept = _interleaved(_by_label(current[::-1]))[:size]
    return [each for each in current if each in kept]


def _filled(classes: Sequence[Sequence[WorkedExample]], room: DemoRoom) -> list[WorkedExample]:
    chosen: list[WorkedExample] = []
    for example in _interleaved(classes):
        if len(chosen) < room.count and room.holds([*chosen, example]):
            chosen.append(example)
    return chosen


def _arranged(chosen: Sequence[WorkedExample], rng: random.Random) -> list[WorkedExample]:
    """In rows of one per class, each shuffled so that the order suggests no next answer.

    The first choices come last, nearest to the question.
    """
    rows = [[each for each in row if each] for row in zip_longest(*_by_label(chosen))]
    return [each for row in reversed(rows) for each in rng.sample(row, len(row))]


def _by_label(examples: Iterable[WorkedExample]) -> list[list[WorkedExample]]:
    classes = defaultdict(list)
    for example in examples:
        classes[example.label].append(example)
    return list(classes.values())


def _interleaved(groups: Iterable[Sequence[T]]) -> list[T]:
    """The first of each group, then the second of each, and so on."""
    return [item for row in zip_longest(*groups) for item in row if item is not None]


def _term_weights(examples: Sequence[WorkedExample]) -> dict[str, float]:
    """Rare words weigh more, except that a word seen once says little about any other case."""
    counts = Counter(word for each in examples for word in terms(each.case.text))
    return {word: math.log(len(examples) / n) if n > 1 else 1.0 for word, n in counts.items()}


def _covering(
    alike: Sequence[WorkedExample], weights: Mapping[str, float], most: int
) -> list[WorkedExample]:
    """Greedily, each the one that is closest to those which the earlier ones are far from."""
    likeness = _likeness([terms(each.case.text) for each in alike], weights)
    covered, chosen = np.zeros(len(alike)), list[int]()
    for _ in range(min(most, len(alike))):
        gains = np.maximum(likeness - covered, 0).sum(axis=1).round(6)
        gains[chosen] = -1
        chosen.append(best := int(gains.argmax()))
        covered = np.maximum(covered, likeness[best])
        covered[best] = 1
    return [alike[index] for index in chosen]


def _likeness(texts: Sequence[frozenset[str]], weights: Mapping[str, float]) -> NDArray[np.float64]:
    """The cosine of each pair, and zero for a text with itself."""
    shared = sorted(w for w, n in Counter(w for text in texts for w in text).items() if n > 1)
    vectors = np.array([[weights[word] * (word in text) for word in shared] for text in texts])
    vectors /= [[math.hypot(*(weights[word] for word in sorted(text))) or 1.0] for text in texts]
    likeness: NDArray[np.float64] = vectors @ vectors.T
    np.fill_diagonal(likeness, 0)
    return likeness
