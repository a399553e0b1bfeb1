"""Where deployments are kept: in the database of `$BURNISH_REGISTRY`, else in the store."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from burnish.errors import InputError
from burnish.store.database import Store
from burnish.store.documents import Deployments, Documents

if TYPE_CHECKING:
    from burnish.store.postgres import PostgresAddress


@contextmanager
def open_registry(home: Path | None = None, *, read_only: bool = False) -> Iterator[Deployments]:
    """`home` counts only where `$BURNISH_REGISTRY` is not set."""
    with open_at(registry_address() or home, read_only=read_only) as deployments:
        yield deployments


@contextmanager
def open_at(place: "PostgresAddress | Path | None", *, read_only: bool) -> Iterator[Deployments]:
    """The deployments of a database or of a store's folder, whatever the environment says."""
    if place is None or isinstance(place, str | os.PathLike):
        with Store(place, read_only=read_only) as store:
            yield Deployments(Documents(store, "deployment"))
    else:
        from burnish.store.postgres import PostgresKeeper

        with closing(PostgresKeeper(place, read_only=read_only)) as keeper:
            yield Deployments(keeper)


def registry_address() -> "PostgresAddress | None":
    """The URL is never given a name here, since some tracebacks show local values."""
    if not os.environ.get("BURNISH_REGISTRY", "").strip():
        return None
    try:
        from burnish.store.postgres import PostgresAddress
    except ImportError as error:
        raise InputError(
            "BURNISH_REGISTRY is set, and deployments on Postgres need an extra. Run "
            "`pip install '.[postgres]'` in a checkout, or unset the variable."
        ) from error
    if address := PostgresAddress.parsed(os.environ["BURNISH_REGISTRY"].strip()):
        return address
    raise InputError(
        "BURNISH_REGISTRY is not a valid Postgres URL. It is not shown, since it may hold a "
        "password. After postgresql:// write USER:PASSWORD@HOST:PORT/DATABASE, and percent-encode "
        "any @, /, %, & or space in the password, such as %40 for @."
    )
