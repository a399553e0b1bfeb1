"""The default strategy: every operator, each given budget by what it gains."""

from dataclasses import dataclass

from burnish.strategies.climb import Climb
from burnish.strategies.demos import ChoosingDemos
from burnish.strategies.rewriting import Rewriting
from burnish.strategies.shortening import Shortening


@dataclass(frozen=True)
class Auto(Climb):
    name = "auto"
    operators = (ChoosingDemos(), Rewriting(), Shortening())
