"""Deployments in LangGraph's Postgres store. This needs the extra `postgres`.

Each version is an item, and one more small item for each component says which is the latest:

    burnish.deployments.versions.COMPONENT.NUMBER    {"number", "created", "body"}
    burnish.deployments.latest.COMPONENT             {"number", "digest"}
"""

import json
import re
import threading
import time
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar
from urllib.parse import quote, unquote

import psycopg
from langgraph.store.base import SearchItem
from langgraph.store.postgres import PostgresStore
from psycopg.abc import PQGen
from psycopg.conninfo import conninfo_to_dict
from psycopg.errors import InsufficientPrivilege, UndefinedColumn, UndefinedTable
from psycopg.rows import DictRow, dict_row

from burnish.core.text import cleaned, digest, one_line, to_json
from burnish.errors import InputError, RunError
from burnish.store.database import now
from burnish.store.documents import Version

T = TypeVar("T")
_VERSIONS = ("burnish", "deployments", "versions")
_LATEST = ("burnish", "deployments", "latest")
_EVERY_ITEM = 2**62  # Pages would be cut in order of time, which has ties.
_PATIENCE_SECONDS = 5
_BUSY_SECONDS = 60
_MAKING_TABLES, _WRITING = (zlib.crc32(name) for name in (b"burnish tables", b"burnish writes"))

# A password that is misplaced or not escaped spills into other parts of a URL, which are shown.
_SOUND = {
    "user": r"[^:?]*",
    "host": r"[^@&;=\s]*",
    "port": r"\d{0,5}(,\d{0,5})*",
    "dbname": r"[^@:=]*",
    "connect_timeout": r"\d{1,6}",
}


@dataclass(frozen=True)
class PostgresAddress:
    """The parts of a Postgres URL. `where` names the database, with no user or password."""

    where: str
    parts: Mapping[str, Any] = field(repr=False, hash=False)

    @classmethod
    def parsed(cls, url: str) -> Self | None:
        """None for an unsound URL, and never the reason: libpq's reasons quote the password."""
        if not url.startswith(("postgresql://", "postgres://")):
            return None
        try:
            parts = {name: str(value) for name, value in conninfo_to_dict(url).items()}
        except (psycopg.Error, UnicodeError):
            return None
        for name, value in parts.items():
            spilled = "password=" in value.lower() and not name.endswith("password")
            if spilled or not re.fullmatch(_SOUND.get(name, "(?s).*"), value):
                return None
        host = parts.get("host") or parts.get("hostaddr", "")
        host = f"[{host}]" if ":" in host else host
        port = f":{parts['port']}" if "port" in parts else ""
        return cls(f"postgresql://{host}{port}/{parts.get('dbname', '')}", parts)

    @property
    def patience(self) -> int:
        """The seconds of silence after which the database counts as down."""
        return int(self.parts.get("connect_timeout", 0)) or _PATIENCE_SECONDS


class _Silence(psycopg.OperationalError):
    pass


class _ImpatientConnection(psycopg.Connection[DictRow]):
    """Hangs up on a silent server. Postgres's own timeouts need a server that still works."""

    patience: float = _PATIENCE_SECONDS

    def wait(self, gen: PQGen[T], *arguments: Any, **options: Any) -> T:
        try:
            return super().wait(self._timed(gen), *arguments, **options)
        except _Silence:
            self.close()
            raise

    def _timed(self, exchange: PQGen[T]) -> PQGen[T]:
        """psycopg resumes an exchange several times a second, whether or not it has news."""
        heard = time.monotonic()
        try:
            awaited = next(exchange)
            while True:
                if ready := (yield awaited):
                    heard = time.monotonic()
                elif time.monotonic() - heard > self.patience:
                    raise _Silence(f"no answer in {self.patience} s")
                awaited = exchange.send(ready)
        except StopIteration as done:
            result: T = done.value
            return result


