"""A `Dataset` from the arguments of a scikit-learn fit."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from lsam.data.dataset import Dataset
from lsam.data.labels import outcomes, present_labels
from lsam.data.options import DEFAULT_OPTIONS, ReadOptions
from lsam.data.roles import encode_roles
from lsam.data.spool import Spool
from lsam.errors import InputError
from lsam.files.frames import Frame
from lsam.files.names import find_column
from lsam.tasks import TaskName, get_task

logger = logging.getLogger(__name__)


def as_dataset(
    X: Any,
    y: Any,
    task: TaskName,
    categorical: Sequence[Any] = (),
    options: ReadOptions = DEFAULT_OPTIONS,
    **roles: Any,
) -> Dataset:
    """`categorical` holds column names or positions. `roles` are `sample_weight`, `groups` and `times`."""
    frame, (labels, labelled) = Frame(X), present_labels(y)
    if not frame.n_rows or not frame.n_columns:
        raise InputError(f"The table has {frame.n_rows} rows and {frame.n_columns} feature columns.")
    if len(labelled) != frame.n_rows:
        raise InputError(f"X and y have inconsistent numbers of samples: {frame.n_rows} and {len(labelled)}.")
    if not len(labels):
        raise InputError("No row has a label: the target is empty or NaN throughout.")
    names = frame.names or [f"x{position}" for position in range(frame.n_columns)]
    table = pa.table(list(map(frame.column, range(frame.n_columns))), names)
    if not labelled.all():
        logger.warning(f"Left out {(~labelled).sum():,} of {len(table):,} rows, which have no label.")
        table = table.filter(labelled)
    target_name = y.name if isinstance(getattr(y, "name", None), str) else None
    columns = encode_roles(len(labelled), options, **roles)
    by_position = dict(enumerate(names))
    return Dataset(
        name="X",
        features=Spool.in_memory(table),
        target=labels if get_task(task).has_classes else outcomes(labels),
        target_name=target_name or "y",
        task=task,
        categorical=tuple(find_column(names, by_position.get(key, str(key)), "") for key in categorical),
        options=options,
        file_rows=np.flatnonzero(labelled),
        named=bool(frame.names),
        roles={"target": target_name},
        **{name: column[labelled] for name, column in columns.items() if column is not None},
    )
