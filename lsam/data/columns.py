"""What a column is, decided from its training cells, and how its cells then become floats."""

import logging
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
import pyarrow as pa

from lsam.data import parsing
from lsam.data.options import MAX_LEVELS, ReadOptions
from lsam.errors import InputError
from lsam.files.cells import DATE, PLACEHOLDERS, AmbiguousDateError, CellTypeError, level_key, parse_number
from lsam.files.frames import Cells, Frame, is_text

logger = logging.getLogger(__name__)

Kind = Literal["number", "category", "time", "id", "text"]
Rows = np.ndarray | range  # Where each cell stands in the user's table, for messages.
IN_ORDER = range(sys.maxsize)
LEFT_OUT = {"id": "an identifier", "text": "free text"}
MOSTLY = 0.8  # The share of cells that settles a column's kind.
FEW_LEVELS = 10

ID_NAME = re.compile(
    r"(?i:(?:^|[\W_])(?:id|pid|uid|uuid|guid|mrn|seqn|identifier)$|^id[\W_]"
    r"|^(?:patient|subject|customer|user|record|row|case|sample)[\W_]?(?:id|no|nbr|number)$)|[a-z]I[dD]$"
)
COUNTER_NAME = re.compile(r"index|idx|order|row|rownames|no\.?|nr\.?|#|unnamed:? \d+", re.I)
BOUND = re.compile(r"[<>≤≥]=? ?[\d.,]+")


@dataclass(frozen=True, kw_only=True)
class Column:
    name: str
    kind: Kind
    missing_rate: float = 0.0  # In training.
    levels: tuple[str, ...] = ()  # The most frequent first.
    center: float = 0.0
    scale: float = 1.0
    decimal: str = "."
    day_first: bool | None = None

    @cached_property
    def codes(self) -> dict[str, int]:
        return {level_key(level): code for code, level in enumerate(self.levels)}

    def read(
        self, cells: Cells, options: ReadOptions, decimal: str | None = None, rows: Rows = IN_ORDER
    ) -> parsing.Floats:
        """Unscaled numbers, seconds or level codes, with NaN for gaps."""
        try:
            if self.missing_rate == 1:  # Nothing was learned about any value here.
                return np.full(len(cells), np.nan)
            if self.kind == "category":
                return parsing.read_codes(cells, self.codes, options)
            if self.kind == "time":
                return parsing.read_times(cells, self.day_first, options)
            return parsing.read_numbers(cells, decimal or self.decimal, options)
        except parsing.StrayCellError as stray:
            raise InputError(
                f"Column {self.name!r} holds {self.kind}s, but row {rows[stray.row] + 1:,} is "
                f"{stray.text[:60]!r}. Correct it, count it as a gap with `read_options['missing']`, or "
                "fit with the column named in `categorical`."
            ) from None
        except AmbiguousDateError as error:
            raise InputError(
                f"Column {self.name!r} has dates such as {str(error)!r} whose day and month are ambiguous. "
                "Pass `read_options['day_first']`, or write them as year-month-day."
            ) from None
        except CellTypeError as error:
            raise CellTypeError(f"Column {self.name!r}: {error}") from None

    def refuse_infinity(self, numbers: np.ndarray, rows: Rows = IN_ORDER) -> None:
        if (infinite := np.isinf(numbers)).any():
            raise InputError(
                f"Column {self.name!r} holds inf in row {rows[infinite.argmax()] + 1:,}. Replace it "
                "with a finite number, or count it as a gap with `read_options['missing']`."
            )


def fit_columns(
    frame: Frame, declared: Sequence[str], options: ReadOptions, rows: Rows = IN_ORDER
) -> list[Column]:
    """Type every column of a table with names. Those in `declared` are categories."""
    names, cells = frame.names or [], [frame.column(position) for position in range(frame.n_columns)]
    return [
        fit_column(name, column, options, mark, name in declared, rows)
        for name, column, mark in zip(names, cells, parsing.decimal_marks(cells, options), strict=True)
    ]


