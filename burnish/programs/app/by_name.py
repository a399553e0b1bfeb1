"""Binding prompts that come with a name and no record of the text that they replace."""

import re
from collections.abc import Collection, Container, Mapping
from dataclasses import replace
from typing import Any

from burnish.core import Prompt
from burnish.errors import InputError
from burnish.programs.app.binding import Binder
from burnish.programs.app.explicit import ContextFields
from burnish.programs.app.requests import Request
from burnish.programs.app.sites import CHAIN, Site
from burnish.programs.app.templates import Template

_PLACEHOLDER = re.compile(r"\{[A-Za-z_]\w*\}")


class NameBinder(Binder):
    """A name is a `Prompt`'s, a marked context field's, a node's, or `node:tool`.

    A node's prompt takes the place of its whole system message, or is added as one.
    """

    def __init__(
        self, prompts: Mapping[str, Any], fields: ContextFields, nodes: Collection[str]
    ) -> None:
        self._given = {name: _checked(name, prompt) for name, prompt in prompts.items()}
        self._nodes = {path.partition("/")[0] for path in nodes} or {CHAIN}
        self._explicit = set(fields.marked)
        sites, new = [], {}
        for name in self._explicit & self._given.keys():
            old = Template.from_format(fields.values(None).get(name, ""))
            sites.append(Site(Prompt(name, old.text, old.variables), "", "context"))
            new[name] = replace(self._given[name], variables=old.variables)
        super().__init__(sites, new)

    @property
    def changes_messages(self) -> bool:
        return any(self._names_a_node(name) for name in self._given.keys() - self._explicit)

    def _names_a_node(self, name: str) -> bool:
        return re.split("[/:]", name)[0] in self._nodes

    @property
    def unplaced(self) -> list[str]:
        """Names that are no node's, and that nothing has read so far."""
        return [n for n in self._given if n not in self._explicit and not self._names_a_node(n)]

    def read(self, prompt: Prompt) -> Prompt:
        if not (given := self._given.get(prompt.name)):
            return prompt
        self._explicit.add(prompt.name)
        return replace(prompt, text=given.text, demos=given.demos or prompt.demos)

    def bind(self, request: Request, node: str, known: Container[str] = ()) -> Request:
        for tool in request.tools:
            if described := self._given.get(f"{node}:{tool}"):
                request = request.with_description(tool, described.text)
        if node in self._explicit or not (prompt := self._given.get(node)):
            return request
        if prompt.role == "user" or prompt.variables or _PLACEHOLDER.search(prompt.text):
            raise InputError(
                f"The prompt '{node}' is a template, and filling it takes the text that it "
                "replaces. Give apply the run's result, or the file that result.save wrote."
            )
        system = next((slot for slot in request.slots if slot.role == "system"), None)
        if system and prompt.role != "guidance":
            request = request.with_text(system, prompt.text)
        elif prompt.text:
            request = request.with_guidance(prompt.text)
        return replace(request, demos=prompt.demo_turns())


def _checked(name: str, prompt: Any) -> Prompt:
    if isinstance(prompt, str):
        return Prompt(name, prompt)
    if isinstance(prompt, Mapping) and "text" in prompt:
        return Prompt.from_dict(name, prompt)
    if not isinstance(prompt, Prompt):
        raise InputError(f"The prompt '{name}' is {prompt!r}; give text or a burnish.Prompt.")
    return prompt
