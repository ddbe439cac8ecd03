"""A numeric outcome: the one output is its standardised value, or for a skewed one its logarithm."""

from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any, Self

import numpy as np

from lsam.table import Table
from lsam.tasks.task import Outputs, Scorer, Task, weighted_means

LEAST_SKEW, LEAST_GROWTH = 1.0, 0.6  # For a log link; the second is the deviation over the mean.
POWER = 1.7  # The variance grows with this power of the mean: nearly as a gamma's, but zeros are allowed.
MAX_LOG = 20.0


@dataclass(frozen=True, eq=False)
class Regression(Task):
    """With a log link the loss is Tweedie's deviance, which like the squared error is least at the mean."""

    has_classes, loss_name = False, "squared error"

    is_positive: bool = False  # Whether no outcome in training was negative.
    growth: float = 0.0  # If not 0, the prediction is the mean outcome times exp(growth * output).

    @classmethod
    def fit(cls, table: Table) -> Self:
        weights = table.row_weights / table.row_weights.mean(dtype=float)
        mean = np.average(table.y, weights=weights)
        return cls(np.array([mean]), float(np.average((table.y - mean) ** 2, weights=weights) ** 0.5) or 1.0)

    def for_networks(self, table: Table, may_log: bool) -> Self:
        if table.y.min() < 0:
            return self
        mean, skew = self.base[0], np.average(self.targets(table.y) ** 3, weights=table.row_weights)
        if not may_log or skew < LEAST_SKEW or self.spread < LEAST_GROWTH * mean:
            return replace(self, is_positive=True)
        spread = float(min(self.spread, mean))
        return replace(self, is_positive=True, spread=spread, growth=float(spread / mean))

    def loss_constants(self, n_outputs: int) -> np.ndarray:
        return np.array([self.growth])

    def bounded(self, predictions: np.ndarray) -> np.ndarray:
        return np.maximum(predictions, 0) if self.is_positive else predictions

    def targets(self, labels: np.ndarray) -> np.ndarray:
        return (labels - self.base[0]) / self.spread

    def predictions(self, outputs: Outputs) -> np.ndarray:
        output = outputs[..., 0].astype(float)
        if self.growth:
            return self.base[0] * np.exp(np.clip(self.growth * output, -MAX_LOG, MAX_LOG))
        return self.base[0] + self.spread * output

    def outputs(self, predictions: np.ndarray) -> Outputs:
        if self.growth:
            ratios = np.maximum(predictions / self.base[0], 1e-30)
            return np.log(ratios)[..., None] / self.growth
        return self.targets(predictions)[..., None]

    @staticmethod
    def training_losses(outputs: Any, targets: Any, constants: Any, one_vs_rest: bool) -> Any:
        from jax import numpy as jnp

        output, growth = outputs[:, 0], jnp.maximum(constants[0], LEAST_GROWTH)
        deviances = _deviances(jnp, 1 + growth * targets, growth * output) / growth**2
        return jnp.where(constants[0] > 0, deviances, (output - targets) ** 2)

    def loss(self, outputs: Outputs, rows: Table) -> float:
        if not self.growth:
            return super().loss(outputs, rows)
        deviances = _deviances(np, rows.y / self.base[0], self.growth * outputs[:, 0].astype(float))
        return float(np.average(deviances, weights=rows.weights)) / self.growth**2

    def output_gradients(self, outputs: Outputs, labels: np.ndarray) -> Outputs:
        predictions = self.predictions(outputs)
        weights = (predictions / self.base[0]) ** (1 - POWER) if self.growth else 1
        return (2 * weights * (predictions - labels) / self.spread)[:, None]

    @staticmethod
    def against_labels(predictions: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return predictions - labels

    @staticmethod
    def losses_of(against_labels: np.ndarray) -> np.ndarray:
        return against_labels**2

    @classmethod
    def scorer(cls, predictions: np.ndarray, labels: np.ndarray) -> Scorer:
        errors = predictions - labels
        centred = labels - labels[0]  # Or the variance would be lost beside a large mean.
        per_row = np.stack([errors**2, np.abs(errors), centred, centred**2])

        def score(weights: np.ndarray | None) -> dict[str, float]:
            loss, error, mean, square = weighted_means(per_row, weights)
            r2 = 1 - loss / (square - mean**2) if square - mean**2 > 1e-12 * square else np.nan
            return {"rmse": loss**0.5, "mae": error, "r2": r2}

        return score


def _deviances(xp: ModuleType, outcomes: Any, logs: Any) -> Any:
    """Tweedie's, of predictions that are given by their logs. Both are in units of the mean outcome."""
    outcomes, logs, rising, falling = (
        xp.maximum(outcomes, 0),
        xp.clip(logs, -MAX_LOG, MAX_LOG),
        2 - POWER,
        POWER - 1,
    )
    terms = xp.exp(rising * logs) / rising + outcomes * xp.exp(-falling * logs) / falling
    return 2 * (terms - outcomes**rising / (rising * falling))
