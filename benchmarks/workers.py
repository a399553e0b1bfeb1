"""One Dask worker against two, on a CPU-heavy app and the simulated provider.

python -m benchmarks.workers [--cases 200]
"""

import argparse
import os
import time

import burnish
from benchmarks.simulator import Provider, print_headings, print_row, simulator


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cases", type=int, default=200)
    count = parser.parse_args().cases
    print_headings("Workers", "Seconds, start-up included", "Seconds from first call to last")
    with simulator() as address:
        provider = Provider(address)
        os.environ |= {"OPENAI_BASE_URL": provider.url, "OPENAI_API_KEY": "simulated"}
        app = burnish.App("benchmarks.cpu_heavy_app:chain")
        for workers in (None, 1, 2):
            provider.reset()
            started = time.monotonic()
            burnish.evaluate(app, provider.cases(count), workers=workers)
            seconds = (time.monotonic() - started, provider.stats()["seconds"])
            print_row(workers or "none", *(f"{each:.1f}" for each in seconds))


if __name__ == "__main__":
    main()
