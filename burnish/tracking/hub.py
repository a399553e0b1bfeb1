"""Pushing prompts to LangSmith's prompt hub."""

import re
from collections.abc import Iterator

from langchain_core.prompts import ChatPromptTemplate
from langsmith import Client
from langsmith.utils import LangSmithConflictError

from burnish.data.langsmith import connected
from burnish.errors import InputError
from burnish.prompts.bundle import Bundle
from burnish.prompts.template import template_of


def push_prompts(bundle: Bundle, name: str, only: str | None = None) -> Iterator[str]:
    """Yields a line for each prompt. Several go under `NAME-PROMPT`."""
    messages = [
        each for each, prompt in bundle.prompts.items() if prompt.role in ("system", "user")
    ]
    chosen = [only] if only else messages or list(bundle.prompts)
    alone = only or len(bundle.prompts) == 1
    handles = {_handle(name if alone else f"{name}-{each}"): each for each in chosen}
    if len(handles) < len(chosen):
        raise InputError("Two prompts would get one name in the hub; push each with --only.")
    templates = {handle: template_of(bundle, each) for handle, each in handles.items()}
    with connected() as client:
        for handle, template in templates.items():
            yield f"{handle}: {_push(client, handle, template, bundle)}"
    for each in [] if only else sorted(bundle.prompts.keys() - set(chosen)):
        yield f"Left out '{each}', which is not a message of its own; burnish.apply ships it."


def _push(client: Client, handle: str, template: ChatPromptTemplate, bundle: Bundle) -> str:
    about = f"From the burnish run '{bundle.run}' ({bundle.verdict})"
    if target := bundle.models.get("target"):
        about += f", measured on {target['name']} with {target.get('parameters') or 'its defaults'}"
    try:
        return client.push_prompt(handle, object=template, commit_description=f"{about}.")
    except LangSmithConflictError as error:
        if "nothing to commit" not in str(error).lower():
            raise
        return "the hub has this version already."


def _handle(name: str) -> str:
    """The hub takes lower-case letters, digits, dashes and underscores, with a letter first."""
    handle = re.sub(r"[^a-z0-9_-]+", "-", name.lower()).strip("-")
    if not handle[:1].isalpha():
        raise InputError(f"'{name}' cannot name a prompt in the hub; give a NAME like my-prompt.")
    return handle
