"""The embedded model: a small Llama-style model that runs in this process, on the CPU."""

import os

from burnish.models.local.chat import DEFAULT_MODEL, LocalChatModel

# ONNX Runtime reads this when it is imported, which the modules here do only on first use.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__all__ = ["DEFAULT_MODEL", "LocalChatModel"]
