"""Rules, episodes and reflection prompts as burnish 0.1 stored them."""

import io
import json
import os
import shutil
from pathlib import Path

import pytest

import burnish
from burnish.chat import episode_graph
from burnish.chat.session import open_memory
from burnish.core import Prompt
from tests.fixtures.freeze_kinds import provider
from tests.support.chat import last_of, obliging, system_of, talk

FROZEN = Path(__file__).parents[1] / "fixtures" / "lessons-1"
BUNDLE = json.loads((FROZEN / "prompts.json").read_text())
TUNED, DEFAULT = (
    Prompt.from_dict("reflection", BUNDLE[part]["reflection"]) for part in ("prompts", "original")
)


def in_two_lines(body):
    """A model that answers as the prompt's demos do, and learns only under the tuned text."""
    if body["model"] == "rewriter":
        return f"<prompt>{TUNED.text}</prompt>"
    if "Feedback: " not in last_of(body):
        return obliging(body)
    wish = last_of(body).rpartition("Feedback: ")[2].rpartition(". ")[2]
    return f"Rule: {wish if system_of(body) == TUNED.text else 'none'}\nCritique: It missed it."


@pytest.fixture
def server(host, monkeypatch):
    server, environment = provider(host)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    server.script = in_two_lines
    return server


@pytest.fixture
def home():
    return Path(shutil.copytree(FROZEN / "store", os.environ["BURNISH_HOME"]))


def test_rules_history_and_episodes_open_unchanged(home):
    seen = json.loads((FROZEN / "memory.json").read_text())
    with open_memory(home, "helper") as memory:
        assert memory.instructions(owner="Own.") == seen["instructions"]
        stored = seen["export"]["rules"]
        assert [rule.id for rule in memory.rules()] == [rule["key"] for rule in stored]
        assert [each.turns for each in memory.episodes()] == [1, 1, 1]
        asked = ("A story, please.", "Two fables.", "Explain ice.")
        assert ["500" in memory.instructions(request) for request in asked] == [True, True, False]
        assert memory.export() == seen["export"]
        memory.undo(), memory.undo()
        assert [str(rule) for rule in memory.rules()] == ["Use under 50 words."]


def test_an_episode_that_had_ended_is_learned_from_once(home, server, command, monkeypatch):
    for learns in (True, False):
        monkeypatch.setattr("sys.stdin", io.StringIO())
        done = command("chat", "helper", "--model", "openai:m")
        assert (done.returncode, "+ Use bullets." in done.stdout) == (0, learns)


def test_a_stopped_run_goes_on_with_the_prompt_that_it_began_with(home, server):
    result = burnish.resume("stopped")
    assert (result.test.baseline, result.test.best) == (0.5, 1.0)
    assert result.prompts["reflection"] == TUNED
    sent = [body for body in server.requests if body["model"] == "target"]
    asked = [body for body in sent if "Feedback: " in last_of(body)]
    assert {system_of(body) for body in asked} == {DEFAULT.text, TUNED.text}


def test_a_finished_run_learns_as_a_program_and_can_be_continued(home, server):
    result = burnish.load_result("tuned")
    end = result.program.invoke({"request": "Explain dew.", "wishes": {"max_characters": 9}})
    assert end["changes"] == ["+ Keep it under 9 characters."]
    sequel = burnish.optimize(result, budget=burnish.Budget(calls=600))
    assert (sequel.prompts["reflection"], sequel.test.baseline) == (TUNED, 1.0)


@pytest.mark.parametrize("given", [DEFAULT, DEFAULT.text], ids=["prompt", "text"])
@pytest.mark.parametrize(
    ("rule", "contrary", "after", "told"),
    [
        ("Rule: Nimm 5 Sätze.", "[2]", ["A.", "Nimm 5 Sätze."], ""),
        ("**Rule:** For Mails: 5 Sätze.", "[]", ["A.", "B.", "5 Sätze."], ""),
        ("Rule: none, it is about one story", None, ["A.", "B."], ""),
        ("Rule: Sei kurz.", None, ["A.", "B."], "lost a figure"),
        ("Nimm 5 Sätze.", None, ["A.", "B."], "could not be read"),
        ("Rule: Nimm 5 Sätze.", "The second.", ["A.", "B."], "could not be read"),
    ],
)
def test_a_released_prompt_is_sent_as_it_was_and_its_two_lines_are_read(
    server, given, rule, contrary, after, told
):
    server.script = lambda body: contrary if "New rule" in last_of(body) else rule
    said = talk("Erklär Eis.", "Kalt.", "Das waren 12 Sätze, nimm 5.")
    graph = episode_graph(server.model(), reflection=given)
    end = graph.invoke({"messages": said, "satisfied": False, "rules": ["A.", "B."]})
    assert [each["text"] for each in end["rules"]] == after
    assert told in end["critique"] and bool(told) == bool(end["critique"])
    assert server.requests[0]["messages"][:-1] == DEFAULT.messages({"question": ""})[:-1]
    assert len(server.requests) == 1 + bool(contrary)
