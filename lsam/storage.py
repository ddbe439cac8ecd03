"""Local and remote folders, writes that either finish or change nothing, digests and versioned JSON."""

import atexit
import errno
import hashlib
import json
import re
import shutil
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import pyarrow as pa
from pyarrow import fs

from lsam.errors import DamagedError, InputError, StorageError, one_line

DISK_FULL = (errno.ENOSPC, errno.EDQUOT)
PATIENCE_SECONDS = 600.0
BUFFER_BYTES = 2**23
CREDENTIALS = r"://[^/@]*:[^@]*@|[?&]sig="  # A password, which may hold slashes, or a signature.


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


def to_json(kind: str, version: int, contents: dict[str, Any], *, editable: bool = False) -> bytes:
    """Unless users may edit the file, it ends with a checksum of the rest, by which a change is noticed."""
    whole = {"format": kind, "version": version, **contents}
    checksum = {} if editable else {"checksum": digest(json.loads(json.dumps(whole)))}
    return json.dumps(whole | checksum, indent=1).encode()


def from_json(data: bytes, kind: str, version: int, name: object) -> dict[str, Any]:
    """Read what `to_json` wrote, in this version of the format or an earlier one."""
    try:
        contents = json.loads(data)
    except ValueError as error:
        raise DamagedError(f"{name} is damaged: {error}.") from error
    if not isinstance(contents, dict) or contents.get("format") != kind:
        raise InputError(f"{name} is not in the {kind} format.")
    if not isinstance(contents.get("version"), int):
        raise DamagedError(f"{name} is damaged: it has no format version.")
    if contents["version"] > version:
        raise InputError(f"{name} has format version {contents['version']}; upgrade lsam to open it.")
    rest = {key: value for key, value in contents.items() if key != "checksum"}
    if "checksum" in contents and contents["checksum"] != digest(rest):
        raise DamagedError(f"{name} is damaged or was edited: it does not match its checksum.")
    return contents


def write_json(path: Path, kind: str, version: int, contents: dict[str, Any]) -> None:
    with atomic(path) as new:
        new.write_bytes(to_json(kind, version, contents))


def read_json(path: Path, kind: str, version: int) -> dict[str, Any]:
    return from_json(path.read_bytes(), kind, version, path)


def is_uri(location: str) -> bool:
    return "://" in location


