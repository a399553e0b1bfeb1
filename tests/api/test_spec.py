"""Flags, an experiment file, Python and the graph's input are four doors to one `RunSpec`."""

import json
import re
import tomllib
from pathlib import Path

import jsonschema
import numpy as np
import pytest

import burnish
from burnish import InputError
from burnish.api import optimize as python_door
from burnish.api import studio as graph_door
from burnish.api.experiment_file import json_schema
from burnish.api.spec import RunSpec, given, keys_of, section_of
from burnish.cli import options
from tests.support.server import Answer

ROOT = Path(__file__).parents[2]
PROMPT = "Route the ticket."


class Built(BaseException):
    pass


@pytest.fixture
def doors(lab):
    """Each takes the same experiment with one more setting, given by its key."""
    url = lab.server.url

    def flags(key, value):
        usual = ["--prompt", PROMPT, "--model", "openai:target", "--base-url", url]
        usual += ["--max-calls", 900, "--price", "1,2", "--input", "text", "--evaluator", "exact"]
        usual += ["--strategy", "ga", "--population", 4, "--train-ratio", 0.5]
        done = lab.command("create", "cases.csv", *usual, f"--{key.replace('_', '-')}", value)
        if done.returncode:
            raise InputError(done.stderr.removeprefix("Error: ").strip())

    def file(key, value):
        tables = {
            "": {"prompt": PROMPT},
            "data": {"source": "cases.csv", "inputs": ["text"]},
            "models": {"model": "openai:target", "base_url": url},
            "budget": {"calls": 900, 'prices."*"': [1, 2]},
            "search": {"strategy": "ga", "population": 4, "train_ratio": 0.5},
            "[evaluators]": {"kind": "exact"},
        }
        tables[section_of(key)][key] = value
        lines = []
        for name, table in tables.items():
            lines += [
                f"[{name}]" * bool(name),
                *(f"{k} = {json.dumps(v)}" for k, v in table.items()),
            ]
        lab.write("e.toml", "\n".join(lines))
        done = lab.command("create", "e.toml")
        if done.returncode:  # The file's name, and where it takes a flag, are all that it adds.
            message = done.stderr.removeprefix("Error: e.toml: ").partition(" In the file,")[0]
            raise InputError(message.strip())

    def python(key, value):
        budget = burnish.Budget(calls=900, prices={"*": (1, 2)})
        usual = {"model": "openai:target", "base_url": url, "budget": budget, "inputs": "text"}
        usual |= {"strategy": "ga", "population": 4, "train_ratio": 0.5}
        burnish.optimize(PROMPT, Path("cases.csv"), "exact", **usual | {key: value})

    def graph(key, value):
        asked = {
            "prompt": PROMPT,
            "cases": "cases.csv",
            "inputs": ["text"],
            "evaluators": ["exact"],
        }
        asked |= {"model": "openai:target", "base_url": url}
        asked |= {"budget": {"calls": 900, "prices": {"*": [1, 2]}}}
        asked |= {"strategy": {"name": "ga", "population": 4}}
        burnish.optimize_graph.invoke(asked | {"settings": {"train_ratio": 0.5, key: value}})

    return [flags, file, python, graph]


@pytest.mark.parametrize(("key", "value"), [("seed", 7), ("task", "CLASSIFICATION")])
def test_one_experiment_gives_one_spec_through_every_door(doors, monkeypatch, key, value):
    def stop(spec):
        raise Built(spec)

    for place in (
        "burnish.api.lifecycle.build",
        python_door.__name__ + ".build",
        graph_door.__name__ + ".build",
    ):
        monkeypatch.setattr(place, stop)
    specs = []
    for door in doors:
        with pytest.raises(Built) as built:
            door(key, value)
        specs.append(built.value.args[0])

    assert [dict(each) for each in specs] == [dict(specs[0])] * 4
    assert (specs[0].search.population, specs[0].budget.calls) == (4, 900)
    assert (specs[0].search.seed, specs[0].task) in [(7, None), (0, "classification")]


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("rounds", 0, "The setting rounds is 0; give a whole number of at least 1."),
        ("train_ratio", 0.99, "from 0.1 to 0.95"),
        ("train_ratio", "half", "from 0.1 to 0.95"),
        ("timeout", -1.0, "above zero"),
        ("task", "bogus", "There is no task 'bogus'"),
        ("population", 1, "at least 2"),
        ("selection", "lottery", "roulette or tournament"),
        ("schema", "absent.json", "absent.json"),
        ("expected", "lable", "no column 'lable'"),
        ("model", "gpt", "names no provider"),
    ],
)
def test_one_wrong_value_gets_one_message_through_every_door(doors, server, key, value, words):
    messages = set()
    for door in doors:
        with pytest.raises(InputError) as refused:
            door(key, value)
        messages.add(str(refused.value))

    assert len(messages) == 1, messages
    assert words in messages.pop()
    assert not server.requests


