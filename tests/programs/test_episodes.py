import json

import pytest
from aiohttp import web

import burnish
from burnish.chat import Episodes, MaxCharacters, SimulatedUser, Turns
from burnish.core import Case
from burnish.errors import InputError
from tests.support.chat import is_reflection, obliging, proposal, system_of
from tests.support.server import text_of

REQUESTS = [Case({"request": f"Explain topic {number}."}) for number in range(40)]
USER = SimulatedUser(MaxCharacters(60), tries=2)


def tune(server, program, cases, calls, **options):
    return burnish.optimize(
        program,
        cases,
        [Turns()],
        model=server.model(),
        rewriter=server.model("rewriter"),
        budget=burnish.Budget(calls=calls),
        strategy="reflect",
        **options,
    )


def test_the_assistants_instructions_are_optimized_inside_the_budget(server):
    better = "No refunds.\n\nStay under 60 characters."
    server.script = lambda b: (
        f"<prompt>{better}</prompt>" if b["model"] != "target" else obliging(b)
    )
    program = Episodes(USER, owner="No refunds.")
    result = tune(server, program, REQUESTS, 200, name="episodes")
    assert (result.verdict, result.prompts["assistant"].text) == ("improved", better)
    assert (result.test.baseline, result.test.best) == (0.5, 1.0)
    assert result.spent.calls == len(server.requests) <= 200
    told = [text_of(body) for body in server.requests if body["model"] == "rewriter"]
    assert any("Keep it under 60 characters" in text for text in told)

    paid = [body["messages"] for body in server.requests]
    assert tune(server, program, REQUESTS, 200, name="episodes").verdict == "improved"
    assert len(server.requests) == len(paid)
    assert len(result.program.invoke("Explain topic 1.")) < 60
    assert server.requests[-1]["messages"][0] == {"role": "system", "content": better}


def test_the_reflection_prompt_itself_is_optimized(server):
    def script(body):
        if body["model"] == "rewriter":
            return "<prompt>Repeat the user's wish.</prompt>"
        if is_reflection(body) and "Repeat" not in system_of(body):
            return proposal()
        return obliging(body)

    server.script = script
    cases = [
        Case(
            {"requests": json.dumps([f"Explain ice {number}.", f"Explain fog {number}."])},
            extra={"wishes": json.dumps({"max_characters": 30 + number})},
        )
        for number in range(40)
    ]
    result = tune(server, Episodes(tune="reflection"), cases, 600)
    assert result.verdict == "improved"
    assert result.prompts["reflection"].text == "Repeat the user's wish."
    assert (result.test.baseline, result.test.best) == (0.5, 1.0)
    end = result.program.invoke({"request": "Explain dew.", "wishes": {"max_characters": 9}})
    assert end["changes"] == ["+ Keep it under 9 characters."]


def test_a_stopped_run_resumes_by_name_and_pays_for_nothing_twice(server):
    def out_of_credit(body):
        error = {"error": {"code": "insufficient_quota", "message": "insufficient_quota"}}
        return web.json_response(error, status=429) if len(server.requests) > 9 else obliging(body)

    server.script = out_of_credit
    with pytest.raises(burnish.RunError, match="quota"):
        tune(server, Episodes(USER), REQUESTS, 150, name="stopped")
    paid, before = [body["messages"] for body in server.requests[:9]], len(server.requests)
    server.script = obliging
    assert burnish.resume("stopped").test.baseline == 0.5
    assert not [body for body in server.requests[before:] if body["messages"] in paid]


def test_evaluate_reports_the_mean_turns(server):
    server.script = obliging
    cases = [REQUESTS[0], Case({"request": "Hi"}, extra={"wishes": {"max_characters": 999}})]
    scored = burnish.evaluate(Episodes(USER), cases, [Turns()], model=server.model())
    assert (scored.score, scored.metrics["mean_turns"]) == (0.75, 1.5)


def test_a_program_is_made_again_from_its_spec():
    spec = json.loads(json.dumps(Episodes(USER, tune="reflection", owner="Own.").spec()))
    assert Episodes.from_spec(spec).spec() == spec


@pytest.mark.parametrize(
    ("program", "message"),
    [(Episodes(), "no simulated user"), (Episodes(USER, tune="reflection"), "two or more")],
)
def test_cases_that_cannot_be_played_are_refused_before_any_call(server, program, message):
    with pytest.raises(InputError, match=message):
        tune(server, program, REQUESTS, 600)
    assert server.requests == []
