"""Figures for a set of (expected, predicted) labels. A prediction of None is no usable label."""

from collections import Counter
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from burnish.evals.base import Matrix, Tally

Pair = tuple[str, str | None]

NO_LABEL = "(no label)"
_WATCHED = 5
_MISTAKES = 10


def classes_in(pairs: Sequence[Pair]) -> list[str]:
    return sorted({label for pair in pairs for label in pair if label is not None})


def per_class(pairs: Sequence[Pair]) -> dict[str, dict[str, float]]:
    support = Counter(expected for expected, _ in pairs)
    given = Counter(predicted for _, predicted in pairs)
    right = Counter(expected for expected, predicted in pairs if expected == predicted)
    return {
        label: {
            "precision": right[label] / (given[label] or 1),
            "recall": right[label] / (support[label] or 1),
            "f1": 2 * right[label] / (support[label] + given[label]),
            "support": support[label],
            "tp": right[label],
            "fp": given[label] - right[label],
            "fn": support[label] - right[label],
        }
        for label in classes_in(pairs)
    }


def macro_f1(pairs: Sequence[Pair]) -> float | None:
    return fmean(row["f1"] for row in per_class(pairs).values()) if pairs else None


def macro_f1_tally(pairs: Sequence[Pair]) -> Tally:
    """Each class's F1 is a ratio of two sums over cases, so a row holds its share of both."""
    import numpy as np

    column = {label: index for index, label in enumerate(classes_in(pairs))}
    rows = np.zeros((len(pairs), 2, len(column)))
    for row, (expected, predicted) in zip(rows, pairs, strict=True):
        row[0, column[expected]] = 2 * (expected == predicted)
        row[1, column[expected]] += 1
        if predicted is not None:
            row[1, column[predicted]] += 1

    def from_sums(sums: Matrix) -> Matrix:
        right, seen = np.hsplit(sums, 2)
        return np.asarray((right / np.maximum(seen, 1)).sum(axis=1) / (seen > 0).sum(axis=1))

    return rows.reshape(len(pairs), -1), from_sums


def report(pairs: Sequence[Pair], unscored: int) -> dict[str, Any]:
    """Everything about the pairs, as plain JSON. Unscored cases lower coverage and nothing else."""
    table = per_class(pairs)
    no_label = sum(predicted is None for _, predicted in pairs)
    mistakes = Counter(pair for pair in pairs if pair[0] != pair[1]).most_common()
    return {
        **_averages(list(table.values()), len(pairs)),
        "coverage": (len(pairs) - no_label) / (len(pairs) + unscored or 1),
        "no_label": no_label,
        "per_class": table,
        "confusion": _confusion(pairs),
        "watch": _to_watch(table, mistakes),
        "mistakes": [
            {"expected": expected, "predicted": predicted or NO_LABEL, "count": count}
            for (expected, predicted), count in mistakes[:_MISTAKES]
        ],
    }


def _averages(rows: list[dict[str, float]], cases: int) -> dict[str, float | None]:
    ratios = {
        "accuracy": (sum(row["tp"] for row in rows), cases),
        "macro_precision": (sum(row["precision"] for row in rows), len(rows)),
        "macro_recall": (sum(row["recall"] for row in rows), len(rows)),
        "macro_f1": (sum(row["f1"] for row in rows), len(rows)),
        "weighted_f1": (sum(row["f1"] * row["support"] for row in rows), cases),
    }
    return {name: total / count if count else None for name, (total, count) in ratios.items()}


def _confusion(pairs: Sequence[Pair]) -> dict[str, Any]:
    """Rows are expected labels and columns predicted ones; the last column is no usable label."""
    labels, counts = classes_in(pairs), Counter(pairs)
    columns: list[str | None] = [*labels, None]
    return {
        "rows": labels,
        "columns": [*labels, NO_LABEL],
        "counts": [[counts[row, column] for column in columns] for row in labels],
    }


def _to_watch(
    table: dict[str, dict[str, float]], mistakes: list[tuple[Pair, int]]
) -> dict[str, list[Any]]:
    def worst(counts: dict[str, float]) -> list[str]:
        ranked = sorted(counts, key=lambda label: -counts[label])
        return [label for label in ranked[:_WATCHED] if counts[label] > 0]

    confused: Counter[tuple[str, ...]] = Counter()
    for (expected, predicted), count in mistakes:
        if predicted is not None:
            confused[tuple(sorted((expected, predicted)))] += count
    return {
        "over_predicted": worst({label: row["fp"] - row["fn"] for label, row in table.items()}),
        "missed": worst({label: row["fn"] for label, row in table.items()}),
        "confused": [list(pair) for pair, _ in confused.most_common(_WATCHED)],
    }
