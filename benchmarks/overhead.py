"""CPU, memory and store size per call, beside bare `ChatOpenAI.ainvoke`, on the simulated provider.

python -m benchmarks.overhead [--calls 10000 100000] [--jobs auto ga evaluate]
"""

import argparse
import asyncio
import os
import resource
import time
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from multiprocessing import get_context
from pathlib import Path

import burnish
from benchmarks.simulator import Provider, print_headings, print_row, simulator
from burnish.strategies.evolution import GA
from tests.support.sim_world import START_PROMPT

SLOTS = 32
WORLD = {"topics": 100, "obedience": 0.8}  # Never solved.


def bare(provider: Provider, calls: int) -> None:
    model, cases = provider.model(), iter(provider.cases(calls))

    async def send() -> None:
        for case in cases:
            await model.ainvoke([("system", START_PROMPT), ("user", case["text"])])

    async def send_all() -> None:
        await asyncio.gather(*(send() for _ in range(SLOTS)))

    asyncio.run(send_all())


def auto(provider: Provider, calls: int) -> None:
    provider.optimize(calls, cases=3000, concurrency=SLOTS)


def ga(provider: Provider, calls: int) -> None:
    """With enough generations to use any budget, where `auto` ends once it stops gaining."""
    strategy = GA(population=25, generations=calls // 1000)
    provider.optimize(calls, cases=3000, concurrency=SLOTS, strategy=strategy)


def evaluate(provider: Provider, calls: int) -> None:
    burnish.evaluate(START_PROMPT, provider.cases(calls), model=provider.model(), concurrency=SLOTS)


JOBS = {job.__name__: job for job in (bare, auto, ga, evaluate)}


def measure(address: str, job: str, calls: int) -> list[str]:
    """Run in a new process, so that the peak memory is this job's own."""
    home = Path(os.environ["BURNISH_HOME"], f"{job}{calls}")
    Provider(address).optimize(60)
    os.environ["BURNISH_HOME"] = str(home)
    provider, started = Provider(address, WORLD), time.process_time()
    JOBS[job](provider, calls)
    seconds, made = time.process_time() - started, provider.stats()["answered"]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    stored = sum(path.stat().st_size for path in home.glob("store.sqlite*")) / 1024
    return [job, f"{made:,}", f"{seconds / made * 1e3:.2f}", f"{peak:.0f}", f"{stored / made:.1f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--calls", type=int, nargs="+", default=[10_000, 100_000])
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=["auto", "ga", "evaluate"])
    options = parser.parse_args()
    trials = [("bare", min(options.calls)), *product(options.jobs, options.calls)]
    print_headings("Job", "Calls", "CPU ms a call", "Peak MB", "Store kB a call")
    with simulator() as address:
        for job, calls in trials:
            with ProcessPoolExecutor(1, get_context("spawn")) as pool:
                print_row(*pool.submit(measure, address, job, calls).result())


if __name__ == "__main__":
    main()
