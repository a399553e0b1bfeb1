import asyncio
import json
import runpy
import time
from pathlib import Path

import pytest
from blockbuster import blockbuster_ctx
from langchain_core.load import load
from langchain_core.runnables import RunnableLambda

import burnish
from burnish import Demo, InputError, Prompt
from burnish.evals import Exact
from burnish.models import chat_model, describe_model
from burnish.programs.prompt import SinglePrompt
from burnish.prompts.bundle import Bundle
from burnish.store import Store, default_home
from burnish.store.runs import Runs
from tests.support.server import text_of


def finished(name, verdict="improved"):
    """A stored run whose prompt is its name."""
    bundle = Bundle({"main": Prompt("main", name)}, run=name, verdict=verdict)
    with Store() as store:
        record = Runs(store).create(name, {}, {})
        Runs(store).finish(record, {"bundle": bundle.to_dict()})


@pytest.fixture
def runs():
    for name in ("one", "two", "three"):
        finished(name)


def system(value):
    return value.to_messages()[0].content


@pytest.mark.filterwarnings("ignore:The function `load` is in beta")
def test_every_way_of_shipping_sends_what_was_measured(server, command, tmp_path):
    server.script = lambda body: "odd"
    demo = Demo({"number": "{3}", "unit": "kg"}, '{"parity": "odd"}')
    start = Prompt("main", 'Reply like {"a": {"b": 1}}.', demos=(demo,), format="Only {JSON}.")
    cases = [burnish.Case({"number": f"{{{n}}}", "unit": "m"}, "odd") for n in range(40)]
    options = {"model": server.model(), "budget": burnish.Budget(calls=80), "name": "parity"}
    result = burnish.optimize(start, cases, [Exact()], strategy="reflect", **options)
    measured = server.requests[-1]["messages"]
    [inputs] = (c.inputs for c in cases if measured[-1]["content"] == c.text)

    command("export", "parity", "--out", "prompts.json")
    command("deploy", "parity", "router", "--force")
    dumped = json.loads(command("export", "parity", "--format", "langchain").stdout)
    ways = [
        burnish.prompt_template(result),
        burnish.prompt_template("prompts.json"),
        load(dumped, allowed_objects="core"),
        burnish.deployed("router"),
        burnish.deployed("other", default="prompts.json"),
    ]
    for way in ways:
        (way | server.model()).invoke({"more": "state", **dict(reversed(inputs.items()))})
        assert server.requests[-1]["messages"] == measured
    exported = json.loads((tmp_path / "prompts.json").read_text())
    assert exported == json.loads(command("export", "parity").stdout)
    assert exported["models"]["target"]["name"] == "openai:target"


def test_min_score_fails_a_job_when_the_exported_prompt_regresses(server, command, tmp_path):
    server.script = lambda body: "odd" if "parity" in text_of(body) else "even"
    (tmp_path / "cases.csv").write_text("text,label\n1,odd\n3,odd\n5,odd\n2,even\n")
    options = {"model": server.model(), "budget": burnish.Budget(calls=80), "name": "parity"}
    cases = [burnish.Case({"text": str(n)}, "odd") for n in range(40)]
    burnish.optimize("Give the parity.", cases, [Exact()], **options)
    command("export", "parity", "--out", "prompts.json")
    check = ["evaluate", "cases.csv", "--prompts", "prompts.json", "--evaluator", "exact"]
    check += ["--max-calls", "10", "--min-score", "0.75"]

    assert command(*check).returncode == 0
    assert "holds no app's prompts" in command(*check, "--app", "my_app:graph").stderr
    assert "scored as they are" in command(*check, "--reasoning").stderr
    edited = json.loads(Path("prompts.json").read_text())
    edited["prompts"]["main"]["text"] = "Say something."
    Path("prompts.json").write_text(json.dumps(edited))
    failed = command(*check)
    assert failed.returncode == 1
    assert "0.2500, is below --min-score 0.75" in failed.stderr


SERVED = {"base_url": "http://127.0.0.1:9/v1"}
SET = {"top_p": 0.5, "temperature": 0.7, "max_tokens": 3000, "top_k": 5}


