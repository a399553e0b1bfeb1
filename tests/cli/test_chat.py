import asyncio
import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pexpect
import pytest
from aiohttp import web
from typer.testing import CliRunner

from burnish.chat.session import open_memory
from burnish.cli.main import app
from burnish.errors import InputError, RunError
from tests.support.chat import is_reflection, is_reply, obliging, system_of, talk
from tests.support.server import text_of

EPISODE = "Explain ice.\nKeep it under 20 characters.\n/good\n"
RULE = "Keep it under 20 characters."


@pytest.fixture
def model(server):
    server.script = obliging
    return ["--model", "openai:m", "--base-url", server.url]


def chat(lines, *options, name="helper"):
    """The command in this process, which raises its errors."""
    arguments = ["chat", name, *options]
    return CliRunner().invoke(app, arguments, input=lines, catch_exceptions=False)


def spawn(*options):
    arguments = ["-m", "burnish", "chat", "helper", *options]
    return pexpect.spawn(sys.executable, arguments, encoding="utf-8", timeout=120)


def test_piped_input_is_learned_from_across_a_restart(cli, server, model):
    first = cli("chat", "helper", *model, "--owner", "Be honest.", input=EPISODE)
    assert first.returncode == 0, first.stderr
    assert f"Critique: It missed a wish.\n+ {RULE}\n" in first.stdout
    assert "Untested" in first.stderr

    second = cli("chat", "helper", input="Explain fog.\n/good\n")
    assert second.stdout.startswith("word word word word\nTurns: 1.")
    last = [*filter(is_reply, server.requests)][-1]
    assert "Explain ice" not in json.dumps(last)
    assert system_of(last).startswith("Be honest.")
    assert chat("", "--instructions").stdout == system_of(last) + "\n"


def test_a_terminal_streams_the_reply_and_ctrl_c_loses_nothing(server, model):
    release = threading.Event()

    async def trickle():
        for piece in ("<thi", "nk>secret</think>", "First words"):
            choice = {"index": 0, "delta": {"role": "assistant", "content": piece}}
            yield f"data: {json.dumps({'choices': [choice]})}\n\n".encode()
        await asyncio.to_thread(release.wait, 120)

    terminal = spawn(*model)
    try:
        terminal.expect("/quit leaves")
        terminal.expect("you> ")
        terminal.sendline("/nonsense")
        terminal.expect("no command /nonsense")
        terminal.sendline("Explain ice.")
        terminal.expect("(?s)word word.*you> ")
        server.script = lambda body: web.Response(body=trickle(), content_type="text/event-stream")
        terminal.sendline(RULE)
        terminal.expect("First words")
        assert "<thi" not in terminal.before
        terminal.sendintr()
        terminal.expect(pexpect.EOF)
    finally:
        release.set()
        terminal.close()
    assert terminal.exitstatus == 130
    assert "Traceback" not in terminal.before

    server.script = obliging
    terminal = spawn()
    try:
        terminal.expect("(?s)not answered.*you> ")
        terminal.sendline("/retry")
        terminal.expect("(?s)word.*you> ")
        terminal.sendline("/good")
        terminal.expect(rf"(?s)Turns: 2.*\+ {RULE}.*you> ")
        terminal.sendeof()
        terminal.expect(pexpect.EOF)
    finally:
        terminal.close()
    assert terminal.exitstatus == 0
    assert RULE in chat("", "--instructions").stdout


