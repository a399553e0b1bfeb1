"""An Individual inside a run."""

import json

import pytest

import burnish
from burnish import GA, Individual, InputError
from burnish.evals import Number
from tests.support.jobs import act_out, flags_for, optimize_on
from tests.support.sim_world import START_PROMPT

SUMS = [{"question": f"What is {n} + 1?", "answer": f"#### {n + 1}"} for n in range(3)]


def test_the_winner_sends_the_messages_that_were_measured(server, tmp_path):
    act_out(server)
    individual = Individual(START_PROMPT, critic=server.model("critic"))
    result = optimize_on(server, 400, rows=24, prompt=individual, strategy=GA(2, 1))
    result.save(tmp_path / "prompts.json")
    measured = [(body["model"], body["messages"]) for body in server.requests]
    server.requests.clear()
    fresh = Individual(model=server.model(), critic=server.model("critic"))
    rebuilt = burnish.load_result(result.name).program
    for program in (result.program, rebuilt, burnish.apply(fresh, tmp_path / "prompts.json")):
        program.invoke(measured[0][1][-1]["content"])
    assert [body["model"] for body in server.requests] == ["target", "critic", "target"] * 3
    assert all((body["model"], body["messages"]) in measured for body in server.requests)


def test_the_winner_is_set_beside_each_model_asked_once(server, command, tmp_path):
    script = act_out(server)
    server.script = lambda body: "It depends." if body["model"] == "strong" else script(body)
    (tmp_path / "cases.json").write_text(json.dumps(server.world.cases(30)))
    flags = ["--individual", "--compare-with", "openai:strong", "--rewriter", "openai:rewriter"]
    flags += ["--strategy", "ga", "--population", 2, "--generations", 1, "--max-calls", 400]
    result = json.loads(
        command("optimize", "cases.json", *flags_for(server), *flags, "--json").stdout
    )
    winner, same, strong = result["references"]
    assert [(each["name"], each["calls"]) for each in (winner, same, strong)] == [
        ("the winner", 3),
        ("same model asked once", 1),
        ("strong model asked once", 1),
    ]
    assert (winner["score"], strong["score"]) == (result["test"]["best"], 0)
    assert sum(body["model"] == "strong" for body in server.requests) == result["test"]["cases"]


def test_only_the_synthesis_is_told_the_format_and_only_its_answer_is_scored(server):
    server.script = lambda body: "2" if "<number>" in body["messages"][0]["content"] else "1"
    budget = burnish.Budget(calls=9)
    evaluation = burnish.evaluate(Individual(model=server.model()), SUMS, [Number()], budget=budget)
    assert [case.score for case in evaluation.cases] == [0, 1, 0]
    assert sum("<number>" in body["messages"][0]["content"] for body in server.requests) == 3


def test_with_no_task_every_role_is_told_the_labels():
    program = Individual().as_program("classification", "One of: red, blue.")
    assert all("red, blue" in prompt.text for prompt in program.prompts.values())


def test_a_task_with_a_variable_is_refused(server):
    with pytest.raises(InputError, match=r"the actor's has \{text\}"):
        optimize_on(server, prompt=Individual("Route {text}."))
