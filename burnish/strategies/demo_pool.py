"""Where demos come from: train cases' expected values, and the calls of rollouts that succeeded."""

import math
import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from burnish.core import Candidate, Case, Demo, Prompt, Rollout, as_text, digest
from burnish.evals.base import references
from burnish.strategies.demo_corrections import Success, corrected
from burnish.strategies.demo_sets import Example, Room, in_turns
from burnish.strategies.search import Search

_CHARACTERS = 8000
_CONSIDERED = 1000
_PASS = 0.5
_NEAR_THE_BEST = 0.9  # A judge or a similarity seldom gives full marks.
_WANT_THE_EXPECTED = {"label", "exact", "structured", "similarity"}


def carriers(candidate: Candidate) -> dict[str, Prompt]:
    """The prompts that demos can follow. A tool's description, for one, has no turns."""
    return {name: p for name, p in candidate.prompts.items() if p.role != "tool"}


class Pool:
    """The examples that a leader could be given, and those that it has."""

    def __init__(self, search: Search, leader: Candidate) -> None:
        self.search, self.leader, self._prompts = search, leader, carriers(leader)
        self._has_classes = bool(search.scorecard.labels)
        self._structured = any(each.kind == "structured" for each in search.scorecard.evaluators)

    @cached_property
    def cases(self) -> list[Case]:
        """Train cases with distinct inputs, the classes taking turns, in one order all run long."""
        train = list({digest(case.inputs): case for case in self.search.train}.values())
        random.Random(self.search.settings.seed).shuffle(train)
        classes = defaultdict(list)
        for case in train:
            classes[self._label(case)].append(case)
        return in_turns(classes.values())[:_CONSIDERED]

    @cached_property
    def classes(self) -> int:
        return len({self._label(case) for case in self.cases})

    @cached_property
    def labelled(self) -> list[Example]:
        if not self.search.program.labelled_demos:
            return []
        return [
            self._example(case, dict.fromkeys(self._prompts, Demo(case.inputs, answer)))
            for case in self.cases
            if (answer := self._answer(case)).strip()
        ]

    @cached_property
    def bootstrapped(self) -> list[Example]:
        """From every candidate's best rollouts, the latest candidate's first."""
        known = [self.search.outcomes(each) for each in self.search.candidates.values()][::-1]
        outcomes = [each[case.id] for each in known for case in self.cases if case.id in each]
        best = max((each.grade.value or 0 for each in outcomes), default=0)
        bar = max(_PASS, _NEAR_THE_BEST * best)
        successes = [
            self._example(each.rollout.case, demos)
            for each in outcomes
            if (each.grade.value or 0) >= bar and (demos := self._replay(each.rollout))
        ]
        failures = [each.rollout for each in outcomes if (each.grade.value or 0) < bar]
        return [*successes, *self._corrected(failures, successes)]

    def _corrected(
        self, failures: Sequence[Rollout], successes: Sequence[Example]
    ) -> list[Example]:
        kinds = {each.kind for each in self.search.scorecard.evaluators}
        if self.search.program.kind != "app" or not kinds & _WANT_THE_EXPECTED:
            return []
        lenders = ((each.label, Success(each.case, each.demos)) for each in successes if each.label)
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
    def current(self) -> list[Example]:
        """The leader's demos, as far as they came from here. Any others are the user's own."""
        carried = {
            digest(name, demo): place
            for name, prompt in self._prompts.items()
            for place, demo in enumerate(prompt.demos)
        }
        found: dict[str, tuple[int, Example]] = {}
        for example in (*self.labelled, *self.bootstrapped) if carried else ():
            keys = [digest(*pair) for pair in example.demos.items()]
            if all(key in carried for key in keys):
                found.setdefault(example.case.id, (carried[keys[0]], example))
        return [example for _, example in sorted(found.values(), key=lambda pair: pair[0])]

    def room(self, count: int) -> Room:
        """Room for so many demos, within the user's cap, which replaces the limit on length."""
        if (cap := self.search.settings.demos) is None:
            return Room(count, _CHARACTERS)
        own = max(len(self._own(name)) for name in self._prompts)
        return Room(max(0, min(count, cap - own)), math.inf)

    def usable(self, examples: Sequence[Example]) -> list[Example]:
        """The first for each case, of those that are short enough."""
        room, first = self.room(1), dict[str, Example]()
        for example in examples:
            if room.holds([example]):
                first.setdefault(example.case.id, example)
        return list(first.values())

    def prompts_with(self, examples: Sequence[Example]) -> dict[str, Prompt]:
        def demos(name: str) -> tuple[Demo, ...]:
            return (*self._own(name), *(e.demos[name] for e in examples if name in e.demos))

        return self.leader.replacing(
            *(replace(p, demos=demos(n)) for n, p in self._prompts.items())
        )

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
            if inputs and set(needed) <= set(inputs) and reply.text.strip() and not reply.cut_off:
                demos[name] = Demo(inputs, reply.text)
        return demos

    def _example(self, case: Case, demos: Mapping[str, Demo]) -> Example:
        alone = (replace(self._prompts[name], demos=(demo,)) for name, demo in demos.items())
        size = max(sum(len(turn["content"]) for turn in each.demo_turns()) for each in alone)
        return Example(case, demos, self._label(case), size)

    def _label(self, case: Case) -> str:
        return self._answer(case).strip().casefold() if self._has_classes else ""

    def _answer(self, case: Case) -> str:
        answers = [case.expected] if self._structured else references(case.expected)
        return as_text(answers[0]) if answers else ""
