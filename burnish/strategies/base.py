"""What the graph asks of a strategy, and the view of a run that a strategy gets."""

import asyncio
import math
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from itertools import islice
from operator import attrgetter
from typing import Any, ClassVar

from burnish.core import Candidate, Case, Message, Outcome, Prompt, Reply, digest
from burnish.core.logged import logged, texts_of
from burnish.core.settings import Settings
from burnish.evals.scorecard import Scorecard
from burnish.models.chat import Tariff
from burnish.prompts.copies import CopyCheck
from burnish.prompts.guard import Rejected, guard, guard_text, length_cap
from burnish.prompts.private import PrivateDetails
from burnish.rollouts.faults import Unscored
from burnish.rollouts.program import Program
from burnish.rollouts.runner import Runner, Stragglers
from burnish.store.events import E, Event, RewriteRejected, RoundEnded, ThemesChosen
from burnish.store.history import History, Status
from burnish.strategies import tuning
from burnish.strategies.sizes import demo_tokens, guessed_tokens, prompt_tokens, scale


@dataclass
class Search:
    """A run as a strategy sees it. The test cases are not here, so no strategy can touch them."""

    train: Sequence[Case]
    validation: Sequence[Case]
    program: Program
    scorecard: Scorecard
    settings: Settings
    history: History
    runner: Runner
    stragglers: Stragglers = field(default_factory=Stragglers)
    rewrite_prompt: str = ""  # Asked of the rewriter in place of burnish's own text.
    user_of: Callable[[Case], str] = attrgetter("id")

    @property
    def round(self) -> int:
        """The current round, counted from 1."""
        return len(self.history.events(RoundEnded)) + 1

    @property
    def baseline(self) -> Candidate:
        return next(iter(self.candidates.values()))

    @property
    def candidates(self) -> Mapping[str, Candidate]:
        """Every candidate so far by id, oldest first."""
        return self.history.candidates

    def having(self, status: Status) -> list[Candidate]:
        """The "pending", "accepted" or "rejected" candidates. The baseline is accepted."""
        return self.history.having(status)

    def status(self, candidate: Candidate) -> Status:
        return self.history.statuses[candidate.id]

    def outcomes(self, candidate: Candidate) -> Mapping[str, Outcome]:
        """The candidate's scored rollouts so far, by case id."""
        return self.history.outcomes(candidate)

    @property
    def concurrency(self) -> int:
        return self.runner.meter.slots.size

    @property
    def spent(self) -> int:
        """Calls charged so far, by every role."""
        return self.runner.meter.ledger.calls

    @property
    def calls_per_rollout(self) -> float:
        """The calls that one scored rollout takes, judges included."""
        return self.runner.calls_per_rollout

    @property
    def remaining(self) -> int:
        """About how many more rollouts every cap allows, after the final test's share."""
        return int(self.runner.meter.ledger.affordable() / self.calls_per_rollout)

    def rng(self, *salt: Any) -> random.Random:
        """A generator that gives the same draws if this round is run again."""
        return random.Random(digest(self.settings.seed, self.round, salt))

    async def run(self, candidate: Candidate, cases: Sequence[Case]) -> dict[str, Outcome]:
        """Score a candidate that has been added. Stored rollouts are free.

        The result, by case id, leaves out cases that a fault or the budget left unscored.
        """
        outcomes = await self.runner.run(candidate, cases)
        return {each.rollout.case.id: each for each in outcomes if each.grade.value is not None}

    async def try_out(
        self, prompts: Mapping[str, Prompt], cases: Sequence[Case]
    ) -> dict[str, Outcome]:
        """As `run`, for prompts that are no candidate. Only their calls are stored."""
        outcomes = await self.runner.run_work(partial(self.runner.execute, prompts), cases)
        return {each.rollout.case.id: each for each in outcomes if each.grade.value is not None}

    async def ask(self, messages: Sequence[Message], *, salt: str = "") -> Reply | None:
        """The rewriter's reply, or None after a fault or with no budget.

        The same messages and salt get the stored reply within a round. Raises `faults.Overflow` if
        the messages are too long for the rewriter, and `faults.Refused` if it will not take them.
        """
        try:
            return await self.runner.rewrite(messages, f"{self.round}/{salt}")
        except Unscored:
            return None

    def tokens_left(self, tariff: Tariff | None) -> float:
        """The input tokens that the caps on tokens and on cost still allow, at this price."""
        ledger = self.runner.meter.ledger
        tokens, cost = ledger.budget.tokens, ledger.budget.cost
        price = tariff(1000, 0) / 1000 if tariff else 0.0
        by_cost = (cost - ledger.cost) / price if cost and price else math.inf
        return max(0.0, min(by_cost, tokens - ledger.tokens if tokens else math.inf))

    def tokens(self, candidate: Candidate, name: str) -> float:
        """What one of the candidate's prompts takes, demos included."""
        return prompt_tokens(candidate.prompts[name]) * self._scale(candidate, name)

    def fits(self, candidate: Candidate) -> bool:
        """Whether each of its prompts is within `max_prompt_tokens`."""
        most = self.settings.max_prompt_tokens
        return not most or all(self.tokens(candidate, name) <= most for name in candidate.prompts)

    def token_room(self, prompt: Prompt) -> float:
        """The guessed tokens of demos that this prompt could gain within `max_prompt_tokens`.

        Demos may take more tokens for their bytes than the baseline, as a set that lost can show.
        """
        if not self.settings.max_prompt_tokens:
            return math.inf
        sets = (each for each in self.having("rejected") if each.operator == "demos")
        return self._room(prompt, [each for each in sets if not self.fits(each)])

    def _room(self, prompt: Prompt, oversized: Sequence[Candidate] = ()) -> float:
        measured = (self.baseline, *oversized) if self.candidates else ()
        known = max((self._scale(each, prompt.name) for each in measured), default=1.0)
        most = self.settings.max_prompt_tokens or math.inf
        return tuning.TOKEN_ROOM_SHARE * most / known - prompt_tokens(prompt)

    def _scale(self, candidate: Candidate, name: str) -> float:
        for each in (candidate, self.baseline):
            known = self.outcomes(each)
            run = (known[case.id] for case in self.validation if case.id in known)
            if measured := scale(each, name, islice(run, tuning.SCALE_CASES)):
                return measured
        return 1.0

    def max_length(self, prompt: Prompt) -> int:
        """The most characters that a new text for this prompt may have.

        It may take the room of the demos that the search chose, which `fitted` then leaves out.
        """
        first = (self.baseline.prompts if self.candidates else self.program.prompts)[prompt.name]
        cap = length_cap(first, self.settings.max_length)
        if not self.settings.max_prompt_tokens:
            return cap
        sample = prompt.text + "".join(case.text for case in self.train[: tuning.SCALE_CASES])
        own = tuple(demo for demo in prompt.demos if demo in first.demos)
        room = self._room(replace(prompt, text=" ", demos=own))
        return max(1, min(cap, int(room * len(sample) / guessed_tokens(sample))))

    def fitted(self, prompt: Prompt) -> Prompt:
        """Less as many of the search's demos as its text has left no room for, the first first."""
        excess, kept = -self.token_room(prompt), []
        for demo in prompt.demos:
            if excess > 0 and demo not in self.baseline.prompts[prompt.name].demos:
                excess -= demo_tokens(replace(prompt, demos=(demo,)))
            else:
                kept.append(demo)
        return replace(prompt, demos=tuple(kept))

    async def guard(self, reply: Reply, parent: Prompt, *, asked: str = "") -> Prompt | None:
        """The rewritten prompt, or None if it is broken; the user is told how many were.

        `asked` names the request, so that a reply is counted once though its round is run again.
        """
        try:
            rewritten = guard(reply, parent, self.max_length(parent))
            copies = await asyncio.shield(self._copies)
            return self.fitted(self._impersonal(self._uncopied(rewritten, parent, copies), parent))
        except Rejected as rejected:
            event = RewriteRejected(rejected.kind, str(rejected), reply.starved, self.round, asked)
            if not (asked and event in self.events(RewriteRejected)):
                await self.log(event)
            return None

    def _uncopied(self, rewritten: Prompt, parent: Prompt, copies: CopyCheck) -> Prompt:
        """Less the passages that paste train cases, so that one quotation does not lose a call."""
        if not copies.copied(parent.text, rewritten.text):
            return rewritten
        try:
            text = copies.without_copies(parent.text, rewritten.text)
            return guard_text(text, parent, self.max_length(parent))
        except Rejected:
            raise Rejected("copied a training case") from None

    def _impersonal(self, rewritten: Prompt, parent: Prompt) -> Prompt:
        """Less the passages that hold what belongs to one user of a log."""
        text = self.private.removed(parent.text, rewritten.text) if self.private else rewritten.text
        try:
            same = text == rewritten.text
            return rewritten if same else guard_text(text, parent, self.max_length(parent))
        except Rejected:
            raise Rejected("copied a user's own details") from None

    @cached_property
    def private(self) -> PrivateDetails | None:
        """None unless the cases are from a log."""
        if not any(map(logged, self.train)):
            return None
        named = [detail for each in self.events(ThemesChosen)[-1:] for detail in each.personal]
        return PrivateDetails(((self.user_of(c), texts_of(c)) for c in self.train), named)

    @cached_property
    def _copies(self) -> asyncio.Future[CopyCheck]:
        texts = [case.text for case in self.train[: tuning.COPY_CHECK_CASES]]
        return asyncio.ensure_future(asyncio.to_thread(CopyCheck, texts))

    async def add(self, candidate: Candidate) -> bool:
        """Record a candidate as pending. False, with nothing changed, if it is a repeat."""
        return await self.history.add(candidate, calls=self.spent)

    async def decide(self, candidate: Candidate, accepted: bool, why: str = "") -> None:
        await self.history.decide(candidate, "accepted" if accepted else "rejected", why)

    async def log(self, event: Event) -> None:
        """Store an event for `events` to give back, now or after a resume."""
        await self.history.log(event)

    def events(self, kind: type[E]) -> Sequence[E]:
        return self.history.events(kind)


