"""Deployments on a real PostgreSQL."""

import asyncio
import gc
import json
import logging
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from traceback import TracebackException
from urllib.parse import quote

import pytest
from blockbuster import blockbuster_ctx
from langgraph.store.postgres import PostgresStore

import burnish
from burnish import Demo, InputError, Prompt, RunError
from burnish.api.followers import _watchers
from burnish.prompts.bundle import Bundle
from burnish.store import Store, default_home
from burnish.store.registry import open_registry, registry_address
from burnish.store.runs import Runs
from tests.dashboard.conftest import workbench  # noqa: F401
from tests.support.postgres import PASSWORD, Postgres, Relay, eventually

TABLES = "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"


@pytest.fixture(scope="module")
def postgres():
    postgres = Postgres()
    yield postgres
    postgres.remove()


@pytest.fixture
def database(postgres, monkeypatch):
    """Makes an empty database the registry."""
    postgres.start()
    postgres.empty()
    monkeypatch.setenv("BURNISH_REGISTRY", postgres.url())
    yield
    gc.collect()  # A follower that lingered would report the next test's outage.


@pytest.fixture(params=["sqlite", "postgres"])
def either(request):
    if request.param == "postgres":
        request.getfixturevalue("database")


@pytest.fixture
def relay(postgres, database, monkeypatch):
    with closing(Relay(postgres.port)) as relay:
        url = postgres.url(port=relay.port)
        monkeypatch.setenv("BURNISH_REGISTRY", f"{url}&connect_timeout=2")
        yield relay
        gc.collect()


def bundle(text):
    return Bundle({"main": Prompt("main", text)}, run=text, verdict="improved").to_dict()


def deploy(component, text):
    with open_registry() as registry:
        return registry.deploy(component, bundle(text))


def finished(name):
    with Store() as store:
        Runs(store).finish(Runs(store).create(name, {}, {}), {"bundle": bundle(name)})


def text(live):
    return live.prompts["main"].text


def warnings(caplog):
    return [each.message for each in caplog.records if each.levelno >= logging.WARNING]


def unblocked(work):
    """Does the work in an event loop where to wait for anything is an error."""

    async def app():
        with blockbuster_ctx("burnish"):
            return work()

    return asyncio.run(app())


def python(script, *arguments):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen([sys.executable, "-uc", script, *arguments], text=True, **pipes)


def test_the_commands_and_an_app_use_the_database(database, command, postgres, monkeypatch):
    for name in ("one", "two"):
        finished(name)
    where = f"postgresql://127.0.0.1:{postgres.port}/postgres"
    assert where in command("deployments").stdout
    assert command("rollback", "router").returncode == 2
    with pytest.raises(InputError, match=f"Nothing is deployed as 'router' in {where}"):
        text(burnish.deployed("router"))
    assert postgres.sql(TABLES) == []

    live = burnish.deployed("router", default="none")
    steps = {"deploy one": "one", "deploy two": "two", "undeploy": "none", "rollback": "two"}
    for step, served in steps.items():
        assert command(*step.split(), "router").returncode == 0
        eventually(lambda served=served: live.invoke("Hi").to_messages()[0].content == served)

    history = json.loads(command("deployments", "router", "--json").stdout)
    assert [each["run"] for each in history] == ["one", "two", None, "two"]
    assert "Did you mean 'router'" in command("undeploy", "ruoter").stderr
    assert "live in 'router'" in command("delete", "two").stderr
    monkeypatch.setenv("BURNISH_REGISTRY", "")
    assert json.loads(command("deployments", "--json").stdout) == []


def test_prompts_come_back_byte_for_byte(either):
    odd = "NUL \0, \\u0000, \ud83d, 🙂, e\u0301 and\r\n  spaces "
    inputs = {"zebra": 10**40 + 1, "b": 1e22, "aa": -0.0, "a": 1.0, "\0": float("inf")}
    prompts = {"z": Prompt("z", odd, demos=(Demo(inputs, odd),)), "a": Prompt("a", "A")}
    schema = {"properties": {"reasoning": {}, "label": {}}}
    sent = Bundle(prompts, program={"schema": schema}).to_dict()
    with open_registry() as registry:
        registry.deploy("router", sent)
    with open_registry() as registry:
        assert registry.deploy("router", sent).version == 1

    assert json.dumps(burnish.deployed("router").bundle.to_dict()) == json.dumps(sent)


