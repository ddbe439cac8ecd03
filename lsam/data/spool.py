"""Feature columns as their source gave them, read a batch at a time."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lsam import storage
from lsam.data.parts import LoadedParts, Parts, part_rows
from lsam.files.frames import Frame, as_arrow


class Spool:
    def __init__(self, parts: Parts, digest: str | None = None) -> None:
        self.parts = parts
        self.column_names: list[str] = parts.batch(0).schema.names
        if digest:
            self.digest = digest

    @classmethod
    def of(cls, tables: Iterable[pa.Table | pa.RecordBatch]) -> Self:
        """Keep these rows, one at least, in a temporary folder for as long as the result lives."""
        return cls(Parts.temporary(_even_batches(tables)))

    @classmethod
    def in_memory(cls, table: pa.Table) -> Self:
        return cls(LoadedParts(_even_batches([table])))

    def __len__(self) -> int:
        return len(self.parts)

    def batches(
        self, rows: np.ndarray | None = None, names: Sequence[str] | None = None
    ) -> Iterator[tuple[slice, pa.RecordBatch]]:
        """The sorted `rows` or all, as batches with their spans in `rows`."""
        for batch, span, places in self.parts.locate(range(len(self)) if rows is None else rows):
            batch = batch if names is None else batch.select(names)
            yield span, batch if rows is None else batch.take(places)

    def read(self, rows: np.ndarray | None = None) -> pa.Table:
        """The sorted `rows` or all, in memory."""
        return pa.Table.from_batches(batch for _, batch in self.batches(rows))

    @cached_property
    def digest(self) -> str:
        return content_digest(batch for _, batch in self.batches())


def content_digest(batches: Iterable[pa.RecordBatch]) -> str:
    """A digest of names, types and cells, however they are cut into batches.

    Arrow's own bytes will not do: padding and the slots of empty cells may hold anything.
    """
    hashes: dict[tuple[str, str, int], hashlib._Hash] = {}
    for batch in batches:
        for name, cells in zip(batch.schema.names, batch.columns, strict=True):
            kind = "levels" if pa.types.is_dictionary(cells.type) else str(cells.type).removeprefix("large_")
            for index, stream in enumerate(_streams(cells)):
                hashes.setdefault((name, kind, index), hashlib.sha256()).update(stream.data)
    return storage.digest([(key, hashed.hexdigest()) for key, hashed in hashes.items()])


def _streams(cells: pa.Array) -> list[np.ndarray]:
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    empty = cells.is_null(nan_is_null=True)
    mask, cells = empty.to_numpy(zero_copy_only=False), cells.filter(pc.invert(empty))
    if pa.types.is_temporal(cells.type):
        cells = cells.view(pa.int64() if cells.type.bit_width == 64 else pa.int32())
    if pa.types.is_primitive(cells.type) and not pa.types.is_null(cells.type):
        return [mask, cells.to_numpy(zero_copy_only=False)]
    if "binary" not in str(cells.type):
        cells = cells.cast(pa.large_string())
    _, offsets, data = cells.cast(pa.large_binary()).buffers()
    ends = np.frombuffer(offsets, np.int64, len(cells) + 1, 8 * cells.offset)
    return [mask, np.diff(ends), np.frombuffer(data or b"", np.uint8)[ends[0] : ends[-1]]]


def _even_batches(tables: Iterable[pa.Table | pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """The rows of `tables`, cut again into batches of equal length."""
    waiting = None
    for table in tables:
        columns = Frame(table)
        table = pa.table([columns.column(at) for at in range(table.num_columns)], table.column_names)
        waiting = table if waiting is None else pa.concat_tables([waiting, table])
        while len(waiting) >= (n_rows := part_rows(table.num_columns)):
            yield _joined(waiting[:n_rows])
            waiting = waiting[n_rows:]
    if waiting:
        yield _joined(waiting)


def _joined(table: pa.Table) -> pa.RecordBatch:
    return pa.record_batch(list(map(as_arrow, table.columns)), table.column_names)
