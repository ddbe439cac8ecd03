"""Prepared folds: a table split, given gaps, encoded and imputed once for all methods."""

import shutil
import tempfile
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, Literal

import numpy as np
from filelock import FileLock

from lsam import storage
from lsam.config import key_fields
from lsam.data.dataset import Dataset, read_dataset, write_dataset
from lsam.data.encoding import encode_batches, fit_schema
from lsam.data.gaps import with_gaps
from lsam.data.parts import MANIFEST
from lsam.data.screening import tame_rows
from lsam.data.shards import read_shards, write_shards
from lsam.data.splits import make_folds
from lsam.errors import InputError, StorageError
from lsam.methods.imputers import impute
from lsam.storage import Store
from lsam.study.records import Record, Records
from lsam.table import Split, Table
from lsam.tasks import get_task

KEYED = ("table", "seed", "n_folds", "index", "missingness", "gap_rate", "column_share", "corrupt", "imputer")


@dataclass(frozen=True, kw_only=True)
class Fold:
    """One split of a table, with its gaps and imputer. All methods share it, so comparisons are paired."""

    table: str  # The digest of the table's contents.
    seed: int
    n_folds: int = 0  # With 0, every row is a training row.
    index: int = 0
    missingness: str = "none"
    gap_rate: float = 0.0
    column_share: float = 0.0
    corrupt: str = "all"
    imputer: str = "none"
    balanced: bool | Literal["oversample"] = False
    # Digests of the table as it is read, of a plug-in that makes gaps, and of the imputer.
    code: tuple[str, ...] = ()

    @cached_property
    def name(self) -> str:
        """Where the fold's shards are stored. Balancing happens on reading, so it is no part of the name."""
        fields = key_fields(replace(self, balanced=False, code=()), KEYED)
        return f"folds/{storage.digest(fields, *self.code)}"


def outer_splits(dataset: Dataset, n_folds: int, seed: int) -> list[Split]:
    is_classes, nothing = get_task(dataset.task).has_classes, np.empty((len(dataset), 0))
    classes, codes = np.unique(dataset.target, return_inverse=True) if is_classes else ((), None)
    roles = Table(
        values=nothing,
        observed=nothing,
        n_levels=(),
        n_classes=len(classes),
        labels=codes,
        groups=dataset.groups,
        times=dataset.times,
    )
    return make_folds(roles, n_folds, seed)


def write_fold(
    dataset: Dataset, fold: Fold, folder: Path, add_gaps: Callable[..., Any] = with_gaps
) -> Record:
    """Write each side as shards. The schema and the imputer see only training rows, after gaps are added."""
    split = outer_splits(dataset, fold.n_folds, fold.seed)[fold.index] if fold.n_folds else None
    sides = {"train": split.train if split else None} | ({"test": split.validation} if split else {})
    gaps: Record = {"rate": fold.gap_rate, "column_share": fold.column_share, "seed": fold.seed}
    if fold.corrupt != "all":
        dataset, achieved = with_gaps(dataset, fold.missingness, only_rows=sides[fold.corrupt], **gaps)
    else:
        dataset, achieved = add_gaps(dataset, fold.missingness, **gaps)
    sides["train"] = tame_rows(dataset, sides["train"])
    schema = fit_schema(dataset, sides["train"])
    for side, rows in sides.items():
        write_shards(encode_batches(dataset, schema, rows), folder / side)
    started = time.process_time()
    if fold.imputer != "none":
        train, test = (read_shards(folder / side) for side in ("train", "test"))
        for side, table in zip(sides, impute(fold.imputer, train, test, fold.seed), strict=True):
            write_shards(table, folder / side)
    record = {"fold": asdict(fold), "achieved_gap_rate": achieved, "schema": schema.to_json()}
    return record | {"imputer_cpu_seconds": time.process_time() - started}


def publish(dataset: Dataset, store: Store) -> None:
    """Put a table where workers on other nodes can read it, unless it is whole there."""
    with tempfile.TemporaryDirectory() as scratch:
        write_dataset(dataset, folder := Path(scratch, "table"))
        name = f"tables/{dataset.digest}"
        if store.sizes(name) != {path.name: path.stat().st_size for path in folder.iterdir()}:
            store.upload(folder, name, last=MANIFEST)


class Folds:
    """A worker's view of the folds. Remote ones are cached in a folder that its node's workers share."""

    def __init__(self, records: Records, cache: Path) -> None:
        self.records, self.store, self.cache = records, records.store, cache
        # An actor runs many trials on one fold, and need check its digests only once.
        self.rows = lru_cache(4)(self._rows)
        self._dataset = lru_cache(1)(lambda digest: self._open(f"tables/{digest}", read_dataset))
        self._with_gaps = lru_cache(1)(with_gaps)  # Folds and imputers share them.

    def dataset(self, digest: str) -> Dataset:
        try:
            return self._dataset(digest)
        except StorageError:
            raise
        except InputError as error:  # No setting is to blame, and the next run publishes the table again.
            self.store.delete(f"tables/{digest}/{MANIFEST}")
            raise StorageError(str(error)) from None

    def prepare(self, fold: Fold) -> Record:
        """Make and store a fold."""
        with tempfile.TemporaryDirectory() as scratch:
            record = write_fold(self.dataset(fold.table), fold, Path(scratch), self._with_gaps)
            for side in sorted(Path(scratch).iterdir()):
                self.store.upload(side, f"{fold.name}/{side.name}", last=MANIFEST)
        self.records.put(fold.name, record)
        return record

    def test_rows(self, fold: Fold) -> np.ndarray:
        """Where the fold's test rows stand in the user's table."""
        dataset = self.dataset(fold.table)
        return dataset.file_rows[outer_splits(dataset, fold.n_folds, fold.seed)[fold.index].validation]

    def record(self, fold: Fold) -> Record:
        return self.records.get(fold.name) or self.prepare(fold)

    def _rows(self, fold: Fold, side: Literal["train", "test"]) -> Table:
        """One side of a fold, which is prepared again if its shards are missing or damaged in the store."""
        try:
            table = self._open(f"{fold.name}/{side}", read_shards)
        except StorageError:
            raise
        except InputError:
            self.prepare(fold)
            table = self._open(f"{fold.name}/{side}", read_shards)
        if side == "test" or not fold.balanced:
            return table
        return table.oversampled(fold.seed) if fold.balanced == "oversample" else table.balanced()

    def _open[T](self, name: str, read: Callable[[Path], T]) -> T:
        """Read a stored folder, through the cache if it is remote. A damaged copy is fetched again."""
        if self.store.local:
            return read(self.store.local / name)
        self.cache.mkdir(mode=0o700, parents=True, exist_ok=True)
        copy = self.cache / name.replace("/", "-")
        with FileLock(f"{copy}.lock"):
            try:
                return read(copy)
            except InputError:
                shutil.rmtree(copy, ignore_errors=True)
                self.store.download(name, copy)
                return read(copy)
