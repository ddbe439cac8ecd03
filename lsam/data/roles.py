"""Columns that are not features: the target, groups, times and weights."""

import logging
import re
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lsam.data import parsing
from lsam.data.columns import IN_ORDER, Kind, Rows, kind_of, read_column
from lsam.data.levels import Codes, count_spellings, count_texts, group_spellings, merge_levels, note_merges
from lsam.data.options import DEFAULT_OPTIONS, ReadOptions
from lsam.errors import InputError
from lsam.files.cells import PLACEHOLDERS, gap_keys, level_key, parse_number
from lsam.files.frames import as_arrow
from lsam.files.names import listing
from lsam.tasks import TaskName

logger = logging.getLogger(__name__)

MAX_GUESSED_CLASSES = 20
# As keys. Beside these a dash is no class, and `YES` is `yes`.
YES_AND_NO = ({"0", "1"}, {"yes", "no"}, {"y", "n"}, {"t", "f"})
PADDED_NUMBER = re.compile(r"0\d")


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
    kind: Kind = "number" if kind_of(name, cells, options, rows) == "number" else "time"
    times = read_column(name, kind, cells, options, rows)
    if np.isnan(times).any():
        row = rows[np.isnan(times).argmax()] + 1
        raise InputError(f"Column {name!r} has no time in row {row:,}; fill it in or remove the row.")
    return _ranks(pa.array(times))


def encode_weights(
    column: Any, options: ReadOptions = DEFAULT_OPTIONS, name: str = "sample_weight", rows: Rows = IN_ORDER
) -> np.ndarray:
    weights = read_column(name, "number", as_arrow(column), options, rows)
    if (bad := ~(weights >= 0)).any():
        raise InputError(f"Column {name!r} needs a weight of 0 or more in row {rows[bad.argmax()] + 1:,}.")
    if not weights.any():
        raise InputError(f"Every weight in column {name!r} is zero; at least one row must count.")
    return weights.astype(np.float32)


def counted_rows(
    labelled: np.ndarray,
    options: ReadOptions,
    sample_weight: Any = None,
    groups: Any = None,
    times: Any = None,
    names: Mapping[str, str | None] | None = None,
) -> tuple[np.ndarray, dict[str, Any]]:
    """The positions of the rows that have a label and a weight above 0, and their roles as a Table's fields.

    `names` holds the names that messages give the target, the weight and the time.
    """
    given = {"weights": sample_weight, "groups": groups, "times": times}
    columns = {role: as_arrow(column) for role, column in given.items() if column is not None}
    for role, cells in columns.items():
        if len(cells) != len(labelled):
            raise InputError(f"There are {len(labelled)} rows but {len(cells)} {role}.")
    names, rows, roles = names or {}, np.flatnonzero(labelled).astype(np.uint32), {}
    if len(rows) < len(labelled):
        lacking = repr(names["target"]) if names else "label"
        logger.warning(
            f"Left out {len(labelled) - len(rows):,} of {len(labelled):,} rows, which have no {lacking}."
        )
    if "weights" in columns:
        weights = encode_weights(
            columns["weights"].take(rows), options, names.get("weight") or "sample_weight", rows
        )
        rows, roles["weights"] = rows[weights > 0], weights[weights > 0]
    if "groups" in columns:
        roles["groups"] = encode_groups(columns["groups"].take(rows), options)
    if "times" in columns:
        roles["times"] = encode_times(columns["times"].take(rows), options, names.get("time") or "time", rows)
    return rows, roles


def clean_target(
    column: Any, name: str, task: TaskName | None, options: ReadOptions, declared: bool = False
) -> tuple[np.ndarray, np.ndarray, TaskName]:
    """The labels in a file's target column, a mask of the rows that have one, and the task.

    Where the column is `declared` a category, or `task` says that it holds classes, they stay as spelled.
    """
    cells = as_arrow(column)
    declared = task != "regression" and (declared or pa.types.is_dictionary(cells.type))
    is_number = task == "regression" or (not declared and _holds_numbers(name, cells, options))
    if is_number and task != "classification":
        numbers = read_column(name, "number", cells, options)
        labelled = ~np.isnan(numbers)
        if task or _is_quantity(name, np.unique(numbers[labelled])):
            return numbers[labelled], labelled, "regression"
        note_merges(name, group_spellings(count_spellings(count_texts(cells), name, options)))
        cells = pa.array(numbers)
    spellings = count_spellings(count_texts(cells), name, options)
    words = {text: count for text, count in spellings.items() if level_key(text) not in PLACEHOLDERS}
    is_binary = set(map(level_key, words)) in YES_AND_NO and not any(map(PADDED_NUMBER.match, words))
    if is_binary or (words and all(parse_number(text, ".") is not None for text in words)):
        spellings = words
    levels = list(merge_levels(spellings, name, declared or (task is not None and not is_binary)))
    codes = np.asarray(parsing.read_each(cells, partial(Codes(levels), options.missing)))
    labelled = codes >= 0  # Neither a gap nor a placeholder.
    if len(alike := max(group_spellings(levels), key=len, default=[])) > 1:
        logger.warning(
            f"Column {name!r}: kept {listing(alike, 4)} apart; if they are one class, spell them alike."
        )
    return _typed(levels)[codes[labelled].astype(np.int32)], labelled, "classification"


def _holds_numbers(name: str, cells: pa.Array, options: ReadOptions) -> bool:
    """Durations under a day look like times of day, which as a target they can hardly be."""
    if (kind := kind_of(name, cells, options)) == "time":
        return all(
            parse_number(text, ".") is not None for text in count_spellings(count_texts(cells), name, options)
        )
    return kind == "number"


def _ranks(values: pa.Array) -> np.ndarray:
    return pc.rank(values, tiebreaker="dense").to_numpy().astype(np.int32) - 1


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
    if sorted(map(str.casefold, levels)) in (["false", "true"], ["false"], ["true"]):
        return np.array([level.casefold() == "true" for level in levels], bool)
    if any(map(PADDED_NUMBER.match, levels)):
        return np.array(levels, object)
    numbers = [parse_number(level_key(level), ".") for level in levels]
    whole = [int(n) for n in numbers if n is not None and n.is_integer() and abs(n) < 2**53]
    return np.array(whole, np.int64) if len(set(whole)) == len(levels) else np.array(levels, object)
