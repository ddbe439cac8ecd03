"""The rows that a fit trains on: without wild outcomes, and with the groups that were found."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from lsam.data.conventions import Conventions
from lsam.data.copies import find_groups
from lsam.data.dataset import Dataset
from lsam.data.encoding import encoded, fit_schema
from lsam.data.schema import Schema
from lsam.table import Table
from lsam.tasks import get_task

logger = logging.getLogger(__name__)

LEAST_GROWTH, MARGIN = 2.5, 3.0
LEARNABLE_ROWS, LEARNABLE_AUROC, COMPARED_ROWS = 6, 0.85, 1000


@contextmanager
def training_table(dataset: Dataset) -> Iterator[tuple[Schema, Table]]:
    schema = fit_schema(dataset, rows := tame_rows(dataset))
    with encoded(dataset, schema, rows) as table:
        yield schema, replace(table, groups=find_groups(dataset, schema, table, rows))


def tame_rows(dataset: Dataset, rows: np.ndarray | None = None) -> np.ndarray | None:
    """The sorted `rows` (None is all), less those whose outcome is wild among them."""
    if get_task(dataset.task).has_classes or dataset.options.keep_extremes:
        return rows
    every = np.arange(len(dataset)) if rows is None else rows
    is_wild = _is_far(dataset.target[every])
    wild, tame = every[is_wild], every[~is_wild]
    if not len(wild) or (len(wild) >= LEARNABLE_ROWS and _is_learnable(dataset, wild, tame)):
        return rows
    named = [f"row {dataset.file_rows[row] + 1:,} ({dataset.target[row]:g})" for row in wild[:8]]
    logger.warning(
        f"Left out of training {', '.join(named)}{f' and {len(wild) - 8:,} more' * (len(wild) > 8)}, where "
        f"{dataset.target_name!r} is far beyond its other values. `read_options['keep_extremes']` keeps them."
    )
    return tame


def _is_far(outcomes: np.ndarray) -> np.ndarray:
    """Whether each lies beyond where the tail would reach, were it to go on growing as it begins."""
    distances = np.abs(outcomes - np.median(outcomes))
    off_centre = distances[distances > 0]  # An outcome that is mostly zero is judged by the rest.
    if len(off_centre) < 10:
        return np.zeros(len(outcomes), bool)
    half, most = np.quantile(off_centre, [0.5, 0.9], method="lower")
    return distances > MARGIN * most * max(most / half, LEAST_GROWTH) ** 2


def _is_learnable(dataset: Dataset, far: np.ndarray, others: np.ndarray) -> bool:
    """Whether the features tell which rows are far, as of a dear product and not of a typing error."""
    from sklearn.ensemble import RandomForestClassifier
    from sklearn.metrics import roc_auc_score

    rows = np.sort(np.concatenate([part[:: -(-len(part) // COMPARED_ROWS)] for part in (far, others)]))
    table = fit_schema(dataset, np.union1d(far, others)).encode(
        dataset.features.read(rows), conventions=Conventions(dataset.options)
    )
    forest, is_far = RandomForestClassifier(50, oob_score=True, random_state=0), np.isin(rows, far)
    forest.fit(np.where(table.observed, table.values, np.nan), is_far)
    return roc_auc_score(is_far, forest.oob_decision_function_[:, 1]) > LEARNABLE_AUROC
