"""The usual cosine of unrelated texts, which Similarity counts as zero.

    python benchmarks/similarity_floor.py FILE:COLUMN FILE:COLUMN... [--embeddings local]

Give CSV or JSONL files on different subjects. The floor is the mean cosine of texts that come
from different files.
"""

import argparse
import asyncio
import csv
import json
import random
from itertools import combinations
from pathlib import Path

import numpy as np

from burnish.evals.base import references
from burnish.models.embeddings import Embedder

SAMPLE = 200


def sample(source):
    name, _, column = source.rpartition(":")
    with Path(name).open(encoding="utf-8", newline="") as file:
        rows = csv.DictReader(file) if name.endswith(".csv") else map(json.loads, file)
        texts = sorted({references(row[column])[0] for row in rows})
    return random.Random(0).sample(texts, min(SAMPLE, len(texts)))


async def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+", metavar="FILE:COLUMN")
    parser.add_argument("--embeddings", default="local")
    options = parser.parse_args()
    if len(options.sources) < 2:
        parser.error("give at least two files")
    embedder = Embedder(options.embeddings)
    sets = [np.array([*(await embedder.vectors(sample(s))).values()]) for s in options.sources]
    apart = np.concatenate([(first @ second.T).ravel() for first, second in combinations(sets, 2)])
    low, high = np.quantile(apart, [0.05, 0.95])
    print(f"Floor: {apart.mean():.3f}; 90% of {len(apart)} pairs lie in {low:.2f} to {high:.2f}")
    for source, vectors in zip(options.sources, sets, strict=True):
        within = (vectors @ vectors.T)[np.triu_indices(len(vectors), 1)]
        print(f"Within {source}: {within.mean():.2f}")


if __name__ == "__main__":
    asyncio.run(main())
