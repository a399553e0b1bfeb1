"""A log as cases: each row has a request, its reply, and perhaps the user's feedback."""

import re
import shlex
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from statistics import median
from typing import Any, Literal

from burnish.core import Case
from burnish.core.logged import COLUMN, Logged
from burnish.core.prompt import variables_in
from burnish.core.text import as_text, count, digest, fold, one_line, quote, quoted, series, where
from burnish.data.cases import Cases, cases_from
from burnish.data.columns import no_such_column, parsed, unknown_variables
from burnish.data.conversations import (
    LAST_TURN,
    are_answered,
    conversation_columns,
    is_history,
    reply_text,
    with_turns,
)
from burnish.data.groups import FEWEST_GROUPS, group_in, group_name
from burnish.data.nested import keys_in, opened
from burnish.data.ratings import read_ratings
from burnish.data.table import INPUTS, Table, are_short, input_key, is_empty, snake_case
from burnish.errors import InputError

_REPLY = r"(reply|response|answer|output|completion)"
# The usual names of a log's columns, as `snake_case` spells them.
_USUAL = {
    "predicted": re.compile(rf"(.*_)?({_REPLY}s?|assistant|bot|predicted|prediction)"),
    "rating": re.compile(r"(.*_)?(rating|thumbs?|stars|vote|liked|score)"),
    "comment": re.compile(r"(.*_)?(comments?|remarks?|feedback)(_text)?"),
    "expected": re.compile(
        rf"(user_|human_)?correction|corrected(_text)?|(corrected|edited|correct)_{_REPLY}"
        rf"|expected(_{_REPLY})?|ground_truth"
    ),
}
_PERSON = re.compile(r"(.*_)?(user|customer|account|visitor)(?P<key>_?(id|uuid|name|email))?")
_THREAD = re.compile(r"(.*_)?(thread|session|conversation|conv|chat)(?P<key>_?(id|uuid|key))?")
_LONGEST_NAME = 3  # In words. A column called `user` may hold what the user said instead.
_FILLERS = {"-", "n/a", "nan", "null"}
_METADATA = "metadata"

_ROWS_FOR_ANYONE = 5
_TIMES_THE_MEDIAN = 3


@dataclass(frozen=True)
class LogColumns:
    """What a log's columns are for, by the names of the flags. `expected` has the corrections.

    `liked` and `disliked` are the ratings that mean so. A `group` of False asks for none.
    """

    predicted: str | None = None
    rating: str | None = None
    comment: str | None = None
    expected: str | Literal[False] | None = None
    group: str | Literal[False] | None = None
    split: str | None = None
    liked: Sequence[Any] = ()
    disliked: Sequence[Any] = ()

    def named(self, *roles: str) -> dict[str, str]:
        """The columns that these roles have; by default those of the reply and its feedback."""
        return {role: name for role in roles or _USUAL if (name := getattr(self, role))}


class Log(Cases):
    """Cases that each have a `Logged`. `columns` are those that were read, as they were found."""

    columns: LogColumns


def log_from(
    table: Table, columns: LogColumns, *, inputs: Sequence[str] = (), prompt: str = ""
) -> Log:
    """A case for each row that has feedback, and for a sample of the others."""
    roles: dict[str, Any] = dict.fromkeys(_USUAL) | table.roles if table.roles else {}
    if columns.expected is False:
        roles["expected"] = False
    columns = replace(columns, **roles)
    table, columns, inputs = _opened(replace(table, is_log=True), columns, inputs, prompt)
    shown = [*inputs, *variables_in(prompt, table.columns)]
    table, columns = _with_correction(table, columns, shown)
    columns = replace(columns, predicted=_reply_column(table, columns, shown))
    _check_roles(table, columns, shown)
    table, columns, origins = _with_group(table, columns, shown)
    texts = columns.named("predicted", "expected").values()
    table = table.having({name: _texts(table, name) for name in texts if name in table.columns})
    aside = [*columns.named("rating", "comment", "expected", "group", "split").values(), *origins]
    unread = _unread(table, columns, shown)
    read = cases_from(
        table,
        inputs=inputs,
        expected=columns.predicted,
        prompt=prompt,
        aside=[*aside, *unread.values(), *[COLUMN] * (COLUMN in table.columns)],
        unlabelled=True,
    )
    assert read.table is not None
    notes = [*read.notes]
    notes += [
        f"{quote(name)} is not read; {_flag(role, name)} would." for role, name in unread.items()
    ]
    rows = _logged_rows(read, read.table, columns, notes)
    if not any(row.logged.has_feedback for row in rows):
        raise _no_feedback(table, columns)
    rows = _without_rejected(rows, read.table, notes)
    rows = _sampled(_capped(rows, columns.group or None, notes), notes)
    log = Log(
        (row.case for row in rows),
        input_columns=read.input_columns,
        expected_column=columns.expected or None,
        notes=notes,
        skipped=sorted({*range(len(table.rows))} - {row.index for row in rows}),
        source=read.source,
        table=read.table,
    )
    log.columns = columns
    return log


