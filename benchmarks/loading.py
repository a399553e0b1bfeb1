"""How the time and memory to load and split a file grow from 10,000 rows to 100,000.

Run it as `python -m benchmarks.loading`. The rows are generated, with 77 labels.
"""

import csv
import json
import random
import tempfile
import time
import tracemalloc
from pathlib import Path

import openpyxl

from burnish.data import load_cases, split_cases

SIZES = (10_000, 100_000)
REPEATS = 3
WORDS = ["card", "payment", "late,", "refund", "café", '"urgent"', "transfer", "why", "my", "fee"]


def write(path: Path, size: int) -> Path:
    rng = random.Random(0)
    header = ["text", "label"]
    rows = [
        [f"{' '.join(rng.choices(WORDS, k=12))} {number}", f"label_{rng.randrange(77)}"]
        for number in range(size)
    ]
    if path.suffix == ".xlsx":
        book = openpyxl.Workbook(write_only=True)
        sheet = book.create_sheet()
        for row in [header, *rows]:
            sheet.append(row)
        book.save(path)
        return path
    with path.open("w", encoding="utf-8", newline="") as file:
        if path.suffix == ".csv":
            csv.writer(file).writerows([header, *rows])
        else:
            file.writelines(json.dumps(dict(zip(header, row, strict=True))) + "\n" for row in rows)
    return path


def seconds(path: Path, size: int) -> float:
    """The mean over equal work at each size: a lone short run could fall in a quiet moment."""
    runs = max(SIZES) // size
    start = time.process_time()
    for _ in range(runs):
        split_cases(load_cases(path))
    return (time.process_time() - start) / runs


def megabytes(path: Path) -> float:
    tracemalloc.start()
    split_cases(load_cases(path))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def cells(small: float, large: float, unit: str) -> str:
    return f"{small:.2f} {unit} | {large:.2f} {unit} | {large / small:.1f}"


def main() -> None:
    print("| Format | CPU, 10,000 | 100,000 | Ratio | Python heap, 10,000 | 100,000 | Ratio |")
    print("| --- " * 7 + "|")
    with tempfile.TemporaryDirectory() as folder:
        for suffix in ("csv", "jsonl", "xlsx"):
            paths = [write(Path(folder, f"{size}.{suffix}"), size) for size in SIZES]
            # Taking turns exposes both sizes to the same changes in the machine's load.
            rounds = [list(map(seconds, paths, SIZES)) for _ in range(REPEATS)]
            times = cells(*map(min, zip(*rounds, strict=True)), "s")
            print(f"| {suffix} | {times} | {cells(*map(megabytes, paths), 'MB')} |", flush=True)


if __name__ == "__main__":
    main()
