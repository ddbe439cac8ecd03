"""Hide observed values at random (MCAR), by another column (MAR), or by their own size (MNAR)."""

from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np
import pyarrow as pa
from jaxtyping import Bool, Float

from lsam.errors import InputError
from lsam.table import Table

Mechanism = Literal["none", "mcar", "mar", "mnar"]


def draw_gaps(
    table: Table, mechanism: Mechanism, *, rate: float = 0.4, column_share: float = 0.4, seed: int
) -> Bool[np.ndarray, "row feature"]:
    """Choose `rate` of the observed values in `column_share` of the columns; True is newly hidden.

    One seed chooses the same columns under every mechanism.
    """
    if mechanism not in get_args(Mechanism):
        raise InputError(f"Missingness must be one of {', '.join(get_args(Mechanism))}, not {mechanism!r}.")
    if not (0 <= rate <= 1 and 0 <= column_share <= 1):
        raise InputError(f"The rate and the column share must be from 0 to 1, not {rate} and {column_share}.")
    hidden = np.zeros(table.observed.shape, bool)
    if mechanism == "none" or not column_share:
        return hidden
    if mechanism == "mar" and table.n_features < 2:
        raise InputError("MAR gaps need two columns or more, since one must stay observed.")
    rng = np.random.default_rng(seed)
    n_chosen = min(max(round(column_share * table.n_features), 1), table.n_features - (mechanism == "mar"))
    chosen = rng.permutation(table.n_features)[:n_chosen]
    for column in chosen:
        rows = np.flatnonzero(table.observed[:, column])
        rows = rng.permutation(rows)  # Ties fall at random, so the rate is met in a column of zeros too.
        if mechanism != "mcar":
            driver = column if mechanism == "mnar" else _driver(table, column, chosen)
            rows = rows[np.argsort(_priority(table, driver, rng)[rows], kind="stable")]
        hidden[rows[: round(rate * len(rows))], column] = True
    return hidden


def hide(features: pa.Table, names: Sequence[str], hidden: Bool[np.ndarray, "row feature"]) -> pa.Table:
    """Empty the hidden cells of a raw table. `names` says which column each feature of `hidden` is."""
    columns = dict(zip(features.column_names, features.columns, strict=True))
    for name, mask in zip(names, hidden.T, strict=True):
        if mask.any():
            columns[name] = columns[name].take(pa.array(np.arange(len(mask)), mask=mask))
    return pa.table(columns)


def _driver(table: Table, column: int, chosen: np.ndarray) -> int:
    """The nearest column to the left, wrapping round, that stays observed.

    The paper's driver may lose values too, which makes its gaps largely MNAR. A constant column could
    drive nothing, and one with gaps of its own only some rows, so those come last.
    """
    leftwards = (column - np.arange(1, table.n_features)) % table.n_features
    candidates = leftwards[~np.isin(leftwards, chosen)].tolist()
    varying = []
    for candidate in candidates:
        values = table.values[table.observed[:, candidate], candidate]
        if len(values) and values.min() < values.max():
            if len(values) == len(table):
                return candidate
            varying.append(candidate)
    return (varying or candidates)[0]


def _priority(table: Table, column: int, rng: np.random.Generator) -> Float[np.ndarray, " row"]:
    """The lowest go first: small numbers, or a random choice of levels."""
    observed = table.observed[:, column]
    values = np.where(observed, table.values[:, column], 0)
    if n_levels := table.n_levels[column]:
        values = rng.permutation(n_levels)[values.astype(int)]
    return np.where(observed, values, np.inf)
