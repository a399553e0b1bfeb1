"""A log's themes: what several of its users want, gathered from the train rows by the rewriter."""

import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, zip_longest

from burnish.core import Case, Reply, as_text
from burnish.core.logged import Logged, are_several, logged, texts_of, voice_of
from burnish.core.text import clipped, count, excerpt, fold, one_line, quoted, tagged
from burnish.errors import RunError
from burnish.prompts.library import own_prompt
from burnish.prompts.private import PrivateDetails
from burnish.rollouts.faults import Overflow, Refused, Unscored
from burnish.runs.run import Run
from burnish.store.events import Theme, ThemesChosen
from burnish.strategies import tuning
from burnish.strategies.sizes import context_of, guessed_tokens

_MOST_THEMES = 8
_LEAST_SHARE = 0.02  # Of the users who were read, so that a large log needs more than two.
_LONGEST_THEME = 400
_MOST_ROWS = 300
_WIDTH = 700
_EXAMPLES, _EXAMPLE_CHARACTERS = 3, 160
_THEME = re.compile(r"<theme\b([^<>]*)>((?:(?!<theme\b).)*?)</theme>", re.S | re.I)
_ROWS = re.compile(r"\brows?\s*=([^=]*)", re.I)
_CITED = re.compile(r"(\d{1,9})(?:\s*(?:[-\u2013\u2014~]|\.\.+|to)\s*(\d{1,9}))?")
_PERSONAL = re.compile(r"<personal>(.*?)(?:</personal>|\Z)", re.S | re.I)
_LIST_MARK = re.compile(r"^\s*(?:[-*\u2022]|\d+[.)])\s")
_BETWEEN_DETAILS = re.compile(r"[,;]\s|\s[(\u2013\u2014-]|[\u3001\uff08]")
_LABEL = re.compile(r"^[^:\uff1a]*(?::\W*\s|\uff1a)")
_DRESSING = " \t*_`\"'()\uff09"

Row = tuple[Case, Logged]


async def settle_themes(run: Run) -> ThemesChosen | None:
    """The run's themes, gathered now if it has none yet. None if it does not score by feedback."""
    if not (judge := run.experiment.scorecard.feedback):
        return None
    if not (chosen := run.history.latest(ThemesChosen)):
        chosen = await _gathered(run)  # Also where the user gave themes, for the personal details.
        own = [own_theme(text) for text in judge.themes]
        await run.history.log(chosen := replace(chosen, themes=own or chosen.themes))
    return chosen


def own_theme(text: str) -> Theme:
    return Theme(text=text, users=None, rows=None, examples=[])


def describe_support(theme: Theme) -> str:
    if theme["rows"] is None:
        return "your own"
    users = f" of {count(theme['users'], 'user')}" if theme["users"] else ""
    return count(theme["rows"], "row") + users


def in_turns(rows: Sequence[Row], user: Callable[[Case], Hashable]) -> list[Row]:
    """One row of each user, then a second of each, so that any prefix hears the most users."""
    own = defaultdict(list)
    for row in rows:
        own[user(row[0])].append(row)
    return [row for turn in zip_longest(*own.values()) for row in turn if row]


async def _gathered(run: Run) -> ThemesChosen:
    rows = [(c, row) for c in run.splits["train"] if (row := logged(c)) and row.has_feedback]
    worded = [each for each in rows if each[1].comment or each[1].corrected]
    rated = [each for each in rows if not (each[1].comment or each[1].corrected)]
    rows = [*in_turns(worded, run.user_of), *in_turns(rated, run.user_of)][:_MOST_ROWS]
    if not rows:
        return ThemesChosen([])
    reply, read = await _read(run, rows)
    named = [*dict.fromkeys(_personal(reply.text, fold("\n".join(texts_of(c) for c, _ in read))))]
    own = [prompt.text for prompt in run.experiment.program.prompts.values()]
    private = PrivateDetails(run.splits["train"], run.user_of, named, own)
    themes = [*_supported(run, reply.text, read, private)]
    themes.sort(key=lambda theme: (theme["users"] or 0, theme["rows"] or 0), reverse=True)
    return ThemesChosen(themes[:_MOST_THEMES], len(read), named)


def _personal(reply: str, read: str) -> Iterator[str]:
    """The listed details that are in the rows, whatever labels and remarks the rewriter added."""
    for line in "\n".join(_PERSONAL.findall(reply)).splitlines():
        whole = _LIST_MARK.sub("", line).strip(_DRESSING)
        parts = [whole] if fold(whole) in read else _BETWEEN_DETAILS.split(_LABEL.sub("", whole))
        yield from (
            each for part in parts if (each := part.strip(_DRESSING)) and fold(each) in read
        )


