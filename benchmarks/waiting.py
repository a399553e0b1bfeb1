"""Wall time on the simulated provider, with 0.2 s of latency and 32 calls in flight.

python -m benchmarks.waiting [--seeds 3]
"""

import argparse
import time
from statistics import fmean

import burnish
from benchmarks.peers import gepa_prompt
from benchmarks.simulator import Provider, print_headings, print_row, simulator
from tests.support.sim_world import START_PROMPT

LATENCY, SLOTS, CALLS = 0.2, 32, 1000


def evaluation(provider: Provider, seed: int) -> str:
    burnish.evaluate(START_PROMPT, provider.cases(2000), model=provider.model(), concurrency=SLOTS)
    return START_PROMPT


def optimization(provider: Provider, seed: int) -> str:
    return provider.optimize(CALLS, concurrency=SLOTS, seed=seed).prompts["main"].text


def gepa(provider: Provider, seed: int) -> str:
    return gepa_prompt(
        START_PROMPT,
        burnish.load_cases(provider.cases()),
        lambda case, reply: reply.strip() == case.expected,
        provider.model(),
        provider.model("rewriter"),
        calls=CALLS,
        seed=seed,
        workers=SLOTS,
    )


JOBS = {
    "`evaluate`, 2,000 cases": (evaluation, 0.0),
    "`optimize`": (optimization, 0.0),
    "GEPA": (gepa, 0.0),
    "`optimize`, 2% of calls ten times slower": (optimization, 0.02),
    "GEPA, the same": (gepa, 0.02),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=3)
    seeds = range(parser.parse_args().seeds)
    print_headings("Job", "Calls", "Seconds", "Slots busy", "True accuracy")
    with simulator() as address:
        Provider(address).optimize(60)  # Imports are not part of the figure, for either side.
        for name, (job, slow) in JOBS.items():
            trials = []
            for seed in seeds:
                provider = Provider(
                    address, {"seed": seed}, {"latency": LATENCY, "slow_rate": slow}
                )
                started = time.monotonic()
                prompt = job(provider, seed)
                seconds, stats = time.monotonic() - started, provider.stats()
                busy = stats["answered"] * LATENCY * (1 + 9 * slow) / SLOTS / stats["seconds"]
                trials.append((stats["answered"], seconds, busy, provider.truth(prompt)))
            calls, seconds, busy, truth = map(fmean, zip(*trials, strict=True))
            print_row(name, f"{calls:,.0f}", f"{seconds:.1f}", f"{busy:.0%}", f"{truth:.2f}")


if __name__ == "__main__":
    main()
