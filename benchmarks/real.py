"""Classification on a real model: burnish beside random demos, GEPA and DSPy.

    python -m benchmarks.real GIVEN.csv UNSEEN.csv --model smollm2:360m \
        --base-url http://127.0.0.1:11434/v1 [--methods burnish random gepa dspy] [--seeds 0 1 2]

Each method learns from the first file within --calls, and is scored on the second by the same
reading of labels.
"""

import argparse
import os
import random
import tempfile
import time
from collections.abc import Sequence
from statistics import fmean

import burnish
from benchmarks import peers
from benchmarks.simulator import print_headings, print_row
from burnish import Case, Demo, Prompt
from burnish.evals import Label
from burnish.models import chat_model

_DEMOS_PER_CLASS = 3


class Contest:
    """Each method gives its macro-F1 on the unseen cases."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.model = options, f"openai:{options.model}"
        self.given, self.unseen = map(burnish.load_cases, (options.given, options.unseen))
        self.labels = sorted({case.expected for case in self.given})
        self.prompt = f"Classify the request. Reply with one of: {', '.join(self.labels)}."

    def burnish(self, seed: int) -> float:
        budget = burnish.Budget(calls=self.options.calls)
        return self._score(
            burnish.optimize(
                self.prompt, self.given, model=self.model, budget=budget, seed=seed, concurrency=1
            )
        )

    def random(self, seed: int) -> float:
        rng = random.Random(seed)
        classes = ([case for case in self.given if case.expected == each] for each in self.labels)
        chosen = [case for cases in classes for case in rng.sample(cases, _DEMOS_PER_CLASS)]
        demos = tuple(Demo(case.inputs, case.expected) for case in rng.sample(chosen, len(chosen)))
        return self._score(Prompt("main", self.prompt, demos=demos))

    def gepa(self, seed: int) -> float:
        def check(case: Case, reply: str) -> bool:
            return self._score_replies([case], [reply]) > 0

        target = chat_model(self.model, max_tokens=16, temperature=0)
        rewriter = chat_model(self.model, max_tokens=512)
        limits = {"calls": self.options.calls, "seed": seed, "workers": 1}
        return self._score(
            peers.gepa_prompt(self.prompt, self.given, check, target, rewriter, **limits)
        )

    def dspy(self, seed: int) -> float:
        where = (self.options.model, self.options.base_url)
        limits = {"calls": self.options.calls, "seed": seed}
        answer = peers.dspy_program(self.prompt, self.given, *where, **limits)
        return self._score_replies(self.unseen, [answer(case.text) for case in self.unseen])

    def _score(self, program: object) -> float:
        model = None if isinstance(program, burnish.Result) else self.model
        return burnish.evaluate(program, self.unseen, model=model, concurrency=1).score or 0.0

    def _score_replies(self, cases: Sequence[Case], replies: Sequence[str]) -> float:
        pairs = zip(cases, replies, strict=True)
        rows = [Case(case.inputs, case.expected, {"reply": reply}) for case, reply in pairs]
        return burnish.evaluate(None, rows, Label(self.labels), predicted="reply").score or 0.0


def main() -> None:
    methods = ["burnish", "random", "gepa", "dspy"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("given")
    parser.add_argument("unseen")
    parser.add_argument("--model", required=True)
    parser.add_argument("--base-url", required=True)
    parser.add_argument("--calls", type=int, default=600)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--methods", nargs="+", choices=methods, default=methods)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as home:
        os.environ |= {"BURNISH_HOME": home, "OPENAI_BASE_URL": options.base_url}
        contest = Contest(options)
        print_headings("Method", "Mean macro-F1", "By seed", "Minutes a seed")
        for method in options.methods:
            started = time.monotonic()
            scores = [getattr(contest, method)(seed) for seed in options.seeds]
            minutes = (time.monotonic() - started) / 60 / len(scores)
            each = ", ".join(f"{score:.3f}" for score in scores)
            print_row(method, f"{fmean(scores):.3f}", each, f"{minutes:.1f}")


if __name__ == "__main__":
    main()