@dataclass(frozen=True)
class Selection:
    """The leader after a round. `stop` says, in a phrase for the user, why the search is over."""

    best: Candidate
    stop: str | None = None


@dataclass(frozen=True)
class Strategy(ABC):
    """A way of searching, which proposes and selects candidates from the recorded history.

    A strategy's fields are its settings and it has no other state, so a run can be killed
    anywhere. On resume, a round whose candidates were added starts again at `evaluate`.
    """

    name: ClassVar[str]
    ignores: ClassVar[tuple[str, ...]] = ()  # The run's settings that make no difference to it.

    def check(self, prompts: Mapping[str, Prompt], settings: Settings) -> None:  # noqa: B027
        """Raise InputError, before anything is spent, if the settings do not fit these prompts."""

    def minimum_rollouts(self) -> int:
        """The fewest rollouts with which a search is worth starting."""
        return tuning.FEWEST_ROLLOUTS

    def baseline_cases(self, search: Search) -> Sequence[Case]:
        """The cases on which the starting prompts are scored before the first round."""
        least, most = tuning.BASELINE_CASES
        affordable = search.remaining // tuning.BASELINE_DIVISOR
        return search.validation[: max(least, min(most, affordable))]

    @abstractmethod
    async def propose(self, search: Search) -> None:
        """Make this round's candidates, and `search.add` each as soon as it exists."""

    @abstractmethod
    async def evaluate(self, search: Search, candidates: Sequence[Candidate]) -> None:
        """Run the pending candidates and `search.decide` on them. The rest stay pending."""

    @abstractmethod
    async def select(self, search: Search) -> Selection:
        """Name the leader. Stop early enough to leave `choose` what it needs."""

    @abstractmethod
    async def choose(self, search: Search) -> Candidate:
        """The winner, chosen on validation with whatever budget remains."""

    async def after_test(self, search: Search) -> Sequence[Candidate]:
        """Others to score on the test cases, for the report alone, if the budget has room."""
        return ()

    def extra_tests(self) -> int:
        """How many candidates `after_test` will name, so that their share is set aside."""
        return 0

    def spec(self) -> dict[str, Any]:
        return {"name": self.name, **asdict(self)}
