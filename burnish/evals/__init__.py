"""Evaluators: each gives an answer a score from 0 to 1, and a reason."""

from burnish.evals.function import Function
from burnish.evals.judges import ComparisonJudge, Judge, ReferenceJudge
from burnish.evals.label import Label
from burnish.evals.number import Number
from burnish.evals.similarity import Similarity
from burnish.evals.structured import Structured
from burnish.evals.text import Contains, Exact
from burnish.evals.tools import ToolSelection

__all__ = [
    "ComparisonJudge",
    "Contains",
    "Exact",
    "Function",
    "Judge",
    "Label",
    "Number",
    "ReferenceJudge",
    "Similarity",
    "Structured",
    "ToolSelection",
]
