"""The request and the reply in a traced run, as LangChain, LangGraph and the SDK leave them."""

from collections.abc import Sequence
from typing import Any

from langsmith.types import Run

from burnish.core.text import quote, quoted
from burnish.data.conversations import reply_text
from burnish.data.logs import is_named_as_reply
from burnish.data.turns import Turn, are_messages, is_message, turns_of
from burnish.errors import InputError

_MESSAGES, _WHOLE = "messages", "outputs"


def request_of(run: Run, place: str) -> dict[str, Any]:
    """The run's inputs. Of a call to a model, just its conversation, and not its parameters."""
    inputs: dict[str, Any] = dict(run.inputs or {})
    if run.run_type == "LLM":
        said = next(filter(None, map(inputs.get, (_MESSAGES, "input", "prompts", "prompt"))), None)
        if turns := _turns(said, place):
            system = filter(None, map(inputs.get, ("system", "instructions")))
            opening = turns_of([{"role": "system", "content": text} for text in system], place)
            return {_MESSAGES: [*opening, *turns]}
    if turns := _turns(inputs.get(_MESSAGES), place):
        # With a checkpointer, a graph is given the new turn alone, and ends with the whole thread.
        thread = _turns((run.outputs or {}).get(_MESSAGES), place)
        end = max((at + 1 for at, turn in enumerate(thread) if turn["role"] == "user"), default=0)
        goes_on = end > len(turns) and thread[end - 1]["content"] == turns[-1]["content"]
        inputs[_MESSAGES] = thread[:end] if goes_on else turns
    return inputs


def _turns(value: Any, place: str) -> list[Turn]:
    """Messages in any form that a graph or a model takes: also just one, as text, or as a batch."""
    is_batch = isinstance(value, list) and len(value) == 1 and are_messages(value[0])
    items = value[0] if is_batch else value
    items = items if isinstance(items, list) and not is_message(items) else [items]
    items = [{"role": "user", "content": each} if isinstance(each, str) else each for each in items]
    return turns_of(items, place) if any(map(is_message, items)) else []


def _answer(value: Any) -> Any:
    """The message in what a model returns, or None for anything else."""
    match value:
        case {"generations": [[first, *_], *_] | [first, *_]} if isinstance(first, dict):
            return first.get("message") or first.get("text")
        case {"choices": [dict(first), *_]}:
            return first.get("message") or first.get("text")
        case {"object": "response", "output": list(items)}:
            return [*filter(is_message, items)] or ""
    return value if isinstance(value, dict) and is_message(value) else None


def reply_field(source: str, runs: Sequence[Run], named: str | None) -> tuple[str, list[str]]:
    """The path of the reply within the outputs, which is empty for all of them; and any note."""
    states = [run for run in runs if _answer(run.outputs) is None]
    # A graph's final state repeats its inputs.
    made = (
        key
        for run in states
        for key, value in (run.outputs or {}).items()
        if value is not None and value != (run.inputs or {}).get(key)
    )
    keys = [*dict.fromkeys(made)]
    if named:
        path = "" if named == _WHOLE else named.removeprefix(f"{_WHOLE}.")
        if all(_at(run.outputs, path) is None for run in runs):
            known = dict.fromkeys(key for run in runs for key in run.outputs or ())
            raise InputError(
                f"The outputs in {source} have no field {quote(path)}. They have {quoted(known)}; "
                "give --predicted one of those."
            )
        return path, []
    if len(keys) < 2:
        return "".join(keys), []
    likely = [key for key in keys if is_named_as_reply(key)] or [*{_MESSAGES} & {*keys}]
    if len(likely) != 1:
        raise InputError(
            f"The outputs in {source} have {quoted(keys)}. Say which is the reply, as in "
            f"--predicted {(likely or keys)[0]}, or --predicted {_WHOLE} for all of them."
        )
    return likely[0], [f"Of the outputs {quoted(keys)}, took {quote(likely[0])} for the reply."]


def _at(value: Any, path: str) -> Any:
    for step in filter(None, path.split(".")):
        value = value.get(step) if isinstance(value, dict) else None
    return value


def reply_in(outputs: Any, field: str, place: str, *, lone: bool = False) -> str:
    """The reply as text. A correction, which has any shape, may keep it under a `lone` key."""
    if (value := _at(outputs, field)) is None:
        value = outputs if lone else _answer(outputs)
    if lone and value is outputs and isinstance(value, dict) and len(value) == 1:
        value = next(iter(value.values()))
    answer = _answer(value)
    return reply_text(value if answer is None else answer, place)
