from functools import partial

import pytest

import burnish
from burnish.store import Store
from burnish.store.runs import Runs
from tests.support.jobs import optimize_on
from tests.support.server import text_of
from tests.support.sim_world import START_PROMPT


def split_of(name):
    with Store() as store:
        return Runs(store).cases(Runs(store).get(name))


def asked_of_the_target(lab):
    return [text_of(body) for body in lab.server.requests if body["model"] == "target"]


def test_create_and_review_spend_nothing_and_start_needs_no_file(lab):
    data = lab.folder / "cases.csv"
    data.write_text(data.read_text() + "No label here.,\n")
    created = lab.create("--price", "1,2")
    data.unlink()
    assert lab.json("review", "cases") == created and created["estimate"]["cost"] > 0
    shown = lab.ok("review", "cases")
    for words in ("Skipped 1 row", START_PROMPT, "100% of the score", "$", "burnish start cases"):
        assert words in shown
    assert not lab.server.requests and lab.json("runs")[0]["status"] == "created"
    assert lab.json("start", "cases")["spent"]["calls"] == len(lab.server.requests) > 0


def test_a_duplicate_begins_from_the_first_prompt_with_the_changes_asked_for(lab):
    first = lab.optimize("--evaluator", "exact", "--demos", 0)
    assert first["prompts"]["main"]["text"] != START_PROMPT
    sent = len(lab.server.requests)
    copy = lab.json("duplicate", "cases", "--model", "openai:other", "--rounds", 2, "--reasoning")
    assert (copy["name"], copy["status"], copy["parent"]) == ("cases-2", "created", None)
    assert copy["prompts"]["main"]["text"] == START_PROMPT and copy["prompts"]["main"]["format"]
    assert (copy["evaluators"][0]["kind"], copy["settings"]["demos"]) == ("exact", 0)
    models = {role: (each["name"], each["base_url"]) for role, each in copy["models"].items()}
    assert models["target"] == ("openai:other", lab.server.url)
    assert models["rewriter"][0] == "openai:rewriter"
    assert len(lab.server.requests) == sent
    assert lab.json("start", "cases-2")["spent"]["calls"] == len(lab.server.requests) - sent


def test_a_new_model_does_not_change_the_judge_or_keep_a_short_reply_cap(lab):
    lab.create("--judge", "Right?", "--evaluator", "label", "--max-calls", 200)
    models = lab.json("duplicate", "cases", "--model", "openai:other")["models"]
    assert (models["target"]["name"], models["judge"]["name"]) == ("openai:other", "openai:target")

    def cap(*flags):
        target = lab.json("duplicate", "cases", *flags)["models"]["target"]
        return target["parameters"]["extra_body"]["max_tokens"]

    assert cap() < 50 < cap("--reasoning") and cap("--reply-tokens", 77) == 77


def test_a_duplicate_keeps_a_draft_only_while_its_train_cases_stay_out_of_the_test(lab):
    lab.ok("optimize", "cases.csv", *lab.flags[2:])
    draft = lab.json("iterations", "cases", 0)["prompts"]
    assert lab.json("duplicate", "cases")["prompts"] == draft
    assert lab.json("duplicate", "cases-2")["prompts"] == draft
    assert lab.json("duplicate", "cases", "--seed", 5)["prompts"]["main"]["text"] == ""


def test_continue_runs_from_the_winner_on_the_same_split_and_pays_for_nothing_twice(lab):
    first = lab.optimize()
    sent = len(lab.server.requests)
    second = lab.json("continue", "cases", "--max-calls", 120)
    assert lab.json("iterations", second["name"], 0)["prompts"] == first["prompts"]
    assert second["test"]["baseline"] == first["test"]["best"]
    assert split_of("cases-2") == split_of("cases")
    assert "test set has been seen" in " ".join(second["notes"])
    assert 0 < second["spent"]["calls"] == len(lab.server.requests) - sent <= 120
    assert len(set(asked_of_the_target(lab))) == len(asked_of_the_target(lab))


def test_whatever_comes_from_a_continued_run_keeps_its_split(lab):
    first = lab.optimize()
    lab.ok("continue", "cases", "--no-start")
    copy = lab.json("duplicate", "cases-2", "--seed", 9)
    assert (copy["name"], copy["parent"], copy["prompts"]) == ("cases-3", "cases", first["prompts"])
    assert split_of("cases-3") == split_of("cases")
    for command, name in (("continue", "cases"), ("duplicate", "cases-2")):
        assert "keeps the split" in lab.refused(command, name, "--train-ratio", 0.3)


