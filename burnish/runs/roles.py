"""Which model plays which role, and how long its replies may be."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from langchain_core.language_models import BaseChatModel

from burnish.core.settings import Settings
from burnish.errors import InputError
from burnish.evals.scorecard import Scorecard
from burnish.models import chat_model, describe_model, is_local
from burnish.models.naming import self_served
from burnish.programs.base import Program

# Small models ramble until they are stopped, so a model that the user serves gets these caps.
_LABEL_TOKENS = 24
_EMBEDDED_TOKENS = {"target": 256, "rewriter": 256, "judge": 128}
_SERVED_TOKENS = {"target": 1024, "rewriter": 2048, "judge": 1024}
_TEMPERATURES = {"target": 0.0, "judge": 0.0}
THINKING_TOKENS = 8192
_CAP_FIELDS = ("max_tokens", "num_predict", "max_output_tokens")


@dataclass(frozen=True)
class Roles:
    """`capped` names the roles whose reply cap is burnish's choice, and so may be raised."""

    models: Mapping[str, BaseChatModel]
    capped: tuple[str, ...] = ()

    def spec(self) -> dict[str, Any]:
        models = {role: describe_model(model) for role, model in self.models.items()}
        return {"models": models, "capped": list(self.capped)}

    @classmethod
    def from_spec(cls, spec: Mapping[str, Any], base_url: str | None = None) -> Self:
        """`base_url` replaces the first stored address, in every role that has it."""
        old = next((each["base_url"] for each in spec["models"].values() if "base_url" in each), "")
        models = {
            role: chat_model(model, base_url=base_url if model.get("base_url") == old else None)
            for role, model in spec["models"].items()
        }
        return cls(models, tuple(spec["capped"]))

    def target_as_measured(self, measured: Mapping[str, Any]) -> BaseChatModel | None:
        """The target, with its reply cap raised if the run that these describe raised it."""
        if "target" not in self.capped:
            return self.models.get("target")
        raised = self.with_room_to_think()["target"]
        same = describe_model(raised)["parameters"] == measured["target"]["parameters"]
        return raised if same else self.models["target"]

    def with_room_to_think(self) -> dict[str, BaseChatModel]:
        return {
            role: _with_cap(model, THINKING_TOKENS) if role in self.capped else model
            for role, model in self.models.items()
        }


def cast_roles(
    program: Program,
    scorecard: Scorecard,
    settings: Settings,
    *,
    model: Any = None,
    rewriter: Any = None,
    base_url: str | None = None,
    rewriter_base_url: str | None = None,
) -> Roles:
    """The rewriter and the judges default to the target's model."""
    if model is None and program.needs_model:
        raise InputError(
            "No model was given, and burnish never picks one itself. Give --model (model= in "
            "Python), such as openai:gpt-4.1-mini, or local for the embedded model."
        )
    writing = (model if rewriter is None else rewriter, rewriter_base_url or base_url)
    given = {"rewriter": writing, "judge": writing if model is None else (model, base_url)}
    if program.needs_model:
        given = {"target": (model, base_url)} | given
    models, capped = {}, []
    for role, (choice, url) in given.items():
        if choice is None:
            continue
        cap = settings.reply_tokens if role == "target" else None
        if cap is None and isinstance(choice, str) and self_served(choice, url):
            cap = _reply_cap(role, choice, scorecard.labels if program.short_answers else None)
            capped += [] if choice.partition(":")[0] == "local" else [role]
        temperature = _TEMPERATURES.get(role)
        models[role] = chat_model(choice, base_url=url, max_tokens=cap, temperature=temperature)
        if cap and not isinstance(choice, str):
            models[role] = _with_cap(models[role], cap)
    return Roles(models, tuple(capped))


def answering_model(name: str, base_url: str | None, reply_tokens: int | None) -> BaseChatModel:
    """A model that answers cases beside the target, on the same terms."""
    usual = _reply_cap("target", name, None) if self_served(name, base_url) else None
    return chat_model(name, base_url=base_url, max_tokens=reply_tokens or usual, temperature=0.0)


def lent_to(role: str, model: Any) -> Any:
    """A program's own model in another role, which its cap for short answers would cut off."""
    if not isinstance(model, BaseChatModel):
        return model
    needed = (_EMBEDDED_TOKENS if is_local(model) else _SERVED_TOKENS)[role]
    caps = [(getattr(model, "extra_body", None) or {}).get("max_tokens")]
    caps += [getattr(model, field, None) for field in _CAP_FIELDS]
    return _with_cap(model, needed) if any(cap and 0 < cap < needed for cap in caps) else model


def with_rewriter(roles: Roles, rewriter: str | None, rewriter_base_url: str | None) -> Roles:
    """Unlike the target, the rewriter may change in mid-run, since no score depends on it."""
    if not rewriter and not rewriter_base_url:
        return roles
    old = describe_model(roles.models["rewriter"]) if "rewriter" in roles.models else {}
    if not (name := rewriter or old.get("name")):
        raise InputError("--rewriter-base-url needs --rewriter to name the model.")
    same_provider = name.partition(":")[0] == old.get("name", "").partition(":")[0]
    url = rewriter_base_url or (old.get("base_url") if same_provider else None)
    cap = _reply_cap("rewriter", name, None) if self_served(name, url) else None
    model = chat_model(name, base_url=url, max_tokens=cap)
    capped = tuple(role for role in roles.capped if role != "rewriter")
    return Roles({**roles.models, "rewriter": model}, capped)


def _reply_cap(role: str, name: str, labels: tuple[str, ...] | None) -> int:
    if role == "target" and labels:
        return _LABEL_TOKENS + max(map(len, labels)) // 2
    return (_EMBEDDED_TOKENS if name.partition(":")[0] == "local" else _SERVED_TOKENS)[role]


def _with_cap(model: BaseChatModel, tokens: int) -> BaseChatModel:
    extra = getattr(model, "extra_body", None) or {}
    if "max_tokens" in extra:
        return model.model_copy(update={"extra_body": {**extra, "max_tokens": tokens}})
    for field in _CAP_FIELDS:
        if field in type(model).model_fields:
            return model.model_copy(update={field: tokens})
    raise InputError(f"A {type(model).__name__} takes no reply_tokens; set its own cap instead.")
