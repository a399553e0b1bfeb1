"""`burnish chat`: an assistant that learns its instructions from you."""

from enum import StrEnum
from typing import Annotated

import typer

from burnish.cli.console import print_json
from burnish.cli.options import (
    AsJson,
    BaseUrl,
    BudgetOptions,
    Model,
    ReplyTokens,
    Timeout,
    grouped,
    with_flags,
)
from burnish.errors import InputError


class MethodFlag(StrEnum):
    rules = "rules"
    rewrite = "rewrite"


@grouped
def chat(
    name: Annotated[
        str,
        typer.Argument(metavar="NAME", help="The assistant, which remembers its model."),
    ],
    budget: BudgetOptions,
    model: Model = None,
    base_url: BaseUrl = None,
    timeout: Timeout = None,
    reply_tokens: ReplyTokens = None,
    owner: Annotated[
        str | None,
        typer.Option(
            metavar="TEXT", help="Fixed instructions, or @FILE, that learning never changes."
        ),
    ] = None,
    method: Annotated[
        MethodFlag,
        typer.Option(
            metavar="rules|rewrite", help="Learn rule by rule, or by a free-text rewrite."
        ),
    ] = MethodFlag.rules,
    instructions: Annotated[
        bool, typer.Option("--instructions", help="Print what is learned, and exit.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Talk to an assistant that learns from your complaints. /good or /bad ends an episode."""
    from burnish.chat.session import AssistantSetup, open_memory
    from burnish.cli.talk import Rulebook, Talk
    from burnish.prompts.bundle import text_or_file
    from burnish.store import default_home

    if not name.strip():
        raise InputError("The assistant's name is empty; give one, as in `burnish chat helper`.")
    if as_json and not instructions:
        raise InputError("A chat cannot be printed as JSON; add --instructions, or drop --json.")
    spec = with_flags(None, budget, timeout=timeout, reply_tokens=reply_tokens)
    with open_memory(default_home(), name) as memory:
        setup = AssistantSetup.load(memory, model, base_url, text_or_file(owner))
        if as_json:
            rules = [rule.to_dict() for rule in memory.rules()]
            text = memory.instructions(owner=setup.owner)
            print_json({"name": name, "verdict": "untested", "instructions": text, "rules": rules})
        elif instructions:
            Rulebook(name, memory, setup.owner).instructions()
        else:
            Talk(name, memory, setup, method.value, spec.settings, spec.budget.made()).run()
