import csv
import json
import runpy
import shutil
import sys
from functools import partial
from pathlib import Path

import pytest
from aiohttp import web

import burnish
from burnish import Budget, Case, InputError, RunError
from burnish.evals import Label, ToolSelection
from tests.support.apps import asking, line
from tests.support.server import Answer, text_of
from tests.support.shapes import SHAPES

EXAMPLES = Path(__file__).parents[3] / "examples"
DESKS = {"refund": "billing", "invoice": "billing", "track": "shipping", "redirect": "shipping"}
CASES = [Case({"question": f"Is {n} odd?"}, ("no", "yes")[n % 2]) for n in range(60)]


@pytest.fixture
def examples(server, monkeypatch, tmp_path):
    shutil.copytree(EXAMPLES, tmp_path, dirs_exist_ok=True)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    yield
    for name in ("router", "retrieval", "agent"):
        sys.modules.pop(name, None)


def needing_a_hint(body):
    text = text_of(body)
    if body["model"] == "rewriter":
        return "<prompt>Mind the last digit.</prompt>"
    return ("no", "yes")[int(text[-6]) % 2] if "last digit" in text else "no"


def optimize(graph, server, **options):
    given = {"rewriter": server.model("rewriter"), "budget": Budget(calls=200), "demos": 0}
    return burnish.optimize(graph, CASES, [Label()], **given | options)


@pytest.mark.parametrize("shape", ["hard_coded_system_message", "only_the_users_message"])
def test_a_result_ships_as_it_was_measured(shape, server, tmp_path, caplog):
    server.script, (graph, _) = needing_a_hint, SHAPES[shape](server.model())
    result = optimize(graph, server)
    assert (result.verdict, result.spent.calls) == ("improved", len(server.requests))
    assert "+Mind the last digit." in result.diffs["answer"]
    assert caplog.text.count("The app runs for real") == 1

    measured = [body["messages"] for body in server.requests if "last digit" in text_of(body)]
    question = measured[-1][-1]["content"]
    result.save(path := tmp_path / "prompts.json")
    shipped = [burnish.apply(graph, each) for each in (result, path, result.prompts)]
    for each in (*shipped, result.program):
        each.invoke({"question": question, "messages": question})
        assert server.requests[-1]["messages"] == measured[-1]


def test_a_stopped_run_resumes_without_paying_again_unless_the_app_has_changed(server):
    quota = partial(web.json_response, {"error": {"message": "insufficient_quota"}}, status=429)
    server.script = lambda body: needing_a_hint(body) if len(server.requests) < 20 else quota()
    with pytest.raises(RunError, match="quota"):
        optimize(line(asking(server.model())), server, name="odd", concurrency=1)
    paid = [body["messages"] for body in server.requests[:19]]

    server.script = needing_a_hint
    with pytest.raises(InputError, match="prompts have changed"):
        optimize(line(asking(server.model(), system="Edited.")), server, name="odd")
    with pytest.raises(InputError, match="it began with 'openai:target'"):
        optimize(line(asking(server.model("other"))), server, name="odd")

    server.requests.clear()
    result = optimize(line(asking(server.model())), server, name="odd", budget=Budget(calls=400))
    assert result.verdict == "improved"
    assert not [body for body in server.requests if body["messages"] in paid]


def test_the_router_example_learns_demos_even_of_classes_that_it_always_failed(
    server, command, examples
):
    with (EXAMPLES / "router.csv").open() as file:
        actions = {row["ticket"]: row["expected"] for row in csv.DictReader(file)}

    def knowing_only_what_it_was_shown(body):
        system, *turns, ticket = (message["content"] for message in body["messages"])
        action = actions[ticket]
        if "Which desk" in system:
            return DESKS.get(action, "account")
        return action if action in turns else "unsure"

    server.script = knowing_only_what_it_was_shown
    flags = ("--app", "router:graph", "--strategy", "demos", "--max-calls", 260, "--json")
    result = json.loads(command("optimize", "router.csv", *flags, "--name", "r").stdout)
    assert (result["verdict"], result["test"]["baseline"]) == ("improved", 0)
    assert result["prompts"]["billing"]["demos"]

    again = json.loads(command("evaluate", "router.csv", "--run", "r", "--json").stdout)
    assert again["score"] > 0.8


def test_the_agent_examples_tool_descriptions_are_rewritten(server, examples):
    cases = burnish.load_cases(EXAMPLES / "agent.jsonl")
    wanted = {case.text: case.expected for case in cases}

    def script(body):
        if body["model"] == "rewriter":
            return "<prompt>Says exactly when to call it.</prompt>"
        if body["messages"][-1]["role"] == "tool":
            return "Done."
        use = wanted[body["messages"][-1]["content"]]
        told = {each["function"]["name"]: each["function"]["description"] for each in body["tools"]}
        clear = use["name"] != "fetch" or "exactly" in told["fetch"]
        return Answer(tool_calls=[(use["name"] if clear else "lookup", use["args"])])

    server.script = script
    options = {"rewriter": server.model("rewriter"), "budget": Budget(calls=400)}
    result = burnish.optimize(burnish.App("agent:agent"), cases, [ToolSelection()], **options)
    assert result.prompts["model:fetch"].text == "Says exactly when to call it."
    assert result.test.baseline < result.test.best == 1


def test_inspect_lists_prompts_with_their_variables_and_calls(server, command, examples):
    done = command("inspect", "retrieval.csv", "--app", "retrieval:chain", "--json")
    found = json.loads(done.stdout)
    assert found["prompts"]["chain:user"]["variables"] == ["notes", "question"]
    assert found["prompts"]["chain"]["calls"] == found["cases"] == len(server.requests)

    shown = command("inspect", "--app", "router:graph", "--max-calls", 20)
    assert "Which desk should get this ticket" in shown.stdout
    assert "reached 'billing', 'shipping'" in shown.stderr


def test_what_an_app_prints_stays_out_of_the_json(server, command, examples, tmp_path):
    noisy = "from router import graph as g\nprint('hi')\ngraph = g | (lambda s: print('ho') or s)\n"
    (tmp_path / "noisy.py").write_text(noisy)
    done = command("inspect", "router.csv", "--app", "noisy:graph", "--json")
    assert "router" in json.loads(done.stdout)["prompts"]


@pytest.mark.parametrize("name", ["router", "retrieval", "agent"])
def test_an_example_runs_by_itself(name, server, examples, tmp_path, monkeypatch, capsys):
    source = (tmp_path / f"{name}.py").read_text()
    assert "burnish" not in source
    monkeypatch.setattr(sys, "argv", [name, "Where is my tent?"])
    runpy.run_path(str(tmp_path / f"{name}.py"), run_name="__main__")
    assert capsys.readouterr().out == "ok\n"