async def _read(run: Run, rows: Sequence[Row]) -> tuple[Reply, Sequence[Row]]:
    """The rewriter's reply, and the rows that there was room to show it."""
    endpoint = await run.runner.endpoints.get(role="rewriter")
    context = context_of(endpoint.model) or tuning.ASSUMED_CONTEXT
    affordable = tuning.STUDY_SHARE * run.search.tokens_left(endpoint.tariff)
    room = min(tuning.CONTEXT_SHARE * context, tuning.MOST_TOKENS_READ, affordable)
    told = [_told(run, rows, number) for number in range(len(rows))]
    size = max(1, sum(total <= room for total in accumulate(map(guessed_tokens, told))))
    while True:
        request = own_prompt("themes", rows="\n\n".join(told[:size]), most=_MOST_THEMES)
        try:
            reply = await _whole_reply(run, request)
        except (Refused, Unscored) as error:
            if isinstance(error, Overflow) and (size := size // 2):
                continue
            raise RunError(f"The rewriter could not read the log for its themes. {error}") from None
        if _is_unfinished(reply):
            raise RunError(
                "The rewriter's reply was cut off before it had listed the log's themes and "
                "personal details. Give it room, as with --param rewriter.max_tokens=16384, or "
                "choose another --rewriter."
            )
        return reply, rows[:size]


def _is_unfinished(reply: Reply) -> bool:
    return reply.cut_off and "</personal>" not in reply.text.lower()


async def _whole_reply(run: Run, request: str) -> Reply:
    """Where burnish's own cap cuts it off, the rewriter is asked again with more room."""
    ask = partial(run.runner.rewrite, [{"role": "user", "content": request}], "themes")
    reply, roles, current = await ask(), run.experiment.roles, run.runner.endpoints.roles
    if not (_is_unfinished(reply) and "rewriter" in roles.capped):
        return reply
    usual, current["rewriter"] = current["rewriter"], roles.with_room_to_think()["rewriter"]
    try:
        return await ask()
    finally:
        current["rewriter"] = usual


def _told(run: Run, rows: Sequence[Row], place: int) -> str:
    """A user goes by the number of their first row."""
    case, row = rows[place]
    user = next(n for n, (c, _) in enumerate(rows, start=1) if run.user_of(c) == run.user_of(case))
    parts = {
        "request": case.text,
        "reply": row.reply,
        "rating": {True: "liked", False: "disliked", None: ""}[row.liked],
        "comment": row.comment,
        "correction": as_text(case.expected) if row.corrected else "",
    }
    shown = [(tag, clipped(text, _WIDTH)) for tag, text in parts.items() if text]
    blocks = tagged(shown, *parts, "row", "theme", "personal")
    whose = f' user="{user}"' if run.experiment.data.get("group") else ""
    return f'<row number="{place + 1}"{whose}>\n{blocks}\n</row>'.replace(">\n\n<", ">\n<")


def _supported(
    run: Run, reply: str, rows: Sequence[Row], private: PrivateDetails
) -> Iterator[Theme]:
    """The counts are burnish's own, from the rows that the rewriter cites."""
    least = _LEAST_SHARE * len({run.user_of(case) for case, _ in rows})
    proposed = _proposed(reply, len(rows))
    if not proposed and (said := excerpt(_PERSONAL.sub("", reply), _LONGEST_THEME)):
        run.note(f'The rewriter gave no theme in the form that was asked for. It said "{said}".')
    for text, cited in proposed.items():
        evidence = [row for number, row in enumerate(rows, start=1) if number in cited]
        voices = {voice_of(case, run.user_of) for case, _ in evidence}
        if not are_several(voices) or len(voices) < least:
            fault = f"it rests on {count(len(evidence), 'row')}, of too few users"
        elif len(text) > _LONGEST_THEME:
            fault = f"it has over {_LONGEST_THEME} characters"
        elif details := private.found(text):
            fault = f"{quoted(sorted(details))} may be one user's own"
        else:
            comments = dict.fromkeys(row.comment for _, row in evidence if row.comment)
            examples = [excerpt(each, _EXAMPLE_CHARACTERS) for each in comments][:_EXAMPLES]
            users = sum(each.is_known for each in voices) or None
            yield Theme(text=text, users=users, rows=len(evidence), examples=examples)
            continue
        run.note(f'Left out the theme "{excerpt(text, _LONGEST_THEME)}": {fault}.')


def _proposed(reply: str, rows: int) -> dict[str, set[int]]:
    """The numbers of the rows that are cited for each theme."""
    cited = defaultdict[str, set[int]](set)
    for attributes, text in _THEME.findall(reply):
        if text := one_line(text):
            numbers = cited[text]
            for first, last in _CITED.findall(" ".join(_ROWS.findall(attributes))):
                numbers.update(range(int(first), min(rows, int(last or first)) + 1))
    return cited
