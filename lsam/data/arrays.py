"""A `Dataset` from the arguments of a scikit-learn fit."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from lsam.data.dataset import Dataset
from lsam.data.labels import present_labels
from lsam.data.options import DEFAULT_OPTIONS, ReadOptions
from lsam.data.roles import counted_rows
from lsam.data.spool import Spool
from lsam.errors import InputError
from lsam.files.frames import Frame
from lsam.files.names import find_column
from lsam.tasks import TaskName


def as_dataset(
    X: Any,
    y: Any,
    task: TaskName,
    categorical: Sequence[Any] = (),
    options: ReadOptions = DEFAULT_OPTIONS,
    **roles: Any,
) -> Dataset:
    """`categorical` holds column names or positions. `roles` are `sample_weight`, `groups` and `times`."""
    frame = Frame(X)
    if not frame.n_rows or not frame.n_columns:
        raise InputError(f"The table has {frame.n_rows} rows and {frame.n_columns} feature columns.")
    names = (frame.is_named and frame.names) or [f"x{position}" for position in range(frame.n_columns)]
    table = pa.table(list(map(frame.column, range(frame.n_columns))), names)
    target_name = y.name if isinstance(getattr(y, "name", None), str) else None
    if not (finds_groups := roles.get("groups") is not False):
        roles["groups"] = None
    rows, labels, columns = labelled_rows(frame.n_rows, y, task, options, **roles)
    return Dataset(
        name="X",
        features=Spool.in_memory(table if len(rows) == len(table) else table.take(rows)),
        target=labels,
        target_name=target_name or "y",
        task=task,
        categorical=tuple(_declared(names, key) for key in categorical),
        options=options,
        file_rows=rows,
        finds_groups=finds_groups,
        named=frame.is_named,
        roles={"target": target_name},
        **columns,
    )


def labelled_rows(
    n_rows: int, y: Any, task: TaskName, options: ReadOptions, **roles: Any
) -> tuple[np.ndarray, np.ndarray, dict[str, Any]]:
    """The positions of the rows that count, their labels, and their `roles` as a Table's fields."""
    labels, labelled = present_labels(y, task, options)
    if len(labelled) != n_rows:
        raise InputError(f"X and y have inconsistent numbers of samples: {n_rows} and {len(labelled)}.")
    if not len(labels):
        raise InputError("No row has a label: the target is empty or NaN throughout.")
    rows, columns = counted_rows(labelled, options, **roles)
    return rows, labels[np.isin(np.flatnonzero(labelled), rows)], columns


def _declared(names: list[str], key: Any) -> str:
    """The column that an entry of `categorical` means. A whole number may be a position or a name."""
    at_position = dict(enumerate(names)).get(key)
    if at_position and str(key) in names and at_position != str(key):
        raise InputError(
            f"In `categorical`, {key} could be the column of that name or the column {at_position!r} at that "
            "position; give the name as text."
        )
    return find_column(names, at_position or str(key), "")
