"""The models of a stored run, with some of them changed for a new one."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from langchain_core.language_models import BaseChatModel

from burnish.core.settings import Settings
from burnish.errors import InputError
from burnish.evals.scorecard import Scorecard
from burnish.models import chat_model, describe_model, is_local
from burnish.programs.base import Program
from burnish.runs.roles import Roles, cast_roles, with_rewriter

Spec = Mapping[str, Any]


@dataclass(frozen=True)
class Recasting:
    """`live` is a model still in memory. It serves for its own description, which holds no key."""

    model: Any = None
    base_url: str | None = None
    rewriter: Any = None
    rewriter_base_url: str | None = None
    live: BaseChatModel | None = None

    def remade(self, spec: Spec, role: str) -> BaseChatModel:
        stored = spec["models"][role]
        if self.live is not None and describe_model(self.live) == stored:
            return self.live
        # Given with no new model, an address is where the run's own server has moved to.
        first = next(
            (each["base_url"] for each in spec["models"].values() if "base_url" in each), ""
        )
        moved = self.model is None and stored.get("base_url") == first
        return chat_model(stored, base_url=self.base_url if moved else None)


def recast(
    spec: Spec, changes: Recasting, program: Program, scorecard: Scorecard, settings: Settings
) -> Roles:
    new = Roles({})
    if (model := _new_target(spec, changes, settings)) is not None:
        url = changes.base_url or _same_server(model, spec["models"]["target"])
        new = cast_roles(program, scorecard, settings, model=model, base_url=url)
    replaced = _replaced(spec, changes, scorecard) & new.models.keys()
    models = {
        role: new.models[role] if role in replaced else changes.remade(spec, role)
        for role, stored in spec["models"].items()
        if role != "rewriter" or changes.rewriter is None or "class" not in stored
    }
    capped = [
        role for role in models if role in (new.capped if role in replaced else spec["capped"])
    ]
    return _with_new_rewriter(Roles(models, tuple(capped)), changes)


def _new_target(spec: Spec, changes: Recasting, settings: Settings) -> Any:
    """None where the stored target will do as it is."""
    target, old = spec["models"].get("target"), Settings(**spec["settings"])
    if target is None and changes.model is not None:
        raise InputError("This program has its own models; of the run's, change --rewriter.")
    same_replies = (old.reply_tokens, old.reasoning) == (settings.reply_tokens, settings.reasoning)
    if changes.model is not None or target is None or same_replies:
        return changes.model
    # By name, so that a reply cap which burnish chose is chosen again.
    own_cap = "target" in spec["capped"] or is_local(target)
    return target["name"] if own_cap else changes.remade(spec, "target")


def _same_server(model: Any, target: Spec) -> str | None:
    same = isinstance(model, str) and model.partition(":")[0] == target["name"].partition(":")[0]
    return target.get("base_url") if same else None


def _replaced(spec: Spec, changes: Recasting, scorecard: Scorecard) -> set[str]:
    """A new model takes the old one's other roles, but a judge in use stays, so scores compare."""
    if changes.model is None:
        return {"target"}
    target = spec["models"]["target"]
    return {
        role
        for role, stored in spec["models"].items()
        if all(stored.get(key) == target.get(key) for key in ("name", "base_url"))
        and (role != "judge" or not scorecard.calls_per_case or "class" in stored)
    }


def _with_new_rewriter(roles: Roles, changes: Recasting) -> Roles:
    if changes.rewriter is None or isinstance(changes.rewriter, str):
        url = changes.rewriter_base_url or (changes.rewriter and changes.base_url)
        return with_rewriter(roles, changes.rewriter, url)
    capped = tuple(role for role in roles.capped if role != "rewriter")
    return Roles({**roles.models, "rewriter": chat_model(changes.rewriter)}, capped)
