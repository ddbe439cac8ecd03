"""Rows on disk, as a flat folder of Arrow IPC files, and the manifest of their digests."""

import shutil
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa

from lsam import storage
from lsam.errors import InputError, StorageError

MANIFEST = "manifest.json"
PART_CELLS = 2**22


class Parts:
    """Batches in files. Each is memory-mapped only while in use, so a pass holds one file in memory."""

    def __init__(self, folder: Path, sizes: Sequence[int]) -> None:
        self.folder, self.sizes = folder.resolve(), list(sizes)
        self.starts = np.cumsum([0, *sizes])

    @classmethod
    def write(cls, batches: Iterable[pa.RecordBatch], folder: Path) -> Self:
        sizes: list[int] = []
        for batch in batches:
            write_batch(batch, _path(folder, len(sizes)))
            sizes.append(len(batch))
        return cls(folder, sizes)

    @classmethod
    def temporary(cls, batches: Iterable[pa.RecordBatch]) -> Self:
        """Write to a private folder, which is deleted when the result is collected or the process exits."""
        folder = storage.folder_until_exit()  # An interrupt can cut short either deletion below.
        try:
            parts = cls.write(batches, folder)
        except BaseException:
            shutil.rmtree(folder)
            raise
        weakref.finalize(parts, shutil.rmtree, folder, ignore_errors=True)
        return parts

    def __len__(self) -> int:
        return int(self.starts[-1])

    def batch(self, index: int) -> pa.RecordBatch:
        return read_batch(_path(self.folder, index))

    def locate(self, rows: np.ndarray | range) -> Iterator[tuple[pa.RecordBatch, slice, np.ndarray]]:
        """For each file with any of the sorted `rows`: its batch, their span in `rows`, and their places."""
        if isinstance(rows, range):
            bounds = np.clip(-((rows.start - self.starts) // rows.step), 0, len(rows))
        else:
            bounds = np.searchsorted(rows, self.starts.astype(rows.dtype))
        for index in np.flatnonzero(np.diff(bounds)).tolist():
            inside = rows[span := slice(bounds[index], bounds[index + 1])]
            if isinstance(inside, range):
                inside = np.arange(inside.start, inside.stop, inside.step)
            yield self.batch(index), span, inside - self.starts[index]


class LoadedParts(Parts):
    """Batches that are in memory already."""

    def __init__(self, batches: Iterable[pa.RecordBatch]) -> None:
        self.batches = list(batches)
        super().__init__(Path(), list(map(len, self.batches)))

    def batch(self, index: int) -> pa.RecordBatch:
        return self.batches[index]


def part_rows(n_columns: int) -> int:
    return max(PART_CELLS // n_columns, 1)


def write_batch(batch: pa.RecordBatch, path: Path) -> None:
    try:
        with pa.OSFile(str(path), "wb") as file, pa.ipc.new_file(file, batch.schema) as writer:
            writer.write_batch(batch)
    except OSError as error:
        raise StorageError(f"{path} cannot be written: {error}") from None


def read_batch(path: Path) -> pa.RecordBatch:
    with pa.memory_map(str(path)) as file:
        return pa.ipc.open_file(file).get_batch(0)


@contextmanager
def sealed(folder: Path, kind: str, version: int) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Yield a folder and a manifest to fill. They replace an earlier `folder` only once they are whole."""
    if folder.exists() and not (folder / MANIFEST).exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} exists and holds no {kind.removeprefix('lsam-')}; choose another folder.")
    with storage.atomic(folder) as new:
        new.mkdir()
        about: dict[str, Any] = {}
        yield new, about
        about["files"] = {path.name: storage.file_digest(path) for path in sorted(new.iterdir())}
        storage.write_json(new / MANIFEST, kind, version, {"about": about, "digest": storage.digest(about)})


def read_manifest(folder: Path, kind: str, version: int) -> dict[str, Any]:
    """The manifest that `sealed` wrote, once it and every file match their digests."""

    def damaged(name: str) -> InputError:
        return InputError(
            f"{folder / name} is missing, truncated or altered; delete {folder} and write it again."
        )

    manifest = storage.read_json(folder / MANIFEST, kind, version) if (folder / MANIFEST).is_file() else {}
    if storage.digest(manifest.get("about")) != manifest.get("digest"):
        raise damaged(MANIFEST)
    for name, digest in manifest["about"]["files"].items():
        if not (folder / name).is_file() or storage.file_digest(folder / name) != digest:
            raise damaged(name)
    return manifest["about"]


def _path(folder: Path, index: int) -> Path:
    return folder / f"shard-{index:05d}.arrow"
