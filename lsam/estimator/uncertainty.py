"""95% intervals that treat a group of rows, such as a patient's, as one draw."""

import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from lsam.table import Table

Z = 1.96
RESAMPLED_ROWS = 20_000_000  # In all: a larger table gets fewer resamples.
FEWEST_RESAMPLES, MOST_RESAMPLES = 200, 1000


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def group_codes(table: Table) -> np.ndarray:
    """Each row's group, numbered from 0 with no gaps. Without groups, each row is a group."""
    return np.arange(len(table)) if table.groups is None else np.unique(table.groups, return_inverse=True)[1]


def bootstrap(
    statistics: Callable[[Float[np.ndarray, " row"]], Float[np.ndarray, " statistic"]], table: Table
) -> list[Estimate]:
    """Percentile bootstrap intervals. `statistics` gets each resample as row weights, with no copying."""
    groups, weights, rng = group_codes(table), table.row_weights.astype(float), np.random.default_rng(0)
    n_groups = groups.max() + 1
    n_resamples = np.clip(RESAMPLED_ROWS // len(table), FEWEST_RESAMPLES, MOST_RESAMPLES)
    counts = (np.bincount(rng.integers(n_groups, size=n_groups), None, n_groups) for _ in range(n_resamples))
    resampled = np.array([statistics(weights * draws[groups]) for draws in counts])
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # Undefined in every resample.
        bounds = np.nanpercentile(resampled if n_groups > 1 else resampled * np.nan, [2.5, 97.5], axis=0)
    return list(map(Estimate, statistics(weights).tolist(), *bounds.tolist()))


def effective_size(table: Table) -> float:
    """Kish's effective sample size. A group's rows count as copies, which errs towards wide intervals."""
    totals = np.bincount(group_codes(table), table.row_weights)
    return float(totals.sum() ** 2 / (totals**2).sum())


def mean_estimate(values: np.ndarray, table: Table) -> Estimate:
    """A mean with its interval: Wilson's for a rate, which is valid with no events, or else the normal."""
    mean, size = float(np.average(values, weights=table.row_weights)), effective_size(table)
    variance = np.average((values - mean) ** 2, weights=table.row_weights)
    pull = Z**2 / size if values.dtype == bool else 0.0
    centre, half = mean + pull / 2, np.sqrt(Z**2 * variance / size + pull**2 / 4)
    return Estimate(mean, float((centre - half) / (1 + pull)), float((centre + half) / (1 + pull)))
