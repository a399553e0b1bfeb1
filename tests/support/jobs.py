"""The same small job on the simulated provider, for Python and for the command line."""

import burnish
from tests.support.server import text_of
from tests.support.sim_world import START_PROMPT, World


def optimize_on(provider, calls=200, *, rows=120, prompt=START_PROMPT, **options):
    defaults = {
        "model": provider.model(),
        "rewriter": provider.model("rewriter"),
        "budget": burnish.Budget(calls=calls),
    }
    cases = options.pop("cases", None) or world_of(provider).cases(rows)
    return burnish.optimize(prompt, cases, **(defaults | options))


def evaluate_on(provider, rows=20, **options):
    cases = world_of(provider).cases(rows)
    return burnish.evaluate(START_PROMPT, cases, **({"model": provider.model()} | options))


def flags_for(provider, model="target"):
    return ["--prompt", START_PROMPT, "--model", f"openai:{model}", "--base-url", provider.url]


def world_of(provider):
    return getattr(provider, "world", None) or World()


def act_out(server, world=None):
    """Make a scripted server answer as a simulated world does, so its requests can be read."""
    world = server.world = world or World()

    def script(body):
        return (world.rewrite if body["model"] == "rewriter" else world.answer)(text_of(body))

    server.script = script
    return script