def test_at_a_terminal_no_reply_waits_for_reflection_and_leaving_loses_none(server, model):
    release = threading.Event()

    async def script(body):
        if is_reflection(body):
            await asyncio.to_thread(release.wait, 120)
        return obliging(body)

    server.script = script
    terminal = spawn(*model)
    try:
        terminal.expect("you> ")
        for wish in ("Use bullets.", "Be kind."):
            terminal.sendline("Explain ice.")
            terminal.expect("(?s)word word.*you> ")
            terminal.sendline(f"/bad {wish}")
            terminal.expect("(?s)in the background.*you> ")
        terminal.sendline("/quit")
        terminal.expect("Waiting for reflection")
        release.set()
        terminal.expect(r"(?s)\+ Use bullets.*\+ Be kind.*Reflection so far: 2 calls")
        terminal.expect(pexpect.EOF)
    finally:
        release.set()
        terminal.close()
    assert terminal.exitstatus == 0
    assert chat("", "--instructions").stdout.splitlines()[1:] == ["- Use bullets.", "- Be kind."]


@pytest.mark.parametrize(("cap", "rest"), [(1, "/retry\n/good\n"), (2, "")])
def test_the_budget_stops_a_reply_or_a_reflection_and_nothing_is_lost(server, model, cap, rest):
    with pytest.raises(RunError, match=r"cap on calls.*Nothing is lost"):
        chat(EPISODE, *model, "--max-calls", str(cap))
    assert len(server.requests) == cap
    assert f"+ {RULE}" in chat(rest).stdout
    assert len(server.requests) == 3


def test_what_reflection_has_cost_is_shown_apart_from_the_replies(server, model):
    done = chat(f"{EPISODE}/spent\n", *model, "--price", "1000,1000")
    tokens = len(text_of(server.requests[-1])) // 4 + 6
    cost = f"{tokens:,} tokens, ${tokens / 1000:.4f}"
    assert "Reflection so far: 1 call," in done.stderr and cost in done.stderr
    assert "Replies: 2 calls" in done.stdout and cost in done.stdout


def test_an_episode_whose_reflection_failed_is_learned_from_at_the_next_start(server, model):
    server.script = lambda body: web.Response(status=401) if is_reflection(body) else "Fine."
    with pytest.raises(RunError, match=r"key .* was refused.*Nothing is lost"):
        chat("Explain ice.\n/bad Use bullets.\n", *model)
    server.script = obliging
    assert "+ Use bullets." in chat("").stdout
    assert chat("").stdout == ""


def test_the_same_input_after_an_outage_does_not_make_the_request_a_complaint(server, model):
    with pytest.raises(RunError, match="Cannot connect"):
        chat(EPISODE, "--model", "openai:m", "--base-url", "http://127.0.0.1:9/v1")
    chat(EPISODE, *model)
    assert server.requests[0]["messages"] == talk("Explain ice.")
    assert chat("", "--instructions").stdout.splitlines()[1:] == [f"- {RULE}"]


def test_a_server_that_cannot_stream_is_asked_plainly_from_then_on(server, model):
    def script(body):
        message = {"role": "assistant", "content": obliging(body)}
        return web.json_response({"choices": [{"index": 0, "message": message}]})

    server.script = script
    assert "\nword word word word\nTurns: 2." in chat(EPISODE, *model).stdout
    assert [body["stream"] for body in server.requests] == [True, False, False, False]


@pytest.mark.parametrize("step", ["reply", "reflection"])
@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ("<html>Sign in</html>", "text/html"),
        ('data: {"error": {"message": "Out of memory"}}\n\n', "text/event-stream"),
        ('{"choices": null}', "application/json"),
    ],
)
def test_an_unreadable_answer_is_explained(server, model, step, text, kind):
    def script(body):
        broken = step == "reply" or is_reflection(body)
        return web.Response(text=text, content_type=kind) if broken else "Fine."

    server.script = script
    with pytest.raises(RunError, match=r"no complete answer.*/retry"):
        chat(EPISODE, *model)


@pytest.mark.parametrize(
    ("piped", "heard"),
    [
        (b"caf\xe9\n", "caf\ufffd"),
        (b"\xef\xbb\xbfTwo\\\r\nlines\r\n/Good\r\n", "Two\nlines"),
        (b"Unfinished\\\n", "Unfinished"),
        (b"Hello\n/quit now\nMore\n", "Hello"),
    ],
)
def test_piped_text_is_read_however_it_was_saved(server, model, piped, heard):
    chat(piped, *model)
    assert [body["messages"] for body in server.requests if is_reply(body)] == [talk(heard)]


