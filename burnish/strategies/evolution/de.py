"""Differential evolution."""

from collections.abc import Sequence
from dataclasses import dataclass

from burnish.core import Candidate, Prompt
from burnish.strategies.evolution.base import Evolution
from burnish.strategies.evolution.contest import Heat
from burnish.strategies.evolution.operators import add_difference, cross, role_by_role
from burnish.strategies.evolution.population import Member, draw_two, generation
from burnish.strategies.racing import together
from burnish.strategies.search import Search


@dataclass(frozen=True)
class DE(Evolution):
    """Cross each member with the best, changed by the difference between two others.

    A child replaces that member, its first parent, only if it is better.
    """

    name = "de"
    smallest = 3
    rewrites = 3

    async def breed(self, search: Search, parents: Sequence[Member], size: int) -> list[Candidate]:
        return await together(*(self._child(search, parents, member) for member in parents))

    def heats(
        self, parents: Sequence[Member], children: Sequence[Candidate], size: int
    ) -> list[Heat]:
        pairs = {each.candidate.id: [each.candidate.id] for each in parents}
        for child in children:
            if child.parents:
                pairs[child.parents[0]].append(child.id)
        vacant = Heat([child.id for child in children if not child.parents], size - len(parents))
        return [*(Heat(pair, 1) for pair in pairs.values()), vacant]

    async def _child(self, search: Search, parents: Sequence[Member], member: Member) -> Candidate:
        target, best = member.candidate, parents[0].candidate
        others = [each for each in parents if each is not member] or parents
        donors = draw_two(others, self.selection, search.rng("donors", target.id))

        async def make(name: str) -> Prompt:
            first, second = (donor.prompts[name] for donor in donors)
            changed = await add_difference(search, best.prompts[name], first, second, target.id)
            return await cross(search, changed, target.prompts[name], target.id)

        return Candidate(
            await role_by_role(search, make),
            parents=tuple(dict.fromkeys(each.id for each in (target, best, *donors))),
            operator=self.name,
            reason="a member crossed with the best, changed by the difference between two others",
            generation=generation(search),
        )
