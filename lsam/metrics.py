"""Scores of predictions: class probabilities as row x class, or outcomes as one number a row."""

from collections.abc import Callable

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
    return scorer(predictions, labels)(weights)


def scorer(predictions: np.ndarray, labels: np.ndarray) -> Callable[[np.ndarray | None], dict[str, float]]:
    """`scores` as a function of the row weights, for a bootstrap."""
    losses = row_losses(predictions, labels)
    if predictions.ndim == 1:
        centred = labels - labels[0]  # Or the variance would be lost beside a large mean.
        per_row = np.stack([losses, np.abs(predictions - labels), centred, centred**2])
    else:
        squares = (predictions**2).sum(axis=1) - 2 * predictions[np.arange(len(labels)), labels] + 1
        halved = 2 if predictions.shape[1] == 2 else 1
        per_row = np.stack([losses, predictions.argmax(axis=1) == labels, squares / halved])

    def score(weights: np.ndarray | None) -> dict[str, float]:
        means = per_row.mean(axis=1) if weights is None else per_row @ weights / weights.sum(dtype=float)
        if predictions.ndim > 1:
            return dict(zip(("nll", "accuracy", "brier"), means.tolist(), strict=True))
        loss, error, mean, square = means.tolist()
        variance = square - mean**2
        return {
            "rmse": loss**0.5,
            "mae": error,
            "r2": 1 - loss / variance if variance > 1e-12 * square else np.nan,
        }

    return score
