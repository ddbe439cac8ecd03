"""Labels as Python callers give them: distinct values stay distinct, and no word is a gap unless stated."""

from typing import Any

import numpy as np
import pyarrow as pa

from lsam.data.columns import read_column
from lsam.data.options import MAX_CLASSES, ReadOptions
from lsam.data.parsing import distinct
from lsam.errors import InputError
from lsam.files.cells import level_key, text_of
from lsam.files.frames import as_arrow
from lsam.files.names import listing
from lsam.tasks import TaskName, get_task

TARGET = "y"


def present_labels(y: Any, task: TaskName, options: ReadOptions) -> tuple[np.ndarray, np.ndarray]:
    """The labels that are there, as numbers or in their classes' own type, and which rows have one."""
    if y is None:
        raise InputError("Fitting requires y to be passed, but the target y is None.")
    if getattr(getattr(y, "dtype", None), "kind", None) == "c":
        raise InputError("Complex data not supported: y must hold real numbers or labels.")
    cells = as_arrow(_one_dimensional(y))
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if not get_task(task).has_classes:
        numbers = read_column(TARGET, "number", cells, options)
        return numbers[~np.isnan(numbers)], ~np.isnan(numbers)
    labelled = ~cells.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)
    if codes := set(map(level_key, options.missing)):
        texts, positions = distinct(cells)
        labelled &= np.array([level_key(text) not in codes for text in texts])[positions]
    if isinstance(y, np.ndarray) and y.dtype.kind == "U":
        return np.asarray(y).ravel()[labelled], labelled
    return cells.filter(labelled).to_numpy(zero_copy_only=False), labelled


def _one_dimensional(y: Any) -> Any:
    if isinstance(y, pa.Array | pa.ChunkedArray):
        return y
    shape = np.asarray(y, object if isinstance(y, list | tuple) else None).shape
    if len(shape) == 1:
        return y
    from sklearn.utils import column_or_1d

    flat = column_or_1d(y, warn=True)
    return y.ravel() if np.ma.isMaskedArray(y) else flat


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
    spelled = {text_of(label): code for label, code in exact.items()}
    loose = {level_key(text): code for text, code in spelled.items()}
    loose = loose if len(loose) == len(exact) else {}  # Or spelling is what tells these classes apart.
    codes = [
        exact.get(label, spelled.get(text_of(label), loose.get(level_key(text_of(label)))))
        for label in found.tolist()
    ]
    if None in codes:
        raise InputError(
            f"The label {listing([found[codes.index(None)]])} is not among the classes the model was "
            f"fitted on ({listing(classes.tolist())}); correct or remove its rows."
        )
    return np.array(codes, np.int32)[positions]
