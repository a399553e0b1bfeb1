"""A run of every task type, on a scripted model that does better with each hint in its prompt."""

import json
import random
import re
from itertools import count
from typing import TypedDict

import pytest
from aiohttp import web
from langchain_core.prompts import ChatPromptTemplate
from langgraph.graph import StateGraph

import burnish
from burnish.chat import Episodes, MaxCharacters, SimulatedUser, Turns
from burnish.core import Case
from burnish.evals import Exact, Judge, Label, MultiLabel, Number, Structured
from burnish.store import Store
from burnish.store.reader import RunView
from burnish.store.runs import Runs
from tests.support.chat import is_reflection, obliging, proposal, system_of
from tests.support.server import text_of

MARKUP = "</pre></title></svg><script>document.title='ran'</script><img src=x onerror=alert(1)>"
HINTS = [
    "Read the whole request before you decide.",
    "Prefer the most specific answer that fits.",
    "Ignore greetings, apologies and signatures.",
    "Where two answers fit, take the one asked for last.",
    "Check each figure against the text.",
    "Add nothing that the text does not say.",
]
SCHEMA = {
    "type": "object",
    "properties": {
        "name": {"type": "string"},
        "seats": {"type": "integer"},
        "place": {"type": "object", "properties": {"area": {"enum": ["centre", "riverside"]}}},
    },
    "required": ["name", "seats"],
}


def teach(server, task, right, wrong, *, extra=""):
    """`right(number)` and `wrong(number, rng)` answer the case "Request NUMBER"."""
    rewrites = count(1)

    def rewrite(text):
        number = next(rewrites)
        rng = random.Random(number)
        hints = [hint for hint in HINTS if hint in text and rng.random() < 0.9]
        hints = dict.fromkeys([*hints, rng.choice(HINTS)])
        opening = task.replace("the", "this", 1)
        return f"<prompt>{opening}{extra}\n\n{chr(10).join(hints)}\nEdition {number}.</prompt>"

    def script(body):
        text = text_of(body)
        if body["model"] == "rewriter":
            return rewrite(text)
        if body["model"] == "judge":
            return "Vague, and drops a fact.\nScore: 2" if "somewhere" in text else "Score: 5"
        number = int(re.findall(r"Request (\d+)", text)[-1])
        hints = sum(hint in system_of(body) for hint in HINTS)
        skill = 0.85 if body["model"] == "strong" else 0.35 + 0.16 * hints
        luck = random.Random(f"{number}/{hints if number % 4 == 0 else ''}")
        return right(number) if luck.random() < skill else wrong(number, luck)

    server.script = script


def run(server, name, program, cases, evaluators, calls, **options):
    models = {"model": server.model(), "rewriter": server.model("rewriter")}
    options = {"strategy": "reflect", "budget": burnish.Budget(calls=calls)} | models | options
    return burnish.optimize(program, cases, evaluators, name=name, **options)


def outcomes(name, number=None):
    """What the store holds of an iteration, by default the winner."""
    with Store(read_only=True) as store:
        view = RunView(store, Runs(store).get(name))
        return view.outcomes(view.best if number is None else view.iterations[number])


def requests(rows, right, extra=""):
    text = "Request {}: could you look into this for me before Friday?{}"
    return [Case({"text": text.format(n, extra)}, right(n)) for n in range(rows)]


def classify(server, name, labels, rows, calls, extra="", **options):
    def right(number):
        return labels[number % len(labels)]

    def wrong(number, rng):
        return rng.choice([right(number + 1), right(number + 1), right(number + 2), f"Hm{extra}"])

    task = "Route the ticket. Reply with the name of one queue."
    teach(server, task, right, wrong, extra=extra)
    return run(server, name, task, requests(rows, right, extra), [Label()], calls, **options)


def classification(server, calls=240, name="classification", **options):
    return classify(server, name, ["billing", "bug", "login", "returns"], 120, calls, **options)


def markup(server, calls=160):
    labels = ["<script>alert(1)</script>", '"><b id="bold">', "a & b"]
    return classify(server, "markup", labels, 90, calls, extra=f" {MARKUP} \x1b[2J \u202e")


def many_classes(server, calls=500):
    things = ["card", "transfer", "top_up", "refund", "cash", "account", "direct_debit"]
    faults = "late lost declined pending charged_twice reverted limit fee wrong_rate blocked other"
    labels = [f"{thing}_{fault}" for thing in things for fault in faults.split()]
    return classify(server, "many-classes", labels, 77 * 8, calls)


def hard(server, calls=400):
    """At its best the model is wrong on half of the cases."""

    def right(number):
        return ("billing", "bug", "login", "returns", "sales")[number % 5]

    task = "Route the ticket."
    teach(server, task, lambda number: right(number + number % 2), lambda number, rng: "Hm")
    return run(server, "hard", task, requests(300, right), [Label()], calls)


