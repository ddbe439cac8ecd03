"""How good a fitted model is on labelled rows that it has not seen."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from lsam.estimator.drift import MissingShift, moved_rates
from lsam.estimator.labelled import encode_labelled, positive_class, predictor_of
from lsam.estimator.predictor import Predictor
from lsam.estimator.uncertainty import Estimate, bootstrap, effective_size, group_codes, mean_estimate
from lsam.files.names import listing
from lsam.table import Table
from lsam.tasks import Task

logger = logging.getLogger(__name__)

MAX_BINS, ROWS_PER_BIN = 10, 30
FEW_GROUPS = 20


@dataclass(frozen=True)
class CalibrationBin:
    n_rows: int
    predicted: float
    observed: Estimate


@dataclass(frozen=True)
class MissingBand:
    """The rows in which the share of missing cells lies between two bounds."""

    least: float
    most: float
    n_rows: int
    scores: dict[str, float]


@dataclass(frozen=True, kw_only=True)
class Evaluation:
    """A figure that the rows cannot define, such as the AUROC of one class, is NaN."""

    n_rows: int
    n_groups: int
    positive: Any  # The class whose probability is ranked and calibrated, if there is one.
    scores: dict[str, Estimate]
    baseline: dict[str, float]  # The scores of training's base rate or mean outcome, given to every row.
    overall: CalibrationBin
    calibration: list[CalibrationBin]
    by_missing: list[MissingBand]
    shifts: list[MissingShift]


def evaluate(
    model: Any, X: Any, y: Any, *, groups: Any = None, sample_weight: Any = None, positive: Any = None
) -> Evaluation:
    """Score a fitted estimator, with 95% intervals from resampling whole groups."""
    predictor = predictor_of(model)
    return evaluate_table(predictor, encode_labelled(predictor.schema, X, y, groups, sample_weight), positive)


def evaluate_table(predictor: Predictor, table: Table, positive: Any = None) -> Evaluation:
    code, classes = positive_class(predictor, positive), predictor.schema.classes.tolist()
    task = predictor.ensemble.task
    n_groups = int(group_codes(table).max() + 1)
    if classes and (table.y == table.y[0]).all():
        logger.warning(f"Every row is of class {classes[table.y[0]]!r}, so AUROC and AUPRC are undefined.")
    if n_groups < FEW_GROUPS:
        logger.warning(f"Intervals from so few independent rows or groups ({n_groups}) are too narrow.")

    predictions = predictor.ensemble.predict(table)
    score = _scorer(task, predictions, table.y, code)
    estimates = bootstrap(lambda sample_weight: np.array([*score(sample_weight).values()]), table)
    uninformed = task.predictions(np.zeros((len(table), len(task.base))))
    baseline = _scorer(task, uninformed, table.y, code)(table.row_weights)
    overall, *calibration = _calibration(task, predictions, table.without_features(), code)
    return Evaluation(
        n_rows=len(table),
        n_groups=n_groups,
        positive=None if code is None else classes[code],
        scores=dict(zip(baseline, estimates, strict=True)),
        baseline=baseline,
        overall=overall,
        calibration=calibration,
        by_missing=_by_missing(task, predictions, table, code),
        shifts=_shifts(predictor, table),
    )


def _scorer(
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


def _calibration(
    task: Task, predictions: np.ndarray, table: Table, positive: int | None
) -> list[CalibrationBin]:
    """Calibration of all rows, then of each bin. With no positive class, each row's likeliest is used."""
    predicted, observed, mass = predictions, table.y, table.row_weights.astype(float)
    if task.has_classes:
        codes = predictions.argmax(axis=1) if positive is None else np.full(len(table), positive)
        predicted, observed = predictions[np.arange(len(table)), codes], table.y == codes
        # Deciles of a rare outcome would give nine bins with hardly an event, and one with all of them.
        mass *= np.sqrt(predicted * (1 - predicted) + 1e-4)
    n_bins = np.clip(len(table) // ROWS_PER_BIN, 1, MAX_BINS)
    edges = np.quantile(predicted, np.arange(1, n_bins) / n_bins, weights=mass, method="inverted_cdf")
    return [
        CalibrationBin(
            len(rows),
            float(np.average(predicted[rows], weights=table.row_weights[rows])),
            mean_estimate(observed[rows], table.take(rows)),
        )
        for rows in (np.arange(len(table)), *_bins(predicted, edges))
    ]


def _by_missing(task: Task, predictions: np.ndarray, table: Table, positive: int | None) -> list[MissingBand]:
    shares = table.missing_shares(1)
    return [
        MissingBand(
            float(shares[rows].min()),
            float(shares[rows].max()),
            len(rows),
            _scorer(task, predictions[rows], table.y[rows], positive)(table.row_weights[rows]),
        )
        for rows in _bins(shares, np.quantile(shares, [0.25, 0.5, 0.75], method="lower"))
    ]


def _bins(values: np.ndarray, edges: np.ndarray) -> list[np.ndarray]:
    """The rows in each bin that has any. Equal values share a bin."""
    bins = np.searchsorted(edges, values)
    return [np.flatnonzero(bins == index) for index in np.unique(bins)]


def _shifts(predictor: Predictor, table: Table) -> list[MissingShift]:
    moved = moved_rates(
        predictor.schema, table.missing_shares(0)[: len(predictor.schema.used)], effective_size(table)
    )
    shifts = predictor.harmful(moved, table.unavailable)
    if shifts:
        logger.warning(f"The missing rate has moved since training in {listing([s.column for s in shifts])}.")
    return shifts
