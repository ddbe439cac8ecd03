"""A numeric outcome: the one output is its standardised value."""

from typing import Any, Self

import numpy as np

from lsam.table import Table
from lsam.tasks.task import Outputs, Scorer, Task, weighted_means


class Regression(Task):
    has_classes, loss_name = False, "squared error"

    @classmethod
    def fit(cls, table: Table) -> Self:
        weights = table.row_weights / table.row_weights.mean(dtype=float)
        mean = np.average(table.y, weights=weights)
        return cls(np.array([mean]), float(np.average((table.y - mean) ** 2, weights=weights) ** 0.5) or 1.0)

    def targets(self, labels: np.ndarray) -> np.ndarray:
        return (labels - self.base[0]) / self.spread

    def predictions(self, outputs: Outputs) -> np.ndarray:
        return self.base[0] + self.spread * outputs[..., 0].astype(float)

    def outputs(self, predictions: np.ndarray) -> Outputs:
        return self.targets(predictions)[..., None]

    @staticmethod
    def training_losses(outputs: Any, targets: Any, base: Any, one_vs_rest: bool) -> Any:
        return (outputs[:, 0] - targets) ** 2

    def output_gradients(self, outputs: Outputs, labels: np.ndarray) -> Outputs:
        return 2 * (outputs - self.outputs(labels))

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

    @staticmethod
    def gain(predictions: np.ndarray) -> float:
        return float(predictions.var())
