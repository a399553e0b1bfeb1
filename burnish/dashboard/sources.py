"""The data that a page may name: `upload:ID` or `dataset:NAME`, and never a path."""

import hashlib
import re
import shutil
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from filelock import FileLock

from burnish.core.text import refuse_keys
from burnish.data.datasets import PREFIX
from burnish.errors import InputError, RunError

_UPLOAD = re.compile(r"upload:([0-9a-f]{16})")


def save_upload(home: Path, given_name: str, content: bytes) -> str:
    """Each has a folder of its own, in which its cells can name no other file as an image."""
    name = _plain_name(given_name)
    if not content:
        raise InputError(f"{name} is empty. Choose a file with one row for each example.")
    refuse_keys(content.decode(errors="ignore"), name)
    id = hashlib.sha256(name.encode() + b"\0" + content).hexdigest()[:16]
    folder = home / "uploads" / id
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.parent / "lock"):
            (partial := folder.parent / "partial").write_bytes(content)
            partial.replace(folder / name)
    except OSError as error:
        raise RunError(
            f"{name} cannot be kept in {folder.parent}: {error.strerror}. Check that the disk has "
            "room and the folder can be written."
        ) from None
    return f"upload:{id}"


def uploads(home: Path) -> list[dict[str, Any]]:
    """The newest first."""
    found = [
        {
            "source": f"upload:{file.parent.name}",
            "name": file.name,
            "bytes": file.stat().st_size,
            "created": datetime.fromtimestamp(file.stat().st_mtime, UTC).isoformat(),
        }
        for file in home.glob("uploads/*/*")
    ]
    return sorted(found, key=lambda each: str(each["created"]), reverse=True)


def located(home: Path, source: str) -> str:
    """The source as a `RunSpec` takes it."""
    return source if source.startswith(PREFIX) else str(_upload(home, source))


def delete_upload(home: Path, source: str) -> None:
    shutil.rmtree(_upload(home, source).parent)


def _upload(home: Path, source: str) -> Path:
    if (id := _UPLOAD.fullmatch(source)) and (files := [*home.glob(f"uploads/{id[1]}/*")]):
        return files[0]
    raise InputError("There is no such upload. Choose a file or a data set under Data.")


def _plain_name(given: str) -> str:
    """The end of the name, which tells the kind of file, within any file system's limit."""
    last = re.split(r"[/\\]", given)[-1]
    return re.sub(r"[^\w.-]+", "-", last)[-60:].strip(".-") or "data"
