"""A LangSmith tracing project's root runs, with their feedback, as the table of a log."""

import re
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from functools import partial
from typing import Any, TypeVar

from langsmith import Client, RateLimitError
from langsmith.schemas import Feedback
from langsmith.types import Run, RunSelectField
from langsmith.utils import LangSmithNotFoundError, LangSmithRateLimitError

from burnish.core.loops import run_sync
from burnish.core.text import as_text, count, quote, quoted, series
from burnish.data.columns import parsed
from burnish.data.langsmith import connected
from burnish.data.logs import is_origin
from burnish.data.table import Reading, Table, are_short, is_empty
from burnish.data.traced import reply_field, reply_in, request_of
from burnish.errors import InputError, RunError

T = TypeVar("T")
PREFIX = "langsmith-project:"
DEFAULT_LIMIT = 2000
# LangSmith takes 15 queries of runs in 10 seconds, each for up to 1,000 runs and 401 days.
_PAGE = 200
_LONGEST_RANGE = timedelta(days=400)
_PAGE_SECONDS = 90
_IDS_IN_A_URL = 100
_WAITS = (1, 2, 4, 8, 16, 32)  # Together, they outlast the longest window of its rate limits.
_FIELDS: list[RunSelectField] = [
    *("ID", "NAME", "RUN_TYPE", "STATUS", "START_TIME"),
    *("INPUTS", "OUTPUTS", "METADATA", "THREAD_ID"),
]
_AGO = re.compile(r"(\d{1,5}) ?([hdw])")
_HOURS = {"h": 1, "d": 24, "w": 168}

Flags = Mapping[str, Any]
ByKey = Mapping[str, Sequence[Feedback]]


def read_project(source: str, reading: Reading, flags: Flags) -> Table:
    """`flags` are those of a log: `predicted` is a field of the outputs, and the rest are keys."""
    if not (name := source.removeprefix(PREFIX)):
        raise InputError(f"Name the tracing project, like {PREFIX}support.")
    notes: list[str] = []
    since, until = _time_range(reading, notes)
    limit, span = reading.limit or DEFAULT_LIMIT, f"from {_shown(since)} to {_shown(until)} UTC"
    with connected() as client:
        try:
            project = str(_patiently(lambda: client.read_project(project_name=name)).id)
        except LangSmithNotFoundError:
            raise InputError(
                f"LangSmith has no project '{name}'. Check its name, and the key's workspace."
            ) from None
        runs, has_more = _root_runs(client, project, since, until, limit)
        if not runs:
            raise InputError(f"{source} has no runs {span}. Check its name, --since and --until.")
        if has_more:
            notes.append(
                f"Read the newest {count(limit, 'root run')} {span}. There are more; --limit, "
                "--since and --until choose."
            )
        else:
            notes.append(f"Read all {count(len(runs), 'root run')} {span}.")
        runs = _finished(source, runs, notes)
        feedback = _feedback_on(client, runs)
    if not feedback:
        remedy = "Raise --limit" if has_more else "Widen --since and --until"
        raise InputError(
            f"None of the {count(len(runs), 'finished run')} read from {source} has feedback. "
            f"{remedy}, or send users' feedback to the root runs with `create_feedback`."
        )
    rating, said = _said(source, feedback, flags, notes)
    table = _table(source, _of_one_app(runs, said, notes), said, rating, flags)
    return replace(table, notes=[*notes, *table.notes])


def _time_range(reading: Reading, notes: list[str]) -> tuple[datetime, datetime]:
    now = datetime.now(UTC)
    until = min(now, _moment(reading.until, "--until", now)) if reading.until else now
    earliest = until - _LONGEST_RANGE
    since = _moment(reading.since, "--since", now) if reading.since else earliest
    if since >= until:
        raise InputError(f"--since is {_shown(since)} UTC; give a time before {_shown(until)}.")
    if since < earliest:
        notes.append(
            f"One reading spans at most {_LONGEST_RANGE.days} days; for older runs, give --until."
        )
    return max(since, earliest), until