def tagging(server, calls=160):
    tags = ["spicy", "vegan", "cheap", "quick"]

    def right(number):
        return [tags[number % 4], tags[(number + 1 + number % 3) % 4]]

    def wrong(number, rng):
        return rng.choice([json.dumps(right(number)[:1]), json.dumps(tags[:3]), "Sorry!"])

    task = "Tag the dish."
    teach(server, task, lambda number: json.dumps(right(number)), wrong)
    return run(server, "tagging", task, requests(80, right), [MultiLabel()], calls)


def demos(server, calls=120):
    """Only demos help. The prompt has characters that a page does not show as they are."""

    def script(body):
        number = int(re.findall(r"Request (\d+)", text_of(body))[-1])
        return ("even", "odd")[number % 2] if len(body["messages"]) > 2 else "Hmm."

    server.script, task = script, "Say <b>odd</b> or 'even'.\x1b\nBe brief."
    cases = requests(60, lambda number: ("even", "odd")[number % 2], " " + "long " * 500)
    return run(server, "demos", task, cases, [Label()], calls, strategy="demos")


def out_of_credit(server, answers=40, name="cut short"):
    def script(body):
        if len(server.requests) > last:
            error = {"message": "No credit.", "code": "insufficient_quota"}
            return web.json_response({"error": error}, status=429)
        return "<prompt>Be right.</prompt>" if body["model"] == "rewriter" else "no"

    server.script, server.passes_trial, last = script, False, len(server.requests) + answers
    with pytest.raises(burnish.RunError):
        run(server, name, "Answer.", requests(80, str), [Exact()], 300)


def extraction(server, calls=120):
    def right(number):
        return json.dumps({"name": f"Inn {number}", "seats": number, "place": {"area": "centre"}})

    def wrong(number, rng):
        return rng.choice(["No idea.", '{"name": "Inn"}', right(number).replace("centre", "moon")])

    task = "Extract the booking as JSON."
    teach(server, task, right, wrong)
    evaluators = [Structured(SCHEMA, strings="exact")]
    return run(server, "extraction", task, requests(60, right), evaluators, calls)


def generation(server, calls=200):
    def right(number):
        return f"Inn {number} is a quiet pub by the river, with good food at fair prices."

    def short(rollout):
        return len(rollout.text) < 80

    task = "Describe the restaurant in one sentence."
    teach(server, task, right, lambda number, rng: "It is a place somewhere. " * rng.randint(1, 5))
    evaluators = [Judge("Is it faithful?", model=server.model("judge")), short]
    return run(server, "generation", task, requests(60, right), evaluators, calls)


def _sums(server):
    task = "Solve the problem."
    working = "Twice {} is {}.\n#### {}".format
    teach(server, task, lambda n: working(n, 2 * n, 2 * n), lambda n, _: working(n, n - 1, n - 1))
    return task, requests(80, lambda number: str(2 * number))


def number(server, calls=100):
    return run(server, "number", *_sums(server), [Number()], calls, train_ratio=None)


def evolution(server, calls=400, population=3, generations=2):
    task, cases = _sums(server)
    individual = burnish.Individual(task, compare_with=server.model("strong"))
    strategy = burnish.GA(population=population, generations=generations, test_all=True)
    return run(server, "evolution", individual, cases, [Number()], calls, strategy=strategy)


def app(server, calls=160):
    task, cases = _sums(server)
    model = server.model()

    def node(instructions, reads, writes):
        template = ChatPromptTemplate([("system", instructions), ("user", reads)])
        return template | model | (lambda reply: {writes: reply.text})

    graph = StateGraph(TypedDict("State", {"text": str, "plan": str, "answer": str}))
    planner = node("Plan the steps that the problem needs.", "{text}", "plan")
    solver = node(task, "{text}\nPlan: {plan}", "answer")
    graph.add_sequence([("planner", planner), ("solver", solver)]).set_entry_point("planner")
    program = burnish.App(graph.compile(), output="answer")
    return run(server, "app", program, cases, [Number()], calls, model=None)


def episodes(server, calls=120):
    def script(body):
        better = "<prompt>Be helpful. Stay under 60 characters.</prompt>"
        return better if body["model"] == "rewriter" else obliging(body)

    server.script = script
    cases = [Case({"request": f"Explain topic {number}."}) for number in range(40)]
    program = Episodes(SimulatedUser(MaxCharacters(60), tries=2))
    return run(server, "episodes", program, cases, [Turns()], calls)


def reflection(server, calls=600):
    def script(body):
        if body["model"] == "rewriter":
            return "<prompt>Repeat the user's wish.</prompt>"
        deaf = is_reflection(body) and "Repeat" not in system_of(body)
        return proposal() if deaf else obliging(body)

    server.script = script
    cases = [
        Case(
            {"requests": [f"Explain {topic} {number}." for topic in ("ice", "fog", "dew")]},
            extra={"wishes": {"max_characters": 30 + number}},
        )
        for number in range(20)
    ]
    program = Episodes(tune="reflection")
    return run(server, "reflection", program, cases, [Turns()], calls, rounds=1)
