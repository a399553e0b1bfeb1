import json
from collections import Counter

import burnish
from burnish.demo import PROMPT, TICKETS


def test_the_tickets_are_distinct_and_even_and_the_prompt_names_their_intents():
    cases = burnish.load_cases(TICKETS)
    sizes = Counter(case.expected for case in cases)
    assert len({case.text.lower() for case in cases}) == 200
    assert max(sizes.values()) - min(sizes.values()) <= 1
    assert PROMPT.endswith(f"{', '.join(sorted(sizes))}.")


def test_the_plan_names_the_embedded_model_and_downloads_nothing(cli, monkeypatch, tmp_path):
    monkeypatch.setenv("BURNISH_CACHE", str(tmp_path / "cache"))
    done = cli("demo", "--dry-run")
    assert done.returncode == 0
    assert "SmolLM2-360M-Instruct" in done.stderr
    assert not (tmp_path / "cache").exists()


def test_the_verdict_comes_from_the_models_answers(cli, server):
    server.script = lambda body: "payment problem"
    flags = ["--model", "openai:target", "--base-url", server.url, "--max-calls", 100, "--json"]
    result = json.loads(cli("demo", *flags).stdout)
    assert result["verdict"] == "no_reliable_gain"
    assert result["spent"]["calls"] == len(server.requests) <= 100
