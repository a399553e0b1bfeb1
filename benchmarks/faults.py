"""Every fault of the simulated provider, alone and all together, beside a clean run.

python -m benchmarks.faults [--seeds 4] [--only NAME ...]
"""

import argparse
import logging
import uuid
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import fmean

import burnish
from benchmarks.simulator import Provider, print_headings, print_row, simulator

CALLS = 1000
PASSING = {
    "slow_rate": 0.05,
    "rate_limit_rate": 0.1,
    "server_error_rate": 0.1,
    "disconnect_rate": 0.05,
    "hang_rate": 0.02,
    "think_rate": 0.5,
    "truncate_rate": 0.3,
    "max_in_flight": 4,
    "context_chars": 1500,
}
LASTING = {"quota": 300, "reject_key": True}
FAULTS = {"none": {}, **{name: {name: value} for name, value in (PASSING | LASTING).items()}}
FAULTS["all that pass"] = PASSING


def trial(address: str, faults: dict[str, float], seed: int) -> tuple[float, int, bool]:
    """True accuracy, calls answered, and whether the run stopped and had to be taken up again."""
    provider = Provider(address, {"seed": seed}, {"latency": 0.02} | faults)
    run = partial(provider.optimize, CALLS, seed=seed, name=uuid.uuid4().hex, timeout=3)
    before, stopped = 0, False
    try:
        result = run(concurrency=16)
    except burnish.RunError:
        before, stopped = provider.stats().get("answered", 0), True
        provider.reset({"seed": seed})
        result = run(concurrency=16)
    answered = int(before + provider.stats()["answered"])
    return provider.truth(result.prompts["main"].text), answered, stopped


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--only", nargs="+", choices=FAULTS, default=list(FAULTS))
    options = parser.parse_args()
    logging.getLogger("burnish").setLevel(logging.ERROR)
    print_headings("Fault", "Setting", "True accuracy", "Most calls", "Stopped and resumed")
    with simulator() as address, ThreadPoolExecutor(4) as pool:
        for name in options.only:
            trials = pool.map(partial(trial, address, FAULTS[name]), range(options.seeds))
            truths, calls, stops = zip(*trials, strict=True)
            cells = (f"{fmean(truths):.2f}", max(calls), f"{sum(stops)} of {len(stops)}")
            print_row(name, FAULTS[name].get(name, ""), *cells)


if __name__ == "__main__":
    main()
