"""Having two sides answer the same rows, inside one budget."""

import json
import random
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property, partial
from itertools import takewhile
from typing import Any, NamedTuple, NoReturn

from burnish.core import Budget, Case, Grade, Outcome, Rollout, Spend, as_text
from burnish.core.rollout import Footprint
from burnish.core.text import count
from burnish.data.table import is_empty
from burnish.errors import RunError
from burnish.evals.label_reader import LabelReader
from burnish.rollouts.meter import Meter
from burnish.rollouts.program import RolloutContext
from burnish.rollouts.runner import Runner
from burnish.runs.evaluation import EvaluationJob
from burnish.runs.experiment import Experiment
from burnish.runs.run import mark_running, mark_stopped, open_runner
from burnish.store import Store
from burnish.store.events import SidesAnswered
from burnish.store.runs import Calls, RunRecord, Runs
from burnish.strategies.racing import together

_ROWS_PER_SLOT = 2  # In a block, where a cap may end the work.


class _Answered(NamedTuple):
    """One side on one row. With no `grade` it is not scored yet; with no `output` it failed."""

    output: Any
    error: str | None
    grade: Grade | None
    usage: Footprint | None = None

    @property
    def text(self) -> str:
        return f"[No answer: {self.error}]" if self.error else as_text(self.output)

    @property
    def lost(self) -> bool:
        """Whether a fault or a cap left it unscored."""
        return self.grade is not None and self.grade.value is None

    @property
    def unreached(self) -> bool:
        return self.grade is not None and self.grade.denied


