"""Evaluators: each gives an answer a score from 0 to 1, and a reason."""

from burnish.core import Score
from burnish.evals.function import Function
from burnish.evals.label import Label
from burnish.evals.number import Number
from burnish.evals.text import Contains, Exact

__all__ = ["Contains", "Exact", "Function", "Label", "Number", "Score"]
