"""A log's themes: what several of its users want, gathered from the train rows by the rewriter."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, zip_longest

from burnish.core import Case, Reply, as_text
from burnish.core.logged import Logged, logged, texts_of
from burnish.core.text import clipped, count, excerpt, one_line, tagged
from burnish.errors import RunError
from burnish.prompts.library import own_prompt
from burnish.prompts.private import PrivateDetails
from burnish.rollouts.faults import Overflow, Refused, Unscored
from burnish.runs.run import Run
from burnish.store.events import Theme, ThemesChosen
from burnish.strategies import tuning
from burnish.strategies.sizes import context_of, guessed_tokens

_MOST_THEMES = 8
_FEWEST_USERS = 2
_FEWEST_ROWS = 3  # Where the log does not say whose they are.
_LEAST_SHARE = 0.02  # Of the users who were read, so that a large log needs more than two.
_LONGEST_THEME = 400
_MOST_ROWS = 300
_WIDTH = 700
_EXAMPLES, _EXAMPLE_CHARACTERS = 3, 160
_THEME = re.compile(r"<theme\s+rows=([^<>]*)>(.*?)</theme>", re.S)
_PERSONAL = re.compile(r"<personal>(.*?)</personal>", re.S)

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
    texts = [(run.user_of(case), texts_of(case)) for case in run.splits["train"]]
    everything = "\n".join(text for _, text in texts)
    lines = (line for block in _PERSONAL.findall(reply.text) for line in block.splitlines())
    named = [each for line in lines if (each := line.strip(" \t-*")) and each in everything]
    private = PrivateDetails(texts, named)
    themes = [*_supported(run, reply.text, read, private)]
    themes.sort(key=lambda theme: (theme["users"] or 0, theme["rows"] or 0), reverse=True)
    return ThemesChosen(themes[:_MOST_THEMES], len(read), [*dict.fromkeys(named)])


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
            reply = await run.runner.rewrite([{"role": "user", "content": request}], "themes")
        except (Refused, Unscored) as error:
            if isinstance(error, Overflow) and (size := size // 2):
                continue
            raise RunError(f"The rewriter could not read the log for its themes. {error}") from None
        if reply.cut_off and not _THEME.search(reply.text):
            raise RunError(
                "The rewriter's reply was cut off before it named a theme. Give it room, as with "
                "--param rewriter.max_tokens=8192."
            )
        return reply, rows[:size]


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
    grouped, heard = run.experiment.data.get("group"), {run.user_of(case) for case, _ in rows}
    fewest = max(_FEWEST_USERS if grouped else _FEWEST_ROWS, math.ceil(_LEAST_SHARE * len(heard)))
    found = {one_line(text): numbers for numbers, text in _THEME.findall(reply)}
    for text, numbers in found.items():
        cited = {*map(int, re.findall(r"\d{1,9}", numbers))}
        evidence = [row for number, row in enumerate(rows, start=1) if number in cited]
        users = {run.user_of(case) for case, _ in evidence}
        if len(users) < fewest or not 0 < len(text) <= _LONGEST_THEME or private.found(text):
            continue
        comments = dict.fromkeys(row.comment for _, row in evidence if row.comment)
        examples = [excerpt(each, _EXAMPLE_CHARACTERS) for each in comments][:_EXAMPLES]
        yield Theme(
            text=text, users=len(users) if grouped else None, rows=len(evidence), examples=examples
        )
