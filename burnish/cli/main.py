"""The `burnish` command."""

import sys
import traceback
from pkgutil import resolve_name
from typing import Annotated

import typer

from burnish import __version__
from burnish.cli.console import err, out, plain, warnings_as_notes
from burnish.errors import BurnishError, InputError
from burnish.redaction import redact

_COMMANDS = {
    "Improve": {
        "optimize": "optimize:optimize",
        "evaluate": "evaluate:evaluate",
        "compare": "compare:compare",
        "label": "compare:label",
        "resume": "optimize:resume",
        "chat": "chat:chat",
        "demo": "optimize:demo",
    },
    "Look": {
        "cases": "data:cases",
        "inspect": "inspect:inspect",
        "runs": "runs:runs",
        "show": "runs:show",
        "iterations": "runs:iterations",
        "report": "runs:report",
        "ui": "runs:ui",
    },
    "Experiments": {
        "init": "experiments:init",
        "create": "experiments:create",
        "review": "experiments:review",
        "themes": "themes:themes",
        "start": "experiments:start",
        "duplicate": "experiments:duplicate",
        "continue": "experiments:continue_",
        "delete": "experiments:delete",
        "datasets": "data:datasets",
    },
    "Ship": {
        "export": "ship:export",
        "deploy": "ship:deploy",
        "deployments": "ship:deployments",
        "rollback": "ship:rollback",
        "undeploy": "ship:undeploy",
        "push": "ship:push",
    },
}

app = typer.Typer(
    help="Better prompts for LangChain and LangGraph apps, with honest proof and a hard budget.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # Typer's tracebacks can show local values, keys among them.
)


def _print_version(wanted: bool) -> None:
    if wanted:
        out.print(f"burnish {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None: ...


for _panel, _commands in _COMMANDS.items():
    for _name, _target in _commands.items():
        _command = resolve_name(f"burnish.cli.{_target}")
        if isinstance(_command, typer.Typer):
            app.add_typer(_command, name=_name, rich_help_panel=_panel)
        else:
            app.command(_name, rich_help_panel=_panel)(_command)


def main(arguments: list[str] | None = None) -> None:
    """Exits with 0 when done, 1 if the run failed, 2 for bad input and 130 if interrupted."""
    try:
        with warnings_as_notes():
            app(arguments, prog_name="burnish")
    except BurnishError as error:
        err.print(plain("Error:", "bold red"), plain(error))
        sys.exit(2 if isinstance(error, InputError) else 1)
    except Exception:
        sys.stderr.write(redact(traceback.format_exc()))
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)
