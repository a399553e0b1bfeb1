"""How often a run says `improved` in a simulated world where every prompt is equally good.

python -m benchmarks.false_gains [--runs 200] [--calls 300] [--noise 0.2]
"""

import argparse
import logging

from benchmarks.simulator import Provider, print_headings, print_row, simulator


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--calls", type=int, default=300)
    parser.add_argument("--noise", type=float, default=0.2)
    options = parser.parse_args()
    logging.getLogger("burnish").setLevel(logging.ERROR)
    trials = []
    with simulator() as address:
        for seed in range(options.runs):
            provider = Provider(
                address, {"seed": seed, "rules_work": False, "noise": options.noise}
            )
            result = provider.optimize(options.calls, seed=seed, concurrency=32)
            counted = provider.stats()["answered"]
            facts = (counted > options.calls, counted != result.spent.calls)
            trials.append((bool(result.diffs), result.verdict == "improved", *facts))
    print_headings("Runs", "Changed the prompt", "`improved`", "Over the cap", "Miscounted")
    print_row(len(trials), *map(sum, zip(*trials, strict=True)))


if __name__ == "__main__":
    main()