def _flag(role: str, name: str) -> str:
    return f"--{role} {shlex.quote(name)}"


def _opened(
    table: Table, columns: LogColumns, inputs: Sequence[str], prompt: str
) -> tuple[Table, LogColumns, list[str]]:
    """With a column for each dotted path, and the names that those columns have."""
    named = columns.named(*_USUAL, "group", "split")
    in_prompt = [*variables_in(prompt, table.columns), *unknown_variables(table, prompt)]
    table, made = opened(table, [*inputs, *named.values()], in_prompt)
    found: dict[str, Any] = {role: made.get(name, name) for role, name in named.items()}
    for role, name in found.items():
        if name not in table.columns and (role, name) != ("predicted", LAST_TURN):
            raise no_such_column(table, name, f"--{role}")
    return table, replace(columns, **found), [made.get(name, name) for name in inputs]


def _usual(table: Table, role: str, columns: LogColumns, shown: Sequence[str]) -> list[str]:
    """The columns with no other use that are named as those of this role usually are."""
    taken = {*shown, *table.inputs, *columns.named(*_USUAL, "group", "split").values()}
    names = (name for name in table.columns if _USUAL[role].fullmatch(snake_case(name)))
    return [name for name in names if name not in taken and _filled(table, name)]


def _filled(table: Table, name: str) -> list[Any]:
    return [row[name] for row in table.rows if not is_empty(row[name])]


def _unread(table: Table, columns: LogColumns, shown: Sequence[str]) -> dict[str, str]:
    """Columns that look like feedback, for which no flag was given."""
    roles = (role for role in ("rating", "comment") if not getattr(columns, role))
    return {role: names[0] for role in roles if (names := _usual(table, role, columns, shown))}


def _with_correction(
    table: Table, columns: LogColumns, shown: Sequence[str]
) -> tuple[Table, LogColumns]:
    if columns.expected is not None:
        return table, columns
    marks = {"true", "false", "yes", "no", "1", "0"}  # These only say that there was a correction.
    names = _usual(table, "expected", columns, shown)
    names = [name for name in names if not marks.issuperset(map(fold, _filled(table, name)))]
    if len(names) > 1:
        raise InputError(
            f"In {table.name}, {quoted(names)} could each have the corrected replies. Say which, "
            f"as in {_flag('expected', names[0])}, or pass --expected none."
        )
    if not names:
        return table, columns
    note = f"Took {quote(names[0])} for corrected replies; --expected none leaves it out."
    return table.noting(note), replace(columns, expected=names[0])


def _reply_column(table: Table, columns: LogColumns, shown: Sequence[str]) -> str:
    """The one that was named, or else the end of the conversations."""
    reply, feedback = columns.predicted, columns.named("rating", "comment", "expected").values()
    talks = [n for n in conversation_columns(table) if not is_history(n) and n not in feedback]
    talks = [name for name in talks if name in shown] or talks
    if reply and reply != LAST_TURN:
        asked = shown or table.inputs or [n for n in table.columns if snake_case(n) in INPUTS]
        is_the_end = len(talks) == 1 and (
            reply.startswith(f"{talks[0]}.-1") or (reply == talks[0] and {*asked} <= {reply})
        )
        if not is_the_end:
            return reply
    if LAST_TURN in table.columns or (
        len(talks) == 1 and are_answered(with_turns(table, talks[0]), talks[0])
    ):
        return LAST_TURN
    likely = [*_usual(table, "predicted", columns, shown), "COLUMN"][0]
    raise InputError(
        f"Feedback is about a reply, and it is not clear where {table.name} has those. Its columns "
        f"are {quoted(table.columns)}; name one, as in {_flag('predicted', likely)}."
    )


def _check_roles(table: Table, columns: LogColumns, shown: Sequence[str]) -> None:
    named = columns.named(*_USUAL, "group", "split")
    for role, name in columns.named().items():
        if other := next((r for r in named if r != role and named[r] == name), None):
            raise InputError(
                f"{quote(name)} is given to both --{role} and --{other}; give each its own column."
            )
        if holder := next((n for n in shown if f"{name}.".startswith(f"{n}.")), None):
            raise InputError(
                f"{quote(name)} is the log's --{role} column, so the model must not be shown it. "
                f"Take {quote(holder)} out of the prompt and --input."
            )
    if (columns.liked or columns.disliked) and not columns.rating:
        raise InputError("--liked and --disliked name values of the ratings; add --rating COLUMN.")
    if not columns.named("rating", "comment", "expected"):
        likely = [_flag(*each) for each in _unread(table, columns, shown).items()]
        raise InputError(
            f"A log needs feedback on its replies. {table.name} has {quoted(table.columns)}; name "
            "ratings with --rating, comments with --comment or corrected replies with --expected"
            f"{', as in ' * bool(likely)}{' '.join(likely)}."
        )


