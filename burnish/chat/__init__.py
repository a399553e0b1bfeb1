"""An assistant that learns its instructions from conversation (Noah Goodman's Meta-Prompt)."""

from burnish.chat.graph import episode_graph
from burnish.chat.learner import Learner
from burnish.chat.program import Episodes
from burnish.evals.turns import Turns
from burnish.lessons.filters import Complaint, Judged, Lines, Matches, MaxCharacters, Rhymes
from burnish.lessons.memory import Memory
from burnish.lessons.user import SimulatedUser

__all__ = [
    "Complaint",
    "Episodes",
    "Judged",
    "Learner",
    "Lines",
    "Matches",
    "MaxCharacters",
    "Memory",
    "Rhymes",
    "SimulatedUser",
    "Turns",
    "episode_graph",
]
