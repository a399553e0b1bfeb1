"""burnish's own prompts, which live as Markdown files in `texts/`."""

from collections.abc import Mapping
from contextvars import ContextVar
from importlib.resources import files
from typing import Any

from burnish.core.prompt import fill

# Read at import, because LangGraph's server rejects file access from async nodes.
_TEXTS = {
    path.name.removesuffix(".md"): path.read_text(encoding="utf-8").strip()
    for path in (files("burnish.prompts") / "texts").iterdir()
    if path.name.endswith(".md")
}
# Texts that stand in for those, by name, for a run whose prompts were edited in Studio.
edited_texts: ContextVar[Mapping[str, str]] = ContextVar("edited_texts")


def own_prompt(name: str, /, **values: Any) -> str:
    """The text of `texts/NAME.md`, with these variables filled in."""
    return fill(edited_texts.get({}).get(name) or _TEXTS[name], values)
