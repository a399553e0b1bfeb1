"""Chat models from names such as `openai:gpt-4.1-mini` and `local`."""

import os
from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any
from urllib.parse import urlsplit

from langchain_core.language_models import BaseChatModel

from burnish.errors import InputError
from burnish.models.secrets import NO_KEY, public_url, redact

_EXAMPLES = "such as openai:gpt-4.1-mini, or local for the embedded model"


def chat_model(
    model: Any,
    *,
    base_url: str | None = None,
    timeout: float | None = None,
    max_tokens: int | None = None,
    temperature: float | None = None,
) -> BaseChatModel:
    """A chat model from a name or a `describe_model` description. One already made is unchanged."""
    if isinstance(model, BaseChatModel):
        return model
    if isinstance(model, str):
        model = {"name": model}
    if not isinstance(model, Mapping):
        raise InputError(
            f"A {type(model).__name__} is not a chat model. Pass the LangChain chat model itself, "
            f"without bind, with_retry or fallbacks, or a name {_EXAMPLES}."
        )
    if "class" in model:
        raise InputError(
            f"The model '{model['name']}' was made in Python, and burnish stores no keys with "
            "which to make it again; pass the model object again."
        )
    given: dict[str, Any] = {"max_tokens": max_tokens, "temperature": temperature}
    options = {k: v for k, v in given.items() if v is not None} | dict(model.get("parameters", {}))
    provider, _, name = model["name"].partition(":")
    if provider == "local":
        local: type[BaseChatModel] = resolve_name("burnish.models.local:LocalChatModel")
        return local(**options, **({"model": name} if name else {}))
    if not name:
        raise InputError(f"'{model['name']}' names no provider. Write PROVIDER:NAME, {_EXAMPLES}.")
    if url := base_url or model.get("base_url"):
        options["base_url"] = _checked(url)
    if model.get("own_key") and not base_url:
        # The key in the environment is for some other server, and must not be sent to this one.
        options["api_key"] = "withheld"
    if timeout:
        options["timeout"] = timeout
    return _openai(name, options) if provider == "openai" else _other(provider, name, options)


def self_served(model: str, base_url: str | None) -> bool:
    """Whether this name reaches something other than a provider's own hosted service."""
    provider = model.partition(":")[0]
    if provider == "openai":
        url = base_url or os.environ.get("OPENAI_API_BASE") or os.environ.get("OPENAI_BASE_URL")
        return bool(url) and not str(urlsplit(url).hostname).endswith(("openai.com", "azure.com"))
    return provider in ("local", "ollama")


def _checked(url: str) -> str:
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url
    except ValueError:
        pass
    raise InputError(
        f"The base URL '{public_url(url)}' is not an HTTP address; "
        "write it like http://127.0.0.1:11434/v1."
    )


def _openai(name: str, options: dict[str, Any]) -> BaseChatModel:
    from langchain_openai import ChatOpenAI

    served = self_served("openai", options.get("base_url"))
    key = options.setdefault("api_key", os.environ.get("OPENAI_API_KEY", "").strip() or NO_KEY)
    if key == NO_KEY and not served:
        raise InputError(f"openai:{name} needs a key; set OPENAI_API_KEY.")
    if not (key.isascii() and key.isprintable()):
        raise InputError("OPENAI_API_KEY holds a character that no key has; copy the key again.")
    if served and "max_tokens" in options:
        # ChatOpenAI would rename it to max_completion_tokens, which Ollama ignores.
        cap = {"max_tokens": options.pop("max_tokens")}
        options["extra_body"] = cap | options.get("extra_body", {})
    model = ChatOpenAI(model=name, stream_usage=True, **options)
    if not served and (model.profile or {}).get("temperature") is False:
        model.temperature = None
    return model


def _other(provider: str, name: str, options: dict[str, Any]) -> BaseChatModel:
    from langchain.chat_models import init_chat_model

    if provider == "ollama" and "max_tokens" in options:
        options["num_predict"] = options.pop("max_tokens")
    try:
        model: BaseChatModel = init_chat_model(name, model_provider=provider, **options)
    except Exception as error:
        cause = redact(str(error)).strip().split("\n\n")[0]
        raise InputError(
            f"The model '{provider}:{name}' cannot be made: {cause} "
            f"A model is written PROVIDER:NAME, {_EXAMPLES}."
        ) from None
    return model
