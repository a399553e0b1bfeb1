"""Promise 3: nothing is paid for twice."""

import json
import signal
import subprocess
import sys
import time

import pytest

import burnish
from burnish import InputError, RunError
from burnish.evals import Exact
from tests.support.jobs import act_out, evaluate_on, flags_for, optimize_on
from tests.support.sim_provider import error


def start(provider, tmp_path):
    data = provider.write_cases(tmp_path / "cases.csv", 120)
    flags = ["--rewriter", "openai:rewriter", "--max-calls", "240", "--concurrency", "4"]
    command = [sys.executable, "-m", "burnish", "optimize", data, *flags_for(provider), *flags]
    return subprocess.Popen([*command, "--name", "job"], stderr=subprocess.PIPE, text=True)


def wait_for(provider, process, calls):
    while provider.counts["answered"] < calls:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.002)


@pytest.mark.parametrize(("how", "after"), [(signal.SIGKILL, 90), (signal.SIGINT, 60)])
def test_resume_repeats_only_the_calls_that_were_in_flight(simulate, tmp_path, command, how, after):
    provider = simulate(faults={"latency": 0.02})
    process = start(provider, tmp_path)
    wait_for(provider, process, after)
    process.send_signal(how)
    said = process.communicate()[1]
    if how == signal.SIGINT:
        assert process.returncode == 130
        assert "burnish resume job" in said and "Traceback" not in said
    assert json.loads(command("runs", "--json").stdout)[0]["status"] == "stopped"
    (tmp_path / "cases.csv").unlink()
    result = json.loads(command("resume", "job", "--json").stdout)
    assert provider.counts["repeated_target"] <= 4
    assert provider.counts["answered"] <= result["spent"]["calls"] <= 240
    assert result["test"]["cases"] >= 20


def test_a_run_has_one_process_but_two_runs_share_a_store(simulate, tmp_path, command):
    provider = simulate(faults={"latency": 0.02})
    process = start(provider, tmp_path)
    wait_for(provider, process, 10)
    provider.faults.latency = 1.0
    second = command("resume", "job")
    assert (second.returncode, "running already" in second.stderr) == (2, True)
    provider.faults.latency = 0.02
    optimize_on(simulate(), name="other")
    process.communicate()
    assert process.returncode == 0
    assert [run["status"] for run in json.loads(command("runs", "--json").stdout)] == [
        "finished"
    ] * 2


@pytest.mark.parametrize("quota", [3, 40, 120, 185])
def test_the_same_name_resumes_after_an_exhausted_quota(simulate, quota):
    provider = simulate(faults={"quota": quota, "latency": 0.003})
    with pytest.raises(RunError, match="quota"):
        optimize_on(provider, 220, name="job", strategy="reflect")
    provider.faults.quota = 10**9
    result = optimize_on(provider, 220, name="job", strategy="reflect")
    assert provider.counts["repeated_target"] == 0
    assert provider.counts["answered"] == result.spent.calls <= 220


def test_a_finished_run_gives_its_result_again_for_nothing(simulate):
    provider = simulate()
    first = optimize_on(provider, 60, name="job")
    requests = provider.counts["requests"]
    for again in (optimize_on(provider, 60, name="job"), burnish.resume("job")):
        assert again.to_dict() == first.to_dict() == burnish.load_result("job").to_dict()
    assert provider.counts["requests"] == requests


@pytest.mark.parametrize(
    ("change", "part"),
    [
        ({"rows": 121}, "data"),
        ({"prompt": "Route it."}, "program"),
        ({"evaluators": [Exact()]}, "evaluators"),
        ({"model": "openai:another"}, "model"),
        ({"seed": 5}, "seed"),
    ],
)
def test_a_changed_run_is_not_resumed(simulate, change, part):
    provider = simulate(faults={"quota": 10})
    with pytest.raises(RunError):
        optimize_on(provider, name="job")
    with pytest.raises(InputError, match=f"its {part} changed"):
        optimize_on(provider, name="job", **change)


def test_a_name_in_use_is_never_overwritten(simulate, tmp_path, command):
    provider = simulate()
    first = optimize_on(provider, 60, name="job")
    data = provider.write_cases(tmp_path / "cases.csv")
    again = command("optimize", data, *flags_for(provider), "--max-calls", 60, "--name", "job")
    assert (again.returncode, "exists already" in again.stderr) == (2, True)
    assert burnish.load_result("job").to_dict() == first.to_dict()


def test_a_stopped_evaluation_is_taken_up_and_a_finished_one_is_measured_afresh(simulate):
    provider = simulate(faults={"quota": 12})
    with pytest.raises(RunError):
        evaluate_on(provider, 20)
    provider.faults.quota = 10**9
    assert evaluate_on(provider, 20).spent.calls == 8
    assert evaluate_on(provider, 20).spent.calls == 20


def test_a_new_cap_that_would_end_the_run_untested_is_refused(simulate):
    provider = simulate(faults={"quota": 100})
    with pytest.raises(RunError):
        optimize_on(provider, 300, name="job")
    provider.faults.quota = 10**9
    with pytest.raises(InputError, match="spent already, 100, ") as refusal:
        burnish.resume("job", budget=burnish.Budget(calls=90))
    figure = int(str(refusal.value).split()[-3])
    assert burnish.resume("job", budget=burnish.Budget(calls=figure)).test.cases >= 20


def test_the_environments_key_is_not_sent_to_a_server_that_had_its_own(server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "meant-for-another-server")
    answer = act_out(server)
    server.script = lambda b: (
        answer(b) if len(server.requests) < 9 else error(401, "invalid_api_key")
    )
    models = {role: server.model(role, api_key="its-own-key") for role in ("model", "rewriter")}
    with pytest.raises(RunError):
        optimize_on(server, name="job", **models)
    with pytest.raises(RunError, match="pass the model object again"):
        burnish.resume("job")
    assert len(server.keys) == 2 and "Bearer meant-for-another-server" not in server.keys
