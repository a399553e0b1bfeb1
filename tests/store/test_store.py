import json
import os
import resource
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import burnish
from burnish import InputError
from burnish.store import Store, database
from burnish.store.documents import Documents
from tests.support.jobs import flags_for, optimize_on


def test_a_newer_store_is_refused_by_name_and_left_alone():
    with Store() as store:
        store.query("PRAGMA user_version = 99")
    before = store.path.read_bytes()
    with pytest.raises(InputError, match=r"store\.sqlite has format 99.*Upgrade burnish"):
        Store()
    assert store.path.read_bytes() == before


def test_a_migration_keeps_the_data_and_is_all_or_nothing(monkeypatch):
    with Store() as store:
        Documents(store, "note").put("a", 1)

    def add_a_table(connection, fail=False):
        connection.execute("CREATE TABLE later (x)")
        if fail:
            raise sqlite3.OperationalError("disk I/O error")

    released = database.MIGRATIONS
    monkeypatch.setattr(database, "MIGRATIONS", [*released, lambda c: add_a_table(c, fail=True)])
    with pytest.raises(burnish.RunError):
        Store()
    monkeypatch.setattr(database, "MIGRATIONS", [*released, add_a_table])
    with Store() as store:
        assert store.query("PRAGMA user_version")[0][0] == len(released) + 1
        assert Documents(store, "note").latest("a").body == 1


def test_a_file_that_is_no_store_is_named(tmp_path):
    (tmp_path / "store.sqlite").write_text("not a database, " * 100)
    with pytest.raises(InputError, match="not a readable burnish store"):
        Store(tmp_path)


def test_many_writers_can_make_and_share_a_store():
    def write(number):
        with Store() as store:
            return Documents(store, "note").put("a", number)

    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(write, range(16))) == list(range(1, 17))


def test_reading_makes_no_store(command):
    assert json.loads(command("runs", "--json").stdout) == []
    assert not database.default_home().exists()


def test_a_full_disk_stops_the_run_and_loses_nothing(simulate, cli, command, tmp_path):
    provider = simulate()
    earlier = optimize_on(simulate(), 60, name="earlier")
    data = provider.write_cases(tmp_path / "cases.csv", 120)

    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1_500_000, 1_500_000))

    flags = [*flags_for(provider), "--rewriter", "openai:rewriter", "--max-calls", 300]
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "1"}
    full = cli("optimize", data, *flags, "--name", "job", preexec_fn=fill_the_disk, env=environment)
    assert full.returncode == 1, full.stderr
    assert "disk has room" in full.stderr and "Traceback" not in full.stderr
    with closing(sqlite3.connect(database.default_home() / "store.sqlite")) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchone() == ("ok",)
    assert burnish.load_result("earlier").to_dict() == earlier.to_dict()
    assert json.loads(command("resume", "job", "--json").stdout)["test"]
    assert provider.counts["repeated_target"] <= 8 and provider.counts["answered"] <= 300