def _no_feedback(table: Table, columns: LogColumns) -> InputError:
    names = quoted(columns.named("rating", "comment", "expected").values())
    return InputError(
        f"No row of {table.name} has feedback in {names}: a like, a dislike, a comment or a "
        "correction that differs from the reply. Check those columns, or collect feedback first."
    )


def _texts(table: Table, name: str) -> list[str]:
    return [reply_text(row[name], table.place(at, name)) for at, row in enumerate(table.rows)]


def _with_group(
    table: Table, columns: LogColumns, shown: Sequence[str]
) -> tuple[Table, LogColumns, list[str]]:
    """Also gives every column that names a user or a thread, since none of those is an input."""
    paths = [f"{_METADATA}.{key}" for key in keys_in(table, _METADATA)]
    wide, _ = opened(table, (), [path for path in paths if is_origin(path)])
    free = [name for name in wide.columns if name not in columns.named().values()]
    people, threads = (
        [name for name in free if _names_origins(wide, name, pattern, shown)]
        for pattern in (_PERSON, _THREAD)
    )
    origins = [*people, *threads]
    if columns.group is not None:
        return table, columns, [name for name in origins if name in table.columns]
    for names in [[person, *threads[:1]] for person in people] + [[each] for each in threads]:
        cells, names = _origins(wide, names)
        sizes = len({*cells} - {""}) + cells.count("")
        if sizes == len(cells):
            return wide, columns, origins  # Every row is a group of its own already.
        if sizes >= FEWEST_GROUPS:
            group = " or ".join(names)
            note = (
                f"Grouped the rows by {quote(group)}, so that each group stays on one side of the "
                "split and counts once. --group names another column, or none."
            )
            wide = wide if group in wide.columns else wide.having({group: cells})
            return wide.noting(note), replace(columns, group=group), origins
    cause = "No column names the user or the thread"
    if origins:
        cause = f"There are too few values of {quoted(origins)} to split the rows by"
    note = f"{cause}, so one person's feedback may outvote the rest. --group names such a column."
    return wide.noting(note), columns, origins


def is_named_as_reply(name: str) -> bool:
    return bool(_USUAL["predicted"].fullmatch(snake_case(name)))


def is_origin(name: str) -> bool:
    """Whether a column so named may say which user or thread a row is from."""
    return any(pattern.fullmatch(snake_case(name)) for pattern in (_PERSON, _THREAD))


def _names_origins(table: Table, name: str, pattern: re.Pattern[str], shown: Sequence[str]) -> bool:
    found = pattern.fullmatch(snake_case(name))
    if not found or not (values := _filled(table, name)):
        return False
    if found["key"]:
        return True
    is_plain = not found[1] or name.startswith(f"{_METADATA}.")  # And not `is_new_user`.
    if not is_plain or name in shown or not are_short(values):
        return False
    return max(len(as_text(value).split()) for value in values) <= _LONGEST_NAME


def _origins(table: Table, names: list[str]) -> tuple[list[str], list[str]]:
    """Each row's user, and its thread's where it has none; and the columns that this took."""
    first, last = ([group_name(row[name]) for row in table.rows] for name in (names[0], names[-1]))
    pairs = [*zip(first, last, strict=True)]
    owners = {thread: user for user, thread in sorted(pairs) if user and thread}
    cells = [
        user or (thread and owners.get(thread, f"{names[-1]} {thread}")) for user, thread in pairs
    ]
    return cells, names[:1] if cells == first else names


@dataclass(frozen=True)
class _LogRow:
    """A row on its way to becoming a case. `index` is its place in the table."""

    index: int
    read: Case
    logged: Logged
    expected: str | None

    @property
    def case(self) -> Case:
        extra = {**self.read.extra, COLUMN: asdict(self.logged)}
        return Case(self.read.inputs, self.expected, extra)


