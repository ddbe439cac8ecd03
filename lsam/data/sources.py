"""Labelled tables from files, scikit-learn's bundle and OpenML."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Literal

import numpy as np
import pyarrow as pa

from lsam.data.columns import column_options, read_column
from lsam.data.dataset import Dataset
from lsam.data.ids import groups_rows, may_be_id
from lsam.data.options import ReadOptions
from lsam.data.roles import clean_target, counted_rows, encode_groups
from lsam.data.spool import Spool
from lsam.errors import InputError
from lsam.files.formats import read_batches
from lsam.files.frames import as_arrow
from lsam.files.names import find_column, listing, name_key
from lsam.storage import localize
from lsam.tasks import TaskName

BUNDLED = ("breast_cancer", "wine", "iris", "digits", "diabetes")


@dataclass(frozen=True)
class Source:
    """Where a table is, and the roles of its columns."""

    location: str  # A path, a URI, `sklearn:NAME` or `openml:ID`.
    target: str | None = None
    task: TaskName | None = None  # If None, it is inferred from the target's values.
    groups: str | Literal[False] | None = None  # If None, copies and rows that share an id are groups.
    time: str | None = None
    weight: str | None = None
    drop: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    options: ReadOptions = field(default_factory=ReadOptions)


def load_dataset(source: Source, *, expect: Sequence[str] = (), decimal: str | None = None) -> Dataset:
    """Read a source. `expect` holds names besides the target's by which to find the header.

    `decimal` is the mark of the target and the weights if neither the options nor the cells settle it.
    """
    dataset = _load(source, expect, decimal)
    pa.default_memory_pool().release_unused()  # Arrow would keep the most that reading ever took.
    return dataset


def _load(source: Source, expect: Sequence[str], decimal: str | None) -> Dataset:
    name, batches, default_target, ignored = open_source(source, expect)
    first = next(batches)
    names, options = first.column_names, source.options
    if not (source.target or name_key(default_target) in map(name_key, names)):
        raise InputError(f"{source.location} needs `y`: name the column to predict among {listing(names)}.")
    target = find_column(names, source.target or default_target)
    groups, time, weight = (
        find_column(names, role) if role else None for role in (source.groups, source.time, source.weight)
    )
    if target in (groups, time, weight):
        raise InputError(f"Column {target!r} is the target, so it cannot also give groups, times or weights.")
    categorical = [find_column(names, column) for column in source.categorical]
    dropped = tuple(find_column(names, column) for column in source.drop)
    others, ids = {target, groups, time, weight, *ignored, *dropped}, list(filter(may_be_id, dropped))
    features = [column for column in names if column not in others]
    if not features:
        raise InputError(
            f"{source.location} has no column to predict {target!r} from; check `read_options['separator']`."
        )

    spool, table = _spool(chain([first], batches), features, {target, groups, time, weight, *ids})
    for_target, for_weight = (
        column_options(as_arrow(table[role]), first, options, decimal) if role else options
        for role in (target, weight)
    )
    is_void = np.zeros(len(table), bool)
    if weight:  # The label of a row of weight 0 must not decide the task or the classes.
        is_void = read_column(weight, "number", as_arrow(table[weight]), for_weight) == 0
    cells = table[target].take(pa.array(np.arange(len(table)), mask=is_void & ~is_void.all()))
    labels, labelled, task = clean_target(cells, target, source.task, for_target, target in categorical)
    if not labelled.any():
        raise InputError(f"{source.location} has no label in column {target!r}; check `y`.")
    roles = {"target": target, "groups": groups, "time": time, "weight": weight}
    weights, group_cells, times = (table[role] if role else None for role in (weight, groups, time))
    rows, columns = counted_rows(labelled | is_void, for_weight, weights, group_cells, times, roles)
    counts = np.zeros(len(labelled), bool)
    counts[rows] = True
    if not counts.all():
        spool = Spool.of(batch.filter(counts[span]) for span, batch in spool.batches())
    by_id = {name: encode_groups(table[name].take(rows), options) for name in ids}
    return Dataset(
        name=name,
        features=spool,
        target=labels[counts[labelled]],
        target_name=target,
        task=task,
        categorical=tuple(column for column in categorical if column not in others),
        options=options,
        file_rows=rows,
        dropped=dropped,
        dropped_ids={
            name: codes for name, codes in by_id.items() if groups_rows(name, codes.max() + 1, len(rows))
        },
        roles=roles,
        finds_groups=source.groups is not False,
        **columns,
    )


def _spool(
    batches: Iterator[pa.Table], features: list[str], roles: set[str | None]
) -> tuple[Spool, pa.Table]:
    """In one pass, the features on disk and the columns with a role in memory."""
    kept = []

    def divide(batch: pa.Table) -> pa.Table:
        chosen = batch.select([name for name in batch.column_names if name in roles])
        # A copy, since a view may keep the reader's buffer of all columns alive.
        copies = [pa.concat_arrays(column.chunks) for column in chosen.columns]
        kept.append(pa.table(copies, chosen.column_names))
        return batch.select(features)

    return Spool.of(map(divide, batches)), pa.concat_tables(kept)


def is_named_table(location: str) -> bool:
    return location.startswith(("sklearn:", "openml:"))


def open_source(source: Source, expect: Sequence[str]) -> tuple[str, Iterator[pa.Table], str, list[str]]:
    """A source's name, its rows, its default target, and the columns that it says are no features."""
    scheme, _, key = source.location.partition(":")
    if scheme == "sklearn":
        return key, iter([_read_bundled(key)]), "target", []
    if scheme == "openml":
        from lsam.files.openml_source import read_openml

        name, table, target, ignored = read_openml(key)
        return name, iter([table]), target, ignored
    path = localize(source.location)
    batches = read_batches(path, source.options, expect=[source.target or "target", *expect])
    return Path(path.resolve().name.removesuffix(".gz")).stem, batches, "target", []


def _read_bundled(name: str) -> pa.Table:
    if name not in BUNDLED:
        raise InputError(f"sklearn:{name} is not a bundled table; choose from {', '.join(BUNDLED)}.")
    from sklearn import datasets

    bunch = getattr(datasets, f"load_{name}")()
    target = pa.array(bunch.target)
    columns = dict(zip(map(str, bunch.feature_names), bunch.data.T, strict=True))
    return pa.table(columns | {"target": target if name == "diabetes" else target.dictionary_encode()})