def test_only_a_finished_run_can_be_continued_and_a_dry_run_stores_nothing(lab):
    lab.create()
    assert "has not finished" in lab.refused("continue", "cases")
    assert "exists already" in lab.refused("duplicate", "cases", "--name", "cases")
    lab.ok("start", "cases")
    assert lab.json("continue", "cases", "--dry-run")["estimate"]["calls"] == 80
    assert len(lab.json("runs")) == 1


@pytest.mark.parametrize("kind", ["app", "app without a prompt", "individual"])
def test_apps_and_individuals_are_continued_too(lab, kind):
    program = {
        "app": ["--app", lab.app()],
        "app without a prompt": ["--app", lab.app(messages="[('user', text)]")],
        "individual": ["--individual", "--max-calls", 220],
    }[kind]
    first = lab.json("optimize", "cases.csv", *lab.flags[2:], *program)
    second = lab.json("continue", "cases")
    assert lab.json("iterations", "cases-2", 0)["prompts"] == first["prompts"]
    assert second["test"]["baseline"] == first["test"]["best"]


def test_python_continues_from_a_result_whose_parts_only_python_can_make(lab, monkeypatch):
    monkeypatch.delenv("OPENAI_API_KEY")
    scoring = [lambda output, expected: output == expected]
    first = optimize_on(lab.server, 80, rows=80, evaluators=scoring)
    with pytest.raises(burnish.InputError, match="pass the function again"):
        burnish.optimize(first)
    with pytest.raises(burnish.InputError, match="not the cases"):
        burnish.optimize(first, lab.server.world.cases(50), scoring)
    again = partial(burnish.optimize, first, None, scoring, rewriter=lab.server.model("rewriter"))
    second = again(name="more", budget=burnish.Budget(calls=70))
    assert second.iterations[0]["prompts"] == first.to_dict()["prompts"]
    assert 0 < second.spent.calls <= 70
    sent = len(lab.server.requests)
    assert again(name="more").to_dict() == second.to_dict()
    with pytest.raises(burnish.InputError, match="exists already"):
        again(name=first.name)
    assert len(lab.server.requests) == sent


def test_delete_leaves_children_and_deployments_working(lab):
    lab.optimize()
    lab.ok("continue", "cases", "--no-start")
    lab.ok("deploy", "cases", "router", "--force")
    assert "burnish undeploy router" in lab.refused("delete", "cases")
    said = lab.ok("delete", "cases", "--force")
    assert "router" in said and "cases-2" in said
    assert [run["name"] for run in lab.json("runs")] == ["cases-2"]
    assert burnish.deployed("router").bundle.prompts["main"].text
    lab.ok("start", "cases-2")
    assert len(set(asked_of_the_target(lab))) == len(asked_of_the_target(lab))


def test_delete_refuses_a_running_run_and_otherwise_leaves_no_rows(lab):
    lab.optimize()
    with Store() as store:
        with Runs(store).claim(Runs(store).get("cases")):
            assert "running" in lab.refused("delete", "cases", "--force")
        lab.ok("delete", "cases")
        for table in ("runs", "cases", "calls", "candidates", "rollouts", "events"):
            assert not store.query(f"SELECT * FROM {table}")


def test_a_draft_is_not_kept_where_a_larger_budget_would_test_its_cases(lab):
    flags = ["--model", "openai:target", "--base-url", lab.server.url]
    lab.json("optimize", "cases.csv", *flags, "--rewriter", "openai:rewriter", "--max-calls", 50)
    assert lab.json("duplicate", "cases")["prompts"]["main"]["text"]
    larger = lab.json("duplicate", "cases", "--max-calls", 500)
    assert len(split_of(larger["name"])["train"]) < len(split_of("cases")["train"])
    assert not larger["prompts"]["main"]["text"]


def test_the_cap_on_a_rewrites_length_is_no_part_of_the_budget(lab):
    lab.create()
    copy = lab.json("duplicate", "cases", "--max-length", 900, "--max-calls", 90)
    assert (copy["settings"]["max_length"], copy["budget"]["calls"]) == (900, 90)
