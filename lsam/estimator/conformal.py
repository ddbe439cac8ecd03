"""Sets and quantiles whose coverage holds for a row's own gaps (after Zaffran et al., 2023).

Validation rows are predicted as they are and with extra cells hidden. Their scores are sorted into bands by
how many features, and how much of their importance, each row lacks, and only quantiles of the scores are
kept. Each class has bands of its own, so that a rare class is covered as often as a common one.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from jaxtyping import Float, Int

from lsam.errors import InputError
from lsam.estimator.value_model import N_BINS, ONE_HOT, ValueModel
from lsam.table import Table
from lsam.tasks import Task
from lsam.tasks.regression import Regression

LEVELS = np.linspace(0, 1, 401)
MAX_BANDS, ROWS_PER_BAND = 8, 150
MIN_CLASS_ROWS, SHARED = 20, -1  # Classes with fewer validation rows have bands in common.
SCALE_FEATURES, SCALE_FOLDS = 12, 5
VALUE_RIDGE, GAP_RIDGE = 150.0, 3.0  # In rows.


@dataclass(frozen=True, eq=False)
class Conformal:
    """A class's score is its probability.

    A number's is its residual, over the size that was to be expected.
    """

    centres: Float[np.ndarray, "band 2"]  # The mean share of features, and of importance, that its rows lack.
    quantiles: Float[np.ndarray, "band level"]  # Of the scores.
    owners: Int[np.ndarray, " band"]  # The class whose rows it holds, or `SHARED`.
    # For a number: the log of a residual's size is linear in the row's gaps, values and prediction.
    coefficients: np.ndarray
    knots: np.ndarray  # Of the prediction.
    offset: Float[np.ndarray, " 0_or_1"]  # If there is one, residuals are those of log(outcome + offset).

    @classmethod
    def fit(cls, task: Task, values: ValueModel, rows: Table, predictions: np.ndarray) -> Self:
        """`rows` holds validation rows several times, under different gaps. The copies are groups."""
        model = cls(*[np.empty(0)] * 6)
        owners = np.full(len(rows), SHARED)
        if task.has_classes:
            scores = task.against_labels(predictions, rows.y)
            firsts = np.unique(np.asarray(rows.groups), return_index=True)[1]
            owners = np.where(np.bincount(rows.y[firsts])[rows.y] >= MIN_CLASS_ROWS, rows.y, SHARED)
        else:
            if isinstance(task, Regression) and task.growth:
                model = replace(model, offset=np.array([0.0 if rows.y.min() > 0 else task.base[0] / 10]))
            model = replace(model, knots=np.unique(np.quantile(predictions, [0, 0.1, 0.35, 0.65, 0.9, 1])))
            residuals = model._warped(rows.y) - model._warped(predictions)
            design, ridge = model._design(values, rows, predictions)
            # A row's score uses a scale that was fitted without it, as a new row's does.
            folds, scores = np.asarray(rows.groups) % SCALE_FOLDS, np.empty(len(rows))
            for held in (folds == fold for fold in np.unique(folds)):
                others = ~held if not held.all() else held
                scores[held] = residuals[held] / np.exp(
                    design[held] @ _fit_scale(design[others], residuals[others], ridge)
                )
            model = replace(model, coefficients=_fit_scale(design, residuals, ridge))
        places = _places(values, rows)
        by_owner = (np.flatnonzero(owners == owner) for owner in np.unique(owners))
        bands = [own[band] for own in by_owner for band in _bands(places[own])]
        return replace(
            model,
            centres=np.array([places[band].mean(axis=0) for band in bands]),
            quantiles=np.array([_quantiles(scores[band], rows.row_weights[band]) for band in bands]),
            owners=np.array([owners[band[0]] for band in bands]),
        )

    def thresholds(self, values: ValueModel, table: Table, n_classes: int, coverage: float) -> np.ndarray:
        """Row x class: the least probability with which the class is in the row's set."""
        places, level = _places(values, table), np.array([1 - check_share("coverage", coverage)])
        return np.hstack([self._scores(places, level, code) for code in range(n_classes)])

    def outcomes(
        self, values: ValueModel, table: Table, predictions: np.ndarray, levels: np.ndarray
    ) -> np.ndarray:
        """Row x level: the outcome's quantiles."""
        scales = np.exp(self._design(values, table, predictions)[0] @ self.coefficients)
        warped = self._warped(predictions)[:, None] + scales[:, None] * self._scores(
            _places(values, table), levels
        )
        return np.exp(warped) - self.offset[0] if len(self.offset) else warped

    def _scores(
        self, places: np.ndarray, levels: np.ndarray, code: int = SHARED
    ) -> Float[np.ndarray, "row level"]:
        """The scores' quantiles, from those of a class's bands that are nearest to each row."""
        bands = self.owners == (code if code in self.owners else SHARED)
        if not bands.any():  # The class had no validation row, and no other was rare.
            bands = ~bands
        weights = (((places[:, None] - self.centres[bands]) ** 2).sum(axis=2) + 1e-4) ** -2.0
        by_band = np.array([np.interp(levels, LEVELS, band) for band in self.quantiles[bands]])
        return weights / weights.sum(axis=1, keepdims=True) @ by_band

    def _warped(self, outcomes: np.ndarray) -> np.ndarray:
        if not len(self.offset):
            return outcomes
        shifted = np.maximum(outcomes + self.offset[0], 1e-300)
        return np.log(shifted)

    def _design(
        self, values: ValueModel, table: Table, predictions: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """What a residual's size may depend on, and the ridge on each column."""
        chosen = np.argsort(-values.importances[values.features], kind="stable")[:SCALE_FEATURES]
        missing = ~table.observed @ values.importances
        blocks = [
            (1e-6, np.ones((len(table), 1))),
            (GAP_RIDGE / 10, np.stack([missing, np.sqrt(missing)], axis=1)),
            (GAP_RIDGE, ~table.observed[:, values.features[chosen]]),
            (
                GAP_RIDGE,
                np.transpose([np.interp(predictions, self.knots, one) for one in np.eye(len(self.knots))]),
            ),
            (VALUE_RIDGE, ONE_HOT[values.bins(table)[:, chosen]].reshape(len(table), len(chosen) * N_BINS)),
        ]
        return np.hstack([block for _, block in blocks]), np.hstack(
            [[ridge] * block.shape[1] for ridge, block in blocks]
        )


def check_share(name: str, share: float) -> float:
    if not (isinstance(share, int | float | np.floating) and 0 < share < 1):
        raise InputError(f"`{name}` must be above 0 and below 1, not {share!r}.")
    return float(share)


def _places(values: ValueModel, table: Table) -> Float[np.ndarray, "row 2"]:
    return np.stack([1 - table.observed.mean(axis=1), ~table.observed @ values.importances], axis=1)


def _bands(places: Float[np.ndarray, "row 2"]) -> Iterator[np.ndarray]:
    """The rows of each band."""
    # Rows that lack a few important features differ from those that lack as much by lacking nearly all.
    is_sparse = places[:, 0] > np.median(places[:, 0])
    for half in filter(len, (np.flatnonzero(~is_sparse), np.flatnonzero(is_sparse))):
        n_bands = np.clip(len(half) // ROWS_PER_BAND, 1, MAX_BANDS)
        edges = np.quantile(places[half, 1], np.arange(1, n_bands) / n_bands, method="lower")
        codes = np.minimum(edges, places[half, 1].max() - 1e-9).searchsorted(places[half, 1])
        yield from (half[codes == code] for code in np.unique(codes))


def _fit_scale(design: np.ndarray, residuals: np.ndarray, ridge: np.ndarray) -> np.ndarray:
    """A gamma regression of the residuals' sizes, with a log link, by Fisher scoring."""
    sizes = np.abs(residuals) + 1e-3 * np.abs(residuals).mean() + 1e-300
    inverse, coefficients = np.linalg.inv(design.T @ design + np.diag(ridge)), np.zeros(len(ridge))
    coefficients[0] = np.log(sizes.mean())
    for _ in range(15):
        excess = np.minimum(sizes / np.exp(design @ coefficients) - 1, 6)
        coefficients += inverse @ (design.T @ excess - ridge * coefficients)
    return coefficients


def _quantiles(scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The kth of n scores stands at k / (n + 1), which is what makes the coverage hold for a new row."""
    order = np.argsort(scores)
    return np.interp(
        LEVELS,
        weights[order].cumsum(dtype=float) / (weights.sum(dtype=float) + weights.mean()),
        scores[order],
    )
