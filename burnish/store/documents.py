"""Named JSON documents that keep every version: data sets, deployments, chats."""

import json
from dataclasses import dataclass
from typing import Any

from burnish.core import to_json
from burnish.store.database import Store, now


@dataclass(frozen=True)
class Version:
    number: int
    created: str
    body: Any


@dataclass(frozen=True)
class Documents:
    """The documents of one kind. To read and then write safely, use `store.transaction()`."""

    store: Store
    kind: str

    def put(self, key: str, body: Any) -> int:
        """Add a version, and return its number."""
        rows = self.store.query(
            "INSERT INTO documents SELECT ?, ?, coalesce(max(version), 0) + 1, ?, ? "
            "FROM documents WHERE kind = ? AND key = ? RETURNING version",
            *(self.kind, key, now(), to_json(body), self.kind, key),
        )
        return int(rows[0][0])

    def latest(self, key: str) -> Version | None:
        return next(iter(self._versions(key, "DESC LIMIT 1")), None)

    def history(self, key: str) -> list[Version]:
        """Oldest first."""
        return self._versions(key, "ASC")

    def names(self) -> list[str]:
        sql = "SELECT DISTINCT key FROM documents WHERE kind = ? ORDER BY key"
        return [row[0] for row in self.store.query(sql, self.kind)]

    def delete(self, key: str, *, before: int = 2**62) -> None:
        """Remove the document, or only its versions below `before`."""
        sql = "DELETE FROM documents WHERE kind = ? AND key = ? AND version < ?"
        self.store.query(sql, self.kind, key, before)

    def _versions(self, key: str, order: str) -> list[Version]:
        sql = f"SELECT * FROM documents WHERE kind = ? AND key = ? ORDER BY version {order}"
        rows = self.store.query(sql, self.kind, key)
        return [Version(row["version"], row["created"], json.loads(row["body"])) for row in rows]
