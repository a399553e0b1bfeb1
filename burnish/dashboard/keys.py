"""Which providers' keys the environment has. Only the variables' names ever reach a page."""

import os
from collections.abc import Mapping
from typing import Any

from burnish.models.providers import key_source, self_served

_USUAL = ("openai", "anthropic", "google_genai")


def present() -> dict[str, bool]:
    return {name: _is_set(name) for name in map(key_source, _USUAL)}


def missing(spec: Mapping[str, Any]) -> list[str]:
    """The variables that a stored run's hosted models read, and that are not set."""
    if spec["program"]["kind"] == "app":  # Its project may set them.
        return []
    judges = (each.get("model") for each in spec["evaluators"])
    models = [each for each in (*spec["models"].values(), *judges) if isinstance(each, Mapping)]
    hosted = (m["name"] for m in models if not self_served(m["name"], m.get("base_url")))
    names = {key_source(name.partition(":")[0]) for name in hosted}
    return sorted(name for name in names if name.endswith("_API_KEY") and not _is_set(name))


def _is_set(name: str) -> bool:
    return bool(os.environ.get(name, "").strip())