def test_similar_names_are_kept_apart(either):
    names = ["a", "a.1", "a.b", "a/b", "a_b", "aXb", "a-b", "A.b", "a.", "a..b", "é", "語" * 100]
    with open_registry() as registry:
        for name in names:
            registry.deploy(name, bundle(name))

        assert [each.component for each in registry.all()] == sorted(names)
        for name in names:
            assert [each.bundle["run"] for each in registry.history(name)] == [name]
        for name in ("a%", "a%b", "a%2Eb", "%", "_", "*", "", "a\0"):
            assert registry.latest(name) is None
        with pytest.raises(InputError, match="cannot name a component"):
            registry.deploy("a%2Eb", bundle("other"))


def test_a_long_history_is_whole_and_in_order(either):
    with open_registry() as registry:
        for number in range(1, 106):
            registry.deploy("router", bundle(str(number)))
        history = [(each.version, each.bundle["run"]) for each in registry.history("router")]

        assert history == [(number, str(number)) for number in range(1, 106)]
        assert registry.rollback("router").bundle["run"] == "104"
        with pytest.raises(InputError, match="no prompts at version 900"):
            registry.rollback("router", 900)
        assert registry.rollback("router", 2).version == 107


DEPLOYER = """
import sys
from burnish.store.registry import open_registry

with open_registry() as registry:
    print(registry.all())
    sys.stdin.readline()
    for number in range(5):
        print(registry.deploy("router", {"run": f"{sys.argv[1]}{number}"}).version)
"""


def test_deploys_at_once_lose_nothing_even_as_the_tables_are_made(database, monkeypatch):
    monkeypatch.setenv("PGOPTIONS", "-c default_transaction_isolation=serializable")
    deployers = {name: python(DEPLOYER, name) for name in "abc"}
    assert [each.stdout.readline() for each in deployers.values()] == ["[]\n"] * 3
    for each in deployers.values():
        print(file=each.stdin, flush=True)
    told = {}
    for name, each in deployers.items():
        versions, errors = each.communicate()
        assert (each.returncode, errors) == (0, "")
        told |= {int(version): f"{name}{n}" for n, version in enumerate(versions.split())}

    with open_registry(read_only=True) as registry:
        history = registry.history("router")
    assert {each.version: each.bundle["run"] for each in history} == told
    assert [each.previous for each in history] == [None, *range(1, 15)]


def test_a_deploy_that_fails_halfway_leaves_nothing(database, postgres):
    deploy("router", "one")
    refusal = "CHECK (prefix NOT LIKE '%latest%') NOT VALID"
    postgres.sql(f"ALTER TABLE store ADD CONSTRAINT refusal {refusal}")
    with open_registry() as registry:
        with pytest.raises(RunError, match="refusal"):
            registry.deploy("router", bundle("two"))
        assert len(registry.history("router")) == 1


