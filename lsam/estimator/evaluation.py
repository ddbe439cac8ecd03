"""How good a fitted model is on labelled rows that it has not seen."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lsam.errors import InputError
from lsam.estimator.acquisition import Costs, Panels, Purchase, Step, acquisition_curve, list_purchases
from lsam.estimator.decisions import Decision, calibration_line, decisions
from lsam.estimator.drift import MissingShift, moved_rates
from lsam.estimator.labelled import encode_labelled, positive_class, predictor_of
from lsam.estimator.notebook import ShownAsTables
from lsam.estimator.predictor import Predictor
from lsam.estimator.subgroups import find_subgroups
from lsam.estimator.uncertainty import Estimate, bootstrap, effective_size, group_codes, mean_estimate
from lsam.files.frames import Frame, as_arrow
from lsam.files.names import find_column, listing
from lsam.table import Table
from lsam.tasks import Task
from lsam.tasks.metrics import full_scorer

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


@dataclass(frozen=True)
class Subgroup:
    name: str
    calibration: CalibrationBin
    scores: dict[str, Estimate]


@dataclass(frozen=True, kw_only=True)
class Evaluation(ShownAsTables):
    """A figure that the rows cannot define, such as the AUROC of one class, is NaN."""

    n_rows: int
    n_groups: int
    positive: Any  # The class whose probability is ranked and calibrated, if there is one.
    scores: dict[str, Estimate]
    baseline: dict[str, float]  # The scores of training's base rate or mean outcome, given to every row.
    overall: CalibrationBin
    calibration: list[CalibrationBin]
    calibration_slope: Estimate  # 1 is right; below it, predictions are too extreme.
    calibration_intercept: Estimate  # 0 is right; above it, they are too low.
    decisions: list[Decision]  # If there is a positive class.
    acquisition: list[Step]
    subgroups: list[Subgroup]
    by_missing: list[MissingBand]
    shifts: list[MissingShift]


def evaluate(
    model: Any,
    X: Any,
    y: Any,
    *,
    groups: Any = None,
    sample_weight: Any = None,
    positive: Any = None,
    by: Any = None,
    costs: Costs | None = None,
    panels: Panels | None = None,
) -> Evaluation:
    """Score a fitted estimator, with 95% intervals from resampling whole groups.

    `by` names a column of X, or holds a value for each row, by which to score subgroups. `costs` and `panels`
    are those of `measurement_gains`.
    """
    predictor, frame = predictor_of(model), Frame(X)
    purchases = list_purchases(predictor.schema, costs, panels)
    table, rows = encode_labelled(predictor.schema, X, y, groups, sample_weight)
    if by is None:
        return evaluate_table(predictor, table, positive, purchases, {})
    names = frame.names or []
    cells = frame.column(names.index(find_column(names, by, ""))) if isinstance(by, str) else as_arrow(by)
    if len(cells) != frame.n_rows:
        raise InputError(f"There are {frame.n_rows} rows but {len(cells)} values of `by`.")
    subgroups = find_subgroups(
        by if isinstance(by, str) else "by", cells.take(rows), predictor.schema.options
    )
    return evaluate_table(predictor, table, positive, purchases, subgroups)


def evaluate_table(
    predictor: Predictor,
    table: Table,
    positive: Any,
    purchases: Sequence[Purchase],
    subgroups: Mapping[str, np.ndarray],
) -> Evaluation:
    code, classes = positive_class(predictor, positive), predictor.schema.classes.tolist()
    task = predictor.ensemble.task
    n_groups = int(group_codes(table).max() + 1)
    if classes and (table.y == table.y[0]).all():
        logger.warning(f"Every row is of class {classes[table.y[0]]!r}, so AUROC and AUPRC are undefined.")
    if n_groups < FEW_GROUPS:
        logger.warning(f"Intervals from so few independent rows or groups ({n_groups}) are too narrow.")

    predictions = predictor.ensemble.predict(table)
    bare = table.without_features()
    predicted, observed = _calibrated(task, predictions, bare, code)
    slope, intercept = calibration_line(predicted, observed, bare)
    uninformed = task.predictions(np.zeros((len(table), len(task.base))))
    baseline = full_scorer(task, uninformed, table.y, code)(table.row_weights)
    overall, *calibration = _calibration(task, predictions, bare, code)
    return Evaluation(
        n_rows=len(table),
        n_groups=n_groups,
        positive=None if code is None else classes[code],
        scores=_estimates(task, predictions, bare, code),
        baseline=baseline,
        overall=overall,
        calibration=calibration,
        calibration_slope=slope,
        calibration_intercept=intercept,
        decisions=[] if code is None else decisions(predicted, observed, table.row_weights),
        acquisition=acquisition_curve(predictor, table, purchases) if predictor.values else [],
        subgroups=[
            _subgroup(name, task, predictions[rows], bare.take(rows), code)
            for name, rows in subgroups.items()
        ],
        by_missing=_by_missing(task, predictions, table, code),
        shifts=_shifts(predictor, table),
    )


def _estimates(
    task: Task, predictions: np.ndarray, table: Table, positive: int | None
) -> dict[str, Estimate]:
    score = full_scorer(task, predictions, table.y, positive)
    estimates = bootstrap(lambda sample_weight: np.array([*score(sample_weight).values()]), table)
    return dict(zip(score(table.row_weights), estimates, strict=True))


def _subgroup(name: str, task: Task, predictions: np.ndarray, table: Table, positive: int | None) -> Subgroup:
    overall = _calibration(task, predictions, table, positive)[0]
    return Subgroup(name, overall, _estimates(task, predictions, table, positive))


def _calibrated(
    task: Task, predictions: np.ndarray, table: Table, positive: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """What should agree on average.

    With no positive class, that is each row's likeliest and its being right.
    """
    if not task.has_classes:
        return predictions, table.y
    codes = predictions.argmax(axis=1) if positive is None else np.full(len(table), positive)
    return predictions[np.arange(len(table)), codes], table.y == codes


def _calibration(
    task: Task, predictions: np.ndarray, table: Table, positive: int | None
) -> list[CalibrationBin]:
    """Calibration of all rows, then of each bin."""
    (predicted, observed), mass = (
        _calibrated(task, predictions, table, positive),
        table.row_weights.astype(float),
    )
    if task.has_classes:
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
            full_scorer(task, predictions[rows], table.y[rows], positive)(table.row_weights[rows]),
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