def _moment(given: str | date, flag: str, now: datetime) -> datetime:
    text = str(given).strip()
    try:
        if ago := _AGO.fullmatch(text):
            return now - timedelta(hours=int(ago[1]) * _HOURS[ago[2]])
        moment = datetime.fromisoformat(text)
        return max(moment.replace(tzinfo=moment.tzinfo or UTC), datetime.fromtimestamp(0, UTC))
    except (ValueError, OverflowError):
        raise InputError(
            f"{flag} is {quote(text)}, which is not a time. Write it like 2026-03-01, "
            "2026-03-01T09:00+01:00 or, for a time ago, 12h, 7d or 2w."
        ) from None


def _shown(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M}"


def _patiently(request: Callable[[], T]) -> T:
    """The SDK gives up on a rate limit at once, or sooner than the limit's window ends."""
    waits = iter(_WAITS)
    while True:
        try:
            return request()
        except (RateLimitError, LangSmithRateLimitError) as error:
            if (wait := next(waits, None)) is None:
                raise RunError(
                    "LangSmith still limits this key's requests after a minute's wait. Try again "
                    "later, or with a lower --limit."
                ) from None
            time.sleep(min(max(wait, _asked_wait(error)), sum(_WAITS)))


def _asked_wait(error: Exception) -> int:
    response = getattr(error, "response", getattr(error.__context__, "response", None))
    asked = "" if response is None else response.headers.get("retry-after", "")
    return int(asked) if asked.isdecimal() else 0


def _root_runs(
    client: Client, project: str, since: datetime, until: datetime, limit: int
) -> tuple[list[Run], bool]:
    """Newest first, as LangSmith lists them; and whether the limit left any out."""

    async def page(**terms: Any) -> Any:
        return await resource.query(
            project_ids=[project],
            is_root=True,
            min_start_time=since,
            max_start_time=until,
            selects=_FIELDS,
            timeout=_PAGE_SECONDS,
            extra_headers={"Connection": "close"},  # The client cannot close this pool itself.
            **terms,
        )

    resource, runs, terms = client.runs, dict[str | None, Run](), dict[str, Any]()
    while len(runs) <= limit:
        terms["page_size"] = min(_PAGE, limit + 1)
        found = _patiently(lambda: run_sync(page(**terms)))
        runs |= {run.id: run for run in found.items or ()}
        if found.next_cursor in (None, "", terms.get("cursor")):
            break
        terms["cursor"] = found.next_cursor
    return [*runs.values()][:limit], len(runs) > limit


def _finished(source: str, runs: Sequence[Run], notes: list[str]) -> list[Run]:
    kept, faults = [], Counter[str]()
    for run in runs:
        if run.status == "ERROR":
            faults["that failed"] += 1
        elif run.status != "SUCCESS" or "__interrupt__" in (run.outputs or ()):
            faults["that did not finish"] += 1
        elif not (run.inputs and run.outputs):
            faults["whose inputs or outputs were not recorded"] += 1
        else:
            kept.append(run)
    skipped = series(f"{count(number, 'run')} {fault}" for fault, number in faults.items())
    if not kept:
        raise InputError(f"{source} has only {skipped}. Try another --since or --until.")
    notes += [f"Skipped {skipped}."] * bool(faults)
    return kept


def _feedback_on(client: Client, runs: Sequence[Run]) -> list[Feedback]:
    """Oldest first."""

    def listed(ids: Sequence[str]) -> list[Feedback]:
        return [*client.list_feedback(run_ids=ids)]

    ids, found = [str(run.id) for run in runs], dict[object, Feedback]()
    for start in range(0, len(ids), _IDS_IN_A_URL):
        batch = _patiently(partial(listed, ids[start : start + _IDS_IN_A_URL]))
        found |= {each.id: each for each in batch}
    return sorted(found.values(), key=lambda each: (each.modified_at, each.id))


