"""Whole columns as numbers or times.

The rules are those of `cells`, applied once to each distinct cell. Arrow's casts are a short cut for
columns that are spelled plainly.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lsam.data.options import ReadOptions
from lsam.files import cells as rules
from lsam.files.cells import PLACEHOLDERS, gap_keys, level_key, text_of
from lsam.files.frames import Cells, is_numeric, is_text

Floats = np.ndarray | list[float]  # NaN is a gap.
FIRST_TRY = 100  # A cast that fails is slow, so it is tried on this many rows first.


class StrayCellError(Exception):
    """A cell that is not of its column's kind."""

    def __init__(self, row: int, text: str) -> None:
        self.row, self.text = row, text


def distinct(cells: pa.Array) -> tuple[list[str], np.ndarray]:
    """The distinct cells as text, and each row's position among them."""
    if pa.types.is_null(cells.type) or pa.types.is_float16(cells.type):
        cells = cells.cast(pa.float64())
    encoded = cells.dictionary_encode()
    texts = [*map(text_of, encoded.dictionary.to_pylist()), ""]
    return texts, encoded.indices.cast(pa.int32()).fill_null(len(texts) - 1).to_numpy()


def filled_rows(cells: pa.Array, options: ReadOptions) -> np.ndarray:
    """The positions of the cells that are neither gaps nor placeholders."""
    texts, positions = distinct(cells)
    gaps = gap_keys(options.missing) | PLACEHOLDERS
    return np.flatnonzero(np.array([level_key(text) not in gaps for text in texts])[positions])


def read_numbers(cells: Cells, decimal: str, options: ReadOptions) -> Floats:
    numbers: Floats | None = None
    if isinstance(cells, pa.Array):
        numbers = plain_numbers(cells, decimal)
    elif all(type(cell) in (float, int, bool) for cell in cells):
        numbers = list(cells)
    if numbers is None:
        numbers = read_each(cells, _or_gap(lambda text: rules.parse_number(text, decimal), options))
    return without_codes(numbers, options)


def plain_numbers(cells: pa.Array, decimal: str) -> np.ndarray | None:
    """The column as floats, if Arrow alone can tell that every cell is a number or a gap."""
    if is_text(cells):
        cells = _without_gaps(cells)
        if decimal == ",":
            if pc.any(pc.match_substring(cells, ".")).as_py():
                return None
            cells = pc.replace_substring(cells, ",", ".")
    elif pa.types.is_duration(cells.type):
        return cells.cast(pa.duration("us"), safe=False).cast(pa.int64()).to_numpy(zero_copy_only=False) / 1e6
    elif not (is_numeric(cells) or pa.types.is_boolean(cells.type) or pa.types.is_decimal(cells.type)):
        return None
    with suppress(pa.ArrowInvalid):
        cells[:FIRST_TRY].cast(pa.float64(), safe=False)
        return cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    return None


def without_codes(numbers: Floats, options: ReadOptions) -> Floats:
    """Make gaps of the numbers that the user named as codes for one."""
    if not options.missing:
        return numbers
    codes = [code for text in options.missing if (code := rules.parse_number(text, ".")) is not None]
    with np.errstate(over="ignore"):  # A column of float32 holds only the nearest number to a code.
        return np.where(np.isin(numbers, [*codes, *np.array(codes, np.float32)]), np.nan, numbers)


def without_time_codes(seconds: np.ndarray, options: ReadOptions) -> np.ndarray:
    codes = [rules.parse_time(text, bool(options.day_first), options.first_year) for text in options.missing]
    return np.where(np.isin(seconds, np.array(codes, float)), np.nan, seconds) if codes else seconds


def read_times(cells: Cells, day_first: bool | None, options: ReadOptions) -> Floats:
    """Seconds since 1970. `day_first` matters only for the dates that could be either way round."""
    if isinstance(cells, pa.Array):
        moments = cells
        if is_text(cells):
            with suppress(pa.ArrowInvalid):
                _without_gaps(cells[:FIRST_TRY]).cast(pa.timestamp("us"))
                moments = _without_gaps(cells).cast(pa.timestamp("us"))
        if pa.types.is_timestamp(moments.type) or pa.types.is_date(moments.type):
            microseconds = moments.cast(pa.timestamp("us"), safe=False).cast(pa.int64())
            return without_time_codes(microseconds.to_numpy(zero_copy_only=False) / 1e6, options)
    return read_each(
        cells, _or_gap(lambda text: rules.parse_time(text, day_first, options.first_year), options)
    )


def read_each(cells: Cells, read: Callable[[str], float | None]) -> Floats:
    """Apply `read` to each cell's text. It gives None for a stray cell."""
    if not isinstance(cells, pa.Array):
        values = [read(text_of(cell)) for cell in cells]
        if None in values:
            raise StrayCellError(row := values.index(None), text_of(cells[row]))
        return values  # type: ignore[return-value]
    texts, positions = distinct(cells)
    values = [read(text) for text in texts]
    stray = np.array([value is None for value in values])[positions]
    if stray.any():
        raise StrayCellError(row := int(stray.argmax()), texts[positions[row]])
    return np.array(values, np.float64)[positions]


def _or_gap(parse: Callable[[str], float | None], options: ReadOptions) -> Callable[[str], float | None]:
    gaps = gap_keys(options.missing)

    def read(text: str) -> float | None:
        key = level_key(text)
        return math.nan if key in gaps or key in PLACEHOLDERS else parse(text)

    return read


@lru_cache
def _gap_spellings() -> pa.Array:
    return pa.array(sorted({form for gap in rules.GAPS for form in (gap, gap.upper())}))


def _without_gaps(cells: pa.Array) -> pa.Array:
    cells = pc.ascii_trim_whitespace(cells)
    return pc.if_else(pc.is_in(cells, _gap_spellings()), pa.scalar(None, cells.type), cells)
