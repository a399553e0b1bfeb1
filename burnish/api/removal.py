"""Deleting a run, and what the user should know first. Nothing here imports LangChain."""

from collections.abc import Callable
from typing import NamedTuple

from burnish.errors import BurnishError
from burnish.store import Store
from burnish.store.registry import open_registry
from burnish.store.runs import Calls, RunRecord, Runs


class Stakes(NamedTuple):
    """A run's paid calls, the components where its prompts are live, and what continued it."""

    calls: int
    live: list[str]
    children: list[str]
    fault: BurnishError | None = None  # Why the registry cannot say what is live.


def stakes_of(store: Store, record: RunRecord) -> Stakes:
    name, calls = record.name, Calls(store, record.id).spend().calls
    children = [each.name for each in Runs(store).all() if each.spec.get("parent") == name]
    try:
        with open_registry(store.home, read_only=True) as kept:
            live = [each.component for each in kept.all() if each.summary()["run"] == name]
    except BurnishError as error:
        return Stakes(calls, [], children, error)
    return Stakes(calls, live, children)


def remove(store: Store, record: RunRecord, confirm: Callable[[Stakes], None] | None) -> Stakes:
    """Refuses a run that is going. `confirm` may refuse too, by raising an error."""
    with Runs(store).claim(record):
        stakes = stakes_of(store, record)
        if confirm:
            confirm(stakes)
        Runs(store).delete(record)
    return stakes
