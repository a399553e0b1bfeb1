"""The settings of a run."""

from dataclasses import dataclass
from typing import Any

from burnish.errors import InputError

_LEAST = {"concurrency": 1, "rounds": 1, "demos": 0, "max_length": 1, "reply_tokens": 1}


@dataclass(frozen=True)
class Settings:
    """None leaves the choice to burnish, except that a `train_ratio` of None means no split."""

    seed: int = 0
    concurrency: int | None = None
    timeout: float | None = None
    rounds: int | None = None
    train_ratio: float | None = 0.55
    demos: int | None = None
    reasoning: bool = False
    max_length: int | None = None
    reply_tokens: int | None = None
    dask: str | None = None
    workers: int | None = None

    def __post_init__(self) -> None:
        for name, least in (_LEAST | {"workers": 1}).items():
            value = getattr(self, name)
            if value is not None and not (isinstance(value, int) and value >= least):
                _refuse(name, value, f"a whole number of at least {least}")
        if not isinstance(self.seed, int):
            _refuse("seed", self.seed, "a whole number")
        if not _within(self.timeout, 0.001, 1e9):
            _refuse("timeout", self.timeout, "a number of seconds above zero")
        if not _within(self.train_ratio, 0.1, 0.95):
            _refuse("train_ratio", self.train_ratio, "a number from 0.1 to 0.95, or none")
        if self.dask and self.workers:
            raise InputError("Give either --dask, to use a cluster, or --workers, to start one.")


def _within(value: Any, low: float, high: float) -> bool:
    return value is None or (isinstance(value, int | float) and low <= value <= high)


def _refuse(name: str, value: Any, wanted: str) -> None:
    raise InputError(f"The setting {name} is {value!r}; give {wanted}.")
