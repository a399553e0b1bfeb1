"""`burnish` commands as processes of their own, which outlive the dashboard that started them.

Each works on one run or comparison, and is found again by that name.
"""

import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
from filelock import FileLock

from burnish.core import digest
from burnish.core.paths import write_file
from burnish.errors import RunError
from burnish.redaction import redact

_MOST_OUTPUT = 4000


@dataclass(frozen=True)
class Launch:
    """The last process that was started for a name. `note` is what its starter wanted kept."""

    alive: bool
    stopping: bool
    output: str
    note: Any


def launch(home: Path, name: str, *arguments: str, note: Any = None) -> bool:
    """Start `burnish ARGUMENTS` on this store, unless a process for `name` is still at work."""
    try:
        with _lock(home):
            if _process(_entry(home, name)):
                return False
            child = _spawn(home, _file(home, name, "log"), arguments)
            # A process's hash is that of its id and its starting time, so a reused id differs.
            entry = {"pid": child.pid, "identity": hash(psutil.Process(child.pid)), "note": note}
            write_file(_file(home, name, "json"), json.dumps(entry))
    except (OSError, ValueError) as error:
        raise RunError(
            f"No process can be started for '{name}': {error}. Check that the disk has room and "
            f"that {home} can be written."
        ) from None
    threading.Thread(target=child.wait, daemon=True).start()
    return True


def stop(home: Path, name: str, *, force: bool = False) -> bool:
    """Interrupt the process once, as Ctrl-C would, or kill it. False if there is none."""
    if not launched(home, name):
        return False
    with _lock(home):
        if not (process := _process(entry := _entry(home, name))):
            return False
        with suppress(psutil.NoSuchProcess):
            if force:
                process.kill()
            elif not entry.get("stopping"):
                process.send_signal(signal.SIGINT)
        write_file(_file(home, name, "json"), json.dumps(entry | {"stopping": True}))
    return True


def launched(home: Path, name: str) -> Launch | None:
    if not (entry := _entry(home, name)):
        return None
    alive, output = _process(entry) is not None, ""
    with suppress(OSError):
        output = "" if alive else _file(home, name, "log").read_text("utf-8", "replace")
    output = redact(output)[-_MOST_OUTPUT:].strip()
    return Launch(alive, entry.get("stopping", False), output, entry["note"])


def forget(home: Path, name: str) -> None:
    for suffix in ("json", "log"):
        _file(home, name, suffix).unlink(missing_ok=True)


def _spawn(home: Path, log: Path, arguments: tuple[str, ...]) -> subprocess.Popen[bytes]:
    with log.open("wb") as output:
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "burnish", *arguments],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=output,
            env=os.environ | {"BURNISH_HOME": str(home), "NO_COLOR": "1"},
            start_new_session=True,  # Out of reach of the terminal's Ctrl-C and hang-up.
        )


def _process(entry: dict[str, Any]) -> Any:
    if entry:
        with suppress(psutil.Error):
            process = psutil.Process(entry["pid"])
            if hash(process) == entry["identity"] and process.status() != psutil.STATUS_ZOMBIE:
                return process
    return None


def _entry(home: Path, name: str) -> dict[str, Any]:
    try:
        return dict(json.loads(_file(home, name, "json").read_bytes()))
    except (OSError, ValueError):
        return {}


def _file(home: Path, name: str, suffix: str) -> Path:
    return home / "processes" / f"{digest(name)}.{suffix}"


def _lock(home: Path) -> FileLock:
    return FileLock(home / "processes" / "lock")
