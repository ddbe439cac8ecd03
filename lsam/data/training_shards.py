"""A user's table as the shards that a fit would train on, for trials on other machines."""

from pathlib import Path
from typing import Any

from lsam.data.arrays import as_dataset
from lsam.data.parts import MANIFEST
from lsam.data.screening import training_table
from lsam.data.shards import write_shards
from lsam.errors import InputError
from lsam.storage import Store
from lsam.tasks import TaskName


def write_training_shards(
    X: Any, y: Any, folder: str | Path, task: TaskName = "classification", **roles: Any
) -> str:
    """Fill a folder or an s3:// address, and return its full name.

    `roles` are those of an estimator's `fit`.
    """
    store = Store(str(folder), patience=0)
    if not store.local and store.sizes() and not store.exists(MANIFEST):
        raise InputError(f"{store} exists and holds no shards; choose another address.")
    with training_table(as_dataset(X, y, task, **roles)) as (_, table), store.staged("", MANIFEST) as path:
        write_shards(table, path)
    return store.location
