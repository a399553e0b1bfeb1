"""An Individual: an actor, a critic and a synthesis, one after another."""

from burnish.programs.individual.program import IndividualProgram
from burnish.programs.individual.runnable import Individual

__all__ = ["Individual", "IndividualProgram"]
