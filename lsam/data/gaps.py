"""Hide observed values at random (MCAR), by another column (MAR), or by their own size (MNAR)."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Literal, get_args

import numpy as np
import pyarrow as pa
from jaxtyping import Float

from lsam.data.dataset import Dataset
from lsam.data.encoding import fit_schema
from lsam.data.spool import Spool
from lsam.errors import InputError

Mechanism = Literal["none", "mcar", "mar", "mnar"]
Read = Callable[[int], Float[np.ndarray, " row"]]  # A feature's numbers or level codes; NaN is a gap.


def with_gaps(
    dataset: Dataset,
    mechanism: Mechanism,
    *,
    rate: float = 0.4,
    column_share: float = 0.4,
    seed: int,
    only_rows: np.ndarray | None = None,
) -> tuple[Dataset, float]:
    """Empty `rate` of the observed cells in `column_share` of the features, and give the rate achieved.

    One seed chooses the same columns under every mechanism. Cells are drawn over all rows, so that
    `only_rows` spares some of them and moves none.
    """
    if mechanism not in get_args(Mechanism):
        raise InputError(f"Missingness must be one of {', '.join(get_args(Mechanism))}, not {mechanism!r}.")
    if not (0 <= rate <= 1 and 0 <= column_share <= 1):
        raise InputError(f"The rate and the column share must be from 0 to 1, not {rate} and {column_share}.")
    if mechanism == "none" or not (rate and column_share):
        return dataset, 0.0
    schema = fit_schema(dataset)

    def read(index: int) -> np.ndarray:
        column, numbers = schema.used[index], np.empty(len(dataset))
        for span, batch in dataset.features.batches(names=[column.name]):
            numbers[span] = column.read(batch[0], dataset.options, rows=dataset.file_rows[span])
        return numbers

    exposed = np.zeros(len(dataset), bool)
    exposed[slice(None) if only_rows is None else only_rows] = True
    masks, n_hidden, n_observed = {}, 0, 0
    for index, rows in _orders(read, schema.n_levels, mechanism, column_share, seed):
        hidden = np.zeros(len(dataset), bool)
        hidden[rows[: round(rate * len(rows))]] = True
        hidden &= exposed
        masks[schema.features[index]] = pa.array(hidden)  # A bit a row.
        n_hidden, n_observed = n_hidden + int(hidden.sum()), n_observed + int(exposed[rows].sum())
    features = Spool.of(_hide(batch, masks, span) for span, batch in dataset.features.batches())
    return replace(dataset, features=features), float(n_hidden / max(n_observed, 1))


def _orders(
    read: Read, n_levels: tuple[int, ...], mechanism: Mechanism, column_share: float, seed: int
) -> Iterator[tuple[int, np.ndarray]]:
    """Each chosen column, with its observed rows in the order in which they lose their values."""
    n_features, rng = len(n_levels), np.random.default_rng(seed)
    if mechanism == "mar" and n_features < 2:
        raise InputError("MAR gaps need two columns or more, since one must stay observed.")
    n_chosen = min(max(round(column_share * n_features), 1), n_features - (mechanism == "mar"))
    chosen = rng.permutation(n_features)[:n_chosen]
    for column in chosen.tolist():
        values = read(column)
        rows = np.flatnonzero(~np.isnan(values))
        rng.shuffle(rows)  # Ties fall at random, so the rate is met in a column of zeros too.
        if mechanism != "mcar":
            driver = column if mechanism == "mnar" else _driver(read, n_features, column, chosen)
            values = (values if driver == column else read(driver))[rows]
            if n_levels[driver]:  # The lowest go first: small numbers, or a random choice of levels.
                observed = ~np.isnan(values)
                values[observed] = rng.permutation(n_levels[driver])[values[observed].astype(int)]
            rows = rows[np.argsort(values, kind="stable")]
        yield column, rows


def _driver(read: Read, n_features: int, column: int, chosen: np.ndarray) -> int:
    """The nearest column to the left, wrapping round, that stays observed.

    The paper's driver may lose values too, which makes its gaps largely MNAR. A constant column could
    drive nothing, and one with gaps of its own only some rows, so those come last.
    """
    leftwards = (column - np.arange(1, n_features)) % n_features
    candidates = leftwards[~np.isin(leftwards, chosen)].tolist()
    varying = []
    for candidate in candidates:
        values = read(candidate)
        if np.fmin.reduce(values) < np.fmax.reduce(values):
            if not np.isnan(values).any():
                return candidate
            varying.append(candidate)
    return (varying or candidates)[0]


def _hide(batch: pa.RecordBatch, masks: dict[str, pa.Array], span: slice) -> pa.RecordBatch:
    columns = dict(zip(batch.schema.names, batch.columns, strict=True))
    for name, mask in masks.items():
        hidden = mask[span].to_numpy(zero_copy_only=False)
        columns[name] = columns[name].take(pa.array(np.arange(len(batch)), mask=hidden))
    return pa.record_batch(columns)
