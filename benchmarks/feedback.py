"""Learning from a log, checked by code that the search never sees.

    python -m benchmarks.feedback --model openai:gpt-4.1 [--shuffled] [--name NAME]

The users of `examples/log.jsonl` want metric units, about 60 words at most, and the total time
first. The starting prompt and the winner then answer the requests of `examples/new_requests.csv`.
With --shuffled, the ratings and comments are dealt to other rows. The same name resumes a run.
"""

import argparse
import json
import random
import re
from pathlib import Path
from statistics import fmean

import burnish
from benchmarks.simulator import print_headings, print_row
from burnish.evals import Feedback
from burnish.models import chat_model

EXAMPLES = Path(__file__).parent.parent / "examples"
PROMPT = "You are the cooking assistant of a recipe app. Answer the user's question."
_IMPERIAL = re.compile(
    r"\b(cups?|ounces?|oz|pounds|lbs?|inch(es)?|quarts?|pints?|fahrenheit)\b|\d ?°? ?F\b", re.I
)
_DURATION = re.compile(r"\d[^.\n]{0,12}?\b(min|h\b|hr|hour|second|day)", re.I)
CHECKS = {
    "Metric only": lambda reply: not _IMPERIAL.search(reply),
    "70 words or fewer": lambda reply: len(reply.split()) <= 70,
    "Time in the first sentence": lambda reply: bool(
        _DURATION.search(re.split(r"[.!]\s|\n", reply.strip())[0])
    ),
}


def logged_rows(shuffled):
    rows = [*map(json.loads, (EXAMPLES / "log.jsonl").read_text("utf-8").splitlines())]
    said = [{key: row[key] for key in ("rating", "comment")} for row in rows]
    if shuffled:
        random.Random(0).shuffle(said)
    return [row | other for row, other in zip(rows, said, strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    for role in ("rewriter", "judge", "checked-on"):
        parser.add_argument(f"--{role}", help="A model; by default --model.")
    parser.add_argument("--base-url")
    parser.add_argument("--calls", type=int, default=400)
    parser.add_argument("--shuffled", action="store_true")
    parser.add_argument("--name")
    options = parser.parse_args()

    def model(name):
        return chat_model(name or options.model, base_url=options.base_url)

    result = burnish.optimize(
        PROMPT,
        logged_rows(options.shuffled),
        predicted="reply",
        rating="rating",
        comment="comment",
        group="user",
        model=model(None),
        rewriter=model(options.rewriter),
        evaluators=[Feedback(model=model(options.judge))],
        budget=burnish.Budget(calls=options.calls),
        name=options.name,
        concurrency=64,
        timeout=3000,
    )
    print(result, result.prompts["main"].text, json.dumps(result.feedback, indent=1), sep="\n\n")
    new = burnish.load_cases(EXAMPLES / "new_requests.csv", expected=False)
    print_headings("Prompt", *CHECKS, "All three")
    for name, prompt in {"Start": PROMPT, "Winner": result.prompts["main"].text}.items():
        scored = burnish.evaluate(
            prompt,
            new,
            evaluators=[lambda output: all(check(output) for check in CHECKS.values())],
            model=model(options.checked_on),
            budget=burnish.Budget(calls=len(new) + 10),
            concurrency=64,
            timeout=3000,
        )
        shares = [fmean(check(case.output) for case in scored.cases) for check in CHECKS.values()]
        print_row(name, *(f"{share:.0%}" for share in (*shares, scored.score)))


if __name__ == "__main__":
    main()
