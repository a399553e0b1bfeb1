"""Reviewing a stored run's themes, before its search begins."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from burnish.core.text import count, one_line
from burnish.errors import InputError
from burnish.nodes.optimize import discover
from burnish.runs.experiment import Experiment
from burnish.runs.run import Observer, open_run
from burnish.runs.themes import own_theme, settle_themes
from burnish.store import Store
from burnish.store.events import HeldOut, ThemesChosen
from burnish.store.reader import RunView
from burnish.store.runs import RunRecord, Runs


def has_themes(record: RunRecord) -> bool:
    return any(each["kind"] == "feedback" for each in record.spec["evaluators"])


def can_edit(view: RunView) -> bool:
    """Once the search has begun, its scores rest on them."""
    return has_themes(view.record) and not view.latest(HeldOut)


async def gather(
    store: Store, record: RunRecord, experiment: Experiment, observers: Sequence[Observer] = ()
) -> None:
    """Take the run as far as its themes, within its budget. It then waits to be started."""
    async with open_run(store, record, experiment, observers) as run:
        await discover(run)
        await settle_themes(run)
        run.ends_unstarted = True


def editable(store: Store, record: RunRecord) -> ThemesChosen:
    if not (chosen := (view := RunView(store, record)).latest(ThemesChosen)):
        raise InputError(f"There are no themes yet; `burnish themes {record.name}` finds them.")
    if not can_edit(view):
        raise InputError(
            f"The search of '{record.name}' has begun, and its scores rest on these themes. "
            f"`burnish duplicate {record.name}` makes a run whose themes can be edited."
        )
    return chosen


def edit(store: Store, record: RunRecord, changed: Mapping[int, str], added: Sequence[str]) -> None:
    """`changed` has new texts by the themes' numbers, from 1. An empty one strikes its theme."""
    with Runs(store).claim(record):
        chosen = editable(store, record)
        for number in changed.keys() - range(1, len(chosen.themes) + 1):
            there = count(len(chosen.themes), "theme")
            raise InputError(f"There is no theme {number}; '{record.name}' has {there}.")
        themes = [each.copy() for each in chosen.themes] + [*map(own_theme, added)]
        for number, theme in enumerate(themes, start=1):
            theme["text"] = one_line(changed.get(number, theme["text"]))
        distinct = {theme["text"]: theme for theme in themes if theme["text"]}
        Runs(store).log(record, replace(chosen, themes=[*distinct.values()]))
