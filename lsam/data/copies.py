"""Groups that the user did not name: rows that are copies of each other, or that share an id.

A split that parts them would score a model on rows that it has learned by heart.
"""

import logging
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from lsam.data.columns import FEW_LEVELS
from lsam.data.dataset import Dataset
from lsam.data.roles import encode_groups
from lsam.data.schema import Schema
from lsam.table import Table

logger = logging.getLogger(__name__)

BLOCK_CELLS = 2**21
COMPARED_ROWS = 32
MAX_SHARE = 0.25  # A larger group is a default value or a whole site, and would leave no balanced split.
MAX_CHANCE = 0.5  # A row is no copy if this many like it are expected by chance.


def find_groups(dataset: Dataset, schema: Schema, table: Table, rows: np.ndarray | None) -> np.ndarray | None:
    """The groups of `table`, which holds these sorted `rows` of the dataset, or all. Stated groups stand."""
    if table.groups is not None or not dataset.finds_groups:
        return table.groups
    groups, reasons = np.arange(len(table)), []
    for reason, codes in _candidates(dataset, schema, table, rows):
        sizes = np.bincount(codes)[codes]
        is_shared = (sizes > 1) & (sizes <= MAX_SHARE * len(table))
        joined = _join(groups, np.flatnonzero(is_shared), codes[is_shared]) if is_shared.any() else groups
        if joined.max() < groups.max() and np.bincount(joined).max() <= MAX_SHARE * len(table):
            groups = joined
            reasons.append(f"{np.count_nonzero(is_shared):,} rows {reason}")
    if not reasons:
        return None
    logger.warning(
        f"Of {len(table):,} rows, {', and '.join(reasons)}. They stay on one side of every split; "
        "`groups=False` treats every row as independent."
    )
    return groups.astype(np.int32)


def _candidates(
    dataset: Dataset, schema: Schema, table: Table, rows: np.ndarray | None
) -> Iterator[tuple[str, np.ndarray]]:
    for name in (column.name for column in schema.columns if column.kind == "id"):
        cells = pa.chunked_array([batch[name] for _, batch in dataset.features.batches(rows, [name])])
        if pa.types.is_dictionary(cells.type) or len(cells.unique()) < len(cells):
            yield f"share their {name!r} with another", encode_groups(cells, dataset.options)
    yield "have a copy", _copies(table)


def _join(groups: np.ndarray, rows: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Groups numbered from 0, after merging those in which `rows` have the same code."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    _, first, inverse = np.unique(codes, return_index=True, return_inverse=True)
    links = coo_array(
        (np.ones(len(rows)), (groups[rows], groups[rows[first][inverse]])), [groups.max() + 1] * 2
    )
    return connected_components(links, directed=False)[1][groups]


def _copies(table: Table) -> np.ndarray:
    """A code for each row, which it shares only with rows that are too much like it for chance."""
    factors = np.random.default_rng(0).integers(2**64, size=table.n_features, dtype=np.uint64)
    bits = (block.view(np.uint32) for block in _blocks(table, np.arange(len(table))))
    hashes = np.concatenate([(block ^ (block >> 16)).astype(np.uint64) @ factors for block in bits])
    _, first, codes, counts = np.unique(hashes, return_index=True, return_inverse=True, return_counts=True)
    alone = np.arange(len(table))
    if len(first) == len(table):
        return alone
    distinct = np.sort(first)
    sample = distinct[:: -(-len(distinct) * table.n_features // BLOCK_CELLS)]
    sampled = np.concatenate(list(_blocks(table, sample)))
    columns = np.sort(sampled.T)
    expected = len(distinct) * _probabilities(columns, [sampled])
    # Among rows that are each unlikely to recur, a few still do. Copies must be far more than those.
    by_chance = len(distinct) * np.where(expected < MAX_CHANCE, expected, 0).mean()
    repeated = np.sort(first[counts > 1])
    copied = repeated[len(distinct) * _probabilities(columns, _blocks(table, repeated)) < MAX_CHANCE]
    if len(copied) <= 2 * by_chance + 3 * by_chance**0.5:
        return alone
    # Features that go together, as one-hot ones do, make repeats likelier, and near misses more so.
    some = next(_blocks(table, copied[:: -(-len(copied) // COMPARED_ROWS)]))
    if _count_near_misses(some, sampled, columns) / len(sample) >= 2 * len(copied) / len(distinct) ** 2:
        return alone
    return np.where(np.isin(first[codes], copied), first[codes], alone)


def _blocks(table: Table, rows: np.ndarray) -> Iterator[np.ndarray]:
    """The values of the sorted `rows`, with NaN for gaps."""
    step = max(BLOCK_CELLS // table.n_features, 1)
    for part in np.split(rows, range(step, len(rows), step)):
        yield np.where(table.observed[part], table.values[part] + np.float32(0), np.float32("nan"))


def _probabilities(columns: np.ndarray, blocks: Iterable[np.ndarray]) -> np.ndarray:
    """The chance of each row's values, were features independent draws from the sorted `columns`."""
    found = []
    for block in blocks:
        counts = [
            ordered.searchsorted(values, "right") - ordered.searchsorted(values, "left")
            for ordered, values in zip(columns, block.T, strict=True)
        ]
        shares = np.maximum(counts, 1) / columns.shape[1]
        # Gaps come together in panels, so they count for nothing.
        found.append(np.where(np.isnan(block.T), 1, shares).prod(axis=0))
    return np.concatenate(found)


def _count_near_misses(rows: np.ndarray, others: np.ndarray, columns: np.ndarray) -> float:
    """How many of `others` differ from a row in just one or two features of few values, on average."""
    costs = np.where((np.diff(columns) > 0).sum(axis=1) < FEW_LEVELS, 1, 3).astype(np.float32)
    distances = np.array([(others.view(np.uint32) != row.view(np.uint32)) @ costs for row in rows])
    return np.count_nonzero((distances > 0) & (distances <= 2)) / len(rows)