def test_every_flag_of_a_run_is_a_key_of_the_spec():
    groups = [each for name, each in vars(options).items() if name.endswith("Options")]
    fields = {name for group in groups for name in group.__dataclass_fields__} - {
        "judges",
        "stated",
    }
    caps = {name for name in fields if name.removeprefix("max_") in RunSpec().budget.model_dump()}
    assert len(fields) > 40 and [name for name in fields - caps if section_of(name) is None] == []


def test_the_published_schema_is_the_specs_and_takes_what_the_spec_takes(lab):
    published = json.loads((ROOT / "docs" / "experiment.schema.json").read_text())
    assert published == json_schema(), "run `python -m tests.docs.surface`"
    assert published["properties"].keys() == keys_of(RunSpec).keys()
    lab.ok("init", "cases.csv")
    manual = (ROOT / "docs" / "experiments.md").read_text()
    for text in [
        (lab.folder / "experiment.toml").read_text(),
        *re.findall(r"```toml\n(.*?)```", manual, re.S),
    ]:
        jsonschema.validate(tables := tomllib.loads(text), published)
        assert given(RunSpec.checked(tables)).keys() == tables.keys()
    for wrong in ({"search": {"round": 3}}, {"search": {"rounds": 0}}, {"program": "x"}):
        assert not jsonschema.Draft202012Validator(published).is_valid(wrong)
        with pytest.raises(InputError):
            RunSpec.checked(wrong)


def test_the_manual_lists_every_key():
    manual = (ROOT / "docs" / "experiments.md").read_text()
    keys = [key for section in json_schema()["$defs"].values() for key in section["properties"]]
    assert [
        key for key in [*keys, *keys_of(RunSpec)] if not re.search(rf"`\[*{key}\b", manual)
    ] == []


@pytest.mark.parametrize("verb", ["optimize", "evaluate"])
def test_a_missing_schema_is_refused_beside_a_judge(lab, verb):
    flags = [*lab.flags[:6], "--max-calls", 200, "--judge", "Right?", "--schema", "absent.json"]
    assert "absent.json" in lab.refused(verb, "cases.csv", *flags)


def test_evaluate_refuses_an_unknown_task_beside_an_evaluator(lab):
    flags = [*lab.flags[:6], "--task", "bogus", "--evaluator", "contains"]
    assert "no task 'bogus'" in lab.refused("evaluate", "cases.csv", *flags)


@pytest.mark.parametrize("strategy", ["ga", "de", "reflect"])
def test_demos_change_no_estimate_where_the_strategy_has_none(lab, strategy):
    flags = ["--strategy", strategy, "--max-calls", 600, "--dry-run"]
    plain, given = lab.optimize(*flags), lab.optimize(*flags, "--demos", 30)
    assert given["estimate"] == plain["estimate"]
    assert set(given["warnings"]) - set(plain["warnings"]) == {
        f"--demos has no effect: the strategy {strategy} does not use it."
    }


def test_demos_do_raise_the_estimate_of_auto(lab):
    plain, given = lab.optimize("--dry-run"), lab.optimize("--dry-run", "--demos", 30)
    assert given["estimate"]["tokens"] > 2 * plain["estimate"]["tokens"]
    assert given["warnings"] == plain["warnings"]


@pytest.mark.parametrize(
    ("flags", "idle"),
    [
        (["--judge", "Right?", "--schema", "schema.json", "--max-calls", 200], ["--schema"]),
        (["--task", "classification", "--schema", "schema.json"], ["--schema"]),
        (["--strategy", "demos", "--max-length", 99], ["--max-length", "--rewriter"]),
        (["--model", "local", "--rewriter", "local"], ["--base-url"]),
        (["--max-length", 99, "--reply-tokens", 9], []),
    ],
)
def test_a_setting_with_no_effect_is_noted(lab, flags, idle):
    lab.write("schema.json", '{"type": "object", "properties": {"a": {"type": "string"}}}')
    warnings = lab.optimize("--dry-run", *flags)["warnings"]
    assert [each.split()[0] for each in warnings if "has no effect" in each] == idle


