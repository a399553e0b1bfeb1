"""The check that every rewritten prompt passes before it is run."""

import re
from collections.abc import Collection
from dataclasses import replace

from burnish.core import Prompt, Reply
from burnish.prompts.reading import read_prompt

_PLACEHOLDER = re.compile(r"\{([A-Za-z_]\w*)\}")
MIN_LENGTH_CAP = 4000


class Rejected(Exception):
    """A rewrite that must not run. `kind` is a short phrase, by which rejections are counted."""

    def __init__(self, kind: str, detail: str = "") -> None:
        super().__init__(f"{kind}: {detail}" if detail else kind)
        self.kind = kind


def length_cap(first: Prompt, setting: int | None = None) -> int:
    return setting or max(MIN_LENGTH_CAP, 2 * len(first.text))


def guard(reply: Reply, parent: Prompt, max_length: int, seen: Collection[str] = ()) -> Prompt:
    """The parent with the reply's prompt as its text. Raises Rejected if that would be broken."""
    text = None if reply.cut_off else read_prompt(reply.text)
    if text is None:
        raise Rejected("cut off")
    return guard_text(text, parent, max_length, seen)


def guard_text(text: str, parent: Prompt, max_length: int, seen: Collection[str] = ()) -> Prompt:
    if not any(character.isalnum() for character in text):
        raise Rejected("empty")
    if len(text) > max_length:
        raise Rejected("too long", f"{len(text):,} characters, and the cap is {max_length:,}")
    for passage in parent.frozen:
        if passage not in text:
            raise Rejected("changed a frozen passage", passage[:60])
    for name in parent.variables:
        if f"{{{name}}}" not in text:
            raise Rejected("dropped a variable", f"{{{name}}}")
    if invented := set(_PLACEHOLDER.findall(text)) - set(_PLACEHOLDER.findall(parent.text)):
        raise Rejected("invented a variable", f"{{{min(invented)}}}")
    if text.split() in (other.split() for other in (parent.text, *seen)):
        raise Rejected("a repeat")
    return replace(parent, text=text)
