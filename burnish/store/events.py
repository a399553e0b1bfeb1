"""What a run writes down as it goes, to be read after a resume and by every view of the run.

An event's kind and fields are part of the store's format. A field may be added, with a default.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypedDict, TypeVar

from burnish.core import to_json
from burnish.redaction import redact

# In any event, fields of these names explain something, and so may quote an error.
_PROSE = {"why", "detail", "stop", "error", "reason", "note"}


@dataclass(frozen=True)
class Event:
    """One thing that happened. Its fields are plain JSON, and `kind` is its name in the store."""

    kind: ClassVar[str]

    @classmethod
    def from_json(cls, body: str) -> Self:
        return cls(**json.loads(body))

    def to_json(self) -> str:
        prose = {n: redact(v) for n, v in vars(self).items() if n in _PROSE and isinstance(v, str)}
        return to_json(vars(self) | prose)


E = TypeVar("E", bound=Event)


@dataclass(frozen=True)
class Reviewed(Event):
    """The checks and the estimate, kept so that they can be shown without importing any code."""

    kind = "reviewed"
    lines: Mapping[str, str]
    estimate: Mapping[str, float | None]
    warnings: Sequence[str]
    prompts: Mapping[str, str]


# The steps of the graph.


@dataclass(frozen=True)
class Discovered(Event):
    """The program's own prompts, and whatever else it needs to find them again."""

    kind = "discovered"
    prompts: Mapping[str, Any]
    bindings: Any


@dataclass(frozen=True)
class Drafted(Event):
    """The user gave no prompt, so this one was written from the train cases."""

    kind = "drafted"
    text: str


@dataclass(frozen=True)
class RoomToThink(Event):
    """The target thinks before it answers, so the cap on its replies was raised."""

    kind = "room_to_think"
    tokens: int


@dataclass(frozen=True)
class ParameterRefused(Event):
    """An endpoint refused one of burnish's defaults, and is sent to with this remedy."""

    kind = "parameter_refused"
    endpoint: str
    remedy: str


class Theme(TypedDict):
    """Something that a log's users want. Its counts are None where they are not known."""

    text: str
    users: int | None
    rows: int | None
    examples: list[str]


@dataclass(frozen=True)
class ThemesChosen(Event):
    """The judge's rubric, from so many train `rows`, and the personal details found in them."""

    kind = "themes"
    themes: Sequence[Theme]
    rows: int = 0
    personal: Sequence[str] = ()


@dataclass(frozen=True)
class JudgeAudited(Event):
    """The judge against so many recorded ratings. Where those are too few, it has no figure."""

    kind = "judge_audited"
    liked: int
    disliked: int
    agreement: float | None = None
    passed: bool = True


@dataclass(frozen=True)
class HeldOut(Event):
    """How many of the test cases the budget affords."""

    kind = "test_size"
    cases: int


@dataclass(frozen=True)
class BaselineScored(Event):
    """The starting prompts have been scored, with so many calls spent."""

    kind = "baseline"
    calls: int


@dataclass(frozen=True)
class RoundEnded(Event):
    """The leader after a round, with its `score` on so many validation `cases`.

    `calls` and `candidates` are the run's totals. `stop` says why this round was the last.
    """

    kind = "round"
    number: int
    best: str
    calls: int = 0
    score: float | None = None
    cases: int = 0
    candidates: int = 1
    stop: str | None = None


@dataclass(frozen=True)
class WinnerChosen(Event):
    """The candidate that goes to the test. Nothing after this can change it."""

    kind = "winner"
    id: str


@dataclass(frozen=True)
class LeftUnscored(Event):
    """The commonest reason why test cases went unscored.

    `unreached` has the ids of those that the budget left no room for, on either side.
    """

    kind = "test_unscored"
    reason: str
    unreached: Sequence[str] = ()


@dataclass(frozen=True)
class ReferencesScored(Event):
    """The test scores and usage of simpler ways to answer, each with a "name"."""

    kind = "references"
    scores: Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class Matched(Event):
    """The winner against the strong model, as the result's "match" has it, and any caveats."""

    kind = "match"
    figures: Mapping[str, Any]
    notes: Sequence[str] = ()


@dataclass(frozen=True)
class RunStopped(Event):
    """Why a run ended before its result. It is taken out when the run goes on."""

    kind = "stopped"
    reason: str