class PostgresKeeper:
    """Every version of every component, over one connection that is made again when it breaks."""

    def __init__(self, address: PostgresAddress, *, read_only: bool) -> None:
        self.where, self._address, self._read_only = address.where, address, read_only
        self._connection: _ImpatientConnection | None = None
        self._lock = threading.RLock()
        self._writing = False
        self._known: dict[str, tuple[dict[str, Any], Version]] = {}

    def put(self, key: str, body: Any) -> int:
        """Add a version, inside a `transaction`."""
        last, label = self.latest(key), _label(key)
        number = last.number + 1 if last else 1
        # The body is text, since jsonb sorts keys, rewrites numbers and refuses NUL.
        version = {"number": number, "created": now(), "body": cleaned(to_json(body))}
        latest = {"number": number, "digest": digest(version)}
        self._ask(lambda c: PostgresStore(c).put((*_VERSIONS, label, str(number)), label, version))
        self._ask(lambda c: PostgresStore(c).put((*_LATEST, label), label, latest))
        return number

    def latest(self, key: str) -> Version | None:
        """A version is fetched once, since an app asks all day and demos may hold images."""
        if not (items := self._items(*_LATEST, _label(key))):
            return None
        pointer = items[0].value
        if key not in self._known or self._known[key][0] != pointer:
            with self._undamaged(key):
                [item] = self._items(*_VERSIONS, _label(key), str(int(pointer["number"])))
                self._known[key] = pointer, _version(item)
        return self._known[key][1]

    def history(self, key: str) -> list[Version]:
        items = self._items(*_VERSIONS, _label(key))
        with self._undamaged(key):
            return sorted(map(_version, items), key=lambda version: version.number)

    def names(self) -> list[str]:
        return sorted(unquote(item.key) for item in self._items(*_LATEST))

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All of the changes inside, or none, with no other writer in between."""
        if self._read_only:
            raise RunError(f"The registry {self.where} was opened only for reading.")
        with self._lock:
            if self._writing:
                yield
                return
            try:
                self._ask(_make_tables)
                self._ask(_begin)
                self._writing = True
                yield
                self._commit()
            except BaseException:
                self.close()  # Which undoes the changes and frees the locks.
                raise
            finally:
                self._writing = False

    def close(self) -> None:
        if self._connection:
            self._connection.close()

    def _commit(self) -> None:
        """Only the answer may have been lost, and a second rollback would go further back."""
        try:
            self._ask(lambda connection: connection.execute("COMMIT"))
        except RunError as error:
            raise RunError(
                f"{error} The change may have been made; see `burnish deployments` before you "
                "repeat it."
            ) from None

    def _items(self, *namespace: str) -> list[SearchItem]:
        return self._ask(lambda connection: _search(connection, namespace))

    def _ask(self, work: Callable[[_ImpatientConnection], T]) -> T:
        with self._lock:
            try:
                return self._reconnecting(work)
            except psycopg.Error as error:
                problem = _explained(error)
        # Raised out here, so as not to carry psycopg's error, whose attributes hold the password.
        raise RunError(f"The registry {self.where} cannot be used: {problem}")

    def _reconnecting(self, work: Callable[[_ImpatientConnection], T]) -> T:
        if self._connection and (self._writing or not self._connection.closed):
            try:
                return work(self._connection)
            except psycopg.Error as error:
                # Only a connection that was dropped while it lay idle is worth another try.
                if self._writing or isinstance(error, _Silence) or not self._connection.closed:
                    raise
        patience = self._address.patience
        options: dict[str, Any] = {"application_name": "burnish", **self._address.parts}
        options |= {"connect_timeout": patience, "client_encoding": "utf8"}
        self._connection = _ImpatientConnection.connect(
            **options,
            autocommit=True,
            prepare_threshold=None,  # A pooler may hand each statement to another session.
            row_factory=dict_row,
        )
        self._connection.patience = patience
        return work(self._connection)

    @contextmanager
    def _undamaged(self, key: str) -> Iterator[None]:
        try:
            yield
        except (KeyError, TypeError, ValueError):
            raise InputError(
                f"The items of '{key}' in {self.where} are not as burnish wrote them. Restore "
                "them from a backup, or deploy under another name."
            ) from None


def _label(component: str) -> str:
    """A namespace's label cannot be empty or hold a dot."""
    return quote(component, safe="", errors="replace").replace(".", "%2E") or "%"


def _version(item: SearchItem) -> Version:
    return Version(int(item.value["number"]), item.value["created"], json.loads(item.value["body"]))


def _search(connection: _ImpatientConnection, namespace: tuple[str, ...]) -> list[SearchItem]:
    """This serves for one item too: `get` always holds an UPDATE, which a reader may not run."""
    with suppress(UndefinedTable):
        return PostgresStore(connection).search(namespace, limit=_EVERY_ITEM, refresh_ttl=False)
    return []


def _make_tables(connection: _ImpatientConnection) -> None:
    """Only if a write would fail, since `setup` needs the right to make tables even if it has
    none to make."""
    _search(connection, _LATEST)  # Fails on some other table of that name, which must not change.
    store = PostgresStore(connection)
    with suppress(UndefinedTable, UndefinedColumn):
        with connection.transaction(force_rollback=True):
            store.put(_VERSIONS, f"trial {connection.info.backend_pid}", {})
        return
    _take_lock(connection, "pg_try_advisory_lock", _MAKING_TABLES)
    # A new index waits for the database's open transactions, whoever's they are.
    usual, connection.patience = connection.patience, max(connection.patience, _BUSY_SECONDS)
    store.setup()
    connection.patience = usual
    connection.execute("SELECT pg_advisory_unlock(%s)", [_MAKING_TABLES])


def _begin(connection: _ImpatientConnection) -> None:
    # At a stricter level, reads would not see what the lock's last holder wrote.
    connection.execute("BEGIN ISOLATION LEVEL READ COMMITTED")
    # A writer whose machine vanishes must not keep the lock.
    connection.execute(f"SET LOCAL idle_in_transaction_session_timeout = '{_BUSY_SECONDS // 2}s'")
    _take_lock(connection, "pg_try_advisory_xact_lock", _WRITING)


def _take_lock(connection: _ImpatientConnection, function: str, lock: int) -> None:
    """By asking again and again. A statement that waited would look like a silent server, and
    would deadlock with the holder's CREATE INDEX CONCURRENTLY, which waits for it in turn."""
    deadline = time.monotonic() + _BUSY_SECONDS
    while not connection.execute(f"SELECT 1 WHERE {function}(%s)", [lock]).fetchone():
        if time.monotonic() > deadline:
            raise psycopg.OperationalError(f"another deploy has held it for {_BUSY_SECONDS} s")
        time.sleep(0.02)


def _explained(error: psycopg.Error) -> str:
    remedy = "Check that the database is up, and that BURNISH_REGISTRY is right."
    if isinstance(error, InsufficientPrivilege):
        remedy = (
            "An app needs SELECT on the table `store`. A deploy also needs INSERT and UPDATE, and "
            "the first needs CREATE on the schema."
        )
    elif isinstance(error, UndefinedColumn):
        remedy = "Its table `store` is not LangGraph's; use another database or schema."
    return f"{one_line(error.diag.message_primary or str(error)).rstrip('.?')}. {remedy}"
