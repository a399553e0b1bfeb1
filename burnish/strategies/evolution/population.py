"""The members of each generation, as the run's history records them."""

import random
from collections.abc import Sequence
from dataclasses import dataclass

from burnish.core import Candidate
from burnish.strategies.search import Search


@dataclass(frozen=True)
class Member:
    """`fitness` is the candidate's score on the number of train `cases` that it has run."""

    candidate: Candidate
    fitness: float
    cases: int


def generation(search: Search) -> int:
    """The first round makes generation 0."""
    return search.round - 1


def is_settled(search: Search) -> bool:
    """Whether this generation's places are known, as they may be after a resume."""
    return len(search.events("generation")) > generation(search)


def members(search: Search) -> list[Member]:
    """The latest generation to be settled, best first."""
    return [
        Member(search.candidates[each["id"]], each["fitness"], each["cases"])
        for latest in search.events("generation")[-1:]
        for each in latest["members"]
    ]


def newcomers(search: Search) -> list[Candidate]:
    """All that were made in this generation. The starting prompts belong to generation 0."""
    number = generation(search)
    return [each for each in search.candidates.values() if each.generation == number]


async def record(search: Search, population: Sequence[Member]) -> None:
    entries = [{"id": m.candidate.id, "fitness": m.fitness, "cases": m.cases} for m in population]
    await search.log("generation", number=generation(search), members=entries)


def roulette(population: Sequence[Member], rng: random.Random) -> Member:
    """Chances in proportion to fitness, or equal where every fitness is zero."""
    weights = [member.fitness for member in population]
    return rng.choices(population, weights if any(weights) else None)[0]


def tournament(population: Sequence[Member], rng: random.Random) -> Member:
    """The better of two drawn at random."""
    return population[min(rng.randrange(len(population)) for _ in range(2))]


SELECTIONS = {"roulette": roulette, "tournament": tournament}


def draw_two(
    population: Sequence[Member], selection: str, rng: random.Random
) -> tuple[Candidate, Candidate]:
    """Two different members, unless there is only one."""
    first = SELECTIONS[selection](population, rng)
    rest = [member for member in population if member is not first]
    return first.candidate, SELECTIONS[selection](rest or population, rng).candidate
