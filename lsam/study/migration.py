"""Folds that lsam 0.2.0 stored. Their names hold nothing of how the table was read or imputed."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from lsam.data.dataset import Dataset
from lsam.data.shards import read_shards
from lsam.errors import InputError
from lsam.plugins import is_plugin
from lsam.storage import Store
from lsam.study.folds import Fold, write_fold


def under_stored_names(folds: Sequence[Fold], dataset: Dataset, store: Store) -> Sequence[Fold]:
    """The folds of one condition, under their former names if today's code makes the stored rows again."""
    first = replace(folds[0], code=())
    if is_plugin(first.imputer) or is_plugin(first.missingness) or not store.exists(f"{first.name}.json"):
        return folds
    with tempfile.TemporaryDirectory() as scratch:
        stored, fresh = Path(scratch, "stored"), Path(scratch, "fresh")
        try:
            store.download(first.name, stored)
            write_fold(dataset, first, fresh)
            is_same = all(
                read_shards(side).digest == read_shards(stored / side.name).digest for side in fresh.iterdir()
            )
        except InputError:
            is_same = False
    return [replace(fold, code=()) for fold in folds] if is_same else folds
