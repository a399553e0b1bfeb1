"""EvoPrompt's genetic algorithm and differential evolution (Guo et al., 2023), role by role."""

from burnish.strategies.evolution.de import DE
from burnish.strategies.evolution.ga import GA

__all__ = ["DE", "GA"]
