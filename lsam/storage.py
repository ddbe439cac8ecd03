"""Digests, versioned JSON, and writes that either finish or leave the old contents alone."""

import errno
import hashlib
import json
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lsam.errors import DamagedError, InputError

DISK_FULL = (errno.ENOSPC, errno.EDQUOT)


def digest(*parts: Any) -> str:
    """A short key for settings that JSON can hold."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:20]


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:20]


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a path at which to make a file or folder that replaces `path` once it is whole."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    staging = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    staging.mkdir()
    new, old = staging / "new", staging / "old"
    try:
        yield new
        if new.is_dir() and path.is_dir():
            path.rename(old)  # A rename cannot replace a folder that holds anything.
        new.replace(path)
    finally:
        if old.exists() and not path.exists():
            old.rename(path)
        shutil.rmtree(staging)


def to_json(kind: str, version: int, contents: dict[str, Any]) -> bytes:
    return json.dumps({"format": kind, "version": version, **contents}, indent=1).encode()


def from_json(data: bytes, kind: str, version: int, name: object) -> dict[str, Any]:
    """Read what `to_json` wrote, in this version of the format or an earlier one."""
    try:
        contents = json.loads(data)
    except ValueError as error:
        raise DamagedError(f"{name} is damaged: {error}.") from error
    if not isinstance(contents, dict) or contents.get("format") != kind:
        raise InputError(f"{name} is not in the {kind} format.")
    if contents["version"] > version:
        raise InputError(f"{name} has format version {contents['version']}; upgrade lsam to open it.")
    return contents


def write_json(path: Path, kind: str, version: int, contents: dict[str, Any]) -> None:
    with atomic(path) as new:
        new.write_bytes(to_json(kind, version, contents))


def read_json(path: Path, kind: str, version: int) -> dict[str, Any]:
    return from_json(path.read_bytes(), kind, version, path)
