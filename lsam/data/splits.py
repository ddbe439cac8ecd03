"""Splits that keep classes in proportion, groups together, and the future out of training."""

import numpy as np

from lsam.errors import InputError
from lsam.table import Split, Table

N_FOLDS = 5
MAX_CROSS_VALIDATED = 100_000  # Past this many rows, one validation set is as reliable as five.
MAX_VALIDATION_ROWS = 50_000


def make_folds(table: Table, n_folds: int, seed: int) -> list[Split]:
    """Folds whose validation rows do not overlap. Unless there are times, they cover the table."""
    if table.times is not None:
        return _forward_folds(table.times, table.groups, n_folds)
    fold = _assign(table, n_folds, np.random.default_rng(seed))
    return [_split(fold != index, fold == index) for index in np.unique(fold)]


def count_members(n_rows: int, asked: int | None, default: int) -> int:
    """The members to train per setting: always one for a large table."""
    return 1 if n_rows > MAX_CROSS_VALIDATED else asked or default


def model_seeds(seed: int, n_models: int) -> list[int]:
    return np.random.SeedSequence(seed).generate_state(n_models).tolist()


def validation_splits(table: Table, n_folds: int, seed: int) -> list[Split]:
    """The splits of a fit, one per member. A single one holds out a fifth of the rows, up to a limit."""
    if len(table) < 2:
        raise InputError(f"The table has {len(table)} sample to train on; a fit needs at least 2.")
    if n_folds > 1:
        return make_folds(table, n_folds, seed)
    n_parts = max(5, len(table) // MAX_VALIDATION_ROWS)
    if table.times is not None:
        return _forward_folds(table.times, table.groups, 1, share=1 / n_parts)
    fold = _assign(table, n_parts, np.random.default_rng(seed))
    return [_split(fold != fold.min(), fold == fold.min())]


def tenth_splits(table: Table, n_members: int, seed: int) -> list[Split]:
    """For a few members on a large table: each validates on another tenth of the rows, up to a limit."""
    n_parts = max(10, len(table) // MAX_VALIDATION_ROWS)
    if table.times is not None:
        return _forward_folds(table.times, table.groups, n_members, share=n_members / n_parts)
    fold = _assign(table, n_parts, np.random.default_rng(seed))
    return [_split(fold != index, fold == index) for index in np.unique(fold)[:n_members]]


def blend_splits(table: Table, n_models: int, n_folds: int, seed: int) -> list[tuple[list[Split], int]]:
    """Splits and a seed for each model. All validate on the same rows overall, so they can be blended."""
    seeds = model_seeds(seed, n_models)
    first = validation_splits(table, n_folds, seeds[0])
    # Where the folds cover the table, each model can have its own: the members then differ more.
    covers = sum(len(split.validation) for split in first) == len(table)
    return [
        (validation_splits(table, n_folds, seed) if covers and seed != seeds[0] else first, seed)
        for seed in seeds
    ]


def _split(train: np.ndarray, validation: np.ndarray) -> Split:
    return Split(np.flatnonzero(train).astype(np.int32), np.flatnonzero(validation).astype(np.int32))


def _assign(table: Table, n_folds: int, rng: np.random.Generator) -> np.ndarray:
    """Deal rows, or whole groups, to the folds in turn, class by class."""
    strata = table.y if table.n_classes else np.zeros(len(table), np.int8)
    if table.groups is None:
        return _deal(strata, n_folds, rng)
    _, group, sizes = np.unique(table.groups, return_inverse=True, return_counts=True)
    if len(sizes) < 2:
        raise InputError("All rows are in one group, so none can be held out; at least 2 are needed.")
    # A group counts as its rarest class, and is dealt beside groups of about its size.
    rarity = np.argsort(np.argsort(-np.bincount(strata), kind="stable"))
    rarest = np.zeros(len(sizes), int)
    np.maximum.at(rarest, group, rarity[strata])
    return _deal(rarest * 64 + np.log2(sizes).astype(int), n_folds, rng)[group]


def _deal(strata: np.ndarray, n_folds: int, rng: np.random.Generator) -> np.ndarray:
    order = rng.permutation(len(strata))
    order = order[np.argsort(strata[order], kind="stable")]
    fold = np.empty(len(strata), np.int32)
    fold[order] = np.arange(len(strata), dtype=np.int32) % n_folds
    return fold


def _forward_folds(
    times: np.ndarray, groups: np.ndarray | None, n_folds: int, share: float = 0.4
) -> list[Split]:
    """Cut the latest `share` of the rows into periods, each predicted from all earlier rows."""
    if times.min() == times.max():
        raise InputError("All rows have the same time, so none is later than another; leave the time out.")
    starts = np.quantile(times, 1 - share + share * np.arange(n_folds) / n_folds, method="higher")
    starts = np.unique(np.maximum(starts, times[times > times.min()].min()))
    splits: list[Split] = []
    for start, end in zip(starts, [*starts[1:], np.inf], strict=True):
        train, validation = times < start, (times >= start) & (times < end)
        if groups is not None:
            train &= ~_separate(groups, train, validation, len(splits))
            validation &= ~np.isin(groups, groups[train])
        if train.any() and validation.any():
            splits.append(_split(train, validation))
    if not splits:
        raise InputError("No later rows are left once groups are kept apart; leave out the time or groups.")
    return splits


def _separate(groups: np.ndarray, train: np.ndarray, validation: np.ndarray, seed: int) -> np.ndarray:
    """The rows of the groups that go to the validation side: a fifth of those that span the cut."""
    spanning = np.intersect1d(groups[train], groups[validation])
    return np.isin(groups, np.random.default_rng(seed).permutation(spanning)[::5])
