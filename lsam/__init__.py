"""Prediction from tables with missing values, without imputation."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from lsam.estimator.estimators import LSAMClassifier, LSAMRegressor, load

__all__ = ["LSAMClassifier", "LSAMRegressor", "load"]


def __getattr__(name: str) -> Any:
    """Import JAX and scikit-learn on first use, so that the command line starts at once."""
    if name not in __all__:
        raise AttributeError(f"module 'lsam' has no attribute {name!r}")
    from lsam.estimator import estimators

    return getattr(estimators, name)
