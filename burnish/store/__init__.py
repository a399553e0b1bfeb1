"""The SQLite store: the one source of truth about every run."""

from burnish.store.database import Store, default_home

__all__ = ["Store", "default_home"]
