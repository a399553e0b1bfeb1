"""`apply`: the app again, sending the prompts that won."""

import os
import warnings
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, TypeVar, cast

from langchain_core.runnables import Runnable, RunnableConfig, RunnableLambda
from langgraph.pregel import Pregel
from langgraph.runtime import get_runtime

from burnish.errors import InputError
from burnish.programs.app.applied import AppliedChain, applied_graph
from burnish.programs.app.binding import Binder
from burnish.programs.app.by_name import NameBinder
from burnish.programs.app.explicit import ContextFields
from burnish.programs.app.findings import Findings
from burnish.programs.app.loading import Chain, nodes_of
from burnish.programs.app.patch import patch_chat_models
from burnish.programs.app.scopes import Scope, place_of
from burnish.programs.app.sites import Site, listed
from burnish.programs.individual import Individual
from burnish.prompts.bundle import Bundle

R = TypeVar("R", bound=Runnable[Any, Any])


def apply(app: R, prompts: Any) -> R:
    """A copy of the app that sends these prompts. The app itself is left as it is.

    `prompts` is a `Result`, the path of its saved file, a live `deployed(name)`, or a dict of
    texts by name. Where the app no longer sends the text that a prompt was measured against, its
    own text is sent, with a warning.
    """
    if not isinstance(app, Runnable):
        hint = " Compile the graph first." if hasattr(app, "compile") else ""
        raise InputError(f"apply takes a Runnable first, not a {type(app).__name__}.{hint}")
    given = Bundle.load(prompts) if isinstance(prompts, str | os.PathLike) else prompts
    if isinstance(given, Mapping) and "format" in given and "prompts" in given:
        given = Bundle.from_dict(dict(given))
    if isinstance(given, Mapping):
        given = getattr(given, "bundle", dict(given))
    if isinstance(app, Individual):
        return cast("R", _individual(app, given))
    source = _Source(app, given)
    wrap = applied_graph if isinstance(app, Pregel) else AppliedChain
    return cast("R", wrap(cast("Any", app), source))


def _individual(app: Individual, given: Any) -> Chain:
    def now(_: Any = None) -> Chain:
        current = _current(given)
        return app.with_prompts(getattr(current, "prompts", current))

    # A live deployment is a Runnable, and LangChain runs the Individual that `now` returns.
    return RunnableLambda(now, name=now().get_name()) if isinstance(given, Runnable) else now()


def _current(given: Any) -> Any:
    if isinstance(given, Bundle | dict):
        return given
    if isinstance(bundle := getattr(given, "bundle", None), Bundle):
        return bundle
    raise InputError(
        f"A {type(given).__name__} holds no prompts; give a result, the path of its saved file, "
        "burnish.deployed(name) or a dict."
    )


class _Source:
    """Reads the prompts afresh for each invocation, since a deployment may change."""

    def __init__(self, app: Chain, given: Any) -> None:
        self._given, self._fields = given, ContextFields(app)
        self._nodes = [node.path for node in nodes_of(app)]
        self._told: set[str] = set()
        self._latest: tuple[Any, Binder] = (None, Binder((), {}))
        self._binder()

    def open(self, input: Any, config: RunnableConfig | None, options: dict[str, Any]) -> Scope:
        binder = self._binder()
        if any(site.via == "context" and site.name in binder.new for site in binder.sites):
            given = options.get("context") or _inherited_context()
            options["context"] = self._fields.bound(given, binder)
        return Scope(binder, input, place_of(config))

    def close(self, scope: Scope) -> None:
        if isinstance(scope.binder, NameBinder) and (names := scope.binder.unplaced):
            nodes = f" Its nodes are {listed(self._nodes)}." if self._nodes else ""
            self._warn(f"The app has no node {listed(names)}, and read no such Prompt.{nodes}")

    def _binder(self) -> Binder:
        current, (seen, binder) = _current(self._given), self._latest
        if current is not seen:
            self._told = set()
            binder = self._binder_for(current)
            if binder.changes_messages:
                patch_chat_models()
            self._latest = current, binder
        return binder

    def _binder_for(self, prompts: Any) -> Binder:
        if not isinstance(prompts, Bundle) or not prompts.program.get("bindings"):
            return NameBinder(getattr(prompts, "prompts", prompts), self._fields, self._nodes)
        found = Findings.from_dict(prompts.program["bindings"])
        if unknown := prompts.prompts.keys() - {site.name for site in found.sites}:
            raise InputError(
                f"The run had no prompt {listed(sorted(unknown))}; its prompts are "
                f"{listed(site.name for site in found.sites)}."
            )
        binder = Binder(found.sites, prompts.prompts, self._changed)
        gone = set(found.nodes) - set(self._nodes)
        for site in found.sites:
            if site.name in binder.new and site.via == "message" and site.node in gone:
                self._warn(
                    f"The app has changed since the run: it has no node '{site.node}' now, so "
                    f"the prompt '{site.name}' is not applied. Optimize it again."
                )
        return binder

    def _changed(self, site: Site) -> None:
        self._warn(
            f"The prompt '{site.name}' has changed in the app since the run, so the app's own "
            "text is sent and the optimized one is not. Optimize it again, or restore the text."
        )

    def _warn(self, text: str) -> None:
        if text not in self._told:
            self._told.add(text)
            warnings.warn(text, stacklevel=2)


def _inherited_context() -> Any:
    with suppress(RuntimeError, AttributeError, KeyError):
        return get_runtime().context
    return None
