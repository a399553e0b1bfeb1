"""What a finished run gives back."""

import html
import os
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Self

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import Runnable

from burnish.core import Prompt, Spend
from burnish.core.prompt import prompts_to_dict
from burnish.core.text import count
from burnish.models import chat_model
from burnish.prompts.bundle import Bundle
from burnish.redaction import redact
from burnish.rollouts.program import Program
from burnish.store import Store, default_home
from burnish.store.reader import RunView
from burnish.store.runs import Runs

VERDICTS = {
    "improved": "The new prompt is better on held-out cases.",
    "no_reliable_gain": "The test does not show that anything beats the starting prompt.",
    "untested": "There is no held-out proof either way.",
}
_MATCHES = {
    "better": "The winner is better than {model}.",
    "as_good": "The winner is as good as {model}, within {margin:g}.",
    "worse": "The winner is worse than {model}.",
    "undecided": "The test does not show that the winner is as good as {model}, within {margin:g}.",
}


def describe_match(match: Mapping[str, Any]) -> tuple[str, str]:
    """The verdict of a result's `match` in a sentence, and its figures."""
    headline = _MATCHES[match["verdict"]].format_map(match)
    if not match["cases"]:
        return headline, "No case was scored for both."
    (low, high), share = match["gain_interval"], match["cost_share"]
    cost = "For its share of the cost, give both models a --price."
    if share is not None:
        amount = f"{100 * share:.2g}% of" if share < 0.995 else f"{share:,.1f} times"
        cost = f"It costs {amount} what the strong model does."
    return headline, (
        f"Its mean score is {match['b']:.3f} against {match['a']:.3f} on "
        f"{count(match['cases'], 'case')}; 95% interval for the difference {low:+.3f} to "
        f"{high:+.3f}. {cost}"
    )


@dataclass(frozen=True)
class TestScores:
    """Both scores on the same held-out cases, and a 95% interval for the gain."""

    __test__ = False  # Or pytest would collect it from a user's imports.

    cases: int
    baseline: float
    best: float
    gain_interval: tuple[float, float]


@dataclass(frozen=True)
class RunningCost:
    """What the starting prompts and the winner take to run, as text for every view of a result.

    Each figure is a list: the start's, then the winner's if they differ. `calls` is
    empty where an answer is one call, and `dollars`, for a thousand, where no price is known.
    """

    cases: str
    calls: list[str]
    tokens: list[str]
    dollars: list[str]

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> Self | None:
        if not (usage := stored.get("usage")):
            return None
        same = usage["baseline"] == usage["best"]
        sides = [usage["best"]] if same else [usage["baseline"], usage["best"]]
        calls, costs = ([side[name] for side in sides] for name in ("calls", "cost"))
        priced = None not in costs and any(costs)
        return cls(
            count(usage["cases"], "test case" if usage["test"] else "case"),
            [f"{each:.3g}" for each in calls] if set(calls) != {1} else [],
            [f"{side['tokens']:,.0f}" for side in sides],
            [describe_dollars(1000 * each) for each in costs] if priced else [],
        )

    @property
    def unit(self) -> str:
        return "answer" if self.calls else "call"

    def __str__(self) -> str:
        parts = [
            (self.calls, "calls"),
            (self.tokens, "tokens"),
            (self.dollars, f"per 1,000 {self.unit}s"),
        ]
        said = ", ".join(f"{' -> '.join(figures)} {name}" for figures, name in parts if figures)
        return f"Per {self.unit}, on {self.cases}: {said}."


class _Prompts(dict[str, Prompt]):
    """A plain dict to its reader, from which `apply` can still tell what each prompt replaces."""

    def __init__(self, bundle: Bundle) -> None:
        super().__init__(bundle.prompts)
        self._bundle = bundle

    @property
    def bundle(self) -> Bundle:
        return replace(self._bundle, prompts=dict(self))


