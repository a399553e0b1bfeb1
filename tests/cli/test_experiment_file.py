import json
import re
import sys
import tomllib

import pytest

from burnish.evals import KINDS
from tests.support.server import text_of
from tests.support.sim_world import START_PROMPT


def filled_in(lab, name="experiment.toml"):
    text = (lab.folder / name).read_text()
    text = text.replace('# model = "openai:gpt-4.1-mini"', 'model = "openai:target"')
    text = re.sub(r'# base_url = ".*?"', f'base_url = "{lab.server.url}"', text)
    return lab.write(name, text.replace("# calls = 600", "calls = 60"))


def test_the_file_from_init_runs_once_a_model_and_a_budget_are_filled_in(lab):
    assert "Fill in the model and the budget" in lab.ok("init", "cases.csv")
    assert "model under [models]" in lab.refused("optimize", "experiment.toml")
    assert "calls under [budget]" in lab.refused(
        "optimize", "experiment.toml", "--model", "openai:m"
    )
    result = lab.json("optimize", filled_in(lab))
    assert result["name"] == "cases" and 0 < result["spent"]["calls"] <= 60


def test_every_line_that_init_leaves_out_is_valid_when_put_in(lab):
    lab.ok("init", "cases.csv")
    text = filled_in(lab).read_text().partition("# To improve")[0]
    text = re.sub(r"^# (?=\w+ = |\[)", "", text, flags=re.MULTILINE).replace("= 60 ", "= 600 ")
    text = text.replace("A passage of the prompt to keep.", "Say what")
    stored = lab.json("create", lab.write("all.toml", text))
    assert [each["name"] for each in stored["evaluators"]] == ["label", "tone"]
    assert (stored["settings"]["rounds"], stored["budget"]["cost"]) == (10, 2)


@pytest.mark.parametrize(
    ("row", "kind"),
    [
        (lambda n: {"question": f"What is {n} and {n}?", "answer": f"#### {n * 2}"}, "number"),
        (lambda n: {"text": f"Room {n}", "expected": {"room number": n}}, "structured"),
        (lambda n: {"question": f"Write about the number {n}."}, "judge"),
        (lambda n: {'a "b"\n\\c\x7f': f"Text {n}", "label": f"[{n % 2}]\x1b"}, "label"),
    ],
)
def test_init_fits_the_file_to_the_data(lab, row, kind):
    lab.write("data/d.jsonl", "\n".join(json.dumps(row(n)) for n in range(60)))
    (lab.folder / "sub").mkdir()
    flags = ["--model", "openai:target", "--base-url", lab.server.url, "--max-calls", 300]
    lab.ok("init", "data/d.jsonl", "--out", "sub/e.toml", *flags)
    assert tomllib.loads((lab.folder / "sub/e.toml").read_text())["data"]["source"] == (
        "../data/d.jsonl"
    )
    assert [each["kind"] for each in lab.json("create", "sub/e.toml")["evaluators"]] == [kind]


def test_init_keeps_the_flags_that_settled_how_the_file_is_read(lab):
    lab.write("bare.csv", (lab.folder / "cases.csv").read_text().partition("\n")[2])
    lab.ok("init", "bare.csv", "--columns", "text,queue")
    assert lab.json("create", filled_in(lab))["data"]["rows"] == 80


def test_init_never_overwrites(lab):
    mine = lab.write("experiment.toml", "# mine")
    assert "exists" in lab.refused("init", "cases.csv")
    assert ".toml" in lab.refused("init", "cases.csv", "--out", "cases.csv")
    assert mine.read_text() == "# mine"


def test_flags_override_the_file_even_with_zero_or_false(lab):
    search = '[search]\nseed = 7\ndemos = 3\nreasoning = true\nrounds = 2\nstrategy = "ga"\n'
    lab.experiment(search + "population = 4\n[[evaluators]]\nkind = 'contains'", calls=900)
    flags = [
        "--seed",
        0,
        "--demos",
        0,
        "--no-reasoning",
        "--strategy",
        "auto",
        "--max-tokens",
        9**6,
    ]
    stored = lab.json("create", "e.toml", *flags, "--evaluator", "exact", "--name", "mine")
    settings = {key: stored["settings"][key] for key in ("seed", "demos", "reasoning", "rounds")}
    assert settings == {"seed": 0, "demos": 0, "reasoning": False, "rounds": 2}
    assert (stored["name"], stored["strategy"]["name"]) == ("mine", "auto")
    assert (stored["budget"]["calls"], stored["budget"]["tokens"]) == (900, 9**6)
    assert [each["kind"] for each in stored["evaluators"]] == ["exact"]


