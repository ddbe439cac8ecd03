"""Every metric by its name, those that rank rows included."""

from collections.abc import Callable
from typing import Literal

import numpy as np

from lsam.table import Table
from lsam.tasks.task import Task

MetricName = Literal["nll", "auroc", "auprc", "accuracy", "brier", "rmse", "mae"]
MORE_IS_BETTER, FOR_NUMBERS = ("auroc", "auprc", "accuracy"), ("rmse", "mae")


def study_scorer(
    task: Task, predictions: np.ndarray, labels: np.ndarray
) -> Callable[[np.ndarray], dict[str, float]]:
    """`full_scorer`, which of two classes ranks the rarer among these rows, whatever their weights."""
    is_binary = task.has_classes and predictions.shape[1] == 2
    return full_scorer(task, predictions, labels, int(labels.mean() <= 0.5) if is_binary else None)


def as_loss(metric: str, task: Task, predictions: np.ndarray, rows: Table) -> Callable[[np.ndarray], float]:
    """A metric as a function of the rows' weights: 1 less it, if more is better. An undefined area is 1/2."""
    score = study_scorer(task, predictions, rows.y)
    if metric in MORE_IS_BETTER:
        return lambda weights: 1 - float(np.nan_to_num(score(weights)[metric], nan=0.5))
    return lambda weights: score(weights)[metric]


def full_scorer(
    task: Task, predictions: np.ndarray, labels: np.ndarray, positive: int | None
) -> Callable[[np.ndarray], dict[str, float]]:
    """Every score as a function of the row weights. With no positive class, AUROC and AUPRC are averaged."""
    plain = task.scorer(predictions, labels)
    if not task.has_classes:
        return plain
    codes = np.unique(labels).tolist() if positive is None else [positive]
    rankings = [_ranking(predictions[:, code], np.flatnonzero(labels == code)) for code in codes]

    def score(sample_weight: np.ndarray) -> dict[str, float]:
        areas = [area for ranking in rankings if (area := _areas(*ranking, sample_weight))]
        auroc, auprc = np.mean(areas or [(np.nan, np.nan)], axis=0).tolist()
        return plain(sample_weight) | {"auroc": auroc, "auprc": auprc}

    return score


def _ranking(probabilities: np.ndarray, positives: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rank rows from the likeliest down. Rows between two positives share a rank, which alters no area."""
    cuts = np.unique(-probabilities[positives])
    ranks = cuts.searchsorted(-probabilities, "left") + cuts.searchsorted(-probabilities, "right")
    return ranks, positives, ranks[positives]


def _areas(
    ranks: np.ndarray, positives: np.ndarray, their_ranks: np.ndarray, sample_weight: np.ndarray
) -> tuple[float, float] | None:
    """scikit-learn's AUROC and average precision. Its functions would sort again for every resample."""
    totals = np.bincount(ranks, sample_weight)
    hits = np.bincount(their_ranks, sample_weight[positives], len(totals))
    misses = totals - hits
    found, false = hits.cumsum(), misses.cumsum()
    if not (found[-1] and false[-1]):
        return None
    precision = found / np.maximum(found + false, np.finfo(float).tiny)
    return (misses * (found - hits / 2)).sum() / found[-1] / false[-1], (hits * precision).sum() / found[-1]
