"""Scores of predictions: class probabilities as row x class, or outcomes as one number a row."""

import numpy as np
from jaxtyping import Float

TINY = 1e-15


def log_softmax(logits: np.ndarray) -> np.ndarray:
    shifted = logits - logits.max(axis=-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))


def row_losses(predictions: np.ndarray, labels: np.ndarray) -> Float[np.ndarray, " row"]:
    """Log-loss, or squared error."""
    if predictions.ndim == 1:
        return (predictions - labels) ** 2
    return -np.log(np.maximum(predictions[np.arange(len(labels)), labels], TINY))


def mean_loss(predictions: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None) -> float:
    return float(np.average(row_losses(predictions, labels), weights=weights))


def scores(
    predictions: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None
) -> dict[str, float]:
    """Every score that needs no ranking. Brier is the positive class's with two, the sum with more."""

    def mean(per_row: np.ndarray) -> float:
        return float(np.average(per_row, weights=weights))

    loss = mean_loss(predictions, labels, weights)
    if predictions.ndim == 1:
        variance = mean((labels - mean(labels)) ** 2)
        r2 = 1 - loss / variance if variance else np.nan
        return {"rmse": loss**0.5, "mae": mean(np.abs(predictions - labels)), "r2": r2}
    n_classes = predictions.shape[1]
    squares = (predictions**2).sum(axis=1) - 2 * predictions[np.arange(len(labels)), labels] + 1
    return {
        "nll": loss,
        "accuracy": mean(predictions.argmax(axis=1) == labels),
        "brier": mean(squares) / (2 if n_classes == 2 else 1),
    }
