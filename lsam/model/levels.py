"""Features with more levels than basis functions get a learned row of slots for each level.

A number counts too if it takes few distinct values and each is common, as tax bands and doses do:
there, single values can matter in a way that no ramp resolves.
"""

from typing import Any

import numpy as np
from jaxtyping import Float

from lsam.model.basis import N_SLOTS
from lsam.model.scope import Scope
from lsam.table import Table

MIN_VALUES, MAX_VALUES = 2 * N_SLOTS, 256
MIN_RARE_ROWS = 100  # With fewer rows, levels that have no slot of their own are left as one.
MIN_ROWS, MIN_ROWS_PER_VALUE = 10_000, 100


def find_levels(table: Table) -> dict[int, np.ndarray]:
    """The sorted codes or values of each such feature, by its position."""
    found = {}
    for index, n_levels in enumerate(table.n_levels):
        if n_levels > N_SLOTS:
            rare = np.count_nonzero(table.values[table.observed[:, index], index] >= N_SLOTS)
            if rare >= min(MIN_RARE_ROWS, len(table) / 4):
                found[index] = np.arange(n_levels)
        elif not n_levels and len(table) > MIN_ROWS:
            present = table.values[table.observed[:, index], index]
            distinct = np.unique(present)
            if MIN_VALUES < len(distinct) <= min(MAX_VALUES, len(present) / MIN_ROWS_PER_VALUE):
                found[index] = distinct
    return found


def fit_lookup(table: Table, n_wide: int, n_features: int) -> dict[str, np.ndarray]:
    """Padded to `n_wide` features, of which those beyond the real ones belong to no feature."""
    lookup = {
        "wide": np.zeros((n_wide, n_features), np.float32),
        "wide_starts": np.zeros(n_wide, np.int32),
        "wide_cuts": np.full((n_wide, MAX_VALUES), np.inf, np.float32),
    }
    start = 0
    for row, (index, levels) in enumerate(find_levels(table).items()):
        lookup["wide"][row, index], lookup["wide_starts"][row] = 1, start
        if not table.n_levels[index]:  # A new value counts as the nearest one seen.
            lookup["wide_cuts"][row, : len(levels) - 1] = (levels[:-1] + levels[1:]) / 2
        start += len(levels)
    return lookup


def add_levels(
    nn: Scope, basis: Any, slots: Float[Any, "*member level slot"], lookup: dict, values: Any
) -> Any:
    """Add each value's learned slots to `basis`, which is feature x slot x row."""
    features, cuts = lookup["wide"].argmax(axis=1), lookup["wide_cuts"]
    wide = values[features]
    codes = nn.xp.where(nn.xp.isinf(cuts[:, :1]), wide.astype("int32"), nn.ops.count_below(cuts, wide))
    found = nn.ops.take_rows(slots, lookup["wide_starts"][:, None] + codes).mT
    return nn.ops.add_to_features(basis, features, found * lookup["wide"].max(axis=1)[:, None, None])
