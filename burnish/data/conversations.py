"""Columns of conversations: which turns are sent, which one is expected, and the system message."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal

from burnish.core.content import SYSTEM, is_conversation
from burnish.core.text import as_text, count, fold, quote, where
from burnish.data.columns import parsed
from burnish.data.table import EXPECTED, Table, is_empty, snake_case
from burnish.data.turns import (
    UNWANTED,
    Turn,
    are_messages,
    is_message,
    last_said,
    strange_speaker,
    text_of,
    turns_of,
)
from burnish.errors import InputError

LAST_TURN, LAST_TOOLS = "last_turn", "last_tools"
# Beside a conversation that has its own answer, these only sort the rows.
_SORTING = {"category", "topic", "tag", "summary"}
_SPEAKER = re.compile(r"[\"'](?:role|from|type)[\"'] ?:")
_OPENS_A_LIST = re.compile(r"\s*\[\s*[{\[]")

Expected = str | Literal[False] | None


def conversation_columns(table: Table) -> list[str]:
    """Those in which most of the lists are lists of messages."""
    names = []
    for name in table.columns:
        lists = _lists(table, name)
        if 2 * sum(map(are_messages, lists)) > len(lists):
            names.append(name)
    return names


def strange_speakers(table: Table, columns: Sequence[str]) -> Iterator[str]:
    """A note on each of these columns that is a conversation but for the names of its roles."""
    for name in columns:
        if role := next(filter(None, map(strange_speaker, _lists(table, name))), None):
            yield (
                f"{quote(name)} has the role {quote(role)}, so it is sent whole, as JSON. To send "
                "turns, name the roles system, user, assistant and tool."
            )


def with_turns(table: Table, column: str) -> Table:
    """The table with this column's conversations in OpenAI's format. A text is one turn."""
    role = "assistant" if snake_case(column) in EXPECTED else "user"
    conversations = []
    for at, cell in enumerate(_decoded(table, column)):
        if is_empty(cell):
            cell = []
        elif isinstance(cell, str) and not _may_be_json(cell):
            cell = [{"role": role, "content": cell}]
        elif not isinstance(cell, list):
            raise InputError(
                f"{table.place(at, column)} is not a list of messages, though it is in the other "
                "rows. Mend it, or remove that row."
            )
        conversations.append(turns_of(cell, table.place(at, column)))
    return table.having({column: conversations})


def _lists(table: Table, column: str) -> list[list[Any]]:
    if not any(isinstance(cell := row[column], list) or _may_be_json(cell) for row in table.rows):
        return []
    return [cell for cell in _decoded(table, column) if isinstance(cell, list) and cell]


def _decoded(table: Table, column: str) -> Iterator[Any]:
    for at, row in enumerate(table.rows):
        cell = row[column]
        cell = parsed(cell, table.place(at, column)) if _may_be_json(cell) else cell
        # A trace of a chat model has its messages in a batch of one.
        is_batch = isinstance(cell, list) and len(cell) == 1 and are_messages(cell[0])
        yield cell[0] if is_batch else cell


def _may_be_json(cell: Any) -> bool:
    return isinstance(cell, str) and bool(_OPENS_A_LIST.match(cell))


def is_history(column: str) -> bool:
    """Whether a column so named has the turns before a question that stands in another."""
    return "history" in snake_case(column)


def answer_column(table: Table, column: str, taken: Sequence[str | None]) -> Expected:
    """LAST_TURN, unless the conversations await their answers or a column has those.

    None leaves it to the usual rules.
    """
    free = [name for name in table.columns if name != column and name not in taken]
    given = (n for n in free if any(not is_empty(row[n]) for row in table.rows))
    if table.outputs or any(snake_case(name) in EXPECTED - _SORTING for name in given):
        return None
    if not are_answered(table, column):
        return None
    only_calls = LAST_TOOLS in table.columns and LAST_TURN not in table.columns
    return LAST_TOOLS if only_calls else LAST_TURN


def are_answered(table: Table, column: str) -> bool:
    """Whether half of the conversations or more end with the assistant's turn."""
    ends = [row[column][-1]["role"] for row in table.rows if row[column]]
    return 2 * ends.count("assistant") >= max(1, len(ends))


def with_last_turn(table: Table, column: str) -> Table:
    """With columns for the text of the assistant's last turn, and for the tools that it calls."""
    answers = [row[column][slice(*_last_answer(row[column]))] for row in table.rows]
    answers = [[turn for turn in turns if UNWANTED not in turn] for turns in answers]
    tools = [
        [call["function"]["name"] for turn in turns for call in turn.get("tool_calls", ())] or None
        for turns in answers
    ]
    new: dict[str, list[Any]] = {LAST_TURN: [*map(_said, answers)], LAST_TOOLS: tools}
    return table.having(
        {name: new[name] for name in [n for n in new if any(new[n])] or [LAST_TURN]}
    )


