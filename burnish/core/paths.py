"""Finding the files and modules that a user names."""

import os
import sys
from pathlib import Path

from burnish.errors import InputError


def user_path(path: str | os.PathLike[str]) -> Path:
    """With `~` expanded. Unlike `Path.expanduser`, it takes `~draft.csv` as the name that it is."""
    if "\0" in (text := os.fspath(path)):
        raise InputError(f"The path {text!r} has a NUL character in it; take that out.")
    return Path(os.path.expanduser(text))  # noqa: PTH111


def look_for_modules_in(folder: str | Path | None = None) -> None:
    """The working folder, which an installed command lacks on its path; before it, `folder`."""
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.insert(0, here)
    if folder and str(folder) not in sys.path[:1]:
        sys.path.insert(0, str(folder))
