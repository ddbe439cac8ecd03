"""From a `Dataset` to a `Schema` and to an encoded `Table`, a batch at a time."""

import logging
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow as pa

from lsam.data import parsing, shards
from lsam.data.columns import LEFT_OUT, Column, fit_columns, read_columns, with_levels
from lsam.data.conventions import Conventions
from lsam.data.dataset import Dataset
from lsam.data.labels import class_codes, fit_classes
from lsam.data.levels import count_spellings, count_texts
from lsam.data.options import MAX_LEVELS
from lsam.data.schema import Schema
from lsam.errors import InputError
from lsam.files.cells import PLACEHOLDERS, level_key
from lsam.files.frames import Frame
from lsam.files.names import listing
from lsam.table import Table
from lsam.tasks import get_task

logger = logging.getLogger(__name__)

SAMPLE_ROWS = 200_000
SAMPLE_CELLS = 2**23
FEW_CELLS = 100  # A sample with fewer filled cells than this says too little about a column.
GATHERED_CELLS = 2_000


def fit_schema(dataset: Dataset, rows: np.ndarray | None = None) -> Schema:
    """Fit a schema on the sorted `rows` alone, except that the classes are those of all rows.

    In a large table a sample settles kinds and scaling; levels and gaps are still counted in every row.
    """
    names, n_rows = dataset.features.column_names, len(dataset if rows is None else rows)
    if not n_rows:
        raise InputError(f"{dataset.name} has no rows left to learn from.")
    n_sampled = min(n_rows, SAMPLE_ROWS, SAMPLE_CELLS // len(names))
    sample = np.sort(np.random.default_rng(0).choice(n_rows, n_sampled, replace=False))
    sample = sample if rows is None else rows[sample]
    options, file_rows = dataset.options, dataset.file_rows[sample]
    columns = fit_columns(Frame(dataset.features.read(sample)), dataset.categorical, options, file_rows)
    if n_sampled < n_rows:
        columns = _counted(dataset, rows, _refit_sparse(dataset, rows, columns, n_sampled))
    if all(column.kind in LEFT_OUT for column in columns):
        raise InputError(f"No feature is left: {listing(names)} hold only identifiers or free text.")
    for kind, what in LEFT_OUT.items():
        if left_out := [column.name for column in columns if column.kind == kind]:
            logger.warning(f"Left out as {what}: {listing(left_out)}. `categorical` keeps a column.")
    classes = np.empty(0)
    if get_task(dataset.task).has_classes:
        distinct = pa.array(dataset.target).unique().to_numpy(zero_copy_only=False)
        classes = fit_classes(distinct.astype(dataset.target.dtype))
    other_names = (*filter(None, dataset.roles.values()), *dataset.dropped)
    about: dict[str, Any] = {"n_rows": n_rows, "other_names": other_names}
    return Schema(
        columns=tuple(columns),
        named=dataset.named,
        task=dataset.task,
        classes=classes,
        options=options,
        **about,
    )


@contextmanager
def encoded(dataset: Dataset, schema: Schema, rows: np.ndarray | None = None) -> Iterator[Table]:
    """The sorted `rows` (or all) as a `Table`: in memory, or in temporary shards if they are too many."""
    if len(dataset if rows is None else rows) * len(schema.n_levels) <= shards.MAX_LOADED_CELLS:
        yield Table.concatenate(list(encode_batches(dataset, schema, rows)))
        return
    with TemporaryDirectory(prefix="lsam-") as scratch:
        yield encode_rows(dataset, schema, Path(scratch, "table"), rows)


def encode_rows(dataset: Dataset, schema: Schema, folder: Path, rows: np.ndarray | None = None) -> Table:
    """Write the sorted `rows` as shards, and open them. A large table needs `folder` while it is used."""
    shards.write_shards(encode_batches(dataset, schema, rows), folder)
    return shards.read_shards(folder)


def encode_batches(dataset: Dataset, schema: Schema, rows: np.ndarray | None = None) -> Iterator[Table]:
    if rows is not None and not len(rows):
        raise InputError(f"{dataset.name} has no rows left to encode.")
    roles: dict[str, Any] = {"weights": dataset.weights, "groups": dataset.groups, "times": dataset.times}
    conventions = Conventions(dataset.options)
    for positions, batch in _batches(dataset, rows):
        labels = dataset.target[positions]
        if len(schema.classes):
            distinct = pa.array(labels).dictionary_encode()
            codes = class_codes(distinct.dictionary.to_numpy(zero_copy_only=False), schema.classes)
            labels = codes[distinct.indices.to_numpy()]
        yield replace(
            schema.encode(batch, rows=dataset.file_rows[positions], conventions=conventions),
            labels=labels,
            **{name: array[positions] for name, array in roles.items() if array is not None},
        )


def _batches(
    dataset: Dataset, rows: np.ndarray | None, names: list[str] | None = None
) -> Iterator[tuple[np.ndarray | slice, pa.RecordBatch]]:
    """Batches of the chosen rows, with their positions in the dataset."""
    for span, batch in dataset.features.batches(rows, names):
        yield span if rows is None else rows[span], batch


def _refit_sparse(
    dataset: Dataset, rows: np.ndarray | None, columns: list[Column], n_sampled: int
) -> list[Column]:
    """Refit the columns that were nearly empty in the sample, on their first filled cells in all rows."""
    found: dict[str, list[tuple[pa.Array, np.ndarray]]] = {
        column.name: []
        for column in columns
        if (1 - column.missing_rate) * n_sampled < FEW_CELLS
        or (column.levels and PLACEHOLDERS.issuperset(map(level_key, column.levels)))
    }
    for positions, batch in _batches(dataset, rows, list(found)) if found else ():
        for name, pieces in found.items():
            if sum(len(cells) for cells, _ in pieces) < GATHERED_CELLS:
                filled = parsing.filled_rows(batch[name], dataset.options)[:GATHERED_CELLS]
                pieces.append((batch[name].take(filled), dataset.file_rows[positions][filled]))

    def refit(column: Column) -> Column:
        if not any(len(cells) for cells, _ in found.get(column.name, ())):
            return column
        pieces, numbers = zip(*found[column.name], strict=True)
        alone = Frame(pa.table({column.name: pa.chunked_array(pieces)}))
        (refitted,) = fit_columns(alone, dataset.categorical, dataset.options, np.concatenate(numbers))
        is_unsettled = refitted.kind == column.kind == "number" and refitted.decimal is None
        return replace(refitted, decimal=column.decimal) if is_unsettled else refitted

    return list(map(refit, columns))


def _counted(dataset: Dataset, rows: np.ndarray | None, columns: list[Column]) -> list[Column]:
    """The columns with the levels and missing rates of all the rows."""
    options, n_rows = dataset.options, len(dataset if rows is None else rows)
    texts = {column.name: Counter[str]() for column in columns if column.kind == "category"}
    numeric = [column for column in columns if column.kind not in ("category", *LEFT_OUT)]
    n_present, conventions = Counter[str](), Conventions(options)
    for positions, batch in _batches(dataset, rows):
        cells = [batch[column.name] for column in numeric]
        read = read_columns(numeric, cells, options, conventions, dataset.file_rows[positions])
        for column, numbers in zip(numeric, read, strict=True):
            n_present[column.name] += len(batch) - int(np.isnan(numbers).sum())
        for name, counts in texts.items():
            if len(counts) <= 2 * MAX_LEVELS:  # Beyond that the column is refused, whatever else it holds.
                counts.update(count_texts(batch[name]))

    def counted(column: Column) -> Column:
        if column.name in texts:
            return with_levels(column, count_spellings(texts[column.name], column.name, options), n_rows)
        if column.kind in LEFT_OUT:
            return column
        return replace(column, missing_rate=1 - n_present[column.name] / n_rows)

    return list(map(counted, columns))
