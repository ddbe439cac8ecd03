"""Labels as Python callers give them: distinct values stay distinct, and only None and NaN are gaps."""

from typing import Any

import numpy as np
import pyarrow as pa

from lsam.data.options import MAX_CLASSES
from lsam.errors import InputError
from lsam.files.cells import level_key, text_of
from lsam.files.frames import as_arrow
from lsam.files.names import listing


def present_labels(y: Any) -> tuple[np.ndarray, np.ndarray]:
    """The labels that are there, in their own type, and a mask of the rows that have one."""
    if y is None:
        raise InputError("Fitting requires y to be passed, but the target y is None.")
    if not isinstance(y, pa.Array | pa.ChunkedArray) and np.asarray(y).ndim != 1:
        from sklearn.utils import column_or_1d

        y = column_or_1d(y, warn=True)
    if isinstance(y, np.ndarray) and y.dtype.kind in "biuU":
        return y, np.ones(len(y), bool)
    if getattr(getattr(y, "dtype", None), "kind", None) == "c":
        raise InputError("Complex data not supported: y must hold real numbers or labels.")
    cells = as_arrow(y)
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    labelled = ~cells.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)
    return cells.filter(labelled).to_numpy(zero_copy_only=False), labelled


def fit_classes(labels: np.ndarray) -> np.ndarray:
    classes = np.unique(labels)
    if classes.dtype.kind == "f" and not (np.isfinite(classes).all() and (classes % 1 == 0).all()):
        raise InputError("Unknown label type: continuous. Use regression, or give the classes as text.")
    if classes.dtype.kind not in "biufU" and not all(isinstance(label, str) for label in classes):
        raise InputError("Unknown label type: classes must be whole numbers, booleans or text.")
    if len(classes) == 1:
        raise InputError(f"The target has one class only, {listing(classes.tolist())}; two are needed.")
    if len(classes) > MAX_CLASSES:
        raise InputError(
            f"The target has {len(classes):,} classes; the limit is {MAX_CLASSES:,}. "
            "If it is a quantity, use regression."
        )
    return classes


def class_codes(labels: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Each label's position in `classes`. Another spelling of a class will do where none is exact."""
    found, positions = np.unique(labels, return_inverse=True)
    exact = {label: code for code, label in enumerate(classes.tolist())}
    loose = {level_key(text_of(label)): code for label, code in exact.items()}
    codes = [exact.get(label, loose.get(level_key(text_of(label)))) for label in found.tolist()]
    if None in codes:
        raise InputError(
            f"The label {listing([found[codes.index(None)]])} is not among the classes the model was "
            f"fitted on ({listing(classes.tolist())}); correct or remove its rows."
        )
    return np.array(codes, np.int32)[positions]


def outcomes(labels: np.ndarray) -> np.ndarray:
    try:
        numbers = labels.astype(np.float64)
    except (ValueError, TypeError) as error:
        raise InputError(f"Regression needs a target of numbers: {error}.") from None
    if not np.isfinite(numbers).all():
        raise InputError("The target contains infinity; replace it, or leave those labels empty.")
    return numbers
