"""Copies of a model that send each request once, so that every request can be counted."""

from functools import cached_property
from typing import Any

from langchain_core.language_models import BaseChatModel

_CONNECT_SECONDS = 3.0


def without_retries(model: BaseChatModel, http_client: Any = None) -> BaseChatModel:
    """A copy whose client never retries, and that reads no cache. The user's is left as it is.

    An OpenAI client is moved to `http_client`, unless the user gave it a client or proxy.
    """
    copy = model.model_copy(update={"cache": False})
    if getattr(model, "root_async_client", None) is not None:
        return _openai_without_retries(copy, http_client)
    for name, value in vars(model).items():
        if isinstance(value, BaseChatModel):  # A wrapper's requests are its inner model's.
            vars(copy)[name] = without_retries(value, http_client)
    if "max_retries" not in type(model).model_fields:
        return copy
    vars(copy)["max_retries"] = 0
    for name, value in list(vars(copy).items()):
        if isinstance(getattr(type(copy), name, None), cached_property):
            del vars(copy)[name]  # Such a client is made again, with the new setting.
        elif hasattr(value, "with_options") and hasattr(value, "max_retries"):
            vars(copy)[name] = value.with_options(max_retries=0)
    return copy


def new_http_client() -> Any:
    """A client for one run. ChatOpenAI's shared one breaks when its event loop is closed."""
    import openai

    return openai.DefaultAioHttpClient()


def _openai_without_retries(model: Any, http_client: Any) -> BaseChatModel:
    import openai

    options: dict[str, Any] = {"max_retries": 0}
    if model.request_timeout is None:
        options["timeout"] = openai.Timeout(None, connect=_CONNECT_SECONDS)
    update: dict[str, Any] = {"max_retries": 0}
    if model.root_client is not None:
        root = model.root_client.with_options(**options)
        update |= {"root_client": root, "client": root.chat.completions}
    # aiohttp refuses an address that holds a password beside the key.
    own = model.http_async_client or model.openai_proxy or model.root_async_client.base_url.userinfo
    if http_client is not None and not own:
        options["http_client"] = http_client
    root = model.root_async_client.with_options(**options)
    update |= {"root_async_client": root, "async_client": root.chat.completions}
    copy: BaseChatModel = model.model_copy(update=update)
    return copy
