"""Demos from an app's failures, which a small model has far more of than successes."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from burnish.core import Case, Demo, Prompt, Rollout, as_text

Demos = Mapping[str, Demo]


@dataclass(frozen=True)
class Success:
    """A case that went right, and each prompt's part in that."""

    case: Case
    demos: Demos

    def made_choices(self, prompts: Mapping[str, Prompt]) -> bool:
        """Whether each reply is the answer, or an option that its prompt names.

        Any other reply is about its own case, or was nonsense that the app happened to survive.
        """
        answer = _words(as_text(self.case.expected))
        return all(
            (said := _words(demo.output)) == answer or said in _words(prompts[name].text)
            for name, demo in self.demos.items()
        )

    def lent_to(self, case: Case) -> Demos:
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


def corrected(rollout: Rollout, answer: str, alike: Success | None) -> Demos:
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


def _words(text: str) -> str:
    words = re.findall(r"\w+", text.casefold())
    return f" {' '.join(words)} "
