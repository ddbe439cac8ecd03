"""All that fixes the shapes of a network. Whatever else differs between members is data."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from lsam.config import Setting
from lsam.model.levels import find_levels
from lsam.table import Table

LONG_FIT_ROWS = 10_000  # Past this, padding costs a fit more than a compile of its own.


@dataclass(frozen=True, kw_only=True)
class Architecture:
    preset: str
    d_model: int
    n_layers: int
    n_rounds: int
    n_features: int
    n_outputs: int
    is_regression: bool
    n_wide: int = 0  # Features that have a learned row for each level.
    n_wide_levels: int = 0

    @property
    def is_paper(self) -> bool:
        return self.preset != "default"

    @classmethod
    def of(cls, setting: Setting, table: Table) -> Self:
        """Round the default's shapes up to a few sizes. The paper's cost grows too fast for padding."""
        wide = [] if setting.is_paper else [len(levels) for levels in find_levels(table).values()]
        n_features, n_classes = table.n_features, table.n_classes
        unit = 16 if len(table) <= LONG_FIT_ROWS else 4
        n_outputs = max(n_classes, 1)
        return cls(
            preset=setting.preset,
            d_model=setting.d_model,
            n_layers=setting.n_layers,
            n_rounds=setting.n_rounds,
            n_features=n_features if setting.is_paper else round_up(n_features, unit),
            n_outputs=n_outputs if setting.is_paper or not n_classes else round_up(n_outputs, 16),
            is_regression=not n_classes,
            n_wide=round_up(len(wide), 4),
            n_wide_levels=round_up(sum(wide), 256),
        )


def round_up(size: int, unit: int) -> int:
    """The next multiple of `unit`, or of a larger power of two that wastes under a quarter."""
    unit = max(unit, 1 << max(size.bit_length() - 3, 0))
    return -(-size // unit) * unit


def pad(array: np.ndarray, size: int, axis: int = -1) -> np.ndarray:
    """Extend an axis to `size` with zeros."""
    shape = list(array.shape)
    shape[axis] = size
    padded = np.zeros(shape, array.dtype)
    padded[tuple(map(slice, array.shape))] = array
    return padded
