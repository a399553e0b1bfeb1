import json

import burnish


def test_a_named_data_set_serves_wherever_a_file_does(lab):
    from_file, rows = burnish.load_cases("cases.csv"), lab.json("cases", "cases.csv")
    assert lab.json("datasets", "add", "tickets", "cases.csv")["rows"] == 80
    (lab.folder / "cases.csv").unlink()
    assert burnish.load_cases("dataset:tickets") == from_file
    assert lab.json("cases", "dataset:tickets") == rows
    assert lab.json("evaluate", "dataset:tickets", "--predicted", "text")["score"] == 0
    lab.ok("init", "dataset:tickets", *lab.flags[2:6], "--max-calls", 80)
    stored = lab.json("create", "experiment.toml")
    assert (stored["name"], stored["data"]["source"]) == ("tickets", "dataset:tickets")


def test_the_choice_of_columns_is_remembered(lab):
    rows = [{"a": f"first {n}", "b": f"second {n}", "label": f"third {n}"} for n in range(9)]
    lab.write("d.json", json.dumps(rows))
    lab.ok("datasets", "add", "one", "d.json", "--input", "b", "--expected", "a")
    lab.ok("datasets", "add", "two", "d.json", "--input", "a", "--expected", "none")
    one, two = (burnish.load_cases(f"dataset:{name}")[0] for name in ("one", "two"))
    assert (one.inputs, one.expected) == ({"b": "second 0"}, "first 0")
    assert (two.inputs, two.expected) == ({"a": "first 0"}, None)
    assert burnish.load_cases("dataset:one", expected="label")[0].expected == "third 0"


def test_an_experiment_keeps_its_copy_when_the_data_set_is_replaced_or_deleted(lab):
    lab.ok("datasets", "add", "tickets", "cases.csv")
    lab.ok("create", "dataset:tickets", *lab.flags)
    lab.write("new.csv", "text,queue\nOne.,amber\nTwo.,birch\n")
    assert "--replace" in lab.refused("datasets", "add", "tickets", "new.csv")
    lab.ok("datasets", "add", "tickets", "new.csv", "--replace")
    assert [each["rows"] for each in lab.json("datasets", "list")] == [2]
    lab.ok("datasets", "delete", "tickets")
    assert lab.json("datasets", "list") == []
    assert lab.json("start", "tickets")["test"]["cases"] >= 10


def test_a_wrong_name_is_refused_with_the_nearest(lab):
    assert "burnish datasets list" in lab.refused("datasets", "delete", "tickets")
    assert not (lab.folder / "home").exists()
    assert "cannot name" in lab.refused("datasets", "add", "a b", "cases.csv")
    lab.ok("datasets", "add", "tickets", "cases.csv")
    assert "Did you mean 'tickets'?" in lab.refused("cases", "dataset:ticket")