# Every strategy.


@dataclass(frozen=True)
class RewriteRejected(Event):
    """A rewrite that never ran. `why` is a short phrase, by which these are counted.

    It is `starved` if thinking used up the reply. `asked` names the request that it answered.
    """

    kind = "rejected"
    why: str
    detail: str = ""
    starved: bool = False
    round: int = 0
    asked: str = ""


@dataclass(frozen=True)
class CasesDoubted(Event):
    """The ids of train cases that look mislabelled, and so are not learned from."""

    kind = "doubted"
    cases: Sequence[str]


# The strategies that climb: auto, reflect and demos.


@dataclass(frozen=True)
class RoundPlanned(Event):
    """The operator that has this round, its rollouts, and the calls spent before it."""

    kind = "turn"
    round: int
    operator: str
    rollouts: int
    spent: int


@dataclass(frozen=True)
class LeadTaken(Event):
    """A candidate became the leader, by this estimated gain."""

    kind = "lead"
    candidate: str
    round: int
    gain: float


@dataclass(frozen=True)
class OpeningRaced(Event):
    """The ids of the opening's candidates that passed its screening."""

    kind = "opening"
    candidates: Sequence[str]


@dataclass(frozen=True)
class FailuresShown(Event):
    """The ids of the cases that a round showed to the rewriter."""

    kind = "shown"
    cases: Sequence[str]


@dataclass(frozen=True)
class Blamed(Event):
    """The prompt that was picked for one of a round's rewrites, which `salt` tells apart."""

    kind = "blamed"
    prompt: str
    round: int
    salt: str


@dataclass(frozen=True)
class DemosOverflowed(Event):
    """A set of demos was too long for the target, so none may take more than these tokens."""

    kind = "demo room"
    tokens: float


@dataclass(frozen=True)
class DemosExhausted(Event):
    """There is no other set of demos to try on this leader."""

    kind = "no demos"
    leader: str


# The strategies that evolve: ga and de.


@dataclass(frozen=True)
class EvolutionSized(Event):
    """The size of an evolution, as it was fitted to the budget.

    `cases` is how many train cases measure fitness. `rewriting` is the cost of writing one child,
    in rollouts.
    """

    kind = "evolution"
    population: int
    generations: int
    cases: int
    rewriting: float
    full_scoring: bool


class Fitness(TypedDict):
    """A candidate's score on the number of train cases that it has run."""

    id: str
    fitness: float
    cases: int


@dataclass(frozen=True)
class GenerationSettled(Event):
    """The population that a generation leaves, best first."""

    kind = "generation"
    number: int
    members: Sequence[Fitness]


# Comparisons.


@dataclass(frozen=True)
class SidesAnswered(Event):
    """Both sides' scores on each row that the budget reached. `places` are those rows' cases.

    The other fields name a row by its place among these. One with no score is among the `ties`, is
    `waiting` for a label, or went unscored. `differing` holds both answers where they differ.
    """

    kind = "sides_answered"
    places: Sequence[int]
    scores: Sequence[Sequence[float | None]]
    ties: Sequence[int]
    waiting: Sequence[int]
    differing: Mapping[str, Sequence[str]]
    usage: Mapping[str, Mapping[str, float | None] | None]
    notes: Sequence[str]


@dataclass(frozen=True)
class RowLabelled(Event):
    """`better` is a, b, equal or skipped. An empty one takes the row's label back."""

    kind = "row_labelled"
    row: int
    better: str


# After a run.


@dataclass(frozen=True)
class RowCorrected(Event):
    """The expected output that a case is to have in the next run. None takes that back."""

    kind = "row_corrected"
    case: str
    expected: Any


# Trackers.


@dataclass(frozen=True)
class Mirrored(Event):
    """One step in sending a run to the destination `to`.

    A batch is written down with its time `at` and its rollouts' `keys`, and ticked off with that
    time as `sent`. The last event is `finished`.
    """

    kind = "tracking"
    to: str
    at: str = ""
    keys: Sequence[Sequence[str]] = ()
    sent: str = ""
    finished: bool = False

    def to_json(self) -> str:
        """Only the fields that are set, since the format tells the steps apart by their keys."""
        return to_json({name: value for name, value in vars(self).items() if value})
