import burnish
from burnish.evals import ReferenceJudge
from tests.support.server import text_of

CASES = [burnish.Case({"q": f"question {n}"}, f"gold {n}") for n in range(4)]


def answer_or_judge(body):
    if body["model"] == "target":
        return f"reply to {body['messages'][0]['content']}"
    return "Score: 5" if "gold" in text_of(body) else "Score: 3"


def test_a_judges_own_model_is_inside_the_bill(server):
    server.script = answer_or_judge
    judge = ReferenceJudge("Good?", model=server.model("judge"))
    result = burnish.evaluate("Answer.", CASES, [judge], model=server.model())
    assert result.score == 0.5
    assert result.spent.calls == len(server.requests) == 12
