"""Which model plays which role, and how long its replies may be."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, ClassVar

from langchain_core.language_models import BaseChatModel

from burnish.core.settings import Settings
from burnish.errors import InputError
from burnish.evals.scorecard import Scorecard
from burnish.models import chat_model, describe_model, is_local
from burnish.models.chat import is_small
from burnish.models.parameters import CAP, CAP_NAMES, TEMPERATURE, reply_cap_of, with_cap
from burnish.models.secrets import without_secrets
from burnish.rollouts.program import Program

# Small models ramble until they are stopped, so a model that the user serves gets these caps.
_LABEL_TOKENS = 24
_EMBEDDED_TOKENS = {"target": 256, "match": 256, "rewriter": 256, "judge": 128}
_SERVED_TOKENS = {"target": 1024, "match": 1024, "rewriter": 2048, "judge": 1024}
_TEMPERATURES = {"target": 0.0, "match": 0.0, "judge": 0.0}
THINKING_TOKENS = 8192
# On Azure and Bedrock these say which model answers, whatever its name.
_OF_ONE_MODEL = ("deployment_name", "model_version", "base_model_id", "provider")

Spec = Mapping[str, Any]
Parameters = Mapping[str, Mapping[str, Any]]
"""What the user set with `--param`, by role."""


@dataclass(frozen=True)
class Roles:
    """The model of each role.

    `capped` names the roles whose reply cap is burnish's choice, and so may be raised. `objects`
    names those whose model the user made in Python, which is sent as it is.
    """

    models: Mapping[str, BaseChatModel]
    capped: tuple[str, ...] = ()
    parameters: Parameters = field(default_factory=dict)
    objects: tuple[str, ...] = ()

    def spec(self) -> dict[str, Any]:
        models = {role: describe_model(model) for role, model in self.models.items()}
        given = {role: without_secrets(each) for role, each in self.parameters.items() if each}
        return {"models": models, "capped": list(self.capped)} | (
            {"params": given} if given else {}
        )

    def chosen(self, settings: Settings) -> dict[str, Collection[str]]:
        """The names of the parameters that the user set, for each model that burnish made."""
        names = {role: {*self.parameters.get(role, ())} for role in self.models}
        if settings.reply_tokens and "target" in names:
            names["target"].add(CAP)
        return {role: each for role, each in names.items() if role not in self.objects}

    def target_as_measured(self, measured: Mapping[str, Any]) -> BaseChatModel | None:
        """The target, as the run that these describe sent to it. Only burnish's own may differ."""
        if (target := self.models.get("target")) is None or "target" in self.objects:
            return target
        same = describe_model(target)["parameters"] == measured["target"]["parameters"]
        address = describe_model(target).get("base_url")
        return target if same else chat_model(measured["target"], base_url=address)

    def with_room_to_think(self) -> dict[str, BaseChatModel]:
        return {
            role: with_cap(model, THINKING_TOKENS) if role in self.capped else model
            for role, model in self.models.items()
            if role != "match"  # It has a trial of its own.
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
    match: Any = None,
    match_base_url: str | None = None,
    params: Parameters | None = None,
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
    roles = Roles({})
    for role, (choice, url) in given.items():
        if choice is not None:
            cap = settings.reply_tokens if role == "target" else None
            labels = scorecard.labels if program.short_answers else None
            roles = _cast(roles, role, choice, url, (params or {}).get(role, {}), cap, labels)
    url = match_base_url or (base_url if match else None)
    return with_model(roles, "match", match, url, (params or {}).get("match", {}))


def _cast(
    roles: Roles,
    role: str,
    choice: Any,
    url: str | None,
    parameters: Mapping[str, Any],
    cap: int | None = None,
    labels: tuple[str, ...] | None = None,
) -> Roles:
    """The roles, with this model in one of them. Only a name gets burnish's defaults."""
    named, made = isinstance(choice, str), isinstance(choice, BaseChatModel)
    own_cap = named and cap is None and is_small(choice, url) and CAP_NAMES.isdisjoint(parameters)
    cap = _reply_cap(role, choice, labels) if own_cap else cap
    defaults: dict[str, Any] = {"max_tokens": cap, "temperature": _TEMPERATURES.get(role)}
    model = chat_model(choice, base_url=url, parameters=parameters, **(defaults if named else {}))

    def marked(names: tuple[str, ...], on: bool) -> tuple[str, ...]:
        return (*(each for each in names if each != role), *[role] * on)

    return Roles(
        {**roles.models, role: with_cap(model, cap) if cap and not named else model},
        marked(roles.capped, own_cap and not is_local(choice)),
        {**roles.parameters, role: parameters},
        marked(roles.objects, made),
    )


def answering_model(
    name: str, base_url: str | None, reply_tokens: int | None, parameters: Mapping[str, Any]
) -> dict[str, Any]:
    """The description of a model that answers cases beside the target, on the same terms."""
    roles = _cast(Roles({}), "target", name, base_url, parameters, reply_tokens)
    return describe_model(roles.models["target"])


def inherited(measured: Spec, name: Any, labelled: bool) -> dict[str, Any]:
    """The parameters that a name takes over from the target that prompts were measured on.

    Only that provider's models take any. burnish's own defaults are left out, to be chosen again.
    """
    if not _same_provider(name, measured) or ("class" in measured and not measured.get("unstored")):
        return {}
    kept = _set_apart(measured)
    extra = dict(kept.pop("extra_body", None) or {})
    if CAP in extra:  # Where a cap goes depends on the server.
        kept[CAP] = extra.pop(CAP)
    kept |= {"extra_body": extra} if extra else {}
    if is_small(measured["name"], measured.get("base_url")):
        usual = (_reply_cap("target", measured["name"], None), THINKING_TOKENS)
        for key in CAP_NAMES & kept.keys():
            if kept[key] in usual or (labelled and (kept[key] or 0) < min(usual)):
                del kept[key]
    if name == measured["name"]:
        kept.setdefault(TEMPERATURE, None)  # It was refused, or left out on purpose.
    else:
        kept = {key: value for key, value in kept.items() if key not in _OF_ONE_MODEL}
    if kept.get(TEMPERATURE) == _TEMPERATURES["target"]:
        del kept[TEMPERATURE]
    return {key: value for key, value in kept.items() if key != "model"}


def _set_apart(described: Spec) -> dict[str, Any]:
    """Its settings, less those that its class derives from its name."""
    plain: Spec = {}
    with suppress(InputError):
        plain = describe_model(chat_model(described["name"], base_url=described.get("base_url")))
    own, derived = ({**e.get("parameters", {}), **e.get("options", {})} for e in (described, plain))
    return {key: value for key, value in own.items() if derived.get(key, ...) != value}


def lent_to(role: str, model: Any) -> Any:
    """A program's own model in another role, which its cap for short answers would cut off."""
    if not isinstance(model, BaseChatModel):
        return model
    needed = (_EMBEDDED_TOKENS if is_local(model) else _SERVED_TOKENS)[role]
    return with_cap(model, needed) if (reply_cap_of(model) or needed) < needed else model


def with_model(
    roles: Roles, role: str, model: Any, url: str | None, parameters: Mapping[str, Any]
) -> Roles:
    """The rewriter and the match may change in mid-run, since no stored score depends on them."""
    if not model and not url:
        return roles
    if not model and role not in roles.models:
        raise InputError(f"--{role}-base-url needs --{role} to name the model.")
    # A role that is new is on the target's server, as it would have been from the start.
    known = roles.models.get(role, roles.models.get("target"))
    old = {} if known is None else describe_model(known)
    choice = model or old["name"]
    if isinstance(choice, str) and _same_provider(choice, old):
        url = url or old.get("base_url")
        parameters = {**roles.parameters.get(role, {}), **parameters}
    return _cast(roles, role, choice, url, parameters)


def _reply_cap(role: str, name: str, labels: tuple[str, ...] | None) -> int:
    if role == "target" and labels:
        return _LABEL_TOKENS + max(map(len, labels)) // 2
    return (_EMBEDDED_TOKENS if name.partition(":")[0] == "local" else _SERVED_TOKENS)[role]


@dataclass(frozen=True)
class Recasting:
    """The models that take the place of a stored run's.

    `live` is a model still in memory. It serves for its own description, which holds no key.
    """

    CHANGEABLE: ClassVar = ("rewriter", "rewriter_base_url", "match", "match_base_url")
    NAMES: ClassVar = ("model", "base_url", *CHANGEABLE, "params")

    model: Any = None
    base_url: str | None = None
    rewriter: Any = None
    rewriter_base_url: str | None = None
    match: Any = None
    match_base_url: str | None = None
    params: Parameters = field(default_factory=dict)
    live: BaseChatModel | None = None

    def remade(self, spec: Spec, role: str) -> BaseChatModel:
        stored, parameters = spec["models"][role], self.params.get(role)
        if self.live is not None and not parameters and describe_model(self.live) == stored:
            return self.live
        # Given with no new model, an address is where the run's own server has moved to.
        first = next(
            (each["base_url"] for each in spec["models"].values() if "base_url" in each), ""
        )
        moved = self.model is None and stored.get("base_url") == first
        return chat_model(stored, base_url=self.base_url if moved else None, parameters=parameters)


def recast(
    spec: Spec, changes: Recasting, program: Program, scorecard: Scorecard, settings: Settings
) -> Roles:
    """The stored run's models, with the changes. Its parameters stay with the same provider."""
    new, target = Roles({}), spec["models"].get("target", {})
    params = _overlaid(spec.get("params", {}), changes.params)
    if (model := _new_target(spec, changes, settings)) is not None:
        kept = _same_provider(model, target)
        url = changes.base_url or (target.get("base_url") if kept else None)
        given = params if kept else {} if isinstance(model, BaseChatModel) else changes.params
        new = cast_roles(program, scorecard, settings, model=model, base_url=url, params=given)
    replaced = _replaced(spec, changes, scorecard) & new.models.keys()
    models = {
        role: new.models[role] if role in replaced else changes.remade(spec, role)
        for role, stored in spec["models"].items()
        if getattr(changes, role, None) is None or "class" not in stored
    }
    still = [role for role in spec["capped"] if CAP_NAMES.isdisjoint(params.get(role, ()))]
    roles = Roles(
        models,
        tuple(role for role in models if role in (new.capped if role in replaced else still)),
        {role: (new.parameters if role in replaced else params).get(role, {}) for role in models},
        tuple(role for role in new.objects if role in replaced),
    )
    for role in ("rewriter", "match"):
        choice = getattr(changes, role)
        url = getattr(changes, f"{role}_base_url") or (changes.base_url if choice else None)
        roles = with_model(roles, role, choice, url, changes.params.get(role, {}))
    return roles


def _overlaid(old: Parameters, new: Parameters) -> Parameters:
    return {role: {**old.get(role, {}), **new.get(role, {})} for role in old.keys() | new.keys()}


def _new_target(spec: Spec, changes: Recasting, settings: Settings) -> Any:
    """None where the stored target will do as it is."""
    target, old = spec["models"].get("target"), spec["settings"]
    if target is None and changes.model is not None:
        raise InputError("This program has its own models; of the run's, change --rewriter.")
    same_replies = all(old[key] == getattr(settings, key) for key in ("reply_tokens", "reasoning"))
    if changes.model is not None or target is None or same_replies:
        return changes.model
    # By name, so that a reply cap which burnish chose is chosen again.
    own_cap = "target" in spec["capped"] or is_local(target)
    return target["name"] if own_cap else changes.remade(spec, "target")


def _same_provider(model: Any, described: Spec) -> bool:
    provider = described.get("name", "").partition(":")[0]
    return isinstance(model, str) and model.partition(":")[0] == provider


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
