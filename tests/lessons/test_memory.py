import json

import pytest
from langgraph.store.memory import InMemoryStore
from langgraph.store.sqlite import SqliteStore

from burnish.chat import Memory
from burnish.errors import InputError
from burnish.lessons.memory import MAX_EPISODES, MAX_REVISIONS
from burnish.lessons.rules import MAX_RULES, Episode, Lesson, Rule, RuleEdit
from tests.support.chat import talk


@pytest.fixture(params=["memory", "sqlite"])
def store(request):
    if request.param == "memory":
        yield InMemoryStore()
        return
    with SqliteStore.from_conn_string(":memory:") as store:
        yield store


def teach(memory, text):
    memory.record(Episode(talk("Hi", "Hello", text), True), Lesson("", (RuleEdit(Rule(text), ""),)))


def texts(memory):
    return [str(rule) for rule in memory.rules()]


def test_undo_walks_back_through_learning_and_editing(store):
    memory = Memory(store, "u")
    teach(memory, "Be brief.")
    memory.edit(["For emails: Sign off.", "Use {braces}."])
    assert texts(memory) == ["For emails: Sign off.", "Use {braces}."]
    assert "Sign off" not in memory.instructions("Write a poem.")
    memory.undo()
    assert texts(memory) == ["Be brief."]
    memory.undo()
    assert (texts(memory), memory.undo()) == ([], None)
    assert [revision.undone for revision in memory.history()] == [True, True]


def test_rewording_a_scoped_rule_keeps_the_words_that_it_is_sent_for(store):
    memory, rule = Memory(store, "u"), Rule("Kein Gruß.", ("E-Mails", "Anschreiben"))
    memory.record(Episode(talk("Hi")), Lesson("", (RuleEdit(rule, ""),)))
    memory.edit(["For E-Mails: Kurzer Gruß."])
    assert "For E-Mails: Kurzer Gruß." in memory.instructions("Ein Anschreiben, bitte.")


@pytest.mark.parametrize("lines", [["x" * 300], ["..."], [f"Rule {n}" for n in range(50)]])
def test_a_bad_edit_changes_nothing(store, lines):
    memory = Memory(store, "u")
    teach(memory, "Be brief.")
    with pytest.raises(InputError):
        memory.edit(["Fine.", *lines])
    assert texts(memory) == ["Be brief."]


def test_users_with_look_alike_ids_are_listed_and_erased_apart(store):
    users = ["ann", "Ann", "ann.b@example.com", "ann_b@example.com", "%", "*", 0]
    for user in users:
        teach(Memory(store, user), f"Call me {user}!")
    Memory(store, "ann").erase()
    assert not any(Memory(store, "ann").export().values())
    assert Memory(store, "Ann", assistant="another").rules() == []
    for user in users[1:]:
        stored = json.loads(json.dumps(Memory(store, user).export()))
        assert [rule["text"] for rule in stored["rules"]] == [f"Call me {user}!"]
        assert len(stored["episodes"]) == 1


def test_what_is_stored_stays_bounded():
    store = InMemoryStore()
    memory = Memory(store, "u")
    for number in range(MAX_EPISODES + 5):
        teach(memory, f"Rule {number}.")
    memory.record(Episode(talk(*["x" * 100_000] * 200)), Lesson())
    sizes = {kind: len(items) for kind, items in memory.export().items() if items}
    assert sizes == {"rules": MAX_RULES, "episodes": MAX_EPISODES, "revisions": MAX_REVISIONS}
    assert len(json.dumps(memory.export()["episodes"][-1])) < 100_000
    memory.erase()
    assert store.search(("burnish",)) == []


def test_a_newer_format_is_refused_and_left_alone(store):
    memory = Memory(store, "u")
    teach(memory, "Be brief.")
    for item in store.search(("burnish",)):
        assert item.value["format"] == 1
        store.put(item.namespace, item.key, item.value | {"format": 2})
    with pytest.raises(InputError, match="upgrade burnish"):
        memory.edit([])


def test_a_missing_user_is_not_a_shared_one(store):
    with pytest.raises(InputError, match="give an id"):
        Memory(store, None)


def test_an_object_with_no_id_of_its_own_is_not_a_user():
    with pytest.raises(InputError, match="give an id"):
        Memory(InMemoryStore(), object())


def test_editing_alone_keeps_the_history_bounded():
    memory = Memory(InMemoryStore(), "u")
    for number in range(MAX_REVISIONS + 2):
        memory.edit([f"Rule {number}."])
    assert len(memory.history()) == MAX_REVISIONS
