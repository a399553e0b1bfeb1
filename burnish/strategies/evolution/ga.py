"""The genetic algorithm."""

from collections.abc import Sequence
from dataclasses import dataclass

from burnish.core import Candidate, Prompt
from burnish.strategies.evolution.base import Evolution
from burnish.strategies.evolution.contest import Heat
from burnish.strategies.evolution.operators import cross, mutate, role_by_role
from burnish.strategies.evolution.population import Member, draw_two, generation
from burnish.strategies.racing import together
from burnish.strategies.search import Search


@dataclass(frozen=True)
class GA(Evolution):
    """Cross two parents and mutate the result. The best of parents and children stay."""

    name = "ga"
    smallest = 2
    rewrites = 2

    async def breed(self, search: Search, parents: Sequence[Member], size: int) -> list[Candidate]:
        return await together(*(self._child(search, parents, str(n)) for n in range(size)))

    def heats(
        self, parents: Sequence[Member], children: Sequence[Candidate], size: int
    ) -> list[Heat]:
        return [Heat([*(each.candidate.id for each in parents), *(c.id for c in children)], size)]

    async def _child(self, search: Search, parents: Sequence[Member], salt: str) -> Candidate:
        first, second = draw_two(parents, self.selection, search.rng("parents", salt))

        async def make(name: str) -> Prompt:
            crossed = await cross(search, first.prompts[name], second.prompts[name], salt)
            return await mutate(search, crossed, salt)

        return Candidate(
            await role_by_role(search, make),
            parents=tuple(dict.fromkeys((first.id, second.id))),
            operator=self.name,
            reason=f"parents drawn by {self.selection}, crossed and mutated",
            generation=generation(search),
        )