def _is_personal(feedback: Feedback) -> bool:
    """From an app or LangSmith's pages, and not from an evaluator, which links its own run."""
    source = feedback.feedback_source
    return not source or (source.type in ("api", "app") and "__run" not in (source.metadata or ()))


def _score(feedback: Feedback) -> Any:
    """LangSmith's pages keep a corrected score in the correction."""
    mended = feedback.correction.get("score") if isinstance(feedback.correction, dict) else None
    return next((s for s in (mended, feedback.score, feedback.value) if not is_empty(s)), None)


def _are_ratings(feedback: Sequence[Feedback]) -> bool:
    """And not free text, which a key may keep in its values."""
    values = [each.value for each in feedback if not is_empty(each.value)]
    are_words = are_short(values) and all(len(as_text(value).split()) <= 2 for value in values)
    return are_words or any(each.score is not None for each in feedback)


def _counted(by_key: ByKey) -> str:
    return series((f"{quote(key)} ({len(by_key[key]):,})" for key in sorted(by_key)), 10)


def _chosen_keys(
    source: str, personal: ByKey, machine: ByKey, flags: Flags
) -> tuple[str | None, ByKey]:
    """The key of the ratings, and all the feedback that is read. A machine's must be asked for."""
    known = {**machine, **personal}
    named = {role: key for role in ("rating", "comment", "expected") if (key := flags.get(role))}
    for role, key in named.items():
        if key not in known:
            raise InputError(
                f"The runs of {source} have no feedback under the key {quote(key)}. Their keys are "
                f"{_counted(known)}; give --{role} one of those."
            )
    if not (personal or named):
        raise InputError(
            f"All feedback in {source} is machine-made: {_counted(machine)}. To learn from it all "
            "the same, pick a key with --rating."
        )
    rated = {k: v for k, v in personal.items() if _are_ratings(v) and k not in named.values()}
    if "rating" not in named and len(rated) > 1:
        raise InputError(
            f"The runs of {source} are rated under the keys {_counted(rated)}. Pick one with "
            "--rating."
        )
    rating = named.get("rating") or next(iter(rated), None)
    keys = [rating, *named.values(), *(key for key in personal if key not in rated)]
    return rating, {key: known[key] for key in keys if key}


def _said(
    source: str, feedback: Sequence[Feedback], flags: Flags, notes: list[str]
) -> tuple[str | None, dict[str, dict[str, Any]]]:
    """The key of the ratings; and the rating, comments and correction of each run, by its id."""
    personal, machine = (defaultdict[str, list[Feedback]](list) for _ in range(2))
    for each in feedback:
        (personal if _is_personal(each) else machine)[each.key].append(each)
    rating, used = _chosen_keys(source, personal, machine, flags)
    notes.append(f"Read the feedback under {_counted(used)}.")
    if made := [key for key in used if key not in personal]:
        notes.append(f"The feedback under {quoted(made)} is machine-made, and not your users'.")
    if others := {key: own for key, own in personal.items() if key not in used}:
        notes.append(f"Left out the feedback under {_counted(others)}; --rating picks the key.")
    if others := {key: own for key, own in machine.items() if key not in made}:
        notes.append(f"Left out the machine-made feedback under {_counted(others)}.")
    said, changed = defaultdict[str, dict[str, Any]](dict), set()
    wanted = {each.id for own in used.values() for each in own}
    for each in (each for each in feedback if each.id in wanted):
        own, score = said[str(each.run_id)], _score(each)
        text = each.value if each.key != rating and isinstance(each.value, str) else None
        is_fix = each.key == flags.get("expected")
        if each.key == rating and score is not None:
            changed |= {each.run_id} if own.get("rating", score) != score else set()
            own["rating"] = score
        if flags.get("comment") in (None, each.key):
            own.setdefault("comments", []).extend([None if is_fix else text, each.comment])
        is_a_score = isinstance(each.correction, dict) and "score" in each.correction
        if (is_fix or flags.get("expected") is None) and not is_a_score:
            own["correction"] = each.correction or (is_fix and text) or own.get("correction")
    if changed:
        notes.append(f"Took the latest rating of {count(len(changed), 'run')} with several.")
    return rating, said


