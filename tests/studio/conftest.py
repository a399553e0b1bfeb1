import pytest

from tests.support.sim_world import START_PROMPT


@pytest.fixture
def provider(simulate):
    return simulate(world={"topics": 40, "known": 0.1, "insight": 0.9, "rules_per_rewrite": 1})


@pytest.fixture
def asked(provider, request):
    """The optimize graph's input, under a name that no other test has."""
    return {
        "name": request.node.originalname[:80],
        "prompt": START_PROMPT,
        "cases": provider.world.cases(120),
        "expected": "queue",
        "model": "openai:target",
        "rewriter": "openai:rewriter",
        "base_url": provider.url,
        "budget": 160,
        "strategy": "reflect",
    }
