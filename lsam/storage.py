"""Digests, versioned JSON, and writes that either finish or leave the old contents alone."""

import hashlib
import json
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lsam.errors import InputError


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


def write_json(path: Path, kind: str, version: int, contents: dict[str, Any]) -> None:
    with atomic(path) as new:
        new.write_text(json.dumps({"format": kind, "version": version, **contents}, indent=1), "utf-8")


def read_json(path: Path, kind: str, version: int) -> dict[str, Any]:
    """Read what `write_json` wrote, in this version of the format or an earlier one."""
    try:
        contents = json.loads(path.read_text("utf-8"))
    except ValueError as error:
        raise InputError(f"{path} is damaged: {error}.") from error
    if not isinstance(contents, dict) or contents.get("format") != kind:
        raise InputError(f"{path} is not in the {kind} format.")
    if contents["version"] > version:
        raise InputError(f"{path} has format version {contents['version']}; upgrade lsam to open it.")
    return contents
