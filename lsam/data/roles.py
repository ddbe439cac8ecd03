"""Columns that are not features: the target, groups, times and weights."""

import logging
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lsam.data import parsing
from lsam.data.columns import IN_ORDER, Column, Kind, Rows, kind_of
from lsam.data.options import DEFAULT_OPTIONS, ReadOptions
from lsam.errors import InputError
from lsam.files.cells import gap_keys, level_key, parse_number
from lsam.files.frames import as_arrow
from lsam.tasks import TaskName

logger = logging.getLogger(__name__)

MAX_GUESSED_CLASSES = 20


def encode_groups(column: Any, options: ReadOptions = DEFAULT_OPTIONS) -> np.ndarray:
    """A code for each row's group. A row with no group is a group of its own."""
    texts, positions = parsing.distinct(as_arrow(column))
    keys, gaps = list(map(level_key, texts)), gap_keys(options.missing)
    codes = _ranks(pa.array(keys, pa.large_string()))[positions]
    alone = np.array([key in gaps for key in keys])[positions]
    codes[alone] = len(keys) + np.arange(alone.sum())
    return _ranks(pa.array(codes))


def encode_times(
    column: Any, options: ReadOptions = DEFAULT_OPTIONS, name: str = "time", rows: Rows = IN_ORDER
) -> np.ndarray:
    """Ranks of numbers, datetimes or dates in text; equal times have equal ranks."""
    cells = as_arrow(column)
    kind: Kind = "number" if kind_of(name, cells, options, None, rows) == "number" else "time"
    times = _read(name, kind, cells, options, rows)
    if np.isnan(times).any():
        row = rows[np.isnan(times).argmax()] + 1
        raise InputError(f"Column {name!r} has no time in row {row:,}; fill it in or remove the row.")
    return _ranks(pa.array(times))


def encode_weights(
    column: Any, options: ReadOptions = DEFAULT_OPTIONS, name: str = "weight", rows: Rows = IN_ORDER
) -> np.ndarray:
    weights = _read(name, "number", as_arrow(column), options, rows)
    if (bad := ~(weights >= 0)).any():
        raise InputError(f"Column {name!r} needs a weight of 0 or more in row {rows[bad.argmax()] + 1:,}.")
    if not weights.any():
        raise InputError(f"Every weight in column {name!r} is zero; at least one row must count.")
    return weights.astype(np.float32)


def encode_roles(
    n_rows: int, options: ReadOptions, sample_weight: Any = None, groups: Any = None, times: Any = None
) -> dict[str, Any]:
    """Columns passed beside X, as the fields of a Table."""
    roles = {
        "weights": None if sample_weight is None else encode_weights(sample_weight, name="sample_weight"),
        "groups": None if groups is None else encode_groups(groups, options),
        "times": None if times is None else encode_times(times, options),
    }
    for name, column in roles.items():
        if column is not None and len(column) != n_rows:
            raise InputError(f"There are {n_rows} rows but {len(column)} {name}.")
    return roles


def clean_target(
    column: Any, name: str, task: TaskName | None, options: ReadOptions
) -> tuple[np.ndarray, np.ndarray, TaskName]:
    """The labels in a file's target column, a mask of the rows that have one, and the task."""
    cells = as_arrow(column)
    if task is None and pa.types.is_dictionary(cells.type):
        task = "classification"
    if task == "regression" or (task is None and kind_of(name, cells, options, None) == "number"):
        numbers = _read(name, "number", cells, options)
        labelled = ~np.isnan(numbers)
        if task or _is_quantity(name, np.unique(numbers[labelled])):
            return numbers[labelled], labelled, "regression"
        cells = pa.array(numbers)
    levels = list(parsing.count_levels(cells, name, options))
    codes = np.asarray(Column(name=name, kind="category", levels=tuple(levels)).read(cells, options))
    labelled = ~np.isnan(codes)
    return _typed(levels)[codes[labelled].astype(np.int32)], labelled, "classification"


def _ranks(values: pa.Array) -> np.ndarray:
    return pc.rank(values, tiebreaker="dense").to_numpy().astype(np.int32) - 1


def _read(name: str, kind: Kind, cells: pa.Array, options: ReadOptions, rows: Rows = IN_ORDER) -> np.ndarray:
    column = Column(name=name, kind=kind)
    numbers = np.asarray(column.read(cells, options, parsing.decimal_marks([cells], options)[0], rows))
    column.refuse_infinity(numbers, rows)
    return numbers


def _is_quantity(name: str, values: np.ndarray) -> bool:
    if len(values) <= 2:
        return False
    if (values % 1).any():
        return True
    # Class codes are few and close together, which a handful of prices are not.
    quantity = bool(len(values) > MAX_GUESSED_CLASSES or np.ptp(values) > 5 * MAX_GUESSED_CLASSES)
    if len(values) <= 10 * MAX_GUESSED_CLASSES:
        taken, other = ("a quantity", "classification") if quantity else ("classes", "regression")
        logger.warning(
            f"Took the {len(values)} values of {name!r} as {taken}; if not, set `task` to {other}."
        )
    return quantity


def _typed(levels: list[str]) -> np.ndarray:
    """Classes as booleans or integers where all of them are, so that every format gives the same."""
    if all(level.casefold() in ("true", "false") for level in levels):
        return np.array([level.casefold() == "true" for level in levels], bool)
    numbers = [parse_number(level_key(level), ".") for level in levels]
    whole = [int(n) for n in numbers if n is not None and n.is_integer() and abs(n) < 2**53]
    return np.array(whole, np.int64) if len(set(whole)) == len(levels) else np.array(levels, object)
