"""What the rewriter does to one role's prompts.

Each step is a call of its own, because small models answer only narrow questions. A step whose
reply is unusable passes its input on, so the steps after it still make a child.
"""

from collections.abc import Awaitable, Callable

from burnish.core import Prompt
from burnish.prompts.library import own_prompt
from burnish.strategies.passages import Change
from burnish.strategies.racing import together
from burnish.strategies.rewriter import constraints, first_that_fits
from burnish.strategies.search import Search

# The size of DE's step. Given all that differ, a child takes on every fault of both prompts.
_PASSAGES = 3


async def role_by_role(
    search: Search, make: Callable[[str], Awaitable[Prompt]]
) -> dict[str, Prompt]:
    names = list(search.baseline.prompts)
    return dict(zip(names, await together(*map(make, names)), strict=True))


async def cross(search: Search, first: Prompt, second: Prompt, salt: str) -> Prompt:
    if first.text == second.text:
        return first
    return await _step(search, "evolve_cross", first, salt, other=second.text)


async def mutate(search: Search, prompt: Prompt, salt: str) -> Prompt:
    return await _step(search, "evolve_mutate", prompt, salt)


async def add_difference(
    search: Search, base: Prompt, first: Prompt, second: Prompt, salt: str
) -> Prompt:
    """Mutate a few passages that only one of two prompts has, and work them into the base."""
    change = Change(first.text, second.text)
    differing = [passage.text for passage in (*change.removed, *change.added)]
    if not differing:
        # In a population that has converged, nothing else would bring anything new.
        return await mutate(search, base, salt)
    drawn = search.rng("passages", salt, base.name).sample(differing, len(differing))[:_PASSAGES]
    parts = await _step(search, "evolve_parts", Prompt(base.name, "\n".join(drawn)), salt)
    return await _step(search, "evolve_combine", base, salt, parts=parts.text)


async def _step(search: Search, text: str, prompt: Prompt, salt: str, **values: str) -> Prompt:
    rules = constraints(search, prompt)
    request = own_prompt(text, prompt=prompt.text, constraints=rules, **values)
    answer = await first_that_fits(search, prompt, [request], f"{salt}/{prompt.name}")
    return answer[1] if answer else prompt
