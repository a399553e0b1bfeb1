"""A client for LangSmith, and its data sets as tables."""

import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from contextvars import ContextVar
from typing import Any

from langsmith import APIConnectionError, APIError, APITimeoutError, Client
from langsmith.schemas import Example
from langsmith.utils import (
    LangSmithAuthError,
    LangSmithConnectionError,
    LangSmithError,
    LangSmithMissingAPIKeyWarning,
    LangSmithNotFoundError,
)
from requests import RequestException, Timeout
from urllib3.util import Retry

from burnish.core.text import one_line
from burnish.data.own_splits import COLUMN, KEY, split_notes
from burnish.data.table import Table
from burnish.errors import BurnishError, InputError, RunError
from burnish.models.secrets import public_url

PREFIX = "langsmith:"
_TIMEOUT_MS = (3_000, 15_000)
_FAILURES = (LangSmithError, APIError, RequestException, ValueError, KeyError, TypeError)
_quiet = ContextVar("quiet", default=False)


def silence(*loggers: str) -> None:
    """Drop what these loggers say about burnish's own requests; an app's are left alone."""
    for name in loggers:
        logging.getLogger(name).addFilter(_is_not_ours)


def _is_not_ours(record: logging.LogRecord) -> bool:
    return not _quiet.get()


@contextmanager
def quietly() -> Iterator[None]:
    token = _quiet.set(True)
    try:
        yield
    finally:
        _quiet.reset(token)


def new_client(**options: Any) -> Client:
    """One that sends at once and never retries, so it has no thread that could hold up an exit."""
    silence("langsmith.client")
    options.setdefault("auto_batch_tracing", False)
    options.setdefault("tracing_mode", "langsmith")
    with warnings.catch_warnings(action="error", category=LangSmithMissingAPIKeyWarning):
        try:
            return Client(
                **options,
                retry_config=Retry(0, read=False),
                timeout_ms=_TIMEOUT_MS,
                omit_traced_runtime_info=True,
                disable_prompt_cache=True,
            )
        except LangSmithMissingAPIKeyWarning:
            raise InputError("LangSmith needs a key; set LANGSMITH_API_KEY.") from None
        except LangSmithError as error:
            raise InputError(f"LangSmith's settings cannot be used: {error}") from None


@contextmanager
def connected(**options: Any) -> Iterator[Client]:
    """A client whose failures come out as one of burnish's errors, and not in the log."""
    with quietly(), closing(new_client(**options)) as client:
        try:
            yield client
        except BurnishError:
            raise
        except _FAILURES as error:
            raise _explained(error, public_url(client.api_url)) from None


def _explained(error: Exception, url: str) -> BurnishError:
    if isinstance(error, Timeout | APITimeoutError):
        return RunError(f"LangSmith at {url} is too slow to answer.")
    # The SDK's own words for a lost connection hold the ends of the key.
    if isinstance(error, LangSmithConnectionError | APIConnectionError):
        return RunError(f"LangSmith cannot be reached at {url}; check LANGSMITH_ENDPOINT.")
    status = getattr(error, "status_code", None)
    if status == 404:
        return RunError(f"LangSmith at {url} lacks a route that burnish needs; use 0.16 or later.")
    if (
        isinstance(error, LangSmithAuthError)
        or status in (401, 403)
        or "403 Client Error" in str(error)
    ):
        return InputError(f"LangSmith at {url} refuses the key; check LANGSMITH_API_KEY.")
    return RunError(f"LangSmith at {url} failed: {one_line(str(error))[:300]}")


def read_dataset(source: str) -> Table:
    """An example's inputs and outputs become columns, and so do its splits."""
    if not (name := source.removeprefix(PREFIX)):
        raise InputError(f"Name the data set, like {PREFIX}tickets.")
    with connected() as client:
        try:
            examples = list(client.list_examples(dataset_name=name))
        except LangSmithNotFoundError:
            raise InputError(
                f"LangSmith has no data set '{name}'. Check its name, and the key's workspace."
            ) from None
    # A fixed order keeps the split the same, however the server lists them.
    return _table(source, sorted(examples, key=lambda each: (each.created_at, each.id)))


def _table(source: str, examples: Sequence[Example]) -> Table:
    inputs = list(dict.fromkeys(key for each in examples for key in each.inputs or ()))
    keys = dict.fromkeys(key for each in examples for key in each.outputs or ())
    outputs = {f"expected_{key}" if key in inputs else key: key for key in keys}
    rows = [
        {name: (each.inputs or {}).get(name) for name in inputs}
        | {name: (each.outputs or {}).get(key) for name, key in outputs.items()}
        for each in examples
    ]
    columns, places = [*inputs, *outputs], range(1, len(rows) + 1)
    splits = [(each.metadata or {}).get(KEY) or [] for each in examples]
    usable, notes = split_notes(splits, columns)
    if usable:
        columns.append(COLUMN)
        rows = [row | {COLUMN: {KEY: own}} for row, own in zip(rows, splits, strict=True)]
    roles: dict[str, Any] = {"inputs": inputs, "outputs": list(outputs), "source": source}
    return Table(source, columns, rows, places, "example", notes, **roles)
