"""A `Table` on disk: Arrow IPC shards, which a large table reads only as its rows are asked for."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from lsam.data.parts import Parts, part_rows, read_manifest, sealed
from lsam.table import ROW_FIELDS, Table

FORMAT, VERSION = "lsam-shards", 1
MAX_LOADED_CELLS = 2**26  # At five bytes a cell.


class ShardedArray:
    """One field of all shards. A slice or row positions give a NumPy array, from any thread."""

    def __init__(self, parts: Parts, name: str) -> None:
        self.parts, self.name = parts, name
        first = self._view(parts.batch(0))
        self.shape, self.dtype, self.ndim = (len(parts), *first.shape[1:]), first.dtype, first.ndim

    def __len__(self) -> int:
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __getitem__(self, rows: np.ndarray | slice) -> np.ndarray:
        if isinstance(rows, slice):
            span = range(len(self))[rows]
            return self._read(span) if span.step > 0 else self._read(span[::-1])[::-1]
        if isinstance(rows, tuple) or (rows := np.asarray(rows)).ndim != 1:
            raise IndexError("A table on disk is indexed by a slice or by row positions.")
        rows = np.flatnonzero(rows) if rows.dtype == bool else rows.astype(np.int64, copy=False)
        if len(rows) and not 0 <= rows.min() <= rows.max() < len(self):
            raise IndexError(f"Row positions must be from 0 to {len(self) - 1}.")
        if (rows[1:] >= rows[:-1]).all():
            return self._read(rows)
        ordered, positions = np.unique(rows, return_inverse=True)
        return self._read(ordered)[positions]

    def _read(self, rows: np.ndarray | range) -> np.ndarray:
        result = np.empty((len(rows), *self.shape[1:]), self.dtype)
        for batch, span, places in self.parts.locate(rows):
            self._view(batch).take(places, axis=0, out=result[span], mode="clip")  # "raise" would buffer.
        return result

    def _view(self, batch: pa.RecordBatch) -> np.ndarray:
        array = batch[self.name]
        if not pa.types.is_fixed_size_list(array.type):
            return array.to_numpy()
        flat = array.flatten().to_numpy()
        return (flat.view(bool) if self.name == "observed" else flat).reshape(-1, array.type.list_size)


def write_shards(tables: Table | Iterable[Table], folder: Path, rows_per_shard: int | None = None) -> None:
    """Write a table, or its pieces in order, to a folder that replaces an earlier one once it is whole."""

    def batches(about: dict[str, Any]) -> Iterator[pa.RecordBatch]:
        for table in [tables] if isinstance(tables, Table) else tables:
            about.update(n_levels=table.n_levels, task=table.task, n_classes=table.n_classes)
            about["unavailable"] = table.unavailable
            step = rows_per_shard or part_rows(table.n_features)
            for start in range(0, max(len(table), 1), step):
                yield _to_batch(table.take(slice(start, start + step)))

    with sealed(folder, FORMAT, VERSION) as (new, about):
        about["sizes"] = Parts.write(batches(about), new).sizes
        if not about["sizes"]:
            raise ValueError("There is no table to write.")


def read_shards(folder: Path) -> Table:
    """Open a table and check its digests. A large table's `values` and `observed` stay in `folder`."""
    about = read_manifest(folder, FORMAT, VERSION)
    parts = Parts(folder, about["sizes"])
    lazy = ("values", "observed") if len(parts) * len(about["n_levels"]) > MAX_LOADED_CELLS else ()
    stored = {name: ShardedArray(parts, name) for name in parts.batch(0).schema.names}
    arrays: dict[str, Any] = {name: array if name in lazy else array[:] for name, array in stored.items()}
    task = about.get("task", "classification" if about["n_classes"] else "regression")  # 0.2.0 wrote none.
    arrays["unavailable"] = tuple(about.get("unavailable", ()))
    return Table(n_levels=tuple(about["n_levels"]), task=task, n_classes=about["n_classes"], **arrays)


def _to_batch(table: Table) -> pa.RecordBatch:
    columns = {}
    for name in ROW_FIELDS:
        if (array := getattr(table, name)) is not None:
            # Arrow packs booleans into bits, which NumPy could not view without a copy.
            flat = (array.view(np.uint8) if array.dtype == bool else array).ravel()
            cells = pa.array(flat).cast(pa.int32()) if name in ("groups", "times") else pa.array(flat)
            if array.ndim > 1:
                cells = pa.FixedSizeListArray.from_arrays(cells, array.shape[1])
            columns[name] = cells
    return pa.record_batch(columns)