def has_own_last_turn(table: Table, column: str) -> bool:
    """Whether the answers were cut off and put in a column before, as in exported predictions."""
    own = [name for name in (LAST_TURN, LAST_TOOLS) if name in table.columns]
    if own and are_answered(table, column):
        raise InputError(
            f"{table.name} has a column {quote(own[0])}, which is burnish's name for the end of "
            f"the conversations in {quote(column)}. Rename that column."
        )
    return bool(own)


def _last_answer(turns: Sequence[Turn]) -> tuple[int, int]:
    """Where the assistant's last run of turns starts and ends."""
    end = len(turns)
    while end and turns[end - 1]["role"] != "assistant":
        end -= 1
    start = end
    while start and turns[start - 1]["role"] == "assistant":
        start -= 1
    return (start, end) if end else (len(turns), len(turns))


def _said(turns: Sequence[Turn]) -> str:
    return "\n\n".join(filter(None, (text_of(turn["content"]) for turn in turns)))


def with_text_answers(table: Table, column: str) -> Table:
    """An expected output that is a message, or a conversation, is what the assistant says last."""
    cells, changed = [row[column] for row in table.rows], False
    replies = [*map(_out_of_completion, cells)]
    if any(isinstance(cell, dict) and not _is_reply(cell) for cell in replies):
        return table  # Among objects to extract, one may happen to have the role "assistant".
    if any(turn.get("tool_calls") for cell in replies if is_conversation(cell) for turn in cell):
        return table.noting(
            f"{quote(column)} has tool calls, so it is kept whole, as a trajectory. Score it with "
            "an evaluator of trajectories, or give --expected a column of the answers' text."
        )
    for at, cell in enumerate(replies):
        turns = turns_of([cell], table.place(at, column)) if _is_reply(cell) else cell
        if is_conversation(turns):
            cells[at], changed = _said(turns[slice(*_last_answer(turns))]), True
    if not changed:
        return table
    cells = [None if cell == [] else cell for cell in cells]
    note = f"Read {quote(column)} as the text of the assistant's last message there."
    return table.having({column: cells}).noting(note)


def reply_text(cell: Any, place: str) -> str:
    """A logged reply as text. Where it holds messages, that is the assistant's last words."""
    speaks = isinstance(cell, str) and _SPEAKER.search(cell)
    match _out_of_completion(parsed(cell, place) if speaks else cell):
        case {"messages": messages} | messages if are_messages(messages):
            turns = turns_of(messages, place)
            return _said(turns[slice(*_last_answer(turns))])
        case message if _is_reply(message):
            return _said(turns_of([message], place))
    return as_text(cell)


def _role_of_answer(table: Table) -> tuple[str, str]:
    """What the answers are called, and the flag that names their column."""
    return ("logged reply", "--predicted") if table.is_log else ("expected output", "--expected")


def _out_of_completion(cell: Any) -> Any:
    """The message in a provider's whole response, which is what a trace of it keeps."""
    match cell:
        case {"choices": [{"message": message}]} | [{"message": message}] if _is_reply(message):
            return message
    return cell


def _is_reply(cell: Any) -> bool:
    """An object to extract may have a `type` and a `value` too, so this asks for more."""
    if not isinstance(cell, dict) or not is_message(cell):
        return False
    return cell.get("role") == "assistant" or cell.get("type") in ("ai", "constructor")


def without_answers(table: Table, column: str, expected: str | None, *, whole: bool) -> Table:
    """The conversations, cut before their answers.

    A `whole` one is not itself waiting for a reply, and loses only a turn that is the expected one.
    """
    kept, cut, trailing = [], [], []
    for place, row in zip(table.places, table.rows, strict=True):
        turns = row[column]
        start, end = _last_answer(turns)
        if expected in (LAST_TURN, LAST_TOOLS) and not table.is_cut:
            trailing += [place] * (end < len(turns))
        elif end < len(turns) or (
            whole and not _is_expected(_said(turns[start:]), row.get(expected or ""))
        ):
            start = len(turns)
        cut += [place] * (start < len(turns))
        kept.append([{k: v for k, v in turn.items() if k != UNWANTED} for turn in turns[:start]])
    notes = [*_cutting_notes(table, column, expected, cut, trailing)]
    return replace(table.having({column: kept}).noting(*notes), is_cut=True)


def _is_expected(said: str, expected: Any) -> bool:
    """Whether it has the same words, since punctuation or an order of keys hides no answer."""

    def words(value: Any) -> list[str]:
        return sorted(re.findall(r"\w+", text := fold(as_text(value)))) or [text]

    accepted = [expected, *(expected if isinstance(expected, list) else ())]
    return words(said) in map(words, accepted)


