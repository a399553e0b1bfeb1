"""`burnish export`, `deploy`, `deployments`, `rollback`, `undeploy` and `push`."""

import shlex
import sys
from contextlib import AbstractContextManager
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from burnish.api.shipping import bundle_of, proven_bundle
from burnish.cli.console import err, minute, out, plain, print_json, print_table
from burnish.cli.options import AsJson
from burnish.core.paths import write_file
from burnish.errors import InputError
from burnish.prompts.bundle import Bundle, save_json
from burnish.redaction import hide_keys
from burnish.store import Store
from burnish.store.documents import Deployment, Deployments
from burnish.store.registry import open_registry
from burnish.store.runs import Runs

Run = Annotated[str, typer.Argument(metavar="RUN", help="A finished run.")]
Component = Annotated[
    str, typer.Argument(metavar="COMPONENT", help="The name by which an app reads its prompts.")
]
Only = Annotated[
    str | None, typer.Option("--only", metavar="NAME", help="Take only this prompt, of several.")
]
Force = Annotated[bool, typer.Option("--force", help="Go ahead without an `improved` verdict.")]


class Format(StrEnum):
    burnish = "burnish"
    langchain = "langchain"


def export(
    run: Run,
    path: Annotated[
        Path | None,
        typer.Option(
            "--out", metavar="FILE", help="The file to write; standard output unless set."
        ),
    ] = None,
    form: Annotated[
        Format,
        typer.Option(
            "--format",
            metavar="burnish|langchain",
            help="A prompts file, or a ChatPromptTemplate as JSON.",
        ),
    ] = Format.burnish,
    only: Only = None,
    patch: Annotated[
        bool, typer.Option("--patch", help="Write a diff of your own source, for `git apply`.")
    ] = False,
) -> None:
    """Write a run's prompts as a small JSON file to keep in git, or as a patch."""
    with Store(read_only=True) as store:
        bundle = bundle_of(Runs(store).get(run))
    if patch and form is not Format.burnish:
        raise InputError("--patch writes a diff; leave out --format.")
    if patch:
        return _export_patch(bundle, path, only)
    if form is Format.burnish and only:
        raise InputError(
            "A prompts file holds every prompt; --only is for --patch or --format langchain."
        )
    document = bundle.to_dict() if form is Format.burnish else _template(bundle, only)
    if path:
        save_json(path, document)
        err.print(plain(f"Wrote {path}. The verdict of {run} was {bundle.verdict}."))
        if form is Format.burnish and (usage := _usage(bundle, path)):
            err.print(plain("\nNext, in your code:", "bold"))
            err.print(plain(f"  {usage}"))
    else:
        print_json(document)
    return None


def _export_patch(bundle: Bundle, path: Path | None, only: str | None) -> None:
    from burnish.programs.app.patch import patch_for

    made = patch_for(bundle, Path.cwd(), only)
    listed = "".join(f"\n- {each}" for each in made.missing)
    remedy = "`burnish export --out FILE` and `burnish.apply` ship all that was measured."
    if not made.diff and not made.missing:
        raise InputError(f"The run '{bundle.run}' left that text as it was, so there is no patch.")
    if not made.diff:
        raise InputError(f"Nothing could be placed in {Path.cwd()}.{listed}\n{remedy}")
    if hide_keys(made.diff) != made.diff:
        raise InputError(
            "The patch would show a line of your source that holds an API key. Move the key to "
            "an environment variable."
        )
    if path:
        write_file(path, made.diff)
    else:
        sys.stdout.buffer.write(made.diff.encode())  # As bytes, so that line ends stay as they are.
        sys.stdout.flush()
    wrote = f"Wrote {path}; `git apply {shlex.quote(str(path))}` applies it. " if path else ""
    err.print(plain(f"{wrote}The verdict of {bundle.run} was {bundle.verdict}."))
    for remark in made.remarks:
        err.print(plain(remark))
    if made.missing:
        err.print(plain(f"The patched app is not the one measured. It lacks:{listed}", "bold"))
        err.print(plain(remedy))


