"""Optimizing and shipping the prompts of an app that was written without burnish."""

from burnish.programs.app.program import App
from burnish.programs.app.shipping import apply

__all__ = ["App", "apply"]
