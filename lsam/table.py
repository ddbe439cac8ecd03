"""The encoded table that every method trains on and predicts from."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from jaxtyping import Bool, Float32, Int, Shaped

ROW_FIELDS = ("values", "observed", "blind", "labels", "weights", "groups", "times")


@dataclass(frozen=True, kw_only=True, eq=False)
class Table:
    """Rows as a `Schema` encodes them.

    A number is robustly centred and scaled. A category is the code of its level, the most frequent
    first. What `values` holds where `observed` is False means nothing.
    """

    values: Float32[np.ndarray, "row feature"]
    observed: Bool[np.ndarray, "row feature"]
    n_levels: tuple[int, ...]  # Per feature; 0 for a number.
    task: str = "classification"  # A name in `lsam.tasks`.
    n_classes: int = 0  # 0 if the labels are no classes.
    labels: Shaped[np.ndarray, " row"] | None = None  # int32 class codes, or float64 outcomes.
    weights: Float32[np.ndarray, " row"] | None = None
    groups: Int[np.ndarray, " row"] | None = None  # Rows with one code stay on one side of a split.
    times: Int[np.ndarray, " row"] | None = None  # Ranks in time; equal times have equal ranks.
    # The cells for which it must not count whether they were measured, beside those of absent columns.
    blind: Bool[np.ndarray, "row feature"] | None = None
    unavailable: tuple[int, ...] = ()  # Features whose column is absent: their cells are no informative gaps.

    def __len__(self) -> int:
        return len(self.values)

    @property
    def n_features(self) -> int:
        return len(self.n_levels)

    @property
    def y(self) -> np.ndarray:
        """The labels of a table that must have them."""
        if self.labels is None:
            raise TypeError("This table has no labels.")
        return self.labels

    @property
    def row_weights(self) -> Float32[np.ndarray, " row"]:
        return np.ones(len(self), np.float32) if self.weights is None else self.weights

    def take(self, rows: np.ndarray | slice) -> Self:
        arrays = {name: getattr(self, name) for name in ROW_FIELDS}
        return replace(self, **{name: array[rows] for name, array in arrays.items() if array is not None})

    @classmethod
    def concatenate(cls, tables: Sequence[Self]) -> Self:
        names = [name for name in ROW_FIELDS if getattr(tables[0], name) is not None]
        joined: dict = {name: np.concatenate([getattr(table, name) for table in tables]) for name in names}
        return replace(tables[0], **joined)

    def without_features(self) -> Self:
        """For taking rows where only their labels, weights or groups are wanted."""
        nothing = np.empty((len(self), 0))
        return replace(self, values=nothing, observed=nothing, n_levels=())

    def missing_shares(self, axis: int) -> np.ndarray:
        """Of each feature (0) or each row (1). A table on disk is read a block at a time."""
        step = max(2**24 // self.n_features, 1)
        counts = [self.observed[start : start + step].sum(axis=axis) for start in range(0, len(self), step)]
        return 1 - (np.concatenate(counts) / self.n_features if axis else np.sum(counts, axis=0) / len(self))

    def balanced(self) -> Self:
        """Weighted so that classes count equally: oversampling, without copies that a split could part."""
        if not self.n_classes:
            return self
        weights = self.row_weights / np.bincount(self.y, self.row_weights).clip(1e-30)[self.y]
        return replace(self, weights=(weights / weights.mean()).astype(np.float32))

    def oversampled(self, seed: int) -> Self:
        """With random copies of rows until all classes are equally common, as in the paper's runs.

        Groups are dropped, so that copies fall on both sides of a later split, as they did there.
        """
        if not self.n_classes:
            return self
        counts, rng = np.bincount(self.y), np.random.default_rng(seed)
        copies = [
            rng.choice(np.flatnonzero(self.y == code), counts.max() - n) for code, n in enumerate(counts) if n
        ]
        return replace(self.take(np.sort(np.concatenate([np.arange(len(self)), *copies]))), groups=None)

    def sample(self, n_rows: int) -> Self:
        """At most this many rows, in memory, and always the same ones."""
        if len(self) <= n_rows:
            return self.take(slice(None))
        return self.take(np.sort(np.random.default_rng(0).choice(len(self), n_rows, replace=False)))

    def balanced_sample(self, n_rows: int) -> Self:
        """A sample of about `n_rows`, weighted to stand for all. Rare classes, which carry the loss, stay."""
        if len(self) <= n_rows or not self.n_classes:
            return self.sample(n_rows)
        counts, quotas = np.bincount(self.y), np.arange(1, n_rows + 1)
        quota = quotas[np.searchsorted(np.minimum(counts, quotas[:, None]).sum(axis=1), n_rows)]
        rng, kept = np.random.default_rng(0), np.minimum(counts, quota)
        rows = [rng.choice(np.flatnonzero(self.y == code), n, replace=False) for code, n in enumerate(kept)]
        table = self.take(np.sort(np.concatenate(rows)))
        return replace(
            table, weights=(table.row_weights * counts[table.y] / kept[table.y]).astype(np.float32)
        )

    @cached_property
    def digest(self) -> str:
        """A digest of all that a fit reads, whether the rows are in memory or on disk."""
        hashed, step = hashlib.sha256(repr(self.n_levels).encode()), max(2**22 // max(self.n_features, 1), 1)
        for name in (name for name in ROW_FIELDS if getattr(self, name) is not None):
            hashed.update(name.encode())
            for start in range(0, len(self), step):
                hashed.update(np.ascontiguousarray(getattr(self, name)[start : start + step]).data)
        return hashed.hexdigest()[:20]

    @cached_property
    def typical(self) -> Self:
        """Enough rows for quantiles and means."""
        return self.sample(50_000)


@dataclass(frozen=True, eq=False)
class Split:
    """Sorted positions of the rows to train on, and of the rows held out to validate or test on."""

    train: Int[np.ndarray, " train"]
    validation: Int[np.ndarray, " validation"]


def pooled(splits: Sequence[Split], parts: Sequence[np.ndarray]) -> np.ndarray:
    """Join arrays over each split's validation rows into one, in the order of the table."""
    return np.concatenate(parts)[np.argsort(np.concatenate([split.validation for split in splits]))]


def validation_rows(splits: Sequence[Split]) -> Int[np.ndarray, " validation"]:
    return pooled(splits, [split.validation for split in splits])
