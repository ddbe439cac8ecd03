"""Prediction from tables with missing values, without imputation."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lsam.estimator.estimators import LSAMClassifier, LSAMRegressor
    from lsam.estimator.loading import load
    from lsam.study.frames import load_study

__all__ = ["LSAMClassifier", "LSAMRegressor", "load", "load_study"]
_MODULES = {"load": "estimator.loading", "load_study": "study.frames"}


def __getattr__(name: str) -> Any:
    """Import each name's libraries on first use, so that the command line starts at once."""
    if name not in __all__:
        raise AttributeError(f"module 'lsam' has no attribute {name!r}")
    return getattr(import_module(f"lsam.{_MODULES.get(name, 'estimator.estimators')}"), name)
