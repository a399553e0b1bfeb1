"""The store's format. To change it, append a migration; never edit one that has been released."""

import sqlite3
from collections.abc import Callable

_FIRST_TABLES = """
CREATE TABLE runs (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    name TEXT NOT NULL UNIQUE,
    kind TEXT NOT NULL,
    status TEXT NOT NULL,
    created TEXT NOT NULL,
    spec TEXT NOT NULL,
    result TEXT
);
CREATE TABLE cases (
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    split TEXT NOT NULL,
    body TEXT NOT NULL
);
CREATE INDEX cases_by_run ON cases (run);
CREATE TABLE calls (
    id INTEGER PRIMARY KEY,
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    key TEXT NOT NULL,
    role TEXT NOT NULL,
    model TEXT NOT NULL,
    charged INTEGER NOT NULL DEFAULT 1,
    seconds REAL NOT NULL,
    tokens INTEGER,
    cost REAL,
    answer TEXT
);
CREATE INDEX calls_by_key ON calls (run, key);
CREATE TABLE candidates (
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    id TEXT NOT NULL,
    body TEXT NOT NULL,
    calls INTEGER NOT NULL,
    status TEXT NOT NULL,
    why TEXT NOT NULL DEFAULT '',
    summary TEXT NOT NULL DEFAULT '{}',
    UNIQUE (run, id)
);
CREATE TABLE rollouts (
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    candidate TEXT NOT NULL,
    case_id TEXT NOT NULL,
    body TEXT NOT NULL,
    UNIQUE (run, candidate, case_id)
);
CREATE TABLE events (
    run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
    kind TEXT NOT NULL,
    body TEXT NOT NULL
);
CREATE INDEX events_by_run ON events (run);
CREATE TABLE documents (
    kind TEXT NOT NULL,
    key TEXT NOT NULL,
    version INTEGER NOT NULL,
    created TEXT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (kind, key, version)
)
"""


def _create_tables(connection: sqlite3.Connection) -> None:
    # Not executescript, which would commit the transaction that makes a migration all or nothing.
    for statement in _FIRST_TABLES.split(";"):
        connection.execute(statement)


MIGRATIONS: list[Callable[[sqlite3.Connection], None]] = [_create_tables]