@pytest.mark.parametrize(
    ("made", "flags", "sent"),
    [
        ({"parameters": SET}, "openai:m", SET),
        ({"parameters": SET}, "openai:new", SET),
        ({"parameters": SET}, "openai:new --param top_p=0.1", SET | {"top_p": 0.1}),
        ({"parameters": SET}, "openai:new --reply-tokens 70", SET | {"max_tokens": 70}),
        ({"max_tokens": 40, "temperature": 0}, "openai:new", {"max_tokens": 26, "temperature": 0}),
        ({"max_tokens": 26}, "openai:m", {"max_tokens": 26}),
        (None, "openai:new", {"max_tokens": 26, "temperature": 0}),
    ],
)
def test_a_named_model_gets_the_files_parameters(made, flags, sent, server, command):
    other = {"name": "anthropic:m", "parameters": {"top_k": 5}, "options": {}}
    target = describe_model(chat_model("openai:m", **SERVED, **made)) if made else other
    program = SinglePrompt(Prompt("main", "Parity?"))
    Bundle(program.prompts, {}, program.spec(), {"target": target}).save("p.json")
    Path("cases.csv").write_text("text,label\n1,odd\n2,even\n")
    server.script = lambda body: "odd"

    check = ["evaluate", "cases.csv", "--prompts", "p.json", "--task", "classification"]
    scored = command(*check, "--base-url", server.url, "--model", *flags.split())

    assert scored.returncode == 0, scored.stderr
    assert {key: value for key, value in server.requests[-1].items() if key in SET} == sent


def use_as_hinted(export, **names):
    """Runs the line that `export` printed, and gives back what it made."""
    line = export.stderr.partition("Next, in your code:")[2].strip()
    exec(line, names := {"burnish": burnish, **names})
    return names[line.split()[0]]


@pytest.mark.parametrize("individual", [False, True])
def test_export_prints_a_line_that_puts_the_file_to_use(individual, server, command):
    server.script = lambda body: "odd"
    start = "Give the parity."
    program = burnish.Individual(start, server.model()) if individual else start
    cases = [burnish.Case({"n.b": str(n)}, "odd") for n in range(40)]
    options = {"model": server.model(), "budget": burnish.Budget(calls=300), "name": "parity"}
    burnish.optimize(program, cases, [Exact()], rounds=1, **options)

    export = command("export", "parity", "--out", "it's.json")
    server.requests.clear()
    use_as_hinted(export, model=server.model()).invoke({"n_b": "1"})
    assert start in text_of(server.requests[-1])
    assert individual or "chain.invoke({'n_b': ...})" in export.stderr


def test_an_exported_file_is_not_sent_as_a_prompt(runs, server, command, tmp_path):
    server.script = lambda body: "odd"
    (tmp_path / "cases.csv").write_text("text,label\n1,odd\n2,even\n")
    (tmp_path / "own.json").write_text('{"format": "odd or even"}')
    command("export", "one", "--out", "prompts.json")
    check = ["evaluate", "cases.csv", "--task", "classification", "--model", "openai:m"]
    check += ["--base-url", server.url, "--prompt"]

    refused = command(*check, "@prompts.json")
    assert (refused.returncode, server.requests) == (2, [])
    assert "--prompts prompts.json" in refused.stderr
    assert command(*check, "@own.json").returncode == 0


@pytest.fixture
def exported_app(server, monkeypatch, tmp_path):
    """The router example, optimized as a Python object, so its file does not say where it is."""
    source = (Path(__file__).parents[2] / "examples" / "router.py").read_text()
    (tmp_path / "shipped.py").write_text(source)
    (tmp_path / "renamed.py").write_text(source.replace('"router"', '"triage"'))
    (tmp_path / "cases.csv").write_text("ticket,expected\nOne,refund\nTwo,refund\n")
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)

    def answer(body):
        if body["model"] == "rewriter":
            return "<prompt>Say billing.</prompt>"
        if "Say billing." in text_of(body):
            return "billing"
        return "refund" if "work in billing" in text_of(body) else "close"

    server.script = answer
    app = burnish.App(runpy.run_path(str(tmp_path / "shipped.py"))["graph"], only="router")
    cases = [burnish.Case({"ticket": str(n)}, "refund") for n in range(40)]
    options = {"rewriter": server.model("rewriter"), "budget": burnish.Budget(calls=200)}
    result = burnish.optimize(app, cases, [Exact()], strategy="reflect", name="desks", **options)
    result.save(tmp_path / "prompts.json")


def test_export_prints_a_line_that_applies_an_apps_prompts(exported_app, server, command):
    export = command("export", "desks", "--out", "desks.json")
    app = use_as_hinted(export, app=runpy.run_path("shipped.py")["graph"])
    assert app.invoke({"ticket": "One"})["desk"] == "billing"


def test_an_app_is_scored_with_exported_prompts(exported_app, command):
    check = ["evaluate", "cases.csv", "--evaluator", "exact", "--min-score", 1]
    exported = [*check, "--prompts", "prompts.json"]

    assert command(*check, "--app", "shipped:graph").returncode == 1
    assert command(*exported, "--app", "shipped:graph").returncode == 0
    assert command(*check, "--app", "shipped:graph", "--run", "desks").returncode == 0
    assert command(*exported, "--app", "shipped:graph", "--output", "desk").returncode == 1
    assert "--app my_app:graph" in command(*exported).stderr
    assert "No case sent" not in command(*exported, "--app", "shipped:graph").stderr

    renamed = command(*exported, "--app", "renamed:graph")
    assert renamed.returncode == 1
    assert "Note: No case sent the prompt 'router'" in renamed.stderr