def shown_answers(
    table: Table, inputs: Sequence[str], talk: str | None, expected: str | None
) -> Iterator[str]:
    """Notes on the assistant's turns that the inputs still hold. Expected ones are refused."""
    answer, flag = _role_of_answer(table)
    for name in inputs:
        found = [dict(_answers_in(cell, name)) for cell in _with_messages_decoded(table, name)]
        if not (paths := [path for each in found for path in each]):
            continue
        shown = [
            (place, said)
            for place, row, each in zip(table.places, table.rows, found, strict=True)
            for said in each.values()
            if expected and said and _is_expected(said, row[expected])
        ]
        # An earlier turn may have the same answer by chance, but hardly in every row.
        if len({place for place, _ in shown}) == len(found) and len({s for _, s in shown}) > 1:
            raise InputError(
                f"The assistant's last turn in {quote(paths[0])} is the {answer}, so the "
                "model would be shown the answer. Make that conversation the only input, as in "
                f"--input {paths[0]} {flag} {LAST_TURN}."
            )
        if name != talk and (shown or not expected):
            rows = f" That is the {answer} on {where(table.unit, [p for p, _ in shown])}."
            yield (
                f"{quote(paths[0])} is sent whole, with the assistant's last turn."
                f"{rows if shown else ''} To send it as turns, pass --input {paths[0]} alone."
            )


def _with_messages_decoded(table: Table, column: str) -> Iterator[Any]:
    for at, row in enumerate(table.rows):
        speaks = isinstance(cell := row[column], str) and _SPEAKER.search(cell)
        yield parsed(cell, table.place(at, column)) if speaks else cell


def _answers_in(value: Any, path: str) -> Iterator[tuple[str, str]]:
    """The assistant's last words in each conversation within a value, by its path."""
    if isinstance(value, dict | list) and (said := last_said(value)) is not None:
        yield path, said
    elif isinstance(value, dict | list):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _answers_in(part, f"{path}.{key}")


def _cutting_notes(
    table: Table, column: str, expected: str | None, cut: list[int], trailing: list[int]
) -> Iterator[str]:
    if cut and expected == LAST_TURN:
        yield f"The assistant's last turn in {quote(column)} is the {_role_of_answer(table)[0]}."
    elif cut and expected == LAST_TOOLS:
        yield (
            f"The tools that the assistant calls last in {quote(column)} are the expected output; "
            "score an app's choice with --evaluator tool_selection."
        )
    elif cut:
        yield (
            f"The assistant's last turn in {quote(column)} is not sent, in "
            f"{count(len(cut), 'row')}. To have it read, put {{{column}}} in the prompt."
        )
    if trailing:
        yield f"Left out what follows that turn on {where(table.unit, trailing)}."
    calls = sum(bool(row.get(LAST_TOOLS)) for row in table.rows)
    if expected == LAST_TURN and calls and not table.is_log:
        yield (
            f"That turn calls tools in {count(calls, 'row')}. Only its text is expected; "
            f"--expected {LAST_TOOLS} expects their names instead."
        )


def with_system_apart(table: Table, column: str) -> Table:
    """A system message that every row shares is no data. Others go to the column `system`."""
    own, kept, alone = [], [], list[int]()
    for place, row in zip(table.places, table.rows, strict=True):
        turns = row[column]
        opening = next((at for at, t in enumerate(turns) if t["role"] != "system"), len(turns))
        if turns and opening == len(turns) and not is_history(column) and not row.get(LAST_TURN):
            opening -= 1
            turns, alone = [*turns[:-1], turns[-1] | {"role": "user"}], [*alone, place]
        given = [{"content": row[SYSTEM]}] if row.get(SYSTEM) else []
        own.append(_said([*given, *(t for t in turns[:opening] if [_said([t])] != [_said(given)])]))
        kept.append(turns[opening:])
    table = table.having({column: kept})
    if alone:
        places = where(table.unit, alone)
        table = table.noting(f"With no other turn, the system message on {places} is the user's.")
    texts = {text for text, turns in zip(own, kept, strict=True) if turns or is_history(column)}
    if not any(texts):
        return table
    if len(texts) > 1:
        note = f"The rows' system messages differ, so each is the input {quote(SYSTEM)}."
        return table.having({SYSTEM: own}).noting(note)
    shared = texts.pop()
    note = (
        f"Every row has the system message {quote(shared)}. It is taken out of the cases, and is "
        "the prompt to start from unless you give a prompt or an app."
    )
    return replace(table.having({}, without=[SYSTEM]).noting(note), system=shared)
