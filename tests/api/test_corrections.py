from itertools import chain

import pytest

import burnish
from burnish.api.corrections import Corrections
from burnish.core.logged import logged
from burnish.data import load_cases
from burnish.errors import InputError
from burnish.store import Store
from burnish.store.runs import Runs
from tests.support import kitchen
from tests.support.sim_world import START_PROMPT


@pytest.fixture
def store():
    with Store() as opened:
        yield opened


def splits_of(store, name):
    return Runs(store).cases(Runs(store).get(name))


def sides(splits):
    return {case.text: split for split, cases in splits.items() for case in cases}


def relabelled(store, name):
    """Gives another label to the first few cases of each split."""
    corrections, wanted = Corrections(store, Runs(store).get(name)), {}
    for case in (case for part in splits_of(store, name).values() for case in part[:3]):
        wanted[case.text] = next(each for each in corrections.labels if each != case.expected)
        corrections.correct(case.id, f" {wanted[case.text].upper()} ")
    return corrections, wanted


@pytest.mark.parametrize("from_winner", [False, True])
def test_the_next_experiment_has_the_corrections_and_no_row_changes_sides(lab, store, from_winner):
    result = lab.optimize("--name", "old", "--prompt", START_PROMPT)
    before = splits_of(store, "old")
    corrections, wanted = relabelled(store, "old")
    new = corrections.next_experiment(from_winner=from_winner).create(store, None)

    assert splits_of(store, "old") == before and lab.json("show", "old") == result
    after, expected = (
        splits_of(store, new.name),
        {c.text: c.expected for c in chain(*before.values())},
    )
    assert sides(after) == sides(before)
    assert {c.text: c.expected for c in chain(*after.values())} == expected | wanted
    assert new.spec["data"]["digest"] != Runs(store).get("old").spec["data"]["digest"]

    notes = " ".join(lab.json("start", new.name)["notes"])
    assert "has been seen before" in notes and "3 corrections made to test cases" in notes
    first = lab.json("iterations", new.name, 0)["prompts"]
    assert (first == lab.json("iterations", "old", "--best")["prompts"]) == from_winner
    assert "3 corrections" in " ".join(lab.json("duplicate", new.name)["warnings"])


def test_a_data_set_of_corrections_keeps_every_column_and_each_rows_side(lab, store):
    rows = [f"{r['text']},{r['queue']},{n}\n" for n, r in enumerate(lab.server.world.cases(80))]
    lab.write("cases.csv", "text,queue,id\n" + "".join(rows))
    lab.optimize("--name", "old", "--prompt", START_PROMPT)
    corrections, wanted = relabelled(store, "old")
    corrections.save_as("mended")
    with pytest.raises(InputError, match="exists already"):
        corrections.save_as("mended")

    lab.ok("create", "dataset:mended", *lab.flags, "--seed", 7, "--name", "new")
    old, new = splits_of(store, "old"), splits_of(store, "new")
    assert sides(new) == sides(old)
    assert {c.text: (c.expected, c.extra["id"]) for c in chain(*new.values())} == {
        c.text: (wanted.get(c.text, c.expected), c.extra["id"]) for c in chain(*old.values())
    }


def finished(server, store, rows, **settings):
    options = {"model": server.model(), "budget": burnish.Budget(calls=60), "strategy": "demos"}
    burnish.optimize("Answer.", rows, name="old", **options, **settings)
    return Corrections(store, Runs(store).get("old")), splits_of(store, "old")["train"][0]


@pytest.mark.parametrize(
    ("task", "output", "typed", "read", "wrong", "why"),
    [
        (
            "classification",
            lambda n: n % 2 + 1 if n else 3,
            "3",
            3,
            "4",
            "none of the run's labels",
        ),
        ("number", lambda n: n * 7, "12.5", 12.5, "many", "no number"),
        ("generation", lambda n: f"Reply {n}", "[1]", "[1]", " ", "is empty"),
        ("extraction", lambda n: {"n": n}, '{"n": -1}', {"n": -1}, '{"n": ', "not valid JSON"),
        ("multilabel", lambda n: ["a", "b"][n % 2 :], "[]", [], "a", "not valid JSON"),
    ],
)
def test_a_correction_is_of_the_datas_own_kind(
    server, store, task, output, typed, read, wrong, why
):
    rows = [{"text": f"Row {n}", "expected": output(n)} for n in range(30)]
    exact = {"evaluators": "exact"} if task == "generation" else {}
    corrections, _ = finished(server, store, rows, task=task, **exact)
    case = next(c for c in splits_of(store, "old")["train"] if c.expected != read)
    with pytest.raises(InputError, match=why):
        corrections.correct(case.id, wrong)
    with pytest.raises(InputError, match="is corrected yet"):
        corrections.next_experiment(from_winner=False)
    corrections.correct(case.id, typed)
    assert corrections.expected == {case.id: read}
    assert type(corrections.expected[case.id]) is type(read)
    corrections.correct(case.id, burnish.core.as_text(case.expected))
    assert Corrections(store, Runs(store).get("old")).expected == {}


@pytest.mark.filterwarnings("ignore:dataset")
def test_conversations_with_nothing_held_out_are_saved_once_and_as_they_were(server, store):
    turns = [("user", "Hello"), ("assistant", "Hi"), ("user", "Row {}"), ("assistant", "Reply {}")]
    rows = [
        {"messages": [{"role": role, "content": text.format(n)} for role, text in turns]}
        for n in range(12)
    ]
    corrections, case = finished(server, store, rows, evaluators="exact", train_ratio=None)
    corrections.correct(case.id, "Another reply")
    corrections.save_as("mended")
    assert [(c.inputs, c.expected) for c in load_cases("dataset:mended")] == [
        (c.inputs, "Another reply" if c == case else c.expected)
        for c in splits_of(store, "old")["train"]
    ]


def test_a_logs_corrected_row_is_no_longer_an_approved_reply(server, store):
    kitchen.serve(server)
    options = {"model": server.model(), "budget": burnish.Budget(200), "name": "old"}
    burnish.optimize(kitchen.PROMPT, kitchen.log(), **kitchen.COLUMNS, **options)
    corrections = Corrections(store, Runs(store).get("old"))
    case = next(each for each in splits_of(store, "old")["train"] if logged(each).liked)
    corrections.correct(case.id, "Use 200 grams.")
    with pytest.raises(InputError, match="would lose a log's feedback"):
        corrections.save_as("mended")
    new = corrections.next_experiment(from_winner=False).create(store, None)
    [row] = [each for each in splits_of(store, new.name)["train"] if each.text == case.text]
    assert row.expected == "Use 200 grams." and logged(row).corrected
