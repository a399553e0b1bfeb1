"""Model names to chat models, and what may be recorded about a model."""

from burnish.models.describing import describe_model, is_local
from burnish.models.naming import chat_model

__all__ = ["chat_model", "describe_model", "is_local"]