class Store:
    """A folder on a local disk, a shared mount, S3, or any other PyArrow file system.

    Readers never see part of a write. A remote store that fails is tried again for `patience` seconds.
    """

    def __init__(self, location: str, patience: float = PATIENCE_SECONDS) -> None:
        self.patience = patience
        self.location = location if is_uri(location) else str(Path(location).expanduser().resolve())
        if is_uri(location) and re.search(CREDENTIALS, location):
            raise InputError("A storage address must hold no credentials; set them in the environment.")
        self.local: Path | None = None
        self.fs, self.root = fs.LocalFileSystem(), self.location
        if is_uri(location):
            if location.startswith("s3://"):  # A small write is then one request, not three.
                location += ("&" if "?" in location else "?") + "allow_delayed_open=true"
            try:  # For S3, this asks the network for the bucket's region.
                self.fs, self.root = self._try("opened", lambda: fs.FileSystem.from_uri(location))
            except pa.ArrowException as error:
                raise InputError(f"{self} cannot be opened: {one_line(error)}") from None
        if isinstance(self.fs, fs.LocalFileSystem):
            self.local = Path(self.root)

    def __str__(self) -> str:
        return self.location

    def read(self, name: str) -> bytes | None:
        def attempt() -> bytes | None:
            try:
                with self.fs.open_input_stream(self._path(name), compression=None) as file:
                    return file.read()
            except FileNotFoundError:
                return None

        return self._try("read", attempt)

    def write(self, name: str, contents: bytes | Path) -> None:
        """Store bytes, or a copy of a local file."""

        def attempt() -> None:
            if self.local is None:
                with _as_file(contents) as path:
                    # One call that Ctrl-C cannot cut short: a stream, once closed, would publish what it had.
                    fs.copy_files(str(path), self._path(name), fs.LocalFileSystem(), self.fs)
                return
            source = pa.OSFile(str(contents)) if isinstance(contents, Path) else pa.BufferReader(contents)
            with source, atomic(self.local / name) as new, new.open("wb") as file:
                shutil.copyfileobj(source, file, BUFFER_BYTES)

        self._try("written", attempt)

    def delete(self, name: str) -> None:
        def attempt() -> None:
            if self.local is not None:
                (self.local / name).unlink(missing_ok=True)
            elif self.fs.get_file_info(self._path(name)).is_file:
                self.fs.delete_file(self._path(name))

        self._try("written", attempt)

    def exists(self, name: str) -> bool:
        return self._info(name).type != fs.FileType.NotFound

    def is_file(self) -> bool:
        """Whether the location names a file, and no folder."""
        return self._info("").is_file

    def sizes(self, folder: str = "", recursive: bool = True) -> dict[str, int]:
        """The size of each file in a folder, by its name within that folder."""
        base = self._path(folder)
        selector = fs.FileSelector(base, recursive=recursive, allow_not_found=True)
        found = self._try("read", lambda: self.fs.get_file_info(selector))
        names = {info.path.removeprefix(f"{base}/"): info.size for info in found if info.is_file}
        return {name: size for name, size in names.items() if ".tmp/" not in name}

    def upload(self, source: Path, folder: str, last: str) -> None:
        """Copy a flat folder in. The file `last` is written last, so it shows that the copy is complete."""
        for path in sorted(source.iterdir(), key=lambda path: path.name == last):
            self.write(f"{folder}/{path.name}".lstrip("/"), path)

    @contextmanager
    def staged(self, folder: str, last: str) -> Iterator[Path]:
        """Yield the local path at which to make a flat folder; a remote store then uploads it."""
        if self.local:
            yield self.local / folder
            return
        with tempfile.TemporaryDirectory(prefix="lsam-") as scratch:
            yield Path(scratch)
            self.upload(Path(scratch), folder, last)

    def download(self, name: str, destination: Path) -> None:
        """Copy a file or a folder out."""
        info = self._info(name)
        if info.type == fs.FileType.NotFound:
            raise InputError(f"{self.location.partition('?')[0]}/{name}".rstrip("/") + " does not exist.")
        with atomic(destination) as new:
            for file in [""] if info.is_file else self.sizes(name):
                (new / file).parent.mkdir(parents=True, exist_ok=True)
                self._try("read", partial(self._copy_out, f"{info.path}/{file}".rstrip("/"), new / file))

    def _copy_out(self, path: str, destination: Path) -> None:
        with self.fs.open_input_stream(path, compression=None) as source, destination.open("wb") as file:
            shutil.copyfileobj(source, file, BUFFER_BYTES)

    def _info(self, name: str) -> fs.FileInfo:
        return self._try("read", lambda: self.fs.get_file_info(self._path(name)))

    def _path(self, name: str) -> str:
        return f"{self.root.rstrip('/')}/{name}".rstrip("/")

    def _try[T](self, verb: str, attempt: Callable[[], T]) -> T:
        deadline, pause = time.monotonic() + (0 if self.local else self.patience), 0.5
        while True:
            try:
                return attempt()
            except OSError as error:
                if time.monotonic() + pause > deadline:
                    raise StorageError(f"{self} cannot be {verb}: {one_line(error)}") from None
            time.sleep(pause)
            pause = min(2 * pause, 15)


def local_output(location: str | Path) -> Path:
    if is_uri(str(location)):
        raise InputError("This writes only to a local path, not to an address; copy the result from there.")
    return Path(location).expanduser()


def folder_until_exit() -> Path:
    """A new private folder, which is deleted when the process exits."""
    folder = Path(tempfile.mkdtemp(prefix="lsam-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def localize(location: str | Path) -> Path:
    """A local path as it is, or a copy of what a URI names, which lasts until the process exits."""
    if not is_uri(location := str(location)):
        return Path(location)
    store, folder = Store(location, patience=0), folder_until_exit()
    name = Path(unquote(urlsplit(location).path)).name
    path = folder / (name if name not in ("", "..") else "table")
    store.download("", path)
    return path


@contextmanager
def _as_file(contents: bytes | Path) -> Iterator[Path]:
    if isinstance(contents, Path):
        yield contents.absolute()
        return
    with tempfile.NamedTemporaryFile(prefix="lsam-") as file:
        file.write(contents)
        file.flush()
        yield Path(file.name)
