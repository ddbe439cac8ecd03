"""`lsam.load`. A process that only predicts need not spend a second on importing scikit-learn."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from lsam.estimator.predictor import Predictor
from lsam.estimator.saving import load_predictor

if TYPE_CHECKING:
    from lsam.estimator.estimators import LSAMClassifier, LSAMRegressor


def load(path: str | Path) -> "LSAMClassifier | LSAMRegressor":
    """Open a model that `save`, `lsam fit` or `lsam tune` wrote."""
    predictor = load_predictor(path)
    model: Any = (_LoadedClassifier if predictor.ensemble.task.has_classes else _Loaded)(predictor)
    return model._complete() if "sklearn.base" in sys.modules else model


class _Loaded:
    """It predicts by itself, and turns into the estimator when it is asked for anything else."""

    predictor_: Predictor

    def __init__(self, predictor: Predictor) -> None:
        vars(self)["predictor_"] = predictor

    def predict(self, X: Any) -> np.ndarray:
        return self.predictor_.ensemble.predict(self.predictor_.schema.encode(X))

    def _complete(self) -> Any:
        from lsam.estimator.estimators import estimator_of

        estimator = estimator_of(self.predictor_)
        vars(self).update(vars(estimator))
        vars(object)["__class__"].__set__(self, type(estimator))
        return self

    def __getattr__(self, name: str) -> Any:
        return getattr(self._complete(), name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._complete(), name, value)

    @property  # type: ignore[misc]
    def __class__(self) -> type:  # For isinstance.
        from lsam.estimator.estimators import estimator_of

        return type(estimator_of(self.predictor_))

    def __reduce_ex__(self, protocol: Any) -> Any:
        return self._complete().__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return repr(self._complete())


class _LoadedClassifier(_Loaded):
    predict_proba = _Loaded.predict

    @property
    def classes_(self) -> np.ndarray:
        return self.predictor_.schema.classes

    def predict(self, X: Any) -> np.ndarray:
        return self.classes_[self.predict_proba(X).argmax(axis=1)]
