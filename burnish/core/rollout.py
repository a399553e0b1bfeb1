"""What happened when a candidate ran on a case, and how it was scored.

Each record takes keys and lone surrogates out of itself as it is made. So whatever reads it, be it
the rewriter, the store or a run that resumes, reads the same.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from statistics import fmean
from typing import Any, NamedTuple, Protocol, Self

from burnish.core.prompt import Case, Message
from burnish.core.text import as_text, cleaned, mended
from burnish.redaction import redact

NO_ROOM = " left no room for it."  # A stored grade has only these words to tell a cap from a fault.


def clean_fields(record: object, *names: str) -> None:
    """Put these fields of a frozen dataclass through `cleaned`."""
    for name in names:
        if value := getattr(record, name):
            object.__setattr__(record, name, cleaned(value))


def snapshot(value: Any, change: Callable[[Any], Any] = lambda leaf: leaf, depth: int = 12) -> Any:
    """A copy of nested dicts and lists, with a change made to whatever else they hold."""
    if depth and type(value) is dict:
        return {key: snapshot(part, change, depth - 1) for key, part in value.items()}
    if depth and type(value) is list:
        return [snapshot(part, change, depth - 1) for part in value]
    return change(value)


@dataclass(frozen=True, slots=True)
class Reply:
    """A model's answer, with `<think>` blocks removed. `latency` leaves out failed requests.

    `refusal` says so where the model declined to answer, or a content filter stopped it.
    """

    text: str
    cut_off: bool = False
    tool_calls: Sequence[Mapping[str, Any]] = ()  # Each has "name" and "args".
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None
    latency: float = 0.0
    refusal: str = ""

    def __post_init__(self) -> None:
        clean_fields(self, "text", "tool_calls", "refusal")

    @property
    def starved(self) -> bool:
        """Whether the cap on its length was used up before it said anything, as by thinking."""
        return self.cut_off and not self.text.strip()


@dataclass(frozen=True, slots=True)
class Call:
    """One model call inside a rollout.

    `prompts` names the prompts that it carried. `messages` leaves out their demos. `inputs` is
    what a `Demo` needs to replay the call.
    """

    node: str
    messages: Sequence[Message]
    reply: Reply
    prompts: Sequence[str] = ()
    inputs: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        clean_fields(self, "messages", "inputs")


@dataclass(frozen=True, slots=True)
class Step:
    """One run in an app's trace: of a graph, a node, a model or a tool, as its `kind` says.

    `parent` is the place of an earlier step, and times are seconds from the rollout's start.
    Evaluators see the app's own objects here, so a step is cleaned only when it is stored.
    """

    name: str
    kind: str
    parent: int | None
    start: float
    end: float
    inputs: Mapping[str, Any]
    outputs: Mapping[str, Any]
    error: str | None = None
    status: str | None = None
    tags: Sequence[str] = ()
    metadata: Mapping[str, Any] = field(default_factory=dict)
    tools: Sequence[Any] = ()  # Those that a model was offered.

    def as_run(self, began: datetime) -> dict[str, Any]:
        """The fields of a run in LangSmith, less its ids."""
        return {
            "name": self.name,
            "run_type": self.kind,
            "start_time": began + timedelta(seconds=self.start),
            "end_time": began + timedelta(seconds=self.end),
            "inputs": dict(self.inputs),
            "outputs": dict(self.outputs),
            "error": self.error,
            "tags": list(self.tags),
            "extra": {"metadata": dict(self.metadata)},
        } | ({"status": self.status} if self.status else {})


@dataclass(frozen=True, slots=True)
class Rollout:
    """One candidate on one case. `output` is text or plain JSON, and None after an `error`.

    Only an app has `steps`, and only while an evaluator or a tracker wants them.
    """

    case: Case
    output: Any
    calls: Sequence[Call] = ()
    error: str | None = None
    steps: Sequence[Step] = ()

    def __post_init__(self) -> None:
        clean_fields(self, "output")
        if self.error:
            object.__setattr__(self, "error", redact(mended(self.error)))

    @property
    def text(self) -> str:
        return as_text(self.output)

    @property
    def latency(self) -> float:
        return sum(call.reply.latency for call in self.calls)


class Footprint(NamedTuple):
    """What the program's own calls took. `cost` is None if any of them has no price."""

    calls: int
    prompt_tokens: int
    tokens: int
    cost: float | None
    latency: float

    @classmethod
    def of(cls, *rollouts: Rollout) -> Self:
        replies = [call.reply for rollout in rollouts for call in rollout.calls]
        costs = [reply.cost for reply in replies if reply.cost is not None]
        return cls(
            len(replies),
            sum(reply.input_tokens for reply in replies),
            sum(reply.input_tokens + reply.output_tokens for reply in replies),
            sum(costs) if len(costs) == len(replies) else None,
            sum(reply.latency for reply in replies),
        )

    @classmethod
    def means(cls, footprints: Sequence[Self]) -> dict[str, float | None]:
        """By field, and empty if there are none."""
        columns = zip(cls._fields, zip(*footprints, strict=True), strict=False)
        return {name: None if None in column else fmean(column) for name, column in columns}


@dataclass(frozen=True, slots=True)
class Score:
    """A value from 0 to 1, or None for unscored, and the reason. `details` is plain JSON."""

    value: float | None
    feedback: str = ""
    details: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "feedback", cleaned(as_text(self.feedback)))
        clean_fields(self, "details")


@dataclass(frozen=True, slots=True)
class Grade:
    """Every evaluator's score for one rollout, by evaluator name, and their weighted mean.

    `calls` is how many model calls the grading took, where that cannot be known beforehand.
    """

    value: float | None
    feedback: str = ""
    parts: Mapping[str, Score] = field(default_factory=dict)
    calls: int | None = None

    def __post_init__(self) -> None:
        clean_fields(self, "feedback")
        if self.value is None:  # Then the feedback is an error, which a note may quote.
            object.__setattr__(self, "feedback", redact(self.feedback))

    @property
    def denied(self) -> bool:
        """Whether it is unscored because the budget had no room for one of its calls."""
        return self.value is None and NO_ROOM in self.feedback


@dataclass(frozen=True, slots=True)
class Outcome:
    """A rollout and its grade."""

    rollout: Rollout
    grade: Grade

    def __post_init__(self) -> None:
        """Feedback may repeat an error. What it quotes from the case or the answer is left."""
        grade = self.grade
        said = {grade.feedback, *(each.feedback for each in grade.parts.values())}
        new = {text: redact(text, self._quotes) for text in said if text}
        if any(old != text for old, text in new.items()):
            parts = {
                name: replace(score, feedback=new.get(score.feedback, score.feedback))
                for name, score in grade.parts.items()
            }
            feedback = new.get(grade.feedback, grade.feedback)
            object.__setattr__(self, "grade", replace(grade, feedback=feedback, parts=parts))

    def _quotes(self, text: str) -> bool:
        return text in as_text([self.rollout.case, self.rollout.output])


class Ask(Protocol):
    """Sends messages to a model inside the budget.

    `model` is a chat model or its name, or None for the role's default. The same messages get the
    same stored answer; a different `salt` asks again. Let whatever this raises pass: the engine
    turns a provider's fault or an exhausted budget into an unscored case.
    """

    async def __call__(
        self, messages: Sequence[Message], *, model: Any = None, salt: str = ""
    ) -> Reply: ...
