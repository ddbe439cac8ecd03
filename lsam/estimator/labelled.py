"""What evaluation and explanation start from: a fitted model, labelled rows, and a class of interest."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np

from lsam.data.arrays import labelled_rows
from lsam.data.labels import class_codes
from lsam.data.schema import Schema
from lsam.errors import InputError
from lsam.estimator.predictor import Predictor
from lsam.files.cells import level_key, text_of
from lsam.files.frames import Frame
from lsam.files.names import listing
from lsam.table import Table
from lsam.tasks import get_task

logger = logging.getLogger(__name__)

AFFIRMATIVE = ("1", "yes", "y", "t", "+", "positive", "pos")


def predictor_of(model: Any) -> Predictor:
    predictor = getattr(model, "predictor_", model)
    if not isinstance(predictor, Predictor):
        raise InputError(f"Expected a fitted LSAMClassifier or LSAMRegressor, not {model!r}.")
    return predictor


def encode_labelled(
    schema: Schema, X: Any, y: Any, groups: Any = None, sample_weight: Any = None
) -> tuple[Table, np.ndarray]:
    """The rows that can be scored: those with a label that the model knows, and their positions."""
    table, names = schema.encode(X), (frame := Frame(X)).names or []
    if groups is None and (subjects := schema.find_subjects(names)):
        groups = frame.column(names.index(subjects))
    rows, labels, roles = labelled_rows(
        len(table), y, schema.task, schema.options, sample_weight=sample_weight, groups=groups
    )
    known = known_rows(schema, labels)
    table = replace(table.take(rows), **roles).take(known)
    return replace(table, labels=schema.encode_labels(labels[known])[0]), rows[known]


def known_rows(schema: Schema, labels: np.ndarray) -> np.ndarray:
    """The positions of the labels that the model can predict, with a note about the others."""
    if not get_task(schema.task).has_classes:
        return np.arange(len(labels))
    found, positions = np.unique(labels, return_inverse=True)
    known = np.array([_class_code(schema, label) is not None for label in found.tolist()])
    unknown, classes = listing(found[~known].tolist()), listing(schema.classes.tolist())
    if not known.any():
        raise InputError(f"The labels are {unknown}, but the model predicts {classes}; check the target.")
    if not known.all():
        logger.warning(
            f"Left out {np.count_nonzero(~known[positions]):,} of {len(labels):,} rows, whose labels the "
            f"model never saw ({unknown}). It would get them all wrong, so the figures flatter it."
        )
    return np.flatnonzero(known[positions])


def positive_class(predictor: Predictor, label: Any = None) -> int | None:
    """The code of `label`. By default, of two classes, the one that says yes or else the rarer."""
    classes = predictor.schema.classes.tolist()
    if label is not None:
        if (code := _class_code(predictor.schema, label)) is None:
            raise InputError(
                f"{label!r} is not a class; the model predicts {listing(classes) or 'a number'}."
            )
        return code
    if len(classes) != 2:
        return None
    says_yes = [level_key(text_of(name)) in AFFIRMATIVE for name in classes]
    if says_yes.count(True) == 1 and classes != [1, 2]:
        return says_yes.index(True)
    return int(predictor.ensemble.task.base.argmin())


def _class_code(schema: Schema, label: Any) -> int | None:
    try:
        return int(class_codes(np.array([label]), schema.classes)[0])
    except InputError:
        return None
