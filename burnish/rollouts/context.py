"""A context in which LangChain sends no traces of its own."""

import contextvars

from langchain_core.utils.env import env_var_is_set
from langsmith import tracing_context


def untraced() -> contextvars.Context:
    """A fresh one. A run reaches LangSmith from the store, so live traces would be duplicates."""
    return contextvars.Context().run(_without_tracing)


def _without_tracing() -> contextvars.Context:
    # With one of these old switches set, LangChain refuses to run untraced.
    old_switch = env_var_is_set("LANGCHAIN_TRACING") or env_var_is_set("LANGCHAIN_HANDLER")
    with tracing_context(enabled=None if old_switch else False):
        return contextvars.copy_context()
