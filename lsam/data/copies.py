"""Groups that the user did not name: rows that are copies of each other, or that share an id.

A split that parts them would score a model on rows that it has learned by heart.
"""

import logging
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from lsam.data.dataset import Dataset
from lsam.data.ids import groups_rows, may_be_id, names_subjects
from lsam.data.roles import encode_groups
from lsam.data.schema import Schema
from lsam.table import Table

logger = logging.getLogger(__name__)

BLOCK_CELLS = 2**21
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
        if np.bincount(joined).max() > max(MAX_SHARE * len(table), 1):
            logger.warning(
                f"Rows that {reason} may lie on both sides of a split, since keeping them together too would "
                "make one group of over a quarter of the rows; `groups` names the column to go by."
            )
        elif joined.max() < groups.max():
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
) -> list[tuple[str, np.ndarray]]:
    ids = {name: codes if rows is None else codes[rows] for name, codes in dataset.dropped_ids.items()}
    for column in schema.columns:
        name, is_id = column.name, column.kind == "id"
        if is_id or (may_be_id(name) and name not in dataset.categorical):
            cells = pa.chunked_array([batch[name] for _, batch in dataset.features.batches(rows, [name])])
            n_distinct = len(cells.unique())
            if n_distinct < len(cells) and (is_id or groups_rows(name, n_distinct, len(cells))):
                ids[name] = encode_groups(cells, dataset.options)
    # Groups that cross may not all be kept, so subjects come first, then copies, then the finest other ids.
    order = sorted(ids, key=lambda name: (not names_subjects(name), -ids[name].max()))
    found = [(f"share their {name!r} with another", ids[name]) for name in order]
    found.insert(sum(map(names_subjects, order)), ("have a copy", _copies(table)))
    return found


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
    starts, weights = _one_hot_runs(sampled)

    def merged(block: np.ndarray) -> np.ndarray:
        return np.add.reduceat(block * weights, starts, axis=1)

    columns = np.sort(merged(sampled).T)
    expected = len(distinct) * _probabilities(columns, [merged(sampled)])
    # Among rows that are each unlikely to recur, a few still do, and more where features go together.
    by_chance = len(distinct) * np.where(expected < MAX_CHANCE, expected, 0).mean()
    repeated = np.sort(first[counts > 1])
    copied = repeated[
        len(distinct) * _probabilities(columns, map(merged, _blocks(table, repeated))) < MAX_CHANCE
    ]
    if len(copied) <= 4 * by_chance + 3 * by_chance**0.5:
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


def _one_hot_runs(values: np.ndarray) -> tuple[list[int], np.ndarray]:
    """Where each run of features that encode one category starts, and weights that tell its levels apart."""
    starts, weights = [], np.random.default_rng(0).uniform(1, 2, values.shape[1:])
    run, n_patterns = np.zeros(len(values)), 0
    weighted = values.T * weights[:, None]
    for index, column in enumerate(np.nan_to_num(weighted, nan=9.0)):
        n_values, n_joint = len(np.unique(column)), len(np.unique(run + column))
        if n_values <= 2 <= n_patterns and n_joint <= n_patterns + 1:
            run, n_patterns = run + column, n_joint
        else:
            starts.append(index)
            run, n_patterns = column, n_values if n_values <= 2 else 0
    return starts, weights
