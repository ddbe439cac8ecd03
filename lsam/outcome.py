"""What a model's raw outputs mean: departures from the base rate, or from the mean outcome."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Float

from lsam.metrics import log_softmax, mean_loss
from lsam.table import Table

Outputs = Float[np.ndarray, "*batch row output"]
SHARPNESS_PRIOR = 1.0  # In rows: the pull towards leaving outputs as they are.


@dataclass(frozen=True, eq=False)
class Outcome:
    """An output of zero predicts the base rate, so shrinking outputs is always safe."""

    base: Float[np.ndarray, " output"]  # The log of each class's rate, or the mean outcome.
    spread: float = 1.0  # The outcome's standard deviation.

    @classmethod
    def fit(cls, table: Table) -> Self:
        weights = table.row_weights / table.row_weights.mean(dtype=float)
        if table.n_classes:
            counts = np.bincount(table.y, weights, table.n_classes) + 0.1
            return cls(np.log(counts / counts.sum()))
        mean = np.average(table.y, weights=weights)
        return cls(
            np.array([mean]), float(np.sqrt(np.average((table.y - mean) ** 2, weights=weights))) or 1.0
        )

    @property
    def is_regression(self) -> bool:
        return len(self.base) == 1

    def targets(self, labels: np.ndarray) -> np.ndarray:
        """Class codes, or standardised outcomes."""
        return (labels - self.base[0]) / self.spread if self.is_regression else labels

    def predictions(self, outputs: Outputs) -> np.ndarray:
        if self.is_regression:
            return self.base[0] + self.spread * outputs[..., 0].astype(float)
        return np.exp(log_softmax(self.base + outputs))

    def outputs(self, predictions: np.ndarray) -> Outputs:
        if self.is_regression:
            return self.targets(predictions)[..., None]
        return np.log(np.maximum(predictions, 1e-30)) - self.base

    def loss(self, outputs: Outputs, labels: np.ndarray, weights: np.ndarray | None) -> float:
        """Log-loss, or squared error as a share of the variance."""
        return mean_loss(self.predictions(outputs), labels, weights) / self.spread**2

    def sharpness(self, outputs: Outputs, labels: np.ndarray, weights: np.ndarray | None) -> float:
        """The factor on outputs (an inverse temperature) under which their loss is least."""
        from scipy.optimize import minimize_scalar

        def objective(factor: float) -> float:
            prior = SHARPNESS_PRIOR * max(factor - 1, 0) ** 2 / len(labels)
            return self.loss(factor * outputs, labels, weights) + prior

        return float(minimize_scalar(objective, bounds=(0.02, 3), options={"xatol": 0.005}).x)

    def judge(
        self, outputs: Outputs, labels: np.ndarray, weights: np.ndarray | None, calibrated: bool
    ) -> float:
        """The loss that stops and ranks models. Overconfidence is no fault in one that will be calibrated."""
        factor = self.sharpness(outputs, labels, weights) if calibrated else 1.0
        return self.loss(factor * outputs, labels, weights)