def test_settings_that_an_app_does_not_use_are_noted(lab):
    flags = ["--app", lab.app(), *lab.flags[2:], "--reply-tokens", 9, "--dry-run"]
    warnings = lab.json("optimize", "cases.csv", *flags)["warnings"]
    assert [w.split()[0] for w in warnings if "no effect" in w] == ["--reply-tokens", "--model"]


def test_python_notes_what_an_evaluation_does_not_use(lab, caplog):
    cases = burnish.load_cases("cases.csv")
    burnish.evaluate(PROMPT, cases, model=lab.server.model(), rounds=2, sheet="First")
    assert "Setting rounds has no effect" in caplog.text
    assert "Setting sheet has no effect" in caplog.text


def test_a_column_named_in_the_file_may_have_a_comma(lab):
    lab.write("bare.csv", (lab.folder / "cases.csv").read_text().partition("\n")[2])
    path = lab.experiment()
    data = '"bare.csv"\ncolumns = ["text, as sent", "queue"]\nexpected = "queue"'
    path.write_text(path.read_text().replace('"cases.csv"', data))
    assert lab.json("create", path)["data"]["inputs"] == ["text, as sent"]


def test_a_choice_may_be_written_in_capitals(lab):
    search = '[search]\nstrategy = "GA"\nselection = "Tournament"\ntrain_ratio = "None"'
    lab.experiment(f'{search}\n[[evaluators]]\nkind = "Label"', top='task = "CLASSIFICATION"')
    stored = lab.json("create", "e.toml")
    assert (stored["task"], stored["evaluators"][0]["kind"]) == ("classification", "label")
    assert (stored["strategy"]["name"], stored["strategy"]["selection"]) == ("ga", "tournament")
    assert stored["settings"]["train_ratio"] is None


def test_a_rewriter_given_on_resume_gets_room_to_think(lab):
    def script(body):
        if body["model"] != "thinker":
            return lab.script(body)
        if body["max_tokens"] < 4000:
            return Answer("<think>The prompt should perhaps", finish="length")
        return lab.script(body | {"model": "rewriter"})

    lab.server.script = script
    lab.create("--strategy", "reflect", "--max-calls", 200)
    result = lab.json("resume", "cases", "--rewriter", "openai:thinker")

    caps = [body["max_tokens"] for body in lab.server.requests if body["model"] == "thinker"]
    assert (caps[0], caps[-1]) == (2048, 8192)
    assert "Topic" in result["prompts"]["main"]["text"]


def test_a_flag_mends_a_wrong_value_in_the_file_and_an_empty_one_says_nothing(lab):
    lab.experiment("[search]\nrounds = 0\nstrategy = 'demos'", top='task = "qa"', calls=0)
    mending = ["--max-calls", 90, "--rounds", 2, "--task", "classification"]
    stored = lab.json("create", "e.toml", *mending, "--strategy", "", "--app", "", "--output", "")
    assert (stored["budget"]["calls"], stored["settings"]["rounds"]) == (90, 2)
    assert stored["strategy"]["name"] == "demos"


def test_python_and_the_graph_may_give_a_value_in_any_form_that_loses_nothing():
    frozen = (passage for passage in ["Route"])
    values = {"reasoning": np.True_, "seed": np.int64(3), "demos": False, "freeze": frozen}
    search = python_door.python_spec(
        PROMPT, **values, strategy={"name": "ga", "seeds": "Hi."}
    ).search
    assert (search.reasoning, search.seed, search.demos) == (True, 3, 0)
    assert (search.freeze, search.seeds) == (["Route"], ["Hi."])
    asked = {"cases": "cases.csv", "individual": "false", "budget": "300"}
    spec = graph_door.graph_spec(asked, graph_door.OptimizeContext())
    assert (spec.individual, spec.budget.calls) == (None, 300)


@pytest.mark.parametrize("key", ["prompt", "source", "name", "models", "output", "actor_model"])
def test_a_setting_cannot_take_the_place_of_an_argument(server, key):
    with pytest.raises(InputError, match=f"no setting '{key}'"):
        burnish.evaluate(PROMPT, [{"input": "a", "label": "b"}], model=server.model(), **{key: "x"})


def test_a_sequel_that_names_its_strategy_in_python_sizes_it_afresh(lab):
    given = {"model": lab.server.model(), "budget": burnish.Budget(calls=150)}
    parent = burnish.optimize(PROMPT, "cases.csv", strategy=burnish.GA(3, 1, test_all=1), **given)
    assert lab.json("review", parent.name)["strategy"]["population"] == 3
    sequel = burnish.optimize(parent, strategy="ga", **given)
    assert lab.json("review", sequel.name)["strategy"]["population"] is None
