"""An Individual's prompts and models as context fields, which Studio can edit."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, Field, create_model

from burnish.core import Prompt
from burnish.programs.individual.graph import ROLES

_NAMED = "such as openai:gpt-4.1-mini or local"


def context_schema(prompts: Mapping[str, Prompt]) -> type[BaseModel]:
    """These prompts are the defaults, so setting one field leaves the others as they were."""
    fields = {"model": _field("", f"The model of any role that has none, {_NAMED}.", *ROLES)}
    for role in ROLES:
        fields[f"{role}_prompt"] = _field(
            prompts[role].text, f"The {role}'s system prompt.", role, langgraph_type="prompt"
        )
        fields[f"{role}_model"] = _field("", f"The {role}'s own model, {_NAMED}.", role)
    fields["answer_format"] = _field(
        prompts["synthesis"].format,
        "Follows the synthesis's prompt, and is never evolved.",
        "synthesis",
        langgraph_type="prompt",
    )
    return create_model("IndividualContext", **fields)


def _field(default: str, description: str, *nodes: str, **extra: str) -> Any:
    marks: dict[str, Any] = {"langgraph_nodes": list(nodes), **extra}
    return str, Field(default, description=description, json_schema_extra=marks)


def setting(context: Any, name: str) -> Any:
    """A field, or None. A subgraph gets its parent's context, which may be of any kind."""
    return context.get(name) if isinstance(context, Mapping) else getattr(context, name, None)