def fit_column(
    name: str, cells: pa.Array, options: ReadOptions, decimal: str | None, declared: bool, rows: Rows
) -> Column:
    """Decide the kind of a feature column, and its levels or its scaling."""
    declared = declared or pa.types.is_dictionary(cells.type)
    kind = "category" if declared else kind_of(name, cells, options, decimal, rows)
    column = Column(name=name, kind=kind, decimal=decimal or ".")
    if kind == "category":
        return _fit_levels(column, cells, options, declared)
    if kind == "time" and is_text(cells):
        column = replace(column, day_first=parsing.day_order(cells))
    numbers = np.asarray(column.read(cells, options, rows=rows))
    column.refuse_infinity(numbers, rows)
    present = numbers[~np.isnan(numbers)]
    column = replace(column, missing_rate=1 - len(present) / len(numbers))
    if not len(present):
        return column
    if kind == "number" and _is_numeric_id(name, present):
        return replace(column, kind="id")
    center = np.quantile(present, 0.5, method="lower")
    with np.errstate(over="ignore"):
        distances = np.minimum(np.abs(present[present != center] - center), np.finfo(float).max)
    # The standard deviation of a normal column, but robust to outliers and not zero in a sparse column.
    scale = np.quantile(distances, 0.68, method="lower") if len(distances) else 1.0
    return replace(column, center=float(center), scale=float(scale))


def kind_of(
    name: str, cells: pa.Array, options: ReadOptions, decimal: str | None, rows: Rows = IN_ORDER
) -> Kind:
    """A column's kind. A few stray cells do not change it; `Column.read` reports them later."""
    if pa.types.is_boolean(cells.type):
        return "category"
    if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
        return "time"
    if parsing.plain_numbers(cells, decimal or ".") is not None:
        return "number"
    counts = parsing.count_levels(cells, name, options)
    filled = {text: count for text, count in counts.items() if level_key(text) not in PLACEHOLDERS}
    numbers = {text: number for text in filled if (number := parse_number(text, decimal or ".")) is not None}
    strays = [text for text in filled if text not in numbers]
    total = sum(filled.values())
    if not counts or (numbers and not strays):
        grouped = next((text for text in numbers if "," in text), None)
        if grouped and decimal is None and parse_number(grouped, ",") != numbers[grouped]:
            logger.warning(
                f"Column {name!r}: read {grouped!r} as thousands; `read_options['decimal']` changes that."
            )
        return "number"
    if total and sum(count for text, count in filled.items() if DATE.fullmatch(text)) >= MOSTLY * total:
        return "time"
    if not numbers:
        return "category"
    share = sum(filled[text] for text in numbers) / total
    # Grades such as 0, 1, 2 and 3+ are levels, and so are codes that happen to be mostly digits.
    coded = len(numbers) <= FEW_LEVELS and all(number.is_integer() for number in numbers.values())
    if not coded and not ID_NAME.search(name) and (share >= MOSTLY or all(map(BOUND.fullmatch, strays))):
        return "number"
    if share >= 0.5:
        texts, positions = parsing.distinct(cells)
        row = rows[np.array([text.strip() == strays[0] for text in texts])[positions].argmax()] + 1
        logger.warning(
            f"Column {name!r} is not read as numbers, since row {row:,} is {strays[0][:60]!r}; "
            "if that marks a gap, name it with `read_options['missing']`."
        )
    return "category"


def with_levels(column: Column, counts: dict[str, int], n_rows: int) -> Column:
    if len(counts) > MAX_LEVELS:
        raise InputError(
            f"Column {column.name!r} has at least {len(counts):,} levels; the limit is {MAX_LEVELS:,}, "
            "so merge the rare ones or drop the column."
        )
    return replace(column, levels=tuple(counts), missing_rate=1 - sum(counts.values()) / n_rows)


def _fit_levels(column: Column, cells: pa.Array, options: ReadOptions, declared: bool) -> Column:
    counts = parsing.count_levels(cells, column.name, options)
    if not declared and len(counts) >= FEW_LEVELS:
        n_present = sum(counts.values())
        column = replace(column, missing_rate=1 - n_present / len(cells))
        singles = [text for text, count in counts.items() if count == 1]
        if len(singles) > len(counts) / 2 and np.median([len(text.split()) for text in singles]) >= 4:
            return replace(column, kind="text")
        if len(counts) > MOSTLY * n_present or _is_named_id(column.name, len(counts), n_present):
            return replace(column, kind="id")
    return with_levels(column, counts, len(cells))


def _is_named_id(name: str, n_distinct: int, n_present: int) -> bool:
    """Whether a column is an identifier: `patient_id` with few rows a value, not `site_id` with many."""
    return bool(ID_NAME.search(name)) and n_distinct >= max(FEW_LEVELS, n_present / 10)


def _is_numeric_id(name: str, present: np.ndarray) -> bool:
    """Whether numbers are identifiers. They may be prices or years, so the name must suggest it too."""
    if not (ID_NAME.search(name) or COUNTER_NAME.fullmatch(name)) or (present % 1).any():
        return False
    n_distinct = len(np.unique(present))
    counts_rows = n_distinct == len(present) >= FEW_LEVELS and np.ptp(present) < 3 * len(present)
    return bool(counts_rows) or _is_named_id(name, n_distinct, len(present))
