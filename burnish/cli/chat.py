"""`burnish chat`: an assistant that learns its instructions from you."""

from enum import StrEnum
from typing import Annotated

import typer

from burnish.cli.console import print_json
from burnish.errors import InputError


class Method(StrEnum):
    rules = "rules"
    rewrite = "rewrite"
    none = "none"


def chat(
    name: Annotated[str, typer.Argument(help="The assistant. A new name starts a new one.")],
    model: Annotated[
        str | None, typer.Option(help="PROVIDER:NAME, or local. It is remembered.")
    ] = None,
    base_url: Annotated[
        str | None, typer.Option(help="An OpenAI-compatible server. It is remembered.")
    ] = None,
    owner: Annotated[
        str | None,
        typer.Option(help="Fixed instructions, or @FILE, that learning never changes."),
    ] = None,
    method: Annotated[
        Method, typer.Option(help="Learn rule by rule, by a free-text rewrite, or not at all.")
    ] = Method.rules,
    timeout: Annotated[float, typer.Option(min=0.1, help="Seconds to wait for the model.")] = 120,
    reply_tokens: Annotated[
        int | None, typer.Option(min=1, help="The longest reply that the model may give.")
    ] = None,
    instructions: Annotated[
        bool, typer.Option("--instructions", help="Print what is learned, and exit.")
    ] = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="With --instructions, print JSON.")
    ] = False,
) -> None:
    """Talk to an assistant that learns from your complaints. /good or /bad ends an episode."""
    from burnish.chat.session import Settings, open_memory
    from burnish.cli.assembly import text_or_file
    from burnish.cli.talk import Limits, Talk
    from burnish.store import default_home

    if not name.strip():
        raise InputError("The assistant's name is empty; give one, as in `burnish chat helper`.")
    if as_json and not instructions:
        raise InputError("A chat cannot be printed as JSON; add --instructions, or drop --json.")
    with open_memory(default_home(), name) as memory:
        settings = Settings.load(memory, model, base_url, text_or_file(owner))
        talk = Talk(name, memory, settings, method.value, Limits(timeout, reply_tokens))
        if as_json:
            rules = [rule.to_dict() for rule in memory.rules()]
            text = memory.instructions(owner=settings.owner)
            print_json({"name": name, "verdict": "untested", "instructions": text, "rules": rules})
        elif instructions:
            talk.instructions()
        else:
            talk.run()
