"""How new rows differ from training's: in each column's rate of gaps, and in the size of its values."""

from dataclasses import dataclass

import numpy as np

from lsam.data.schema import LINEAR_RANGE, Schema
from lsam.table import Table

MIN_SHIFT, STANDARD_ERRORS = 0.05, 3.5  # A rate has moved if by this much, and by this many errors.
OUTER_SHARE = 0.32  # Of training's values other than the median, at most this share lies beyond one scale.
NARROW_SPREAD, NARROW_ROWS = 0.15, 30  # A standard deviation in scales, and the rows that it takes to tell.


@dataclass(frozen=True)
class MissingShift:
    column: str
    in_training: float
    now: float


def moved_rates(schema: Schema, now: np.ndarray, n_rows: float) -> list[MissingShift]:
    """The features whose share of gaps, `now` in `n_rows` independent rows, has moved; the most first."""
    then = np.array([column.missing_rate for column in schema.used])
    pooled, change = (then + now) / 2, np.abs(now - then)
    errors = np.sqrt(pooled * (1 - pooled) * (1 / n_rows + 1 / (schema.n_rows or np.inf)))
    moved = change >= np.maximum(MIN_SHIFT, STANDARD_ERRORS * errors)
    order = np.argsort(-change, kind="stable")
    return [MissingShift(schema.features[at], float(then[at]), float(now[at])) for at in order if moved[at]]


class Drift:
    """Totals over new rows, which arrive a batch at a time."""

    def __init__(self, schema: Schema) -> None:
        self.schema, self.n_rows, self.unavailable = schema, 0, set[int]()
        self._totals = np.zeros((5, len(schema.features)))

    def add(self, table: Table) -> None:
        columns = np.s_[:, : len(self.schema.used)]
        values = table.values[columns].astype(float)  # 0 in a gap, and at training's median.
        counts = [
            np.count_nonzero(cells, axis=0)
            for cells in (table.observed[columns], values, abs(values) > LINEAR_RANGE)
        ]
        self._totals += [*counts, values.sum(axis=0), (values**2).sum(axis=0)]
        self.n_rows += len(table)
        self.unavailable.update(table.unavailable)

    def moved_rates(self) -> list[MissingShift]:
        return moved_rates(self.schema, 1 - self._totals[0] / self.n_rows, self.n_rows) if self.n_rows else []

    def far_columns(self) -> list[str]:
        """Numbers that mostly lie far outside training's range, or all in a sliver of it."""
        n_observed, n_off_centre, n_far, total, squares = self._totals
        allowed = OUTER_SHARE * n_off_centre + STANDARD_ERRORS * np.sqrt(
            OUTER_SHARE * (1 - OUTER_SHARE) * n_off_centre
        )
        spread = np.sqrt(np.abs(squares * n_observed - total**2)) / np.maximum(n_observed, 1)
        # A constant column is no change of units, and nor is one that is mostly its median.
        is_narrow = (n_off_centre >= np.maximum(NARROW_ROWS, n_observed / 2)) & (spread > 1e-6)
        is_far = (n_far > allowed) | (is_narrow & (spread < NARROW_SPREAD))
        return [
            column.name
            for column, far in zip(self.schema.used, is_far, strict=True)
            if far and column.kind == "number"
        ]
