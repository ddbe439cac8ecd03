"""Any scikit-learn estimator as a method, named by the import path of a function or class that makes it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lsam.config import Choices, Space
from lsam.methods.cross_fitted import CrossFitted, with_nans
from lsam.methods.protocol import Predict, Size
from lsam.plugins import make_estimator
from lsam.table import Table
from lsam.tasks import get_task
from lsam.tasks.classification import softmax


class Scikit(CrossFitted):
    """The factory takes a setting as keywords. Its estimator gets scaled numbers, level codes and NaN."""

    defaults: Sequence[Choices] = ({},)

    def __init__(self, path: str) -> None:
        self.path = path
        self.space: Space = {}

    def complete(self, changes: Mapping[str, Any]) -> Choices:
        make_estimator("method", self.path, dict(changes))
        return dict(changes)

    def member(self, train: Table, validation: Table, setting: Choices, seed: int, n_threads: int) -> Predict:
        from sklearn.utils.validation import has_fit_parameter

        model, fit_params = make_estimator("method", self.path, setting, seed), {}
        if train.weights is not None and has_fit_parameter(model, "sample_weight"):
            fit_params = {"sample_weight": train.weights}
        elif train.weights is not None:
            shares = train.weights.astype(float) / train.weights.sum(dtype=float)
            train = train.take(np.random.default_rng(seed).choice(len(train), len(train), p=shares))
        # Even an imputer leaves an empty column as it is, and many estimators refuse NaN.
        filled = train.observed.any(axis=0)
        model.fit(with_nans(train)[:, filled], train.y, **fit_params)

        def predict(table: Table) -> np.ndarray:
            cells = with_nans(table)[:, filled]
            if not get_task(table.task).has_classes:
                return np.ravel(model.predict(cells))
            probabilities = np.zeros((len(table), table.n_classes))  # A fold may lack a rare class.
            probabilities[:, model.classes_] = _probabilities(model, cells)
            return probabilities

        return predict

    def seconds(self, size: Size, setting: Choices, n_folds: int | None) -> float:
        return math.nan


def _probabilities(model: Any, cells: np.ndarray) -> np.ndarray:
    """Class probabilities. A model without them gives margins as logits, which the blend calibrates."""
    if hasattr(model, "predict_proba"):
        return model.predict_proba(cells)
    margins = model.decision_function(cells)
    return softmax(np.column_stack([-margins, margins]) if margins.ndim == 1 else margins)