def deploy(run: Run, component: Component, force: Force = False, as_json: AsJson = False) -> None:
    """Make a run's prompts the live ones for a component."""
    with Store(read_only=True) as store:
        bundle = proven_bundle(Runs(store).get(run), force)
    with open_registry() as kept:
        _show_change(kept.deploy(component, bundle.to_dict()), as_json)


def deployments(
    component: Annotated[
        str | None, typer.Argument(metavar="[COMPONENT]", help="Show this one's history.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show what is live for every component, or one component's history."""
    with open_registry(read_only=True) as kept:
        listed = kept.history(component) if component else kept.all()
        latest = listed[-1:] if component else listed
    rows = [each.summary() | {"live": bool(each.bundle) and each in latest} for each in listed]
    if as_json:
        print_json(rows)
    elif rows:
        headings = ["component", "version", "when (UTC)", "action", "run", "verdict", "live"]
        print_table(headings, map(_row, rows))
    else:
        out.print(plain(f"Nothing is deployed in {kept.where}. Try `burnish deploy RUN NAME`."))


def rollback(
    component: Component,
    to: Annotated[
        int | None, typer.Option(metavar="VERSION", help="Bring back this version instead.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Bring back the prompts that were live before."""
    with _registry_of(component) as kept:
        _show_change(kept.rollback(component, to), as_json)


def undeploy(component: Component, as_json: AsJson = False) -> None:
    """Leave a component with nothing live. Its history stays."""
    with _registry_of(component) as kept:
        _show_change(kept.undeploy(component), as_json)


def push(
    run: Run,
    name: Annotated[
        str | None, typer.Argument(metavar="[NAME]", help="Its name in the hub; else the run's.")
    ] = None,
    only: Only = None,
    force: Force = False,
    traces: Annotated[
        bool, typer.Option("--traces", help="Send the run's traces and scores, not its prompts.")
    ] = False,
) -> None:
    """Push a run's prompts to LangSmith's prompt hub, as private prompts."""
    from burnish.tracking import send_run
    from burnish.tracking.langsmith import push_prompts

    if traces and (name or only):
        raise InputError("--traces sends the whole run; leave out NAME and --only.")
    with Store(read_only=True) as store:
        record = Runs(store).get(run)
    lines = send_run(store.home, record) if traces else None
    for line in lines or push_prompts(proven_bundle(record, force), name or run, only):
        out.print(plain(line))


def _usage(bundle: Bundle, path: Path) -> str | None:
    """The line of Python that puts an exported file to use."""
    from burnish.prompts.template import template_of

    file = repr(str(path))
    match bundle.program.get("kind"):
        case "app":
            return f"app = burnish.apply(app, {file})  # app is your graph or chain"
        case "individual":
            return f"individual = burnish.apply(burnish.Individual(model=model), {file})"
        case "prompt":
            inputs = ", ".join(f"{name!r}: ..." for name in template_of(bundle).input_variables)
            return f"chain = burnish.prompt_template({file}) | model  # chain.invoke({{{inputs}}})"
    return None


def _template(bundle: Bundle, name: str | None) -> Any:
    from langchain_core.load import dumpd

    from burnish.prompts.template import template_of

    return dumpd(template_of(bundle, name))


def _registry_of(component: str) -> AbstractContextManager[Deployments]:
    """A mistyped name or place must not leave an empty store or new tables behind."""
    with open_registry(read_only=True) as kept:
        kept.history(component)
    return open_registry()


def _show_change(change: Deployment, as_json: bool) -> None:
    summary = change.summary() | {"live": bool(change.bundle)}
    if as_json:
        print_json(summary)
    elif change.bundle:
        source = f"the prompts of {summary['run']} ({summary['verdict']})"
        out.print(plain(f"{change.component} is at version {change.version}: {source}."))
    else:
        undo = f"`burnish rollback {change.component}` brings the last prompts back"
        out.print(plain(f"{change.component} has nothing live; {undo}."))


def _row(row: dict[str, Any]) -> list[object]:
    row = row | {"created": minute(row["created"]), "live": "yes" * row["live"]}
    keys = ("component", "version", "created", "action", "run", "verdict", "live")
    return [row[key] for key in keys]