def test_paths_and_modules_are_found_beside_the_file_when_it_starts_later(lab):
    (lab.folder / "project").mkdir()
    (lab.folder / "cases.csv").rename(lab.folder / "project/cases.csv")
    module = lab.module("def right(output, expected):\n    return output == expected", "project")
    lab.write("project/prompt.txt", START_PROMPT)
    scoring = f'[[evaluators]]\nkind = "function"\nfunction = "{module}:right"'
    lab.experiment(scoring, top='prompt = "@prompt.txt"', name="project/e.toml")
    before = list(sys.path)
    assert lab.json("create", "project/e.toml")["prompts"]["main"]["text"] == START_PROMPT
    sys.path[:] = before
    del sys.modules[module]
    assert lab.json("start", "cases")["test"]["cases"] > 0


def test_a_function_named_by_a_flag_is_found_in_the_working_folder(lab):
    module = lab.module("def right(output, expected):\n    return output == expected")
    assert lab.create("--evaluator", f"{module}:right")["evaluators"][0]["name"] == "right"


def test_a_judge_has_its_own_model_scale_and_weight_on_the_runs_server(lab):
    lab.server.script = lambda b: "Score: 10" if b["model"] == "judge" else lab.script(b)
    judge = 'kind = "judge"\nrubric = "@rubric.txt"\nscale = [0, 20]\nmodel = "openai:judge"'
    lab.write("rubric.txt", "Is it polite?")
    never = 'kind = "contains"\ntext = "zzz"'
    lab.experiment(f"[[evaluators]]\n{judge}\nweight = 3\n[[evaluators]]\n{never}", calls=90)
    assert "judge 'judge' openai:judge" in lab.ok("create", "e.toml")
    assert lab.json("start", "cases")["test"]["best"] == pytest.approx(0.375)
    judged = [text_of(body) for body in lab.server.requests if body["model"] == "judge"]
    assert judged and all("Is it polite?" in text for text in judged)


def test_a_schema_may_be_a_pydantic_model_beside_the_file(lab):
    module = lab.module("import pydantic\nclass Room(pydantic.BaseModel):\n    floor: int", "sub")
    lab.write("sub/cases.csv", "text,room\n" + "".join(f't{n},{{"floor": 1}}\n' for n in range(60)))
    scoring = f'[[evaluators]]\nkind = "structured"\nschema = "{module}:Room"'
    stored = lab.json("create", lab.experiment(scoring, name="sub/e.toml"))
    assert stored["evaluators"][0]["schema"]["title"] == "Room"


def test_the_judge_flag_gives_a_rubric(lab):
    assert lab.create("--judge", "Is it right?")["evaluators"][0]["rubric"] == "Is it right?"


def test_every_evaluator_can_be_written_and_read_back(lab):
    lab.write("schema.json", '{"type": "object", "properties": {"a": {"type": "string"}}}')
    row = {"expected": '{"a": "1"}', "tool": "find", "__assertions": [{"type": "is-json"}]}
    rows = ({"text": f"t{n}", **row} for n in range(40))
    lab.write("d.jsonl", "\n".join(map(json.dumps, rows)))
    settings = {
        "judge": 'messages = [{ role = "user", content = "Rate {predicted}" }]',
        "reference_judge": 'rubric = "Good?"\nscale = [0, 10]',
        "structured": 'schema = "schema.json"\nfields.a = { method = "judge", weight = 2 }',
        "similarity": f'embeddings = {{ name = "openai:e", base_url = "{lab.server.url}" }}',
        "feedback": 'themes = ["It is short."]',
        "tool_selection": 'column = "tool"',
        "function": f'function = "{lab.module("def f(output): return 3")}:f"\nscale = [1, 5]',
    }
    kinds = sorted(KINDS.keys() - {"turns", "label", "multilabel", "number"})
    tables = "".join(f'[[evaluators]]\nkind = "{k}"\n{settings.get(k, "")}\n' for k in kinds)
    path = lab.experiment(tables, calls=2000)
    path.write_text(path.read_text().replace('"cases.csv"', '"d.jsonl"\ninputs = ["text"]'))
    created = lab.json("create", path)
    assert [each["kind"] for each in created["evaluators"]] == kinds
    assert lab.json("review", "d") == created


