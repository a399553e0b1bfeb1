"""The plain types that every other part shares. Nothing here imports LangChain."""

from burnish.core.budget import Budget, Price, Spend
from burnish.core.candidate import Candidate
from burnish.core.case import Case
from burnish.core.content import as_text, digest, to_json
from burnish.core.prompt import Demo, Message, Prompt
from burnish.core.rollout import Ask, Call, Grade, Outcome, Reply, Rollout, Score

__all__ = [
    "Ask",
    "Budget",
    "Call",
    "Candidate",
    "Case",
    "Demo",
    "Grade",
    "Message",
    "Outcome",
    "Price",
    "Prompt",
    "Reply",
    "Rollout",
    "Score",
    "Spend",
    "as_text",
    "digest",
    "to_json",
]
