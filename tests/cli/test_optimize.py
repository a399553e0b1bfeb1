import json
import os
import sys

import pexpect
import pytest

from tests.support.jobs import flags_for


@pytest.fixture
def provider(simulate, tmp_path):
    provider = simulate(world={"topics": 6})
    provider.write_cases(tmp_path / "cases.csv", 200)
    return provider


def job(provider, calls=300):
    rest = ["--rewriter", "openai:rewriter", "--max-calls", str(calls)]
    return ["optimize", "cases.csv", *flags_for(provider), *rest]


def test_json_follows_the_contract_from_optimize_to_evaluate(provider, command, tmp_path):
    done = command(*job(provider), "--json")
    result = json.loads(done.stdout)
    assert (done.returncode, result["name"], result["verdict"]) == (0, "cases", "improved")
    assert set(result["test"]) == {"cases", "baseline", "best", "gain_interval"}
    assert {"text", "demos"} <= set(result["prompts"]["main"])
    assert (result["spent"]["calls"], result["spent"]["cost"]) == (
        provider.counts["answered"],
        None,
    )
    assert "text -> queue" in done.stderr and "classification" in done.stderr
    for again in ("show", "resume"):
        assert json.loads(command(again, "cases", "--json").stdout) == result
    scored = json.loads(command("evaluate", "cases.csv", "--run", "cases", "--json").stdout)
    assert scored["score"] == scored["metrics"]["macro_f1"] > 0.6
    assert len(scored["cases"]) == scored["spent"]["calls"] == 200


def test_a_terminal_shows_the_plan_a_bar_the_verdict_and_the_diff(provider, tmp_path):
    provider.faults.latency = 0.03
    arguments = ["-m", "burnish", *job(provider)]
    environment = os.environ | {"TERM": "xterm"}
    options = {"cwd": tmp_path, "env": environment, "encoding": "utf-8", "timeout": 120}
    terminal = pexpect.spawn(sys.executable, arguments, dimensions=(40, 120), **options)
    for words in ("Estimate", r"━.*best 0\.\d\d", "improved", r"\+Topic", "burnish export cases"):
        terminal.expect(words)
    terminal.expect(pexpect.EOF)
    assert terminal.wait() == 0


def test_a_dry_run_sends_and_stores_nothing(provider, command, tmp_path):
    plan = json.loads(command(*job(provider), "--price", "1,2", "--dry-run", "--json").stdout)
    assert plan["estimate"]["calls"] == 300 and plan["estimate"]["cost"] > 0
    assert sum(plan["cases"].values()) == 200
    assert provider.counts["requests"] == 0 and not (tmp_path / "home").exists()


@pytest.mark.parametrize(
    ("flags", "code", "words"),
    [
        (["--model", "openai:nothing"], 1, "was not found"),
        (["--base-url", "http://127.0.0.1:9/v1"], 1, "Cannot connect"),
        (["--base-url", "localhost:11434"], 2, "not an HTTP address"),
        (["--expected", "qeue"], 2, "--expected queue"),
        (["--prompt", "@absent.txt"], 2, "Cannot read absent.txt"),
        (["--max-cost", "1"], 2, "--price"),
        (["--price", "cheap"], 2, "not two numbers"),
        (["--population", "5"], 2, "--strategy ga"),
        (["--concurrency", "0"], 2, "at least 1"),
        (["--task", "poetry"], 2, "classification"),
    ],
)
def test_a_mistake_gets_one_clear_message(provider, command, flags, code, words):
    done = command(*job(provider), *flags, "--json")
    assert (done.returncode, done.stdout, done.stderr.count("Error:")) == (code, "", 1)
    assert words in done.stderr


def test_a_wrong_rewriter_can_be_corrected_on_resume(provider, command):
    assert command(*job(provider, 100), "--rewriter", "openai:typo").returncode == 1
    assert "stopped" in command("show", "cases").stdout
    assert command("resume", "cases", "--rewriter", "openai:rewriter").returncode == 0
    assert provider.counts["repeated_target"] == 0


def test_evaluate_keeps_file_order_and_needs_no_model_for_a_column(command, tmp_path):
    (tmp_path / "p.csv").write_text(
        "guess,truth\nspam,spam\nspam,\nNot spam.,not_spam\nspam,not_spam\n"
    )
    flags = ["--predicted", "guess", "--expected", "truth", "--task", "classification"]
    scored = json.loads(command("evaluate", "p.csv", *flags, "--json", "--out", "o.csv").stdout)
    assert [case["score"] for case in scored["cases"]] == [1, None, 1, 0]
    assert scored["spent"]["calls"] == 0
    assert "Not spam." in (tmp_path / "o.csv").read_text()


def test_text_from_a_model_stays_text_in_the_terminal(provider, command):
    done = command(*job(provider), "--prompt", "[red]Route[/red] \x1b[2Jit.")
    assert "[red]Route[/red] \\x1b[2Jit." in done.stdout and "\x1b" not in done.stdout


def test_help_imports_nothing_heavy(cli):
    done = cli("--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert "optimize" in done.stdout and "typer" in done.stderr
    assert not any(name in done.stderr for name in ("langgraph", "langchain", "numpy", "scipy"))


def test_a_failed_evaluation_leaves_every_file_as_it_was(provider, command, tmp_path):
    provider.faults.reject_key = True
    (tmp_path / "out.csv").write_text("earlier")
    before = (tmp_path / "cases.csv").read_text()
    for path, code in (("out.csv", 1), ("cases.csv", 2)):
        done = command("evaluate", "cases.csv", *flags_for(provider), "--out", path)
        assert done.returncode == code
    assert [(tmp_path / name).read_text() for name in ("out.csv", "cases.csv")] == [
        "earlier",
        before,
    ]


def test_a_score_names_its_metric_and_owns_up_to_cases_that_the_search_saw(
    provider, command, tmp_path
):
    assert "scored by label (macro-F1)" in command(*job(provider)).stderr
    again = command("evaluate", "cases.csv", "--run", "cases").stderr
    assert "scored by label (macro-F1)" in again
    assert "saw 160 of these 200 cases" in again

    new = (tmp_path / "cases.csv").read_text().replace("Ticket ", "Ticket 9")
    (tmp_path / "new.csv").write_text(new)
    fresh = command("evaluate", "new.csv", "--run", "cases")
    assert fresh.returncode == 0 and " saw " not in fresh.stderr


def test_the_plan_says_which_model_rewrites_an_app(provider, command, tmp_path):
    (tmp_path / "echoing.py").write_text(
        "from langchain_openai import ChatOpenAI\napp = ChatOpenAI(model='m')\n"
    )
    plan = ["optimize", "cases.csv", "--app", "echoing:app", "--max-calls", 300, "--dry-run"]
    assert "the app's own; rewriter the app's first model" in command(*plan).stderr
    assert "the app's own; rewriter openai:r" in command(*plan, "--rewriter", "openai:r").stderr