def test_a_file_describes_an_individual_or_an_app(lab):
    roles = '[individual]\ncritic_model = "openai:critic"\nprompts.actor = "Act."\n'
    lab.experiment(roles + '[search]\nstrategy = "de"\npopulation = 4', calls=3000)
    stored = lab.json("create", "e.toml")
    assert (stored["prompts"]["actor"]["text"], stored["strategy"]["population"]) == ("Act.", 4)
    lab.experiment(f'[app]\ntarget = "{lab.app()}"\ntimeout = 30', top='name = "app"')
    assert "found by running the app" in lab.ok("create", "e.toml")
    assert lab.json("start", "app")["test"]["cases"] > 0


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("[search]\nround = 3", "[search] has no key 'round'. Did you mean 'rounds'?"),
        ("[search]\nprompt = 'x'", "Write prompt at the top of the file."),
        ("[search]\ncalls = 3", "Write calls under [budget]."),
        ("[serch]\nrounds = 3", "Did you mean 'search'?"),
        ("[search]\nrounds = '3'", "rounds under [search] has '3'; give a whole number"),
        ("[search]\nrounds = true", "rounds under [search] has True"),
        ("[search]\ntrain_ratio = 'half'", '0.1 to 0.95, or "none"'),
        ("[search]\ntrain_ratio = 1", "from 0.1 to 0.95"),
        ("[search]\nfreeze = 'Route'", "a list of texts"),
        ("[search]\nstrategy = auto", "(at line 11, column 12). Text goes in quotes"),
        ("[search]\npopulation = 4", "--population is population under [search]"),
        ("prices = { m = [1] }", "dollars per million tokens"),
        ("api_key = 'sk-secret'", "read from the environment"),
        ("[app]\noutput = 'x'", "[app] needs the key 'target'"),
        ("[[search]]\nseed = 1", "under a line [search]"),
        ("[app]\ntarget = ''", "target under [app]"),
        ("[search]\nfreeze = ['@~nobody-has-this.txt']", "Cannot read"),
        ("[[evaluators]]\nkind = 'label'\nlabels = 3", "a list of texts"),
        ("[[evaluators]]\nkind = 'judge'\nmessages = 3", "give a list"),
        ("[[evaluators]]\nkind = 'tool_selection'\ncolumn = ['a']", "give text"),
        ("[evaluators]\nkind = 'label'", "each under a line [[evaluators]]"),
        ("[[evaluators]]\nkind = 'label'\n[[evaluators]]\nkind = 'judg'", "number 2: An evaluator"),
        ("[[evaluators]]\nkind = 'label'\nwieght = 2", "no setting 'wieght'"),
        ("[[evaluators]]\nkind = 'label'\nweight = 'a'", "give a number"),
        ("[[evaluators]]\nkind = 'judge'\nrubric = 'x'\nmodel = 4", "as text"),
        ("[[evaluators]]\nkind = 'structured'\nschema = 'absent.json'", "absent.json"),
    ],
)
def test_a_mistake_in_the_file_is_named_with_its_place(lab, text, words):
    lab.experiment(text)
    message = lab.refused("create", "e.toml")
    assert message.startswith("Error: e.toml") and words in message and "sk-secret" not in message


def test_a_file_given_in_place_of_data_or_a_name_is_pointed_to_create(lab):
    lab.experiment()
    for command in ("cases", "review", "start"):
        assert "burnish create" in lab.refused(command, "e.toml")


def test_a_file_saved_on_windows_is_read(lab):
    path = lab.experiment()
    path.write_bytes(path.read_text().replace("\n", "\r\n").encode("utf-8-sig"))
    assert lab.json("create", "e.toml")["status"] == "created"