@dataclass(frozen=True)
class ComparisonJob:
    """Two sides, and a `referee` that has the cases, the evaluators, the judge and the budget.

    Unless it `scores_all`, only rows with an expected output are scored. `labels` are those that
    the answers are known to choose from.
    """

    referee: Experiment
    sides: Mapping[str, EvaluationJob]
    scores_all: bool
    labels: Sequence[str] = ()

    @property
    def judged(self) -> bool:
        return bool(self.referee.scorecard.calls_per_case)

    @property
    def most_calls(self) -> int:
        """As far as can be told before an app has run."""
        cases, grading = self.referee.cases, self.referee.scorecard.requests_per_case
        answering = sum(each.experiment.program.calls_per_case for each in self.sides.values())
        return round(answering * len(cases) + 2 * grading * sum(map(self._scorable, cases)))

    def check(self) -> None:
        for side in self.sides.values():
            side.check()

    async def run(
        self, store: Store, record: RunRecord, done: Callable[[Spend], None] | None = None
    ) -> SidesAnswered:
        """Answers are stored as they come, so that a second try pays for none of them again."""
        calls, runs = Calls(store, record.id), Runs(store)
        async with runs.claimed(record), AsyncExitStack() as stack:

            async def note_failure(_: object, error: BaseException | None, __: object) -> None:
                if error:
                    await store.do(mark_stopped, runs, record, error)

            await store.do(mark_running, runs, record)
            stack.push_async_exit(note_failure)
            spent, runners = await store.do(calls.spend), list[Runner]()
            for name, side in self.sides.items():
                meter = runners[0].meter if runners else None
                moved = _moved(side.roles.spec(), record.spec["sides"][name]["experiment"])
                opening = self._open(calls, side, spent, meter, moved)
                runners.append(await stack.enter_async_context(opening))
            for runner in runners:
                runner.grades = self._graded_at_once
                runner.on_outcome = lambda: done(runners[0].meter.ledger.spent) if done else None
            return self._summed_up(await self._answer_all(runners))

    def _open(
        self,
        calls: Calls,
        side: EvaluationJob,
        spent: Spend,
        meter: Meter | None,
        moved: Mapping[str, str],
    ) -> AbstractAsyncContextManager[Runner]:
        own, given = side.experiment, self.referee
        parts = (own.program, given.scorecard, side.roles, given.budget or Budget(), given.settings)
        return open_runner(calls, (), *parts, spent, own.remote, given.watch, meter, moved)

    def _scorable(self, case: Case) -> bool:
        return self.scores_all or not is_empty(case.expected)

    def _graded_at_once(self, case: Case) -> bool:
        """A judge's calls are saved for rows on which the sides turn out to disagree."""
        waits = self.judged and not self.referee.scorecard.reads_steps and is_empty(case.expected)
        return self._scorable(case) and not waits

    async def _answer_all(self, runners: Sequence[Runner]) -> dict[int, list[_Answered]]:
        """In random order and in blocks, so that a cap leaves a fair sample of whole rows."""
        meter, cases = runners[0].meter, self.referee.cases
        order = random.Random(self.referee.settings.seed).sample(range(len(cases)), len(cases))
        rows: dict[int, list[_Answered]] = {}
        while (done := len(rows)) < len(order) and not meter.denied:
            rows |= await self._answer(runners, order[done : done + self._block(meter, done)])
        if not meter.denied:  # A second try for what a fault left unscored.
            again = await self._answer(runners, [n for n in rows if any(a.lost for a in rows[n])])
            rows |= {place: pair for place, pair in again.items() if _reached(pair)}
        for side in self.sides.values():
            if not side.experiment.remote:
                side.experiment.program.check_ran([side.cases[n] for n in rows])
        # Any that came through after a denied one are the cheap ones, such as ties under a judge.
        return {n: rows[n] for n in sorted(takewhile(lambda n: _reached(rows[n]), rows))}

    def _block(self, meter: Meter, done: int) -> int:
        """How many rows to begin next: so few that one side cannot use up a cap alone."""
        ledger, rows = meter.ledger, len(self.referee.cases)
        if not (ledger.budget.caps and (self.most_calls or self.referee.scorecard.users_own)):
            return rows
        calls = max(1, self.most_calls / rows, ledger.calls / max(1, done))
        affordable = int(ledger.affordable() / calls)
        return max(1, min(_ROWS_PER_SLOT * meter.slots.size, done, affordable))

    async def _answer(
        self, runners: Sequence[Runner], places: Sequence[int]
    ) -> dict[int, list[_Answered]]:
        pairs = list(zip(runners, self.sides.values(), strict=True))
        sides = await together(*(self._side(runner, side, places) for runner, side in pairs))
        rows = {place: pair for place, *pair in zip(places, *sides, strict=True)}
        late = [
            place
            for place, (a, b) in rows.items()
            if not (a.grade or b.grade)
            and self._scorable(self.referee.cases[place])
            and not self._agree(a, b)
        ]
        cases = self.referee.cases
        made = [Rollout(cases[n], each.output, error=each.error) for n in late for each in rows[n]]
        grades = iter(await runners[0].grade(made))
        for place in late:
            rows[place] = [each._replace(grade=next(grades)) for each in rows[place]]
        return rows

    async def _side(
        self, runner: Runner, side: EvaluationJob, places: Sequence[int]
    ) -> list[_Answered]:
        cases, scorecard = [side.cases[place] for place in places], self.referee.scorecard
        recorded = side.experiment.program.kind == "predicted"
        if recorded and not (scorecard.requests_per_case or scorecard.users_own):
            return [await self._recorded(runner, side, case) for case in cases]
        return await runner.summarize(partial(side.answer, runner), cases, self._kept)

    async def _recorded(self, runner: Runner, side: EvaluationJob, case: Case) -> _Answered:
        """Without the runner, whose task for each row would take most of the time."""
        scorecard = runner.scorecard
        context = RolloutContext(case, runner.meter, runner.endpoints)
        output = await side.experiment.program.run({}, context)
        if not self._scorable(case):
            return _Answered(output, None, None)
        # A bare label's grade does not depend on the row's input.
        bare = len(scorecard.evaluators) == 1 and output in (scorecard.labels or ())
        key = (output, repr(case.expected)) if bare else None
        if not (answered := self._known.get(key)):
            grade = await scorecard.grade(Rollout(case, output), _no_model)
            answered = _Answered(output, None, grade)
        return self._known.setdefault(key, answered) if key else answered

    @cached_property
    def _known(self) -> dict[object, _Answered]:
        return {}

    def _kept(self, outcome: Outcome) -> _Answered:
        rollout = outcome.rollout
        usage = Footprint.of(rollout) if rollout.calls else None
        real = outcome.grade.value is None or self._graded_at_once(rollout.case)
        return _Answered(rollout.output, rollout.error, outcome.grade if real else None, usage)

    @cached_property
    def _reader(self) -> LabelReader | None:
        return LabelReader(self.labels) if self.labels else None

    def _agree(self, a: _Answered, b: _Answered) -> bool:
        """Strictly, since a false tie hides a gain, while a false difference costs only a label."""
        if a.lost or b.lost or a.error or b.error:
            return bool(a.error and b.error)
        first, second = a.text.strip(), b.text.strip()
        if first == second:
            return True
        with suppress(ValueError, ArithmeticError, RecursionError):
            return _canonical(first) == _canonical(second)
        read = [self._reader.read(text)[0] for text in (first, second) if self._reader]
        return bool(read and read[0]) and read[0] == read[1]

    def _summed_up(self, rows: Mapping[int, Sequence[_Answered]]) -> SidesAnswered:
        reasons = Counter(
            each.grade.feedback[:300]
            for pair in rows.values()
            for each in pair
            if each.lost and each.grade
        )
        if all(a.lost or b.lost for a, b in rows.values()):
            why = reasons.most_common(1)[0][0] if reasons else "The budget left no room for one."
            raise RunError(f"No row could be scored for both sides. {why}")
        answers = [each for pair in rows.values() for each in pair if not each.lost]
        if all(each.error or not each.text.strip() for each in answers):
            why = answers[0].error or "Every answer is empty."
            raise RunError(f"Neither side answered any row, so nothing can be compared. {why}")
        scores = [[e.grade.value if e.grade else None for e in pair] for pair in rows.values()]
        ties, waiting, differing = list[int](), list[int](), {}
        for number, ((a, b), pair) in enumerate(zip(rows.values(), scores, strict=True)):
            unscored, agree = not (a.grade or b.grade), self._agree(a, b)
            if unscored:
                (ties if agree else waiting).append(number)
            if not agree or pair[0] != pair[1]:
                differing[str(number)] = [a.text, b.text]
        usage = {
            name: _means([pair[n].usage for pair in rows.values()])
            for n, name in enumerate(self.sides)
        }
        notes = [*self._notes(rows, reasons)]
        return SidesAnswered(list(rows), scores, ties, waiting, differing, usage, notes)

    def _notes(
        self, rows: Mapping[int, Sequence[_Answered]], reasons: Counter[str]
    ) -> Iterator[str]:
        if missed := len(self.referee.cases) - len(rows):
            yield f"The budget did not reach {count(missed, 'row')}; the rest are a random sample."
        for number, name in enumerate(map(str.upper, self.sides)):
            side = [pair[number] for pair in rows.values()]
            if lost := sum(each.lost for each in side):
                yield (
                    f"{name} went unscored on {count(lost, 'row')}, and the interval allows for "
                    f"any score there. The commonest reason: {reasons.most_common(1)[0][0]}"
                )
            errors = Counter(each.error for each in side if each.error)
            for error, _ in errors.most_common(1):
                yield f"{name} failed on {count(errors.total(), 'row')}, most often with: {error}"
            if blank := sum(not (each.lost or each.text.strip()) for each in side):
                yield f"{name}'s answer is empty on {count(blank, 'row')}, and is taken as it is."


async def _no_model(*_: Any, **__: Any) -> NoReturn:
    raise RunError("An evaluator that makes no calls asked for a model.")


def _reached(pair: Sequence[_Answered]) -> bool:
    return not any(each.unreached for each in pair)


def _moved(now: Mapping[str, Any], stored: Mapping[str, Any]) -> dict[str, str]:
    """The address that each of a side's servers had at first, by the one that it has now."""
    pairs = ((model, stored["models"].get(role, {})) for role, model in now["models"].items())
    urls = ((new.get("base_url"), old.get("base_url")) for new, old in pairs)
    return {new: old for new, old in urls if new and old}


def _canonical(text: str) -> str:
    """1.0 is 1, since one gap turns a DataFrame's whole column of integers into floats."""

    def number(written: str) -> int | float:
        whole = Decimal(written) % 1 == 0
        return int(Decimal(written)) if whole else float(written)

    return json.dumps(json.loads(text, parse_float=number), sort_keys=True)


def _means(usages: Sequence[Footprint | None]) -> dict[str, float | None] | None:
    """For one answer. None where the side calls no model."""
    means = Footprint.means([each for each in usages if each])
    return {name: mean for name, mean in means.items() if name != "prompt_tokens"} or None
