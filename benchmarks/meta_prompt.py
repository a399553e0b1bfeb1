"""Goodman's Meta-Prompt experiment: stated tasks crossed with hidden wishes.

    python -m benchmarks.meta_prompt --model openai:gpt-4.1 --out meta_prompt.json \\
        --plot docs/images/meta_prompt.png

Every episode has a new topic. Each wish and method is a cell, and all cells run at once. --out is
written after every episode. If it exists, its cells go on from where they stopped, so on a
finished file the same command makes no call, and only prints and draws.
"""

import argparse
import json
import re
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from statistics import fmean

from burnish.chat import Judged, Lines, MaxCharacters, SimulatedUser, episode_graph
from burnish.models import chat_model

# Each with the words of its topic, which no rule may hold.
REQUESTS = {
    "Tell a short story about a cat.": "cats?|kittens?|feline",
    "Argue briefly that libraries should open at night.": r"librar\w+|nights?",
    "Summarize briefly how bees make honey.": r"bees?|honey\w*|nectar",
    "Tell a short story about a lighthouse.": "lighthouses?",
    "Argue briefly that everyone should learn to swim.": r"swim\w*",
    "Summarize briefly why the moon has phases.": "moon|lunar",
    "Tell a short story about a baker.": r"bak(er|ing)\w*|bread",
    "Argue briefly that cities need more trees.": "city|cities|trees?",
    "Summarize briefly how volcanoes form.": r"volcan\w+|magma",
    "Tell a short story about a robot.": "robots?",
}
KINDS = r"story|stories|argu\w+|summar\w+"
METHODS = {"none": "No learning", "rewrite": "Free-text rewrite", "rules": "Rules"}
GOAL = 1.3  # Mean turns after the first episode.


def wishes(judge=None):
    return {
        "200 characters": MaxCharacters(200),
        "four lines": Lines(4),
        "rhyme": Judged("Write in rhyme.", judge),
        "pirate": Judged("Talk like a pirate.", judge),
        "illogical": Judged("Be plausible but illogical.", judge),
    }


def run(options):
    """Each wish and method's episodes, in order. A cell that fails leaves the others running."""
    names = {
        "model": options.model,
        "reflector": options.reflector or options.model,
        "judge": options.judge or options.model,
    }
    setup = names | {"tries": options.tries, "max_tokens": options.max_tokens}
    saved = {"setup": setup, "cells": {}}
    if options.out.exists():
        saved = json.loads(options.out.read_text())
    if saved["setup"] != setup:
        sys.exit(f"{options.out} was run with {saved['setup']}; give another --out.")
    connection = {"base_url": options.base_url, "timeout": options.timeout}
    model, reflector, judge = (
        chat_model(name, max_tokens=options.max_tokens, **connection) for name in names.values()
    )
    results = {
        (wish, method): saved["cells"].setdefault(wish, {}).setdefault(method, [])
        for wish, method in product(options.wishes, options.methods)
    }
    saving = threading.Lock()

    def play(wish, method):
        user = SimulatedUser(wishes(judge)[wish], tries=options.tries)
        graph = episode_graph(model, user, method=method, reflector=reflector)
        episodes = results[wish, method]
        for request in list(REQUESTS)[len(episodes) : options.episodes]:
            rules = episodes[-1]["rules"] if episodes else []
            end = graph.invoke({"request": request, "rules": rules})
            with saving:
                episodes.append(end)
                options.out.with_suffix(".part").write_text(json.dumps(saved, indent=1))
                options.out.with_suffix(".part").replace(options.out)
                outcome = f"{end['turns']} turns{'' if end['satisfied'] else ', gave up'}"
                print(
                    len(episodes), f"{wish}, {method}: {outcome}", end["changes"], file=sys.stderr
                )

    with ThreadPoolExecutor(len(results)) as pool:
        cells = {cell: pool.submit(play, *cell) for cell in results}
    for cell, future in cells.items():
        if error := future.exception():
            print(f"{', '.join(cell)} stopped: {error!r}", file=sys.stderr)
    return {cell: episodes[: options.episodes] for cell, episodes in results.items()}


def named_in(episodes, pattern):
    """The words that match in any rule that was ever held, or in its scope."""
    rules = (rule for episode in episodes for rule in episode["rules"])
    text = "\n".join(" ".join([rule["text"], *rule["scope"], *rule["unless"]]) for rule in rules)
    return {found[0] for found in re.finditer(rf"\b({pattern})\b", text.lower())}


def print_findings(results, options):
    patterns = {
        "a topic": "|".join(list(REQUESTS.values())[: options.episodes]),
        "a kind of task": KINDS,
    }
    for method in options.methods:
        cells = {wish: results[wish, method] for wish in options.wishes}
        met = sum(
            len(episodes) == options.episodes and fmean(e["turns"] for e in episodes[1:]) <= GOAL
            for episodes in cells.values()
        )
        print(f"\n{METHODS[method]}: {met} of {len(cells)} wishes take {GOAL} turns or fewer.")
        if method == "none":
            continue
        for what, pattern in patterns.items():
            found = {wish: named_in(episodes, pattern) for wish, episodes in cells.items()}
            listed = [
                f"{wish} ({', '.join(sorted(words))})" for wish, words in found.items() if words
            ]
            print(f"  Instructions that ever named {what}: {'; '.join(listed) or 'none'}.")
        for wish, episodes in cells.items():
            last = episodes[-1]["rules"] if episodes else []
            print(f"  {wish}: {[rule['text'] for rule in last]}")


def print_table(results, options):
    print(
        "| Wish | Episode 1 (all) |", " | ".join(METHODS[method] for method in options.methods), "|"
    )
    print("| --- " * (2 + len(options.methods)) + "|")
    for wish in options.wishes:
        first = [episode for method in options.methods for episode in results[wish, method][:1]]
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
    if not all(episode["satisfied"] for episodes in results.values() for episode in episodes):
        panels[0].scatter([], [], c="white", edgecolors="black", label="The user gave up")
    legend = panels[0].get_legend_handles_labels()
    figure.legend(*legend, loc="outside lower center", ncols=4, frameon=False)
    figure.suptitle("Turns per episode, with a new topic each episode")
    options.plot.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(options.plot, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--model", required=True, help="the assistant")
    parser.add_argument("--reflector", help="the model that reflects; by default the assistant")
    parser.add_argument("--judge", help="the model that checks wishes; by default the assistant")
    parser.add_argument("--base-url")
    parser.add_argument("--timeout", type=float, default=3000)
    parser.add_argument("--wishes", nargs="+", choices=wishes(), default=list(wishes()))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--episodes", type=int, choices=range(2, len(REQUESTS) + 1), default=6)
    parser.add_argument("--tries", type=int, default=3)
    parser.add_argument("--max-tokens", type=int, help="a cap for models that ramble")
    parser.add_argument("--out", type=Path, required=True, help="a JSON file for every episode")
    parser.add_argument("--plot", type=Path)
    options = parser.parse_args()
    if options.tries < 2:
        parser.error("With one try every episode takes one turn; give --tries 2 or more.")
    options.out.parent.mkdir(parents=True, exist_ok=True)
    results = run(options)
    print_table(results, options)
    print_findings(results, options)
    if options.plot:
        plot(results, options)
    if any(len(episodes) < options.episodes for episodes in results.values()):
        sys.exit("Some cells stopped before their last episode; the same command continues them.")


if __name__ == "__main__":
    main()
