"""What acting on a risk would do, threshold by threshold, and how far risks can be taken at their word."""

from dataclasses import dataclass

import numpy as np

from lsam.estimator.uncertainty import Estimate, Z, group_codes
from lsam.table import Table

THRESHOLDS = (0.001, 0.002, 0.005, *(percent / 100 for percent in range(1, 100)))


@dataclass(frozen=True)
class Decision:
    """Flagging the rows whose probability is at least the threshold. A share of nothing is NaN."""

    threshold: float
    flagged: float
    sensitivity: float
    specificity: float
    ppv: float
    npv: float
    net_benefit: (
        float  # True positives a row, less false ones at the threshold's odds (Vickers and Elkin, 2006).
    )
    net_benefit_of_all: float  # That of flagging every row.


def decisions(risks: np.ndarray, events: np.ndarray, weights: np.ndarray) -> list[Decision]:
    thresholds, shares = np.array(THRESHOLDS), weights / weights.sum(dtype=float)
    passed = thresholds.searchsorted(risks, "right")
    (positive, *true), (negative, *false) = (
        np.bincount(passed, shares * chosen, len(thresholds) + 1)[::-1].cumsum()[::-1]
        for chosen in (events, ~events)
    )
    hits, alarms, odds = np.array(true), np.array(false), thresholds / (1 - thresholds)
    with np.errstate(invalid="ignore", divide="ignore"):
        rates = hits / positive, 1 - alarms / negative, hits / (hits + alarms)
        npv = (negative - alarms) / (negative - alarms + positive - hits)
    columns = thresholds, hits + alarms, *rates, npv, hits - odds * alarms, positive - odds * negative
    return [Decision(*row) for row in np.transpose(columns).tolist()]


def calibration_line(predicted: np.ndarray, observed: np.ndarray, table: Table) -> tuple[Estimate, Estimate]:
    """The outcome's slope on the prediction, and the intercept at slope 1. An event's are on log-odds."""
    if observed.dtype == bool:
        risks = predicted.clip(1e-9, 1 - 1e-9)
        predicted = np.log(risks / (1 - risks))
    ones = np.ones((len(table), 1))
    slope = _regress(np.column_stack([predicted - predicted.mean(), ones]), 0 * predicted, observed, table)
    return slope, _regress(ones, predicted, observed, table)


def _regress(design: np.ndarray, offset: np.ndarray, observed: np.ndarray, table: Table) -> Estimate:
    """A logistic or linear regression's first coefficient, with a group-robust interval, or NaN."""
    coefficients, weights, groups = (
        np.zeros(design.shape[1]),
        table.row_weights.astype(float),
        group_codes(table),
    )
    for _ in range(50):
        fitted, curvature = offset + design @ coefficients, weights
        if observed.dtype == bool:
            fitted = 1 / (1 + np.exp(-fitted.clip(-30, 30)))
            curvature = weights * fitted * (1 - fitted)
        scores, information = design * (weights * (observed - fitted))[:, None], design.T * curvature @ design
        if (design[:, 0] == 0).all() or np.linalg.det(information) <= 0:
            break
        inverse = np.linalg.inv(information)
        step = inverse @ scores.sum(axis=0)
        coefficients += step.clip(-2, 2) if observed.dtype == bool else step
        if np.abs(step).max() <= 1e-6 * (1 + np.abs(coefficients).max()):
            half = Z * np.linalg.norm(np.bincount(groups, scores @ inverse[0]))
            return Estimate(*(coefficients[0] + np.array([0, -half, half])).tolist())
    return Estimate(np.nan, np.nan, np.nan)
