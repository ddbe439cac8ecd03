"""Users' own code, named by import path because workers would not see a registry in the driver."""

import pkgutil
from typing import Any

from lsam.errors import InputError


def is_plugin(name: str) -> bool:
    return ":" in name


def load_plugin(kind: str, path: str) -> Any:
    try:
        found = pkgutil.resolve_name(path)
    except Exception as error:  # The user's code may raise anything.
        raise InputError(
            f"The {kind} {path!r} cannot be imported: {type(error).__name__}: {error}."
        ) from None
    if not (callable(found) or hasattr(found, "trial")):
        raise InputError(f"The {kind} {path!r} must be a class or a function.")
    return found


def make_estimator(kind: str, path: str, setting: dict[str, Any], seed: int = 0) -> Any:
    """A scikit-learn estimator, with our seed wherever it leaves one open."""
    factory = load_plugin(kind, path)
    try:
        estimator = factory(**setting)
    except Exception as error:
        raise InputError(f"{path} cannot make an estimator: {type(error).__name__}: {error}.") from None
    if not hasattr(estimator, "fit"):
        raise InputError(f"{path} makes a {type(estimator).__name__}, which has no fit method.")
    for name, value in getattr(estimator, "get_params", dict)().items():
        if value is None and name.rpartition("__")[2] == "random_state":
            estimator.set_params(**{name: seed % 2**31})
    return estimator