def test_warnings_are_shown_though_the_app_quietens_the_log(exported_app, command, caplog):
    caplog.set_level("CRITICAL")
    scored = command("evaluate", "cases.csv", "--app", "renamed:graph", "--prompts", "prompts.json")
    assert "Note: No case sent" in scored.stderr


def test_an_app_follows_deploys_and_rollbacks_without_a_restart(runs, command):
    live, seen = burnish.deployed("router", default="none"), []
    steps = ["deploy one", "deploy two", "deploy three", "deploy three", "rollback", "rollback"]
    for step in [*steps, "undeploy", "rollback", "rollback --to 3", "rollback"]:
        assert command(*step.split(), "router").returncode == 0
        seen.append(system(live.invoke("Hello")))

    assert seen == ["one", "two", "three", "three", "two", "one", "none", "one", "three", "two"]
    history = json.loads(command("deployments", "router", "--json").stdout)
    assert [each["live"] for each in history] == [False] * 8 + [True]
    assert json.loads(command("deployments", "--json").stdout) == history[-1:]
    assert "undeploy" in command("deployments", "router").stdout


def test_an_applied_app_follows_its_deployment(server, command):
    model = server.model()
    app = RunnableLambda(lambda text: model.invoke([("system", "Say a word."), ("user", text)]))

    def answer(body):
        if body["model"] == "rewriter":
            return "<prompt>Say odd.</prompt>"
        return "odd" if "Say odd." in text_of(body) else "even"

    server.script = answer
    cases = [burnish.Case({"text": str(n)}, "odd") for n in range(60)]
    options = {"rewriter": server.model("rewriter"), "budget": burnish.Budget(calls=150)}
    burnish.optimize(app, cases, [Exact()], strategy="reflect", name="words", **options)
    live, said = burnish.apply(app, burnish.deployed("words", default={})), []
    for step in ("deployments", "deploy words words", "undeploy words"):
        assert command(*step.split()).returncode == 0
        said.append(live.invoke("7").text)

    assert said == ["even", "odd", "even"]


def test_a_run_without_proof_needs_force(command):
    finished("lucky", "no_reliable_gain")
    for words in (["deploy", "lucky", "router"], ["push", "lucky"]):
        refused = command(*words)
        assert (refused.returncode, "--force" in refused.stderr) == (2, True)
    assert json.loads(command("deployments", "--json").stdout) == []

    assert "no_reliable_gain" in command("deploy", "lucky", "router", "--force").stdout


@pytest.mark.parametrize(
    ("words", "remedy"),
    [
        ("rollback router", "burnish undeploy router"),
        ("rollback router --to 7", "try 1"),
        ("undeploy ruoter", "Did you mean 'router'"),
        ("deploy one <b>", "cannot name a component"),
        ("deploy unfinished router", "burnish resume unfinished"),
        ("export one --out no/such/folder.json", "another path"),
        ("evaluate cases.csv --run one --prompt Hello", "Give one of"),
        ("export one --only main", "--format langchain"),
    ],
)
def test_a_mistake_changes_nothing_and_names_the_remedy(runs, command, words, remedy):
    command("deploy", "one", "router")
    with Store() as store:
        Runs(store).create("unfinished", {}, {})

    refused = command(*words.split())

    assert (refused.returncode, remedy in refused.stderr) == (2, True), refused.stderr
    assert [each["version"] for each in json.loads(command("deployments", "--json").stdout)] == [1]


def test_reading_what_was_never_deployed_says_how_and_leaves_no_folder():
    with pytest.raises(InputError, match="burnish deploy RUN router"):
        burnish.deployed("router").invoke("Hello")
    assert not default_home().exists()


def test_live_prompts_outlast_their_run_and_a_damaged_store(runs, command, caplog):
    command("deploy", "one", "router")
    with Store() as store:
        Runs(store).delete(Runs(store).get("one"))
    live = burnish.deployed("router")
    (default_home() / "store.sqlite").write_bytes(b"damaged" * 1000)

    assert [live.prompts["main"].text for _ in range(3)] == ["one"] * 3
    assert len(caplog.records) == 1


def test_async_code_follows_a_change_without_blocking(runs, command):
    command("deploy", "one", "router")
    live = burnish.deployed("router")

    async def app():
        await asyncio.to_thread(command, "deploy", "two", "router")
        assert system(await live.ainvoke("Hello")) == "two"
        await asyncio.to_thread(command, "deploy", "three", "router")
        deadline = time.monotonic() + 30
        while live.prompts["main"].text != "three":
            assert time.monotonic() < deadline
            await asyncio.sleep(0.05)

    with blockbuster_ctx("burnish"):
        asyncio.run(app())
