"""Where a user's own modules are looked for."""

import sys
from pathlib import Path


def look_for_modules_in(folder: str | Path | None = None) -> None:
    """The working folder, which an installed command lacks on its path; before it, `folder`."""
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.insert(0, here)
    if folder and str(folder) not in sys.path[:1]:
        sys.path.insert(0, str(folder))
