"""What discovery found, and what of it cannot be optimized."""

import asyncio
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from burnish.errors import InputError
from burnish.models import describe_model
from burnish.programs.app.binding import Binder
from burnish.programs.app.discovery import Survey
from burnish.programs.app.naming import sites_in
from burnish.programs.app.sites import Site, listed

_RAW_THREAD = (
    "it calls the model from a plain thread or ThreadPoolExecutor, which carries no context. Use "
    "model.batch or langchain_core.runnables.config.ContextThreadPoolExecutor there"
)
_NODE_CACHE = "its CachePolicy would answer with an older prompt's result. Take the policy off"
_OWN_CACHE = "it called no model when a case came again, so it has a cache. Turn that off"


@dataclass(frozen=True)
class Findings:
    """`cases` are the ids of those that were run, and `nodes` the paths in the app's graph.

    The fields after `models` are not stored. `obstacles` says, by prompt, why a new text would
    never reach the model.
    """

    sites: Sequence[Site] = ()
    cases: Sequence[str] = ()
    nodes: Sequence[str] = ()
    models: Sequence[str] = ()
    live_models: Sequence[Any] = ()
    calls: Mapping[str, int] = field(default_factory=dict)
    calls_per_case: float = 1.0
    obstacles: Mapping[str, str] = field(default_factory=dict)
    warnings: Sequence[str] = ()

    def to_dict(self) -> dict[str, Any]:
        lists = {name: list(getattr(self, name)) for name in ("cases", "nodes", "models")}
        return {"sites": [site.to_dict() for site in self.sites], **lists}

    @classmethod
    def from_dict(cls, data: Any) -> Self:
        try:
            sites = [Site.from_dict(each) for each in data["sites"]]
            return cls(sites, data["cases"], data["nodes"], data["models"])
        except (KeyError, TypeError) as error:
            raise InputError(
                f"The record of where the app's prompts sit is damaged ({error!r}); export the "
                "prompts again."
            ) from None


async def findings_of(survey: Survey) -> Findings:
    observations = survey.observations
    sites = await asyncio.to_thread(sites_in, observations)
    binder = Binder(sites, {})
    calls, obstacles = Counter[str](), dict[str, str]()
    for seen in observations:
        carried = binder.bind(seen.sighting.request, seen.node).prompts
        calls.update({*carried, *(each.prompt.name for each in seen.sighting.handed)})
        obstacles |= dict.fromkeys(carried if seen.sighting.raw else (), _RAW_THREAD)
    cached = dict.fromkeys(await survey.remembering(), _OWN_CACHE)
    cached |= {node.path: _NODE_CACHE for node in survey.nodes if node.cached}
    obstacles |= {s.name: why for node, why in cached.items() for s in sites if s.answers_to(node)}
    models = {describe_model(o.sighting.model)["name"]: o.sighting.model for o in observations}
    return Findings(
        sites,
        cases=[watcher.case.id for watcher in survey.watchers],
        nodes=[node.path for node in survey.nodes],
        models=list(models),
        live_models=_working_first(survey, list(models.values())),
        calls=calls,
        calls_per_case=max(1.0, len(observations) / len(survey.watchers)),
        obstacles={
            site.name: never_reached(site, obstacles[site.name])
            for site in sites
            if site.name in obstacles
        },
        warnings=_warnings(survey),
    )


def _working_first(survey: Survey, models: Sequence[Any]) -> list[Any]:
    """The first will be the rewriter, so any that the app had to fall back from go last."""
    failed = survey.invoker.failed
    return sorted(models, key=lambda model: describe_model(model)["name"] in failed)


def never_reached(site: Site, why: str) -> str:
    return (
        f"A new prompt would never reach the model in the node '{site.node}': {why}, or leave "
        f"the prompt as it is with --freeze {site.name}."
    )


def _warnings(survey: Survey) -> list[str]:
    warnings, cases = [], len(survey.watchers)
    if unreached := survey.unreached:
        warnings.append(
            f"None of the {cases} cases that were tried reached {listed(unreached)}, so any "
            "prompt there stays as it is."
        )
    if errors := [watcher.error for watcher in survey.watchers if watcher.error]:
        warnings.append(f"The app failed on {len(errors)} of {cases} cases. First: {errors[0]}")
    return warnings