def test_chats_can_start_together_in_a_new_store_that_git_ignores(tmp_path):
    together = threading.Barrier(4)

    def start(number):
        together.wait(60)
        with open_memory(tmp_path / str(number // 4), "helper") as memory:
            return memory.rules()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(start, range(40))) == [[]] * 40
    assert (tmp_path / "0" / ".gitignore").read_text() == "*\n"


def test_history_undo_edit_and_export(model, tmp_path, monkeypatch):
    chat(EPISODE, *model)
    monkeypatch.delenv("VISUAL", raising=False)
    script = "import sys, pathlib; p = pathlib.Path(sys.argv[1]); "
    script += "p.write_text(p.read_text().replace('20', '30'))"
    monkeypatch.setenv("EDITOR", f'"{sys.executable}" -c "{script}"')
    shown = chat(f"/edit\n/add Be kind.\n/undo\n/history\n/export {tmp_path}/p.txt\n").stdout
    assert f"- {RULE} (edited)\n+ Keep it under 30 characters." in shown
    assert "(undone)" in shown
    learned = json.loads(chat("", "--instructions", "--json").stdout)
    assert [rule["text"] for rule in learned["rules"]] == ["Keep it under 30 characters."]
    assert learned["verdict"] == "untested"
    assert (tmp_path / "p.txt").read_text() == learned["instructions"] + "\n"


def test_each_name_has_its_own_lessons_and_can_be_erased(model, tmp_path):
    chat(EPISODE, *model)
    assert chat("", "--instructions", name="other").stdout == ""
    chat("/erase helper\n")
    assert chat("", "--instructions").stdout == ""
    assert b"Explain ice" not in (tmp_path / "home" / "chat.db").read_bytes()


def test_an_episode_that_cannot_be_learned_from_can_be_dropped(server, model):
    server.script = lambda body: web.Response(status=400) if is_reflection(body) else "Fine."
    with pytest.raises(RunError):
        chat("Explain ice.\n/bad Use bullets.\n", *model)
    done = chat("/new\nTwo\\\nlines\n")
    assert done.stdout == "Fine.\n"
    assert "Reflection has stopped" in done.stderr and "/new drops it" in done.stderr
    assert server.requests[-1]["messages"] == [{"role": "user", "content": "Two\nlines"}]


def test_a_served_model_is_not_left_to_ramble(server, model):
    chat("Hello\n", *model)
    chat("Hello\n/good\n", "--reply-tokens", "50")
    chat("Hello\n/good\n", "--reply-tokens", "9000")
    assert [body["max_tokens"] for body in server.requests] == [2048, 50, 2048, 9000, 9000]


def test_a_models_text_reaches_the_terminal_as_text(server, model):
    server.script = lambda body: "[bold]a\x1b[2Jb <"
    assert chat("/usr/bin is what?\n", *model).stdout == "[bold]a\\x1b[2Jb <\n"


@pytest.mark.parametrize(
    ("lines", "options", "message"),
    [
        ("Hello\n", [], "Give --model"),
        ("", ["--model", "gpt"], "names no provider"),
        ("", ["--owner", "@missing.txt"], "missing.txt"),
        ("", ["--timeout", "0"], "above zero"),
        ("", ["--max-calls", "0"], "above zero"),
        ("", ["--model", "openai:m", "--max-cost", "1"], "--price"),
        ("", ["--json"], "--instructions"),
        ("/godo\n", [], "/help"),
        ("/erase\n", [], "/erase helper"),
        ("/retry\n", [], "nothing to retry"),
    ],
)
def test_bad_input_names_the_remedy(lines, options, message):
    with pytest.raises(InputError, match=message):
        chat(lines, *options)
