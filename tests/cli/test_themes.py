import json
import sys

import pexpect
import pytest

from tests.support import kitchen
from tests.support.kitchen import GRAMS, PROMPT, TIME, sent

POLITE = "The reply is polite."


@pytest.fixture
def flags(server, tmp_path):
    kitchen.serve(server)
    path = kitchen.write(tmp_path / "log.csv", kitchen.log())
    models = ["--model", "openai:cook", "--base-url", server.url, "--max-calls", "300"]
    return [str(path), *kitchen.FLAGS, "--prompt", PROMPT, *models]


def texts(done):
    assert done.returncode == 0, done.stderr
    found = json.loads(done.stdout)
    return [each["text"] for each in (found["feedback"]["themes"] if "name" in found else found)]


def test_themes_are_gathered_once_edited_before_the_search_and_kept_after(command, server, flags):
    assert command("create", *flags).returncode == 0
    gathered = texts(command("themes", "log", "--json"))
    assert set(gathered) == {GRAMS, TIME} and len(server.requests) == 1
    assert "no theme 7" in command("themes", "log", "--strike", 7).stderr
    shown = command("themes", "log", "--strike", gathered.index(TIME) + 1, "--add", "x").stdout
    assert "what is a cup" in shown and "users)" in shown and TIME not in shown
    command("themes", "log", "--edit", f"2={POLITE}")
    assert texts(command("start", "log", "--json")) == [GRAMS, POLITE]
    assert len(sent(server, "themes")) == 1
    assert not any(TIME in text for text in sent(server, "judge"))
    refused = command("themes", "log", "--strike", 1)
    assert refused.returncode == 2 and "has begun" in refused.stderr

    for copy in ("duplicate", "continue"):
        command(copy, "log", "--name", copy, *["--no-start"] * (copy == "continue"))
        assert texts(command("themes", copy, "--json")) == [GRAMS, POLITE]
    command("duplicate", "log", "--name", "reseeded", "--seed", 5)
    assert set(texts(command("themes", "reseeded", "--json"))) == {GRAMS, TIME}


def test_a_winner_is_scored_on_new_requests_by_its_themes(command, flags, tmp_path):
    done = command("optimize", *flags)
    assert done.stderr.index(GRAMS) < done.stderr.index("agrees with the users' ratings 100%")
    new = kitchen.write(tmp_path / "new.csv", [{"request": f"dish {n}"} for n in range(900, 905)])
    scored = command("evaluate", new, "--run", "log", "--max-calls", 20, "--json")
    assert json.loads(scored.stdout)["metrics"]["themes"] == {GRAMS: 1, TIME: 1}, scored.stderr


def test_a_terminal_asks_before_the_search(command, server, flags, tmp_path):
    child = pexpect.spawn(
        sys.executable, ["-m", "burnish", "optimize", *flags], cwd=tmp_path, timeout=200
    )
    for answer in ("s 9", f"a {POLITE}", "s 2", ""):
        child.expect("adds one")
        assert not sent(server, "judge")
        child.sendline(answer)
    child.expect("improved")
    child.expect(pexpect.EOF)
    assert texts(command("themes", "log", "--json"))[1:] == [POLITE]
