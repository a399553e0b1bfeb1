"""Where deployments are kept."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from burnish.store.database import Store
from burnish.store.documents import Deployments


@contextmanager
def open_registry(home: Path | None = None, *, read_only: bool = False) -> Iterator[Deployments]:
    with Store(home, read_only=read_only) as store:
        yield Deployments(store)