def test_each_role_needs_only_its_rights(database, postgres, monkeypatch, caplog):
    deploy("router", "one")
    for role, rights in {"app": "SELECT", "shipper": "SELECT, INSERT, UPDATE"}.items():
        postgres.sql(f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'")
        postgres.sql(f"GRANT {rights} ON store TO {role}")
    with open_registry(read_only=True) as registry, pytest.raises(RunError, match="for reading"):
        registry.undeploy("router")

    monkeypatch.setenv("BURNISH_REGISTRY", postgres.url("shipper"))
    assert deploy("router", "two").version == 2
    monkeypatch.setenv("BURNISH_REGISTRY", postgres.url("app"))
    assert text(burnish.deployed("router")) == "two"
    with open_registry(read_only=True) as registry:
        assert (len(registry.history("router")), len(registry.all())) == (2, 1)
    with pytest.raises(RunError, match="also needs INSERT and UPDATE"):
        deploy("router", "three")
    assert warnings(caplog) == []


def test_the_users_own_items_are_untouched(database, postgres):
    spaces = [("memories", "router"), ("burnish",), ("burnish", "deployments_old", "latest")]
    theirs = "SELECT * FROM store WHERE value ? 'mine' ORDER BY prefix"
    with PostgresStore.from_conn_string(postgres.url()) as store:
        store.setup()
        for space in spaces:
            store.put(space, "router", {"mine": True}, ttl=60)
        before = postgres.sql(theirs)
        with open_registry() as registry:
            registry.deploy("router", bundle("one"))
            store.sweep_ttl()
            registry.undeploy("router")
            assert [(each.component, each.version) for each in registry.all()] == [("router", 2)]

    assert len(before) == 3 and postgres.sql(theirs) == before


def test_another_table_called_store_is_left_alone(database, postgres, monkeypatch, caplog):
    postgres.sql("CREATE TABLE store (town text); CREATE SCHEMA prompts")
    with pytest.raises(RunError, match="another database or schema"):
        deploy("router", "one")
    assert postgres.sql(TABLES) == [("store",)] and warnings(caplog) == []

    apart = f"{postgres.url()}&options=-csearch_path%3Dprompts"
    monkeypatch.setenv("BURNISH_REGISTRY", apart)
    deploy("router", "one")
    assert text(burnish.deployed("router")) == "one"


def test_damage_to_one_component_stops_no_other(database, postgres, caplog):
    names = ("newer", "garbled", "gone", "sound")
    for name in names:
        deploy(name, "one")
    lives = [burnish.deployed(name) for name in names]
    with open_registry() as registry:
        registry.deploy("newer", bundle("two") | {"version": 99})
    postgres.sql("UPDATE store SET value = '{}' WHERE key = 'garbled'")
    postgres.sql("DELETE FROM store WHERE key = 'gone'")
    for served in ("two", "three"):
        deploy("sound", served)
        eventually(lambda served=served: text(lives[-1]) == served)

    assert list(map(text, lives)) == ["one", "one", "one", "three"]
    assert sorted(each.split("'")[1] for each in warnings(caplog)) == ["garbled", "gone", "newer"]
    with pytest.raises(InputError, match="not as burnish wrote them"), open_registry() as registry:
        registry.latest("garbled")


READER = """
import logging, os, sys
import burnish

logging.basicConfig(level="INFO", format="%(process)d %(levelname)s %(message)s")
lives = [burnish.deployed("router"), burnish.deployed("tagger")]
for line in sys.stdin:
    if line == "fork\\n":
        if child := os.fork():
            os.waitpid(child, 0)
    elif line == "exit\\n":
        print("left")
        sys.exit()
    print(*(live.prompts["main"].text for live in lives))
"""


def test_a_reader_in_another_process_and_its_fork_outlast_a_restart(database, postgres):
    def ask(line=""):
        print(line, file=reader.stdin, flush=True)
        return reader.stdout.readline().strip()

    for name in ("router", "tagger"):
        deploy(name, "one")
    with python(READER) as reader:
        assert ask() == "one one"
        deploy("router", "two")
        eventually(lambda: ask() == "two one")
        assert ask("fork") == "two one"
        deploy("tagger", "two")
        eventually(lambda: ask() == "two two")

        postgres.stop()
        log = [reader.stderr.readline() for _ in range(2)]
        assert ask() == "two two"
        postgres.start()
        deploy("router", "three")
        eventually(lambda: ask() == "three two")
        log += [reader.stderr.readline() for _ in range(2)]
        assert ask("exit") == "left"
        reader.stdout.readline()
        deploy("tagger", "three")
        eventually(lambda: ask() == "three three")
        reader.stdin.close()
        log += reader.stderr.readlines()

    lines = [line.split()[:2] for line in log]
    assert [level for _, level in lines] == ["WARNING", "WARNING", "INFO", "INFO"], log
    assert len({process for process, _ in lines[:2]}) == 2 and reader.returncode == 0


def test_a_silent_database_holds_up_no_call(relay, caplog):
    for name in ("router", "tagger"):
        deploy(name, "one")
    before = relay.connections
    lives = [burnish.deployed(name) for name in ("router", "tagger") * 10]
    assert [text(live) for live in lives * 10] == ["one"] * 200
    assert relay.connections == before + 1

    async def app():
        return [(await live.ainvoke("Hi")).to_messages()[0].content for live in lives]

    relay.silent = True
    eventually(lambda: relay.swallowed)
    with ThreadPoolExecutor(4) as threads:
        served = [*threads.map(text, lives), *map(text, lives), *asyncio.run(app())]
    served += unblocked(lambda: [text(live) for live in [*lives, burnish.deployed("router")]])
    assert served == ["one"] * 81
    # All of that was served while the watcher was still waiting for its one answer.
    assert (relay.swallowed, warnings(caplog)) == (1, [])

    eventually(lambda: relay.swallowed == 2)  # It has hung up, and is trying again.
    relay.silent = False
    deploy("tagger", "two")
    eventually(lambda: text(lives[1]) == "two")
    [warning] = warnings(caplog)
    assert "no answer in 2 s" in warning


def test_starting_on_a_silent_database_waits_once_and_serves_the_default(relay, caplog):
    deploy("router", "one")
    relay.silent = True
    with ThreadPoolExecutor(2) as threads:
        refused = [threads.submit(burnish.deployed, "router"), threads.submit(deploy, "a", "b")]
        live = burnish.deployed("router", default="none")
    assert [type(each.exception()) for each in refused] == [RunError, RunError]

    assert text(live) == "none"
    assert unblocked(lambda: [text(burnish.deployed(n, default=n)) for n in "ab"]) == ["a", "b"]

    relay.silent = False
    eventually(lambda: text(live) == "one")
    assert len(warnings(caplog)) == 1


def test_while_the_database_is_down_commands_say_so(database, postgres, command):
    finished("one")
    deploy("router", "one")
    with open_registry() as lasting:
        assert lasting.all()
        postgres.stop()
        for words in ("deploy one router", "deployments", "rollback router", "delete one"):
            failed = command(*words.split())
            assert (failed.returncode, "database is up" in failed.stderr) == (1, True)
        assert command("delete", "one", "--force").returncode == 0
        with pytest.raises(RunError, match="database is up"):
            burnish.deployed("router")

        postgres.start()
        assert text(burnish.deployed("router")) == "one"
        assert lasting.undeploy("router").version == 2


def test_an_async_handler_that_calls_deployed_each_time_gets_no_old_prompts(database, monkeypatch):
    async def handler():
        return text(burnish.deployed("router"))

    monkeypatch.setattr("burnish.api.followers._BRIEF_SECONDS", 60)
    deploy("router", "one")
    assert asyncio.run(handler()) == "one"
    eventually(lambda: _watchers[registry_address()].idle)
    deploy("router", "two")
    assert asyncio.run(handler()) == "two"


def test_a_commit_that_gets_no_answer_is_said_to_be_in_doubt(relay):
    deploy("router", "one")
    doubt = pytest.raises(RunError, match="may have been made")
    with doubt, open_registry() as registry, registry.transaction():
        registry.undeploy("router")
        relay.silent = True


def test_the_first_page_does_not_wait_for_a_silent_database(relay, workbench):  # noqa: F811
    def first_page():
        return workbench.client.get("/").text

    deploy("router", "one")
    before, relay.silent = relay.connections, True
    assert "has not answered yet" in first_page()
    eventually(lambda: "database is up" in first_page())
    assert relay.connections <= before + 2

    relay.silent = False
    eventually(lambda: "/deployments/router" in first_page())
    before = relay.connections
    deploy("tagger", "one")
    eventually(lambda: "/deployments/tagger" in first_page())
    assert relay.connections == before + 1  # The deploy's.


def test_a_form_does_not_undo_a_deploy_that_lands_before_it(database, postgres, workbench):  # noqa: F811
    deploy("router", "one")
    waiting = "SELECT 1 FROM pg_stat_activity WHERE query ~ '^SELECT 1 WHERE pg_try_advisory_xact'"
    with ThreadPoolExecutor() as pool, open_registry() as registry:
        with registry.transaction():
            registry.deploy("router", bundle("two"))
            form = {"component": "router", "seen": 1}
            sent = pool.submit(workbench.client.post, "/undeploy", data=form)
            eventually(lambda: postgres.sql(waiting))
        assert sent.result().status_code == 409
        assert registry.latest("router").bundle == bundle("two")


def test_the_deploy_form_keeps_its_name_through_an_outage(database, postgres, workbench):  # noqa: F811
    with Store() as store:
        record = Runs(store).create("one", {"kind": "optimize"}, {})
        Runs(store).finish(record, {"bundle": bundle("one")})
    client, path = workbench.client, "/runs/one/deploy"
    seen = re.search(r'name="seen" value="(\w+)"', client.get(path).text)[1]
    form = {"component": "router", "seen": seen}
    postgres.stop()
    failed = client.post(path, data=form).text
    assert "database is up" in failed and 'value="router"' in failed and leaks(failed) == []

    postgres.start()
    assert client.post(path, data=form).status_code == 303
    assert text(burnish.deployed("router")) == "one"


def leaks(shown):
    return [piece for piece in ("s3cr", "Zebra", "Quokka") if piece in shown]


@pytest.mark.parametrize(
    ("url", "kind"),
    [
        ("postgresql://owner:Zebra@{at}/postgres", RunError),
        ("postgresql://owner:{right}@{at}/missing", RunError),
        ("postgresql://owner:{right}@{at}/postgres?sslmode=sometimes", RunError),
        ("postgres://{at}/postgres?user=owner&password=Zebra%40Quokka", RunError),
        ("postgresql://owner:Zebra?Quokka#@{at}/postgres", RunError),
        ("postgresql://owner:Zebra@Quokka@{at}/postgres?hostaddr=127.0.0.1", InputError),
        ("postgresql://127.0.0.1:Zebra/Quokka@{at}/postgres", InputError),
        ("postgresql://127.0.0.1:{port}/Quokka@{at}/postgres", InputError),
        ("postgresql://127.0.0.1:Zebra/postgres", InputError),
        ("postgresql://owner%3AZebra@{at}/postgres", InputError),
        ("postgresql://owner:Zebra%zz@{at}/postgres", InputError),
        ("postgresql://owner:Zebra%ff@{at}/postgres", InputError),
        ("postgresql://owner:Zebra\udcff@{at}/postgres", InputError),
        ("postgresql://owner:Zebra@[::1/postgres", InputError),
        ("postgresql://{at}/postgres?password=Zebra&Quokka", InputError),
        ("postgresql://{at}/postgres&password=Zebra", InputError),
        ("postgresql://{at}/postgres?sslmode=disable?password%3DZebra", InputError),
        ("postgresql://{at}?password=Zebra@Quokka&hostaddr=127.0.0.1", InputError),
        ("postgresql+psycopg://owner:Zebra@{at}/postgres", InputError),
        ("host=127.0.0.1 port={port} password=Zebra", InputError),
    ],
)
def test_no_failure_shows_the_password(url, kind, postgres, monkeypatch, command, caplog):
    postgres.start()
    caplog.set_level("DEBUG")
    values = {"at": f"127.0.0.1:{postgres.port}", "right": quote(PASSWORD, safe="")}
    monkeypatch.setenv("BURNISH_REGISTRY", url.format(port=postgres.port, **values))
    failed = command("deployments")
    shown = [failed.stdout, failed.stderr]
    for attempt in (lambda: burnish.deployed("router"), lambda: deploy("router", "one")):
        with pytest.raises(kind, match="BURNISH_REGISTRY") as raised:
            attempt()
        assert raised.value.__context__ is None
        whole = TracebackException(kind, raised.value, raised.tb.tb_next, capture_locals=True)
        shown += whole.format()
    del raised
    gc.collect(1)

    assert failed.returncode == (2 if kind is InputError else 1)
    assert leaks("".join([*shown, caplog.text])) == []


@pytest.mark.parametrize("in_query", [False, True])
def test_a_password_that_works_is_neither_shown_nor_stored(
    in_query, database, postgres, monkeypatch, command
):
    if in_query:
        login = f"user=owner&password={quote(PASSWORD, safe='')}"
        url = f"postgresql://127.0.0.1:{postgres.port}/postgres?{login}"
        monkeypatch.setenv("BURNISH_REGISTRY", url)
    finished("one")
    shown = command("deploy", "one", "router").stdout
    with Store() as store:  # As when an app that is being optimized echoes its settings.
        Runs(store).create("echo", {"said": [os.environ["BURNISH_REGISTRY"], PASSWORD]}, {})
    with open_registry() as registry:
        shown += repr([registry.where, vars(registry), registry_address(), registry.all()])
    shown += repr(postgres.sql("SELECT * FROM store"))
    files = filter(Path.is_file, default_home().rglob("*"))

    assert "router is at version 1" in shown
    assert leaks(shown + repr([path.read_bytes() for path in files])) == []


WITHOUT = """
import os, sys
import burnish
from burnish.cli.main import main
from burnish.store.registry import open_registry

with open_registry() as registry:
    registry.deploy("other", {"run": "one"})
assert burnish.deployed("router", default="none").prompts["main"].text == "none"
assert not [name for name in sys.modules if "psycopg" in name or "store.postgres" in name]

sys.modules["psycopg"] = None  # Which makes its import fail.
os.environ["BURNISH_REGISTRY"] = "postgresql://127.0.0.1:9/prompts"
main(["deployments"])
"""


def test_only_the_variable_calls_for_the_extra():
    process = python(WITHOUT)
    errors = process.communicate()[1]
    assert (process.returncode, "[postgres]" in errors) == (2, True), errors
