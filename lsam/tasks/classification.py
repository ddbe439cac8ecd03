"""Class probabilities: outputs are logits, as departures from the classes' rates."""

from typing import Any, Self

import numpy as np

from lsam.table import Table
from lsam.tasks.task import Outputs, Scorer, Task, weighted_means

TINY = 1e-15
NOT_A_CLASS = -1e4  # The base logit of the outputs that only round a shape up.


def softmax(logits: np.ndarray) -> np.ndarray:
    odds = np.exp(logits - logits.max(axis=-1, keepdims=True))
    return odds / odds.sum(axis=-1, keepdims=True)


class Classification(Task):
    has_classes, loss_name = True, "log-loss"

    @classmethod
    def fit(cls, table: Table) -> Self:
        weights = table.row_weights / table.row_weights.mean(dtype=float)
        counts = np.bincount(table.y, weights, table.n_classes) + 0.1
        return cls(np.log(counts / counts.sum()))

    def loss_constants(self, n_outputs: int) -> np.ndarray:
        return np.append(self.base, [NOT_A_CLASS] * (n_outputs - len(self.base)))

    def predictions(self, outputs: Outputs) -> np.ndarray:
        return softmax(self.base + outputs)

    def outputs(self, predictions: np.ndarray) -> Outputs:
        return np.log(np.maximum(predictions, 1e-30)) - self.base

    @staticmethod
    def training_losses(outputs: Any, targets: Any, constants: Any, one_vs_rest: bool) -> Any:
        from jax import nn
        from jax import numpy as jnp

        log_p = nn.log_softmax(outputs + constants)
        others = jnp.log(1 + 1e-7 - jnp.exp(log_p)) if one_vs_rest else 0
        return -jnp.where(targets[:, None] == jnp.arange(len(constants)), log_p, others).sum(axis=-1)

    def output_gradients(self, outputs: Outputs, labels: np.ndarray) -> Outputs:
        return self.predictions(outputs) - (labels[:, None] == np.arange(len(self.base)))

    @staticmethod
    def against_labels(predictions: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return predictions[..., np.arange(len(labels)), labels]

    @staticmethod
    def losses_of(against_labels: np.ndarray) -> np.ndarray:
        return -np.log(np.maximum(against_labels, TINY))

    @classmethod
    def scorer(cls, predictions: np.ndarray, labels: np.ndarray) -> Scorer:
        """The Brier score is the positive class's with two classes, and the sum with more."""
        right = cls.against_labels(predictions, labels)
        brier = ((predictions**2).sum(axis=1) - 2 * right + 1) / (2 if predictions.shape[1] == 2 else 1)
        per_row = np.stack([cls.losses_of(right), predictions.argmax(axis=1) == labels, brier])
        names = ("nll", "accuracy", "brier")
        return lambda weights: dict(zip(names, weighted_means(per_row, weights), strict=True))
