"""From the requests that were seen to an app's named prompts."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, count
from typing import Any

from burnish.core import Prompt
from burnish.programs.app.binding import Binder
from burnish.programs.app.inference import Sample, grouped, templates_of
from burnish.programs.app.observing import Observation
from burnish.programs.app.sites import Site
from burnish.programs.app.sources import Sources
from burnish.programs.app.templates import Template

_FEWEST_WORDS = 3  # Beside a system prompt, a bare "Question: {question}" is not worth rewriting.


def sites_in(observations: Sequence[Observation]) -> list[Site]:
    """A node's first prompt has the node's name, and the others add what they are: `node:user`."""
    sites = {
        handed.prompt.name: Site(handed.prompt, seen.node, handed.via)
        for seen in observations
        for handed in seen.sighting.handed
    }
    sources = Sources()
    for calls in grouped(observations, lambda seen: seen.node):
        calls.sort(key=lambda seen: seen.turn)
        for site in (*_texts(calls, sources), *_tools(calls)):
            name = next(name for name in _names(site) if name not in sites)
            sites[name] = replace(site, original=replace(site.original, name=name))
    return list(sites.values())


def _names(site: Site) -> Iterator[str]:
    kind = f"{site.node}:{site.tool or site.original.role}"
    return chain([] if site.tool else [site.node], [kind], (f"{kind}{n}" for n in count(2)))


def _texts(calls: Sequence[Observation], sources: Sources) -> list[Site]:
    node, sites = calls[0].node, list[Site]()
    for role in ("system", "user"):
        samples = [
            sample
            for seen in calls
            for slot in seen.sighting.request.slots
            if slot.role == role and not any(each.within(slot) for each in seen.sighting.handed)
            if not (sample := Sample(seen, slot, sources)).is_data
        ]
        found = [pair for pair in templates_of(samples) if _worth_rewriting(*pair)]
        sites += dict.fromkeys(Site(_prompt(*pair), node) for pair in found)
    binder = Binder(sites, {})
    roles = [{m.slot.role for m in binder.matches(seen.sighting.request, node)} for seen in calls]
    sites = [replace(s, always=all(s.original.role in each for each in roles)) for s in sites]
    bare = any(not has and not seen.sighting.handed for has, seen in zip(roles, calls, strict=True))
    return [*sites, Site(Prompt("", "", role="guidance"), node)] if bare else sites


def _worth_rewriting(template: Template, samples: Sequence[Sample]) -> bool:
    slots = samples[0].seen.sighting.request.slots
    beside = samples[0].slot.role == "user" and any(slot.role == "system" for slot in slots)
    return not beside or template.words >= _FEWEST_WORDS


def _prompt(template: Template, samples: Sequence[Sample]) -> Prompt:
    splits = [values for each in samples for values in template.splits(each.slot.text)]
    frozen = template.loose_spans({text for values in splits for text in values.values()})
    role: Any = samples[0].slot.role
    return Prompt("", template.text, template.variables, frozen=frozen, role=role)


def _tools(calls: Sequence[Observation]) -> Iterator[Site]:
    offered = dict.fromkeys(pair for seen in calls for pair in seen.sighting.request.tools.items())
    for (name, description), *others in grouped(offered, lambda pair: pair[0]):
        if not others:  # A description that changes with the case holds data.
            yield Site(Prompt("", description, role="tool"), calls[0].node, tool=name)
