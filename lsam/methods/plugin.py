"""Any scikit-learn estimator as a method, named by the import path of a function or class that makes it."""

import math
import pkgutil
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lsam.errors import InputError
from lsam.methods.cross_fitted import CrossFitted, Predict, with_nans
from lsam.methods.protocol import Choices, Size, Space
from lsam.table import Table


class Plugin(CrossFitted):
    """The factory takes a setting as keywords. Its estimator gets scaled numbers, level codes and NaN."""

    defaults: Sequence[Choices] = ({},)

    def __init__(self, path: str) -> None:
        self.path = path
        self.space: Space = {}
        try:
            self.factory = pkgutil.resolve_name(path)
        except (ImportError, AttributeError, ValueError) as error:
            raise InputError(f"The method {path!r} cannot be imported: {error}.") from None

    def complete(self, changes: Mapping[str, Any]) -> Choices:
        try:
            self.factory(**changes)
        except TypeError as error:
            raise InputError(f"{self.path} cannot make an estimator: {error}.") from None
        return dict(changes)

    def member(self, train: Table, held: Table, setting: Choices, seed: int, n_threads: int) -> Predict:
        model = self.factory(**setting)
        if model.get_params().get("random_state", 0) is None:
            model.set_params(random_state=seed)
        model.fit(
            with_nans(train), train.y, **({} if train.weights is None else {"sample_weight": train.weights})
        )

        def predict(table: Table) -> np.ndarray:
            if not table.n_classes:
                return model.predict(with_nans(table))
            probabilities = np.zeros((len(table), table.n_classes))  # A fold may lack a rare class.
            probabilities[:, model.classes_] = model.predict_proba(with_nans(table))
            return probabilities

        return predict

    def seconds(self, size: Size, setting: Choices) -> float:
        return math.nan
