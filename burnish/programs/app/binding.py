"""Putting a candidate's prompts into a request. Rollouts and `apply` both do it here."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from burnish.core import Prompt
from burnish.core.prompt import fill
from burnish.programs.app.requests import Request, Slot
from burnish.programs.app.sites import Site
from burnish.programs.app.templates import Values


class Match(NamedTuple):
    site: Site
    slot: Slot
    splits: Sequence[Values]


class Binder:
    """`missed` is told when a prompt that has a new text is not what the app sends any more."""

    def __init__(
        self,
        sites: Iterable[Site],
        prompts: Mapping[str, Prompt],
        missed: Callable[[Site], None] = lambda site: None,
    ) -> None:
        self.sites, self.missed = list(sites), missed
        self.new = {
            site.name: prompts[site.name]
            for site in self.sites
            if prompts.get(site.name, site.original) != site.original
        }
        self._read = {site.name: site for site in self.sites if site.via == "prompt"}
        self._at: dict[str, list[Site]] = defaultdict(list)
        # The fullest template first, since a slighter one may fit the same message.
        for site in sorted(self.sites, key=lambda site: -site.template.size):
            if site.via == "message":
                self._at[site.node].append(site)

    @property
    def changes_messages(self) -> bool:
        return any(site.via == "message" and site.name in self.new for site in self.sites)

    def read(self, prompt: Prompt) -> Prompt:
        """What a node gets in place of its own `Prompt`."""
        if prompt.name not in self._read or prompt.name not in self.new:
            return prompt
        if prompt != self._read[prompt.name].original:
            self.missed(self._read[prompt.name])
            return prompt
        return self.new[prompt.name]

    def bind(self, request: Request, node: str, known: Container[str] = ()) -> Request:
        sites = self._at.get(node, [])
        matches = self.matches(request, node, known)
        self._report(sites, matches)
        # Backwards, so that the system prompt comes first among the names, and has the demos.
        for match in sorted(matches, key=lambda match: match.slot.message, reverse=True):
            request = self._with_text(request, match)
        for site in sites:
            if site.tool:
                request = self._with_description(request, site)
            elif site.original.role == "guidance" and not matches:
                request = self._with_guidance(request, site)
        return request

    def matches(self, request: Request, node: str, known: Container[str] = ()) -> list[Match]:
        matches = []
        for slot in request.slots if node in self._at else ():
            sites = (site for site in self._at[node] if site.original.role == slot.role)
            tried = (Match(site, slot, site.template.splits(slot.text, known)) for site in sites)
            if match := next((each for each in tried if each.splits), None):
                matches.append(match)
        return matches

    def _report(self, sites: Sequence[Site], matches: Sequence[Match]) -> None:
        if not matches and any(site.original.role == "guidance" for site in sites):
            return
        found = {match.slot.role for match in matches}
        for site in sites:
            absent = site.original.role in {"system", "user"} - found
            if absent and site.name in self.new and (site.always or not matches):
                self.missed(site)

    def _with_text(self, request: Request, match: Match) -> Request:
        site, slot, splits = match
        prompt, question = self.new.get(site.name, site.original), request.question
        texts = {fill(prompt.text, values) for values in splits}
        if len(texts) > 1:
            return request  # The data itself looks like the template; moving it could garble it.
        if (text := texts.pop()) != slot.text:
            request = request.with_text(slot, text)
        inputs = dict(splits[0])
        if slot.role == "system" and question is not None:
            inputs["message"] = question
        alone = all(each.role == "system" for each in request.slots)
        return _carrying(request, prompt, inputs if question is not None or alone else {})

    def _with_guidance(self, request: Request, site: Site) -> Request:
        prompt, question = self.new.get(site.name, site.original), request.question
        if prompt.text:
            request = request.with_guidance(prompt.text)
        return _carrying(request, prompt, {} if question is None else {"message": question})

    def _with_description(self, request: Request, site: Site) -> Request:
        if (description := request.tools.get(site.tool)) is None:
            return request
        if description != site.original.text:
            if site.name in self.new:
                self.missed(site)
            return request
        if site.name in self.new:
            request = request.with_description(site.tool, self.new[site.name].text)
        return replace(request, prompts=(*request.prompts, site.name))


def _carrying(request: Request, prompt: Prompt, inputs: Values) -> Request:
    """The request with this as its first prompt."""
    demos = prompt.demo_turns() or request.demos
    texts = [name for name in request.prompts if name != prompt.name]
    return replace(request, prompts=(prompt.name, *texts), inputs=inputs, demos=demos)