class Result:
    """A finished run. Its `prompts` are the winner's, whatever the verdict.

    `match` is the comparison with a strong model, where one was asked for. `feedback` has the
    themes and the audit of a run on a log.
    """

    def __init__(
        self,
        stored: Mapping[str, Any],
        make_program: Callable[[Mapping[str, Any]], Program],
        model: BaseChatModel | None = None,
    ) -> None:
        self._stored, self._make_program, self._model = stored, make_program, model
        self._home = default_home()
        self.bundle = Bundle.from_dict(stored["bundle"])
        self.name: str = stored["name"]
        self.verdict: str = stored["verdict"]
        self.prompts: Mapping[str, Prompt] = _Prompts(self.bundle)
        self.spent = Spend(**stored["spent"])
        self.notes: list[str] = [*map(redact, stored["notes"])]
        self.references: list[dict[str, Any]] = stored["references"]
        self.match: dict[str, Any] | None = stored.get("match")
        self.feedback: dict[str, Any] | None = stored.get("feedback")
        test = stored["test"]
        self.test: TestScores | None = test and TestScores(
            **test | {"gain_interval": tuple(test["gain_interval"])}
        )

    @cached_property
    def program(self) -> Runnable[Any, Any]:
        """The winner as an ordinary Runnable, on the model that it was measured with."""
        model = self.bundle.models.get("target") if self._model is None else self._model
        target = None if model is None else chat_model(model)
        program = self._make_program(self.bundle.program).restored(self.bundle)
        return program.runnable(self.bundle.prompts, target)

    @property
    def diffs(self) -> dict[str, str]:
        """What changed, for each prompt that did."""
        return self.bundle.diffs()

    @cached_property
    def iterations(self) -> list[dict[str, Any]]:
        """Every candidate with its scores, as `burnish iterations --json` lists them."""
        with Store(self._home, read_only=True) as store:
            return RunView(store, Runs(store).get(self.name)).listing()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the prompts as a small JSON file, for `burnish.apply`."""
        self.bundle.save(path)

    def to_dict(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "verdict": self.verdict,
            "prompts": prompts_to_dict(self.prompts),
            "test": self._stored["test"],
            "spent": asdict(self.spent),
            "usage": self._stored.get("usage"),
            "models": dict(self.bundle.models),
            "references": self.references,
            "notes": self.notes,
        } | {name: self._stored[name] for name in ("match", "feedback") if self._stored.get(name)}

    def figures(self) -> list[str]:
        lines = []
        if test := self.test:
            low, high = test.gain_interval
            lines.append(
                f"Test: {test.baseline:.3f} -> {test.best:.3f} on {test.cases} held-out cases; "
                f"gain {test.best - test.baseline:+.3f}, 95% interval {low:+.3f} to {high:+.3f}."
            )
        lines += [
            f"  {each['name']}: {each['score']:.3f} on {each['cases']} cases, "
            f"{each['calls']:.3g} call{'s' * (each['calls'] != 1)} per answer"
            for each in self.references
        ]
        lines += [
            f"  {each['baseline']:4.0%} -> {each['best']:4.0%}  {each['text']}"
            for each in (self.feedback or {}).get("themes", ())
            if None not in (each["baseline"], each["best"])
        ]
        if usage := RunningCost.of(self._stored):
            lines.append(str(usage))
        if self.match:
            headline, figures = describe_match(self.match)
            lines += [f"Match: {self.match['verdict']}. {headline}", f"  {figures}"]
        return [*lines, f"Spent: {describe_spend(self.spent)}."]

    def __str__(self) -> str:
        headline = f"{self.name}: {self.verdict}. {VERDICTS[self.verdict]}"
        return "\n".join([headline, *self.figures(), *self.notes])

    def __repr__(self) -> str:
        return f"<Result {self.name!r}: {self.verdict}>"

    def _repr_html_(self) -> str:
        headline, *rest = map(html.escape, str(self).splitlines())
        diffs = (
            f"<details open><summary>{html.escape(name)}</summary>"
            f'<pre style="white-space:pre-wrap">{html.escape(diff)}</pre></details>'
            for name, diff in self.diffs.items()
        )
        return f"<p><strong>{headline}</strong><br>{'<br>'.join(rest)}</p>{''.join(diffs)}"


def describe_dollars(amount: float) -> str:
    return f"${amount:.4f}" if amount < 1 else f"${amount:,.2f}"


def describe_spend(spent: Spend) -> str:
    parts = [count(spent.calls, "call"), count(spent.tokens, "token")]
    if spent.cost:
        parts.append(describe_dollars(spent.cost))
    seconds = spent.minutes * 60
    parts.append(f"{seconds:.0f} s" if seconds < 90 else f"{spent.minutes:.1f} min")
    return ", ".join(parts)
