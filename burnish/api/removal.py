"""Deleting a run, and what the user should know first. Nothing here imports LangChain."""

from collections.abc import Callable
from typing import NamedTuple

from burnish.store import Store
from burnish.store.documents import Deployments
from burnish.store.runs import Calls, RunRecord, Runs


class Stakes(NamedTuple):
    """A run's paid calls, the components where its prompts are live, and what continued it."""

    calls: int
    live: list[str]
    children: list[str]


def stakes_of(store: Store, record: RunRecord) -> Stakes:
    name = record.name
    return Stakes(
        Calls(store, record.id).spend().calls,
        [each.component for each in Deployments(store).all() if each.summary()["run"] == name],
        [each.name for each in Runs(store).all() if each.spec["parent"] == name],
    )


def remove(store: Store, record: RunRecord, confirm: Callable[[Stakes], None] | None) -> Stakes:
    """Refuses a run that is going. `confirm` may refuse too, by raising an error."""
    with Runs(store).claim(record):
        stakes = stakes_of(store, record)
        if confirm:
            confirm(stakes)
        Runs(store).delete(record)
    return stakes
