"""Text that the user keeps in a file."""

import json
from pathlib import Path

from burnish.core.paths import user_path
from burnish.errors import InputError
from burnish.prompts.bundle import FORMAT


def read_text(path: Path) -> str:
    """The text as any editor saves it, with plain line ends."""
    try:
        raw = user_path(path).read_bytes()
        text = raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8.") from None
    return text.replace("\r\n", "\n")


def text_or_file(value: str | None) -> str | None:
    """`@FILE` stands for the file's text."""
    if not value or not value.startswith("@"):
        return value
    if not (text := read_text(Path(value[1:])).strip()):
        raise InputError(f"{value[1:]} is empty; put the prompt in it.")
    if _is_exported(text):
        raise InputError(
            f"{value[1:]} comes from `burnish export`, and is not a prompt's text. Score it with "
            f"`burnish evaluate DATA --prompts {value[1:]}`, or search on with `burnish continue`."
        )
    return text


def _is_exported(text: str) -> bool:
    try:
        document = json.loads(text)
    except ValueError:
        return False
    return isinstance(document, dict) and document.get("format") == FORMAT
