"""Outcomes so far from all the others that a squared error would fit nothing but them."""

import logging

import numpy as np

from lsam.data.dataset import Dataset
from lsam.tasks import get_task

logger = logging.getLogger(__name__)

LEAP = 5.0  # Wild outcomes are this many times as far from the median as any other.
MAX_VALUES, MAX_SHARE = 5, 0.02  # More distinct ones, or more rows, are a part of the outcome's distribution.


def tame_rows(dataset: Dataset, rows: np.ndarray | None = None) -> np.ndarray | None:
    """The sorted `rows` (None is all), less those whose outcome is wild among them."""
    if get_task(dataset.task).has_classes:
        return rows
    if not len(wild := _wild(dataset.target if rows is None else dataset.target[rows])):
        return rows
    rows = np.arange(len(dataset)) if rows is None else rows
    named = [f"row {dataset.file_rows[row] + 1:,} ({dataset.target[row]:g})" for row in rows[wild[:8]]]
    logger.warning(
        f"Left out of training {', '.join(named)}{f' and {len(wild) - 8:,} more' * (len(wild) > 8)}: there "
        f"{dataset.target_name!r} is over {LEAP:g} times as far from its median as anywhere else."
    )
    return np.delete(rows, wild)


def _wild(outcomes: np.ndarray) -> np.ndarray:
    """The positions of the few outcomes beyond the innermost leap. A heavy tail has no leap."""
    distances = np.abs(outcomes - np.median(outcomes))
    n_off_centre = int(np.count_nonzero(distances))  # An outcome that is mostly zero is judged by the rest.
    n_most = min(max(MAX_VALUES, int(MAX_SHARE * n_off_centre)), n_off_centre // 10)
    order = np.argsort(-distances)[: n_most + 1]
    for n_wild in np.flatnonzero(distances[order[:-1]] > LEAP * distances[order[1:]])[::-1] + 1:
        if len(np.unique(outcomes[order[:n_wild]])) <= MAX_VALUES:
            return np.sort(order[:n_wild])
    return order[:0]
