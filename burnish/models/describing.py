"""A model's name, address and parameters, without its key."""

import json
from collections.abc import Mapping
from typing import Any

from langchain_core.language_models import BaseChatModel

from burnish.core import to_json
from burnish.models.secrets import has_own_key, public_url, remember_keys, without_secrets

_NOT_PARAMETERS = {"model", "model_name", "stream", "streaming", "max_retries", "_type"}
_RENAMED = {"max_completion_tokens": "max_tokens"}


def describe_model(model: Any) -> dict[str, Any]:
    """Plain JSON from which `chat_model` makes the model again, unless it has a "class"."""
    if not isinstance(model, BaseChatModel):
        return dict(model) if isinstance(model, Mapping) else {"name": str(model)}
    remember_keys(model)
    parameters = {
        _RENAMED.get(name, name): value
        for name, value in without_secrets(model._identifying_params).items()
        if name not in _NOT_PARAMETERS
    }
    provider, name = _provider_and_name(model)
    description = {"name": f"{provider}:{name}", "parameters": json.loads(to_json(parameters))}
    if url := _base_url(model):
        description["base_url"] = public_url(url)
        if has_own_key(model):
            description["own_key"] = True
    if not type(model).__module__.startswith(("langchain_", "burnish.")) or "fake" in provider:
        description["class"] = type(model).__qualname__
    return description


def is_local(model: Any) -> bool:
    """Whether this is the embedded model, which costs nothing."""
    return str(describe_model(model)["name"]).partition(":")[0] == "local"


def _provider_and_name(model: BaseChatModel) -> tuple[str, str]:
    if model._llm_type == "burnish-local":
        return "local", str(getattr(model, "model", ""))
    traced = model._get_ls_params()
    return traced.get("ls_provider", model._llm_type), traced.get("ls_model_name", model._llm_type)


def _base_url(model: BaseChatModel) -> str | None:
    if client := getattr(model, "root_async_client", None):
        url = str(client.base_url).rstrip("/")
        return None if url == "https://api.openai.com/v1" else url
    own = getattr(model, "base_url", None)
    return own if isinstance(own, str) else None
