"""The `reflect` strategy: a model reads failures and rewrites the prompts."""

from dataclasses import dataclass

from burnish.strategies.climb import Climb
from burnish.strategies.rewriting import Rewriting
from burnish.strategies.shortening import Shortening


@dataclass(frozen=True)
class Reflect(Climb):
    name = "reflect"
    operators = (Rewriting(), Shortening())
