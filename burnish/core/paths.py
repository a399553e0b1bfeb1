"""Finding the files and modules that a user names."""

import os
import pkgutil
import re
import sys
from pathlib import Path
from typing import Any

from burnish.errors import InputError


def user_path(path: str | os.PathLike[str]) -> Path:
    """With `~` expanded. Unlike `Path.expanduser`, it takes `~draft.csv` as the name that it is."""
    if "\0" in (text := os.fspath(path)):
        raise InputError(f"The path {text!r} has a NUL character in it; take that out.")
    return Path(os.path.expanduser(text))  # noqa: PTH111


def is_python_name(name: str | os.PathLike[str]) -> bool:
    """Whether it is `module:name`. One letter before the colon is a drive."""
    return bool(re.fullmatch(r"[\w.]{2,}:\w+", os.fspath(name)))


def imported(name: str, what: str) -> Any:
    """The object at `module:name`. `what` says in a word what it is, for the error."""
    look_for_modules_in()
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"The {what} '{name}' cannot be imported ({error}). Write it as module:name, "
            "and run burnish in the folder that holds the module."
        ) from error
    except Exception as error:
        raise InputError(f"Importing '{name}' failed: {type(error).__name__}: {error}") from error


def look_for_modules_in(folder: str | Path | None = None) -> None:
    """The working folder, which an installed command lacks on its path; before it, `folder`."""
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.insert(0, here)
    if folder and str(folder) not in sys.path[:1]:
        sys.path.insert(0, str(folder))
