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
    former = [replace(fold, code=()) for fold in folds]
    if is_plugin(former[0].imputer) or is_plugin(former[0].missingness):
        return folds
    # A wild outcome is left out only as a training row, and every row is one in the first fold or the second.
    stored = [fold for fold in former[:2] if store.exists(f"{fold.name}.json")]
    return former if stored and all(_is_made_again(fold, dataset, store) for fold in stored) else folds


def _is_made_again(fold: Fold, dataset: Dataset, store: Store) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        stored, fresh = Path(scratch, "stored"), Path(scratch, "fresh")
        try:
            store.download(fold.name, stored)
            write_fold(dataset, fold, fresh)
            return all(
                read_shards(side).digest == read_shards(stored / side.name).digest for side in fresh.iterdir()
            )
        except InputError:
            return False
