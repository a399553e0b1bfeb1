"""The simulated worlds with the rewriter's words changed, and the truth left as it is.

A method that takes a prompt whole, as GEPA does, sees no difference.
"""

import re

from tests.support.sim_world import START_PROMPT, World

_RULE = re.compile(r"Topic (\w+) goes to (\w+)\.")
_FUSED = re.compile(r"\[(\S*)\]")


def _scramble(text: str) -> str:
    """Rules that share no word with a case. Doing it twice undoes it."""
    return _RULE.sub(lambda rule: f"Topic {rule[1][::-1]} goes to {rule[2][::-1]}.", text)


def _fuse(text: str) -> str:
    """All that was learned as one word, which cannot be taken apart."""
    start, learned = _scramble(text).removesuffix("\n```").split(f"{START_PROMPT}\n")
    word = learned.replace(" ", "_").replace("\n", "|")
    return f"{start}{START_PROMPT}\n[{word}]\n```"


def _unfuse(text: str) -> str:
    return _scramble(_FUSED.sub(lambda word: word[1].replace("_", " "), text))


DISGUISES = {"scrambled": (_scramble, _scramble), "fused": (_fuse, _unfuse)}


def disguise(world: World, name: str) -> None:
    write, read = DISGUISES[name]
    answer, rewrite, truth = world.answer, world.rewrite, world.true_accuracy
    world.answer = lambda request: answer(read(request))
    world.rewrite = lambda request: write(rewrite(read(request)))
    world.true_accuracy = lambda prompt: truth(read(prompt))
