import json
import re
import sys

import pexpect
import pytest

from tests.support import kitchen
from tests.support.kitchen import GRAMS, PROMPT, TIME, sent
from tests.support.server import Answer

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


def gathered(command, server, flags, reply):
    kitchen.serve(server, themes=reply if callable(reply) else lambda _: reply)
    assert command("create", *flags).returncode == 0
    return command("themes", "log", "--json")


@pytest.mark.parametrize(
    "reply",
    [
        f'<theme rows="3-7">{GRAMS}</theme>',
        f"```xml\n<Theme id='9' rows = '3, 4 \u2013 6, 7' users='20'>\n{GRAMS}\n</Theme>\n```",
        f'<theme rows="3, 4">{GRAMS}</theme><theme rows=[5,6,7]>{GRAMS}</theme>',
        f'I will write each <theme> so. <theme rows="3..7">{GRAMS}</theme>',
    ],
)
def test_the_cited_rows_are_counted_however_they_are_written(command, server, flags, reply):
    [theme] = json.loads(gathered(command, server, flags, reply).stdout)
    assert (theme["text"], theme["rows"]) == (GRAMS, 5)


def test_a_theme_that_is_left_out_is_named_with_the_reason(command, server, flags, tmp_path):
    rows = [row | {"request": f"hypatia: {row['request']}"} for row in kitchen.log()]
    kitchen.write(tmp_path / "log.csv", rows)
    reply = f'<theme rows="1">{TIME}</theme><theme rows="1-9">It greets Hypatia.</theme>'
    reply += "<personal>\n1. **Name:** `Hypatia` (rows 1, 2)\n</personal>"
    done = gathered(command, server, flags, reply)
    assert not texts(done) and "'Hypatia' may be one user's own" in done.stderr
    assert f'"{TIME}": it rests on 1 row' in done.stderr


def test_two_rows_with_no_user_make_no_theme_beside_rows_that_have_one(
    command, server, flags, tmp_path
):
    rows = [
        row | {"part": ["train", "validation", "test"][n % 40 % 3]}
        for n, row in enumerate(kitchen.log())
    ]
    for number in (0, 3):
        rows[number] |= {"user": "", "comment": kitchen.ORDER}
    kitchen.write(tmp_path / "log.csv", rows)
    done = gathered(command, server, [*flags, "--split", "part"], kitchen.themes)
    assert sent(server, "themes")[0].count(kitchen.ORDER) == 2
    assert set(texts(done)) == {GRAMS, TIME}


def test_unreadable_themes_are_not_blamed_on_the_judge_and_can_be_gathered_again(
    command, server, flags
):
    assert f'It said "- {GRAMS}"' in gathered(command, server, flags, f"- {GRAMS}").stderr
    stopped = command("start", "log").stderr
    assert "has no theme" in stopped and "burnish duplicate log --rewriter" in stopped
    kitchen.serve(server)
    command("duplicate", "log", "--rewriter", "openai:strong", "--name", "again")
    assert set(texts(command("themes", "again", "--json"))) == {GRAMS, TIME}


def test_an_unfinished_list_of_details_stops_the_run_until_it_has_room(command, server, flags):
    done = gathered(command, server, flags, lambda t: Answer(kitchen.themes(t), "length"))
    kitchen.serve(server)
    remedy = re.search(r"--param [\w.=]+\d", done.stderr)[0].split()
    assert set(texts(command("resume", "log", *remedy, "--json"))) == {GRAMS, TIME}


def test_a_duplicate_that_searches_for_demos_is_allowed_some(command, server, flags):
    command("create", *flags)
    copied = command("duplicate", "log", "--strategy", "demos", "--name", "d")
    assert "shown to all" in copied.stdout
    assert command("start", "d").returncode == 0
    assert any(turn["role"] == "assistant" for b in server.requests for turn in b["messages"])


def test_a_log_is_scored_and_compared_as_it_was_read(command, flags):
    command(
        "optimize",
        *[each for each in flags if each not in ("--group", "user")],
        "--evaluator",
        "exact",
    )
    cases = json.loads(command("evaluate", flags[0], "--run", "log", "--json").stdout)["cases"]
    liked = [row["rating"] == "up" for row in kitchen.log()]
    assert [case["score"] is not None for case in cases] == liked
    assert "120 rows in 40 groups" in command("compare", flags[0], "column:reply", "run:log").stdout
