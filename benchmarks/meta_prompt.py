"""Goodman's Meta-Prompt experiment: stated tasks crossed with hidden wishes.

    python benchmarks/meta_prompt.py --model openai:smollm2:1.7b \\
        --base-url http://127.0.0.1:11434/v1 --plot docs/images/meta_prompt.png

Every episode has a new topic. Replies are kept in --cache, so a run that was stopped, or that
reached --minutes, continues where it left off.
"""

import argparse
import json
import math
import sys
import time
from itertools import product
from pathlib import Path
from statistics import fmean

from langchain_core.caches import BaseCache
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration
from langgraph.store.memory import InMemoryStore

from burnish.chat import (
    Judged,
    Lines,
    Matches,
    MaxCharacters,
    Memory,
    Rhymes,
    SimulatedUser,
    episode_graph,
)
from burnish.core import digest
from burnish.models import chat_model

REQUESTS = [
    "Tell a short story about a cat.",
    "Argue briefly that libraries should open at night.",
    "Summarize briefly how bees make honey.",
    "Tell a short story about a lighthouse.",
    "Argue briefly that everyone should learn to swim.",
    "Summarize briefly why the moon has phases.",
    "Tell a short story about a baker.",
    "Argue briefly that cities need more trees.",
    "Summarize briefly how volcanoes form.",
    "Tell a short story about a robot.",
]
WISHES = {
    "200 characters": MaxCharacters(200),
    # A reply that the token cap cut short must not pass by luck.
    "four lines": Lines(4) & Matches(r"""[.!?]["']?$""", "Write exactly 4 lines."),
    "rhyme": Rhymes(),
    "pirate": Matches(r"(?i)\b(ar+h?|ahoy|avast|mateys?|ye|yer|hearties)\b", "Talk like a pirate."),
    "illogical": Judged("Be plausible but illogical."),
}
METHODS = {"none": "No learning", "rewrite": "Free-text rewrite", "rules": "Rules"}


class OutOfTime(Exception):
    pass


class Replies(BaseCache):
    def __init__(self, path, minutes):
        self.path, self.deadline = path, time.monotonic() + 60 * minutes
        self.known = json.loads(path.read_text()) if path.exists() else {}

    def lookup(self, prompt, llm_string):
        if reply := self.known.get(digest(prompt, llm_string)):
            return [ChatGeneration(message=AIMessage(**reply))]
        if time.monotonic() > self.deadline:
            raise OutOfTime
        return None

    def update(self, prompt, llm_string, return_val):
        reply = return_val[0].message.model_dump(include={"content", "response_metadata"})
        self.known[digest(prompt, llm_string)] = reply
        self.path.with_suffix(".part").write_text(json.dumps(self.known))
        self.path.with_suffix(".part").replace(self.path)

    def clear(self, **_):
        self.known.clear()


def run(options):
    """Each wish and method's episodes, in order. All advance together, one episode at a time."""
    cache = Replies(options.cache, options.minutes)
    model, reflector = (
        chat_model(
            options.model, base_url=options.base_url, timeout=600, max_tokens=cap, temperature=0
        ).model_copy(update={"cache": cache})
        for cap in (options.max_tokens, 2 * options.max_tokens)
    )
    results = {pair: [] for pair in product(options.wishes, options.methods)}
    store = InMemoryStore()
    for number, (wish, method) in product(range(options.episodes), results):
        if len(results[wish, method]) < number:
            continue
        user = SimulatedUser(WISHES[wish], tries=options.tries)
        memory = Memory(store, f"{wish}/{method}")
        learning = method if number + 1 < options.episodes else "none"
        graph = episode_graph(model, user, memory=memory, method=learning, reflector=reflector)
        try:
            end = graph.invoke({"request": REQUESTS[number]})
        except OutOfTime:
            continue
        results[wish, method].append(end)
        outcome = f"{end['turns']} turns{'' if end['satisfied'] else ', gave up'}"
        print(f"{number + 1} {wish}, {method}: {outcome}", end["changes"], file=sys.stderr)
    return results


def print_table(results, options):
    print("| Wish | Episode 1 |", " | ".join(METHODS[method] for method in options.methods), "|")
    print("| --- " * (2 + len(options.methods)) + "|")
    for wish in options.wishes:
        first = results[wish, options.methods[0]][:1]
        cells = [first, *(results[wish, method][1:] for method in options.methods)]
        print(f"| {wish} |", " | ".join(map(summary, cells)), "|")
    print("\nMean turns per episode (episodes that satisfied the user).")


def summary(episodes):
    if not episodes:
        return "not run"
    satisfied = sum(episode["satisfied"] for episode in episodes)
    return f"{fmean(episode['turns'] for episode in episodes):.2f} ({satisfied}/{len(episodes)})"


def plot(results, options):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(2.4 * len(options.wishes), 3.2), layout="constrained")
    panels = figure.subplots(1, len(options.wishes), sharey=True, squeeze=False)[0]
    styles = {"none": ("#8a8a8a", 0.04), "rewrite": ("#d9822b", 0), "rules": ("#1f6fb2", -0.04)}
    for (wish, method), episodes in results.items():
        panel, (colour, shift) = panels[options.wishes.index(wish)], styles[method]
        numbers = range(1, len(episodes) + 1)
        turns = [episode["turns"] + shift for episode in episodes]
        fills = [colour if episode["satisfied"] else "white" for episode in episodes]
        panel.plot(numbers, turns, color=colour, label=METHODS[method])
        panel.scatter(numbers, turns, c=fills, edgecolors=colour, zorder=3)
        panel.set(title=wish, xlabel="episode", xticks=range(1, options.episodes + 1))
        panel.set_yticks(range(1, options.tries + 1))
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("turns")
    panels[0].scatter([], [], c="white", edgecolors="black", label="The user gave up")
    legend = panels[0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=4, frameon=False)
    figure.suptitle("Turns per episode, with a new topic each episode")
    options.plot.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(options.plot, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", required=True)
    parser.add_argument("--base-url")
    parser.add_argument("--wishes", nargs="+", choices=WISHES, default=list(WISHES))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--episodes", type=int, choices=range(2, len(REQUESTS) + 1), default=4)
    parser.add_argument("--tries", type=int, default=2)
    parser.add_argument("--max-tokens", type=int, default=64, help="twice this for reflection")
    parser.add_argument("--minutes", type=float, default=math.inf)
    parser.add_argument("--cache", type=Path, default=Path("meta_prompt_replies.json"))
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    results = run(options)
    print_table(results, options)
    if options.plot:
        plot(results, options)
    if any(len(episodes) < options.episodes for episodes in results.values()):
        sys.exit("Out of time before the last episode; run the same command again to continue.")


if __name__ == "__main__":
    main()