def _logged_rows(read: Cases, table: Table, columns: LogColumns, notes: list[str]) -> list[_LogRow]:
    ratings: Sequence[bool | None] = [None] * len(table.rows)
    if columns.rating:
        ratings, note = read_ratings(table, columns.rating, columns.liked, columns.disliked)
        notes.append(note)
    rows, repeated, unanswered = [], [], []
    indexes = sorted({*range(len(table.rows))} - {*read.skipped})
    for index, case in zip(indexes, read, strict=True):
        reply = as_text(case.expected)
        comment, correction = (
            _written(table.rows[index], name) for name in (columns.comment, columns.expected)
        )
        if correction and _wording(correction) == _wording(reply):
            repeated.append(table.places[index])
            correction = ""
        unanswered += [table.places[index]] * (not reply.strip())
        liked = ratings[index] if reply.strip() else None
        case = Case(case.inputs, None, {**case.extra, f"{columns.predicted}": reply})
        logged = Logged(reply, liked, comment, bool(correction))
        rows.append(_LogRow(index, case, logged, correction or (reply if liked else None)))
    if len(unanswered) == len(rows):
        raise InputError(
            f"No row of {table.name} has a reply in {quote(columns.predicted)}. Give --predicted "
            "the column that has them."
        )
    if unanswered:
        notes.append(f"There is no reply, and so no rating, on {where(table.unit, unanswered)}.")
    if repeated:
        notes.append(f"Left out the correction on {where(table.unit, repeated)}: it is the reply.")
    return rows


def _written(row: dict[str, Any], column: str | Literal[False] | None) -> str:
    text = as_text(row[column]).strip() if column else ""
    return "" if text.lower() in _FILLERS else text


def _wording(text: str) -> str:
    """Equal for replies that differ only in spaces. Capitals and line breaks can be corrected."""
    if not isinstance(value := parsed(text, "A reply"), str):
        return digest(value)
    return "\n".join(map(one_line, unicodedata.normalize("NFC", text).strip().splitlines()))


def _without_rejected(rows: list[_LogRow], table: Table, notes: list[str]) -> list[_LogRow]:
    """No row expects what another row with the same input rejected. Its rating still stands."""
    rejected = {
        (input_key(row.read), _wording(row.logged.reply))
        for row in rows
        if row.logged.liked is False or (row.logged.corrected and not row.logged.liked)
    }
    kept, disputed = [], []
    for row in rows:
        if row.expected and (input_key(row.read), _wording(row.expected)) in rejected:
            disputed.append(table.places[row.index])
            # A correction that cannot be used still tells against the reply.
            logged = replace(row.logged, liked=bool(row.logged.liked), corrected=False)
            row = replace(row, logged=logged, expected=None)
        kept.append(row)
    if disputed:
        notes.append(
            f"What is approved on {where(table.unit, disputed)} is rejected in another row with "
            "the same input, so it is no expected output."
        )
    return kept


def _drawn(rows: Sequence[_LogRow], most: int) -> list[_LogRow]:
    """A sample that depends on the rows' content alone, and takes those with feedback first."""
    if len(rows) <= most:
        return [*rows]
    return sorted(rows, key=lambda row: (not row.logged.has_feedback, row.case.id))[:most]


def _capped(rows: list[_LogRow], column: str | None, notes: list[str]) -> list[_LogRow]:
    """Feedback has a cap of its own, since most users ask far more often than they comment."""
    if column is None:
        return rows
    heard = _within_cap([row for row in rows if row.logged.has_feedback], column)
    kept = _within_cap([*heard, *(row for row in rows if not row.logged.has_feedback)], column)
    before, after = (Counter(group_in(row.read, column) for row in each) for each in (rows, kept))
    if cut := [name for name, _ in before.most_common() if after[name] < before[name]]:
        shares = (f"{after[name]:,} of {before[name]:,} for {quote(name)}" for name in cut)
        notes.append(
            f"So that no one outvotes the rest, left out {count(len(rows) - len(kept), 'row')} of "
            f"the largest groups, and kept {series(shares, 3)}."
        )
    return kept


def _within_cap(rows: Sequence[_LogRow], column: str) -> list[_LogRow]:
    groups: defaultdict[str | int, list[_LogRow]] = defaultdict(list)
    for row in rows:
        groups[group_in(row.read, column) or row.index].append(row)
    cap = max(_ROWS_FOR_ANYONE, int(_TIMES_THE_MEDIAN * median(map(len, groups.values()))))
    return [row for group in groups.values() for row in _drawn(group, cap)]


def _sampled(rows: list[_LogRow], notes: list[str]) -> list[_LogRow]:
    heard = sum(row.logged.has_feedback for row in rows)
    kept, plain = _drawn(rows, 2 * heard), len(rows) - heard
    if plain > heard:
        notes.append(
            f"Of {plain:,} rows with no feedback, kept a sample of {heard:,} as plain requests: as "
            "many as have feedback."
        )
    elif plain:
        notes.append(f"Kept {count(plain, 'row')} with no feedback, as plain requests.")
    return sorted(kept, key=lambda row: row.index)
