"""Hide observed values at random (MCAR), by another column (MAR), or by their own size (MNAR)."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pyarrow as pa
from jaxtyping import Float
from numpy.random import Generator

from lsam.config import COLUMN_SHARE, GAP_RATE
from lsam.data.columns import read_columns
from lsam.data.conventions import Conventions
from lsam.data.dataset import Dataset
from lsam.data.encoding import fit_schema
from lsam.data.schema import Schema
from lsam.data.spool import Spool
from lsam.errors import InputError
from lsam.plugins import is_plugin, load_plugin

MECHANISMS = ("none", "mcar", "mar", "mnar", "mar-logistic", "mnar-logistic")
LOGISTIC_SLOPE = 2.0  # In log-odds of a gap, per standard deviation of its driver.
Read = Callable[[int], Float[np.ndarray, " row"]]  # A feature's numbers or level codes; NaN is a gap.
Drawn = tuple[int, np.ndarray, np.ndarray]  # A column, its observed rows, and a mask of those to hide.


def check_mechanism(name: str) -> None:
    if is_plugin(name):
        load_plugin("gap mechanism", name)
    elif name not in MECHANISMS:
        raise InputError(
            f"Unknown missingness {name!r}; choose from {', '.join(MECHANISMS)} or package.module:function."
        )


def needs_driver(mechanism: str) -> bool:
    return mechanism in ("mar", "mar-logistic")


def with_gaps(
    dataset: Dataset,
    mechanism: str,
    *,
    rate: float = GAP_RATE,
    column_share: float = COLUMN_SHARE,
    seed: int,
    only_rows: np.ndarray | None = None,
) -> tuple[Dataset, float]:
    """Empty `rate` of the observed cells in `column_share` of the features, and give the rate achieved.

    One seed chooses the same columns under every mechanism. Cells are drawn over all rows, so that
    `only_rows` spares some of them and moves none.
    """
    if mechanism == "none" or not (rate and column_share):
        return dataset, 0.0
    schema = fit_schema(dataset)
    exposed = np.zeros(len(dataset), bool)
    exposed[slice(None) if only_rows is None else only_rows] = True
    masks, n_hidden, n_observed = {}, 0, 0
    rng = np.random.default_rng(seed)
    chosen = _choose(len(schema.features), mechanism, column_share, rng)
    draw = _plugged if is_plugin(mechanism) else _built_in
    reads_all = is_plugin(mechanism) or needs_driver(mechanism)
    needed = range(len(schema.features)) if reads_all else chosen.tolist()
    n_levels = schema.n_levels[: len(schema.features)]
    with _by_column(dataset, schema, needed) as read:
        for index, rows, hidden in draw(read, n_levels, mechanism, chosen, rate, rng):
            hidden = hidden & exposed
            masks[schema.features[index]] = pa.array(hidden)  # A bit a row.
            n_hidden, n_observed = n_hidden + int(hidden.sum()), n_observed + int(exposed[rows].sum())
    features = Spool.of(_hide(batch, masks, span) for span, batch in dataset.features.batches())
    return replace(dataset, features=features), float(n_hidden / max(n_observed, 1))


@contextmanager
def _by_column(dataset: Dataset, schema: Schema, indices: Sequence[int]) -> Iterator[Read]:
    """A reader of single features, copied to disk in one pass since opening a batch reads all columns."""
    starts = {index: at * len(dataset) for at, index in enumerate(indices)}
    columns, conventions = [schema.used[index] for index in starts], Conventions(dataset.options)
    with tempfile.TemporaryFile() as file:
        for span, batch in dataset.features.batches():
            cells = [batch[column.name] for column in columns]
            found = read_columns(columns, cells, dataset.options, conventions, dataset.file_rows[span])
            for start, numbers in zip(starts.values(), found, strict=True):
                file.seek(8 * (start + span.start))
                file.write(np.ascontiguousarray(numbers, float).data)

        def read(index: int) -> np.ndarray:
            file.seek(8 * starts[index])
            return np.fromfile(file, float, len(dataset))

        yield read


def _choose(n_features: int, mechanism: str, column_share: float, rng: Generator) -> np.ndarray:
    if needs_driver(mechanism) and n_features < 2:
        raise InputError("MAR gaps need two columns or more, since one must stay observed.")
    n_chosen = min(max(round(column_share * n_features), 1), n_features - needs_driver(mechanism))
    return rng.permutation(n_features)[:n_chosen]


def _built_in(
    read: Read, n_levels: tuple[int, ...], mechanism: str, chosen: np.ndarray, rate: float, rng: Generator
) -> Iterator[Drawn]:
    """Rank each chosen column's observed rows as the mechanism says, and hide the first `rate` of them."""
    for column in chosen.tolist():
        values = read(column)
        rows, hidden = np.flatnonzero(~np.isnan(values)), np.zeros(len(values), bool)
        rng.shuffle(rows)  # Ties fall at random, so the rate is met in a column of zeros too.
        if mechanism != "mcar":
            driver = _driver(read, len(n_levels), column, chosen) if needs_driver(mechanism) else column
            values = (values if driver == column else read(driver))[rows]
            if n_levels[driver]:  # The lowest go first: small numbers, or a random choice of levels.
                observed = ~np.isnan(values)
                values[observed] = rng.permutation(n_levels[driver])[values[observed].astype(int)]
            if mechanism.endswith("-logistic"):  # The cut that meets the rate is then the model's intercept.
                values = LOGISTIC_SLOPE * _normal_scores(values) + rng.logistic(size=len(rows))
            rows = rows[np.argsort(values, kind="stable")]
        hidden[rows[: round(rate * len(rows))]] = True
        yield column, rows, hidden


def _plugged(
    read: Read, n_levels: tuple[int, ...], path: str, chosen: np.ndarray, rate: float, rng: Generator
) -> Iterator[Drawn]:
    values = np.column_stack([read(index) for index in range(len(n_levels))])
    observed = ~np.isnan(values)
    hidden = np.asarray(load_plugin("gap mechanism", path)(values, chosen.copy(), rate, rng))
    if hidden.shape != values.shape or hidden.dtype != bool:
        raise InputError(
            f"{path} must return booleans of shape {values.shape}, not {hidden.dtype} {hidden.shape}."
        )
    for column in np.union1d(chosen, np.flatnonzero(hidden.any(axis=0))).tolist():
        yield column, np.flatnonzero(observed[:, column]), hidden[:, column] & observed[:, column]


def _normal_scores(values: np.ndarray) -> np.ndarray:
    """Normal quantiles of the ranks, so that outliers cannot flatten the rest. A gap scores 0."""
    from scipy.special import ndtri
    from scipy.stats import rankdata

    ranks = rankdata(values, nan_policy="omit")
    return np.nan_to_num(ndtri(ranks / (1 + np.count_nonzero(~np.isnan(values)))))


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
