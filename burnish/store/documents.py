"""Named documents that keep every version, and the deployments that are kept as such."""

import difflib
import json
import re
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

from burnish.core import to_json
from burnish.errors import InputError
from burnish.store.database import Store, now

_NAME = re.compile(r"\w[\w./-]{0,99}")


@dataclass(frozen=True)
class Version:
    """One version of a document. The first is number 1."""

    number: int
    created: str
    body: Any


class Keeper(Protocol):
    """What keeps the versions of deployments: `Documents`, or a Postgres database."""

    @property
    def where(self) -> str: ...
    def transaction(self) -> AbstractContextManager[None]: ...
    def put(self, key: str, body: Any) -> int: ...
    def latest(self, key: str) -> Version | None: ...
    def history(self, key: str) -> list[Version]: ...
    def names(self) -> list[str]: ...


@dataclass(frozen=True)
class Documents:
    """The documents of one kind. To read and then write safely, use `transaction()`."""

    store: Store
    kind: str

    @property
    def where(self) -> str:
        return str(self.store.home)

    def transaction(self) -> AbstractContextManager[None]:
        return self.store.transaction()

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


@dataclass(frozen=True)
class Deployment:
    """One change to what a component serves: a deploy, a rollback or an undeploy.

    `bundle` is a copy, so it outlives its run; it is None after an undeploy. `previous` is the
    version that a rollback would bring back.
    """

    component: str
    version: int
    created: str
    action: str
    bundle: dict[str, Any] | None
    previous: int | None

    def summary(self) -> dict[str, Any]:
        bundle = self.bundle or {}
        return {
            "component": self.component,
            "version": self.version,
            "created": self.created,
            "action": self.action,
            "run": bundle.get("run"),
            "verdict": bundle.get("verdict"),
            "models": bundle.get("models"),
        }


class Deployments:
    """The prompts that each component serves, and those that it served before."""

    def __init__(self, keeper: Keeper) -> None:
        self._keeper, self.where = keeper, keeper.where

    def transaction(self) -> AbstractContextManager[None]:
        """To check what is live and then change it, with no other writer in between."""
        return self._keeper.transaction()

    def latest(self, component: str) -> Deployment | None:
        version = self._keeper.latest(component)
        return _deployment(component, version) if version else None

    def all(self) -> list[Deployment]:
        return [each for each in map(self.latest, self._keeper.names()) if each]

    def history(self, component: str) -> list[Deployment]:
        """Oldest first, and never empty."""
        if versions := self._keeper.history(component):
            return [_deployment(component, version) for version in versions]
        close = difflib.get_close_matches(component, self._keeper.names(), n=1)
        hint = f"Did you mean '{close[0]}'?" if close else "`burnish deployments` lists them."
        raise InputError(f"There is no component '{component}' in {self.where}. {hint}")

    def deploy(self, component: str, bundle: dict[str, Any]) -> Deployment:
        """Deploying what is live changes nothing, so a job may safely run twice."""
        if not _NAME.fullmatch(component):
            raise InputError(
                f"{component!r} cannot name a component; use up to 100 letters, digits, dots, "
                "dashes and slashes."
            )
        with self._keeper.transaction():
            last = self.latest(component)
            if last and last.bundle == bundle:
                return last
            return self._add(component, "deploy", bundle, _last_live(last))

    def rollback(self, component: str, to: int | None = None) -> Deployment:
        """Go one deployment further back each time, or to a given version."""
        with self._keeper.transaction():
            history = self.history(component)
            live = {each.version: each for each in history if each.bundle}
            wanted = history[-1].previous if to is None else to
            if wanted is None:
                raise InputError(
                    f"'{component}' has no earlier version to go back to; "
                    f"`burnish undeploy {component}` takes this one down."
                )
            if wanted not in live:
                choices = ", ".join(map(str, live))
                raise InputError(f"'{component}' has no prompts at version {to}; try {choices}.")
            return self._add(component, "rollback", live[wanted].bundle, live[wanted].previous)

    def undeploy(self, component: str) -> Deployment:
        with self._keeper.transaction():
            last = self.history(component)[-1]
            return self._add(component, "undeploy", None, last.version) if last.bundle else last

    def _add(
        self, component: str, action: str, bundle: dict[str, Any] | None, previous: int | None
    ) -> Deployment:
        self._keeper.put(component, {"action": action, "bundle": bundle, "previous": previous})
        added = self.latest(component)
        assert added is not None
        return added


def _deployment(component: str, version: Version) -> Deployment:
    return Deployment(component, version.number, version.created, **version.body)


def _last_live(last: Deployment | None) -> int | None:
    if last is None:
        return None
    return last.version if last.bundle else last.previous
