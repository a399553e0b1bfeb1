"""Small experiments for the command line's tests."""

import json
import sys
from itertools import count

import pytest

from tests.support.jobs import act_out, flags_for
from tests.support.sim_world import START_PROMPT, World

_modules = count()


class Lab:
    """A scripted server that acts out a small world, its cases.csv, and the command."""

    def __init__(self, server, command, folder):
        self.server, self.command, self.folder = server, command, folder
        self.script = act_out(server, World(topics=4, known=0.1, insight=1, muddling=0))
        rows = [f"{row['text']},{row['queue']}\n" for row in server.world.cases(80)]
        self.write("cases.csv", "text,queue\n" + "".join(rows))
        self.flags = [*flags_for(server), "--rewriter", "openai:rewriter", "--max-calls", 80]

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def experiment(self, more="", *, top=f'prompt = "{START_PROMPT}"', name="e.toml", calls=80):
        models = (
            f'model = "openai:target"\nrewriter = "openai:rewriter"\nbase_url = "{self.server.url}"'
        )
        tables = f'[data]\nsource = "cases.csv"\n[models]\n{models}\n[budget]\ncalls = {calls}'
        return self.write(name, f"{top}\n{tables}\n{more}")

    def module(self, text, folder="."):
        name = f"lab_module_{next(_modules)}"
        self.write(f"{folder}/{name}.py", text)
        return name

    def app(self, folder=".", messages=f'[("system", "{START_PROMPT}"), ("user", text)]'):
        text = (
            "from langchain_openai import ChatOpenAI\n"
            f"model = ChatOpenAI(model='target', base_url='{self.server.url}')\n"
            "def route(case):\n"
            "    text = case['text'] if isinstance(case, dict) else case\n"
            f"    return model.invoke({messages}).text\n"
        )
        return f"{self.module(text, folder)}:route"

    def ok(self, *arguments):
        done = self.command(*arguments)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def json(self, *arguments):
        return json.loads(self.ok(*arguments, "--json"))

    def refused(self, *arguments):
        sent = len(self.server.requests)
        done = self.command(*arguments)
        assert (done.returncode, done.stdout, len(self.server.requests)) == (2, "", sent)
        return done.stderr

    def optimize(self, *flags):
        return self.json("optimize", "cases.csv", *self.flags, *flags)

    def create(self, *flags):
        return self.json("create", "cases.csv", *self.flags, *flags)


@pytest.fixture
def lab(server, command, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    return Lab(server, command, tmp_path)
