"""Running rollouts on Dask workers, while the budget and the store stay with the coordinator.

A worker sends nothing until the coordinator's meter has reserved the call and told it to. So a
task that Dask silently runs again gets the stored answers, and pays only for what is new.
"""

from burnish.errors import InputError

try:
    from burnish.cluster.coordinator import remote_executor
except ModuleNotFoundError as missing:
    raise InputError(
        f"--dask and --workers need {missing.name}; install burnish with its `dask` extra."
    ) from None

__all__ = ["remote_executor"]