def _of_one_app(runs: Sequence[Run], said: Mapping[str, Any], notes: list[str]) -> list[Run]:
    """A project may also hold the traces of other chains, which have other names or inputs."""
    heard = [run for run in runs if run.id in said]
    usual = Counter(frozenset(run.inputs or ()) for run in heard).most_common(1)[0][0]
    names = {run.name for run in heard}
    kept = {r.id: r for r in runs if r.name in names and not usual.isdisjoint(r.inputs or ())}
    if others := [run.name for run in runs if run.id not in kept]:
        notes.append(
            f"Skipped {count(len(others), 'run')} of {quoted(dict.fromkeys(others), 5)}, whose "
            "name or inputs are not those of the runs with feedback."
        )
    if len(names := {run.name for run in kept.values()}) > 1:
        notes.append(f"The runs have several names, {quoted(sorted(names, key=str), 5)}.")
    return [*kept.values()]


def _table(
    source: str,
    runs: Sequence[Run],
    said: Mapping[str, Mapping[str, Any]],
    rating: str | None,
    flags: Flags,
) -> Table:
    field, notes = reply_field(source, runs, flags.get("predicted"))
    requests, logged, faults, unclear = [], [], [], 0
    for run in runs:
        own, place = said.get(str(run.id), {}), f"The run {run.id}"
        try:
            request, reply = request_of(run, place), reply_in(run.outputs, field, place)
            correction = reply_in(own.get("correction"), field, place, lone=True)
        except InputError as error:
            faults.append(str(error).removesuffix(" Mend it, or remove that row."))
            continue
        if correction and _is_object(own["correction"], correction) > _is_object(
            run.outputs, reply
        ):
            correction, unclear = "", unclear + 1
        comments = dict.fromkeys(text.strip() for text in own.get("comments", ()) if text)
        requests.append(request | _origin_of(run, flags))
        logged.append((reply, own.get("rating"), "\n".join(comments), correction))
    if faults and not requests:
        raise InputError(f"No run of {source} can be read. {faults[0]}")
    notes += [f"Skipped {count(len(faults), 'run')} that cannot be read. {f}" for f in faults[:1]]
    if unclear:
        notes.append(f"Left out {count(unclear, 'correction')} with no one field for the reply.")
    given = [*dict.fromkeys(k for each in requests for k, v in each.items() if v is not None)]
    names = {"predicted": "reply", "rating": rating, "comment": "comment", "expected": "correction"}
    table = Table(
        source,
        given,
        [{name: each.get(name) for name in given} for each in requests],
        range(1, len(requests) + 1),
        "run",
        notes,
        inputs=[name for name in given if name != "run_id" and not name.startswith("metadata.")],
        source=source,
    )
    for (role, name), cells in zip(names.items(), zip(*logged, strict=True), strict=True):
        if name and (role in ("predicted", "comment") or not all(map(is_empty, cells))):
            name = f"{name} ({role})" if name in table.columns else name
            table = replace(table.having({name: cells}), roles={**table.roles, role: name})
    return table


def _is_object(value: Any, text: str) -> bool:
    return isinstance(value, dict) and isinstance(parsed(text, "A reply"), dict)


def _origin_of(run: Run, flags: Flags) -> dict[str, Any]:
    """Only the metadata that is needed, since the rest may hold anything, even a secret."""
    metadata = {"thread_id": run.thread_id} | (run.metadata or {})
    paths = {f"metadata.{key}": metadata[key] for key in sorted(metadata, key=len)}
    asked = (flags.get("group"), flags.get("split"))
    return {"run_id": run.id} | {p: v for p, v in paths.items() if is_origin(p) or p in asked}
