"""Users' own code, named by an import path: what a driver registered would not exist in a worker."""

import pkgutil
from collections.abc import Callable
from typing import Any

from lsam.errors import InputError


def is_plugin(name: str) -> bool:
    return ":" in name


def load_plugin(kind: str, path: str) -> Callable[..., Any]:
    try:
        found = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise InputError(f"The {kind} {path!r} cannot be imported: {error}.") from None
    if not callable(found):
        raise InputError(f"The {kind} {path!r} must be a class or a function.")
    return found


def make_estimator(kind: str, path: str, setting: dict[str, Any], seed: int = 0) -> Any:
    """A scikit-learn estimator, with our seed wherever it leaves one open."""
    try:
        estimator = load_plugin(kind, path)(**setting)
    except TypeError as error:
        raise InputError(f"{path} cannot make an estimator: {error}.") from None
    if not hasattr(estimator, "fit"):
        raise InputError(f"{path} makes a {type(estimator).__name__}, which has no fit method.")
    for name, value in getattr(estimator, "get_params", dict)().items():
        if value is None and name.rpartition("__")[2] == "random_state":
            estimator.set_params(**{name: seed % 2**31})
    return estimator
