"""CSV that a spreadsheet can open safely: a user's text never becomes a formula."""

import csv
from collections.abc import Iterable
from contextlib import suppress
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lsam.files.frames import as_arrow, is_numeric

FORMULA = r"^\s*[=+\-@]"
HARMLESS = r"^\s*([+-]|[+-](\d+\.?\d*|\.\d+)([eE][+-]?\d+)?)\s*$"


def write_csv(batches: Iterable[pa.Table], file: BinaryIO) -> None:
    """Write UTF-8 lines under the first batch's names, quoting only the cells that need it."""
    for index, batch in enumerate(batches):
        if index == 0:
            _write_lines([pa.array([name]) for name in batch.column_names], file)
        if len(batch):
            _write_lines([as_arrow(column) for column in batch.columns], file)


def csv_columns(lines: Iterable[str]) -> list[str] | None:
    """The names in a file that `write_csv` could have written, or None if any row is of another width."""
    with suppress(csv.Error, UnicodeError):
        names = next(rows := csv.reader(lines), [])
        if set(map(len, rows)) <= {len(names)}:
            return names
    return None


def _write_lines(columns: list[pa.Array], file: BinaryIO) -> None:
    # Arrow's own writer quotes every string or none.
    cells = [_cells(column).fill_null("") for column in columns]
    lines = pc.binary_join_element_wise(*cells, ",")
    if len(cells) == 1:  # A blank line is no row.
        lines = pc.if_else(pc.equal(lines, ""), '""', lines)
    together = pa.ListArray.from_arrays(np.array([0, len(lines)], np.int32), lines)
    file.write(pc.binary_join(together, "\n")[0].as_buffer())
    file.write(b"\n")


def _cells(column: pa.Array) -> pa.Array:
    text = column.cast(pa.string())
    if is_numeric(column):
        return text
    formula = pc.and_not(pc.match_substring_regex(text, FORMULA), pc.match_substring_regex(text, HARMLESS))
    if pc.any(formula).as_py():
        text = pc.if_else(formula, pc.binary_join_element_wise("'", text, ""), text)
    # Semicolons and tabs too, since some spreadsheets split on them.
    special = pc.match_substring_regex(text, '[",;\t\r\n]')
    if pc.any(special).as_py():
        quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
        text = pc.if_else(special, quoted, text)
    return text
