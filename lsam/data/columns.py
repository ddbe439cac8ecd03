"""What a column is, decided from its training cells, and how its cells then become floats."""

import logging
import re
import sys
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from lsam.data import parsing
from lsam.data.conventions import RULES, Conventions, is_in_doubt, marks_shown
from lsam.data.cycles import find_cycles
from lsam.data.ids import ID_NAME, MIN_IDS, is_named_id, is_numeric_id
from lsam.data.levels import Codes, count_spellings, count_texts, group_spellings, merge_levels
from lsam.data.options import MAX_LEVELS, ReadOptions
from lsam.errors import InputError
from lsam.files.cells import DATE, PLACEHOLDERS, AmbiguousDateError, CellTypeError, level_key, parse_number
from lsam.files.frames import Cells, Frame, as_arrow

logger = logging.getLogger(__name__)

Kind = Literal["number", "category", "time", "id", "text"]
Rows = np.ndarray | range  # Where each cell stands in the user's table, for messages.
IN_ORDER = range(sys.maxsize)
LEFT_OUT = {"id": "an identifier", "text": "free text"}
MOSTLY = 0.8  # The share of cells that settles a column's kind.
FEW_LEVELS, FEW_WORDS = 10, 5

BOUND = re.compile(r"[<>≤≥]=? ?[\d.,]+")


@dataclass(frozen=True, kw_only=True)
class Column:
    name: str
    kind: Kind
    missing_rate: float = 0.0  # In training.
    levels: tuple[str, ...] = ()  # The most frequent first.
    center: float = 0.0
    scale: float = 1.0
    decimal: str | None = None  # These two are None unless training's cells or options settled them.
    day_first: bool | None = None
    mixed: bool = False  # Whether some of training's cells went against the convention that was stated.
    declared: bool = False  # As a category, by the user or by the table's types.
    cycles: tuple[str, ...] = ()  # The cycles of the calendar that a time is also encoded by.

    def read(self, cells: Cells, options: ReadOptions, convention: Any, rows: Rows) -> parsing.Floats:
        """Unscaled numbers, seconds or level codes, with NaN for gaps. See `read_columns`."""
        try:
            if self.missing_rate == 1:  # Nothing was learned about any value here.
                return np.full(len(cells), np.nan)
            if self.kind == "category":
                return parsing.read_each(cells, partial(self._codes, options.missing))
            if self.kind == "time":
                return parsing.read_times(cells, convention, options)
            return parsing.read_numbers(cells, convention or ".", options)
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

    @cached_property
    def _codes(self) -> Codes:
        return Codes(self.levels, self.declared)

    def refuse_infinity(self, numbers: np.ndarray, rows: Rows = IN_ORDER) -> None:
        if (infinite := np.isinf(numbers)).any():
            raise InputError(
                f"Column {self.name!r} holds inf in row {rows[infinite.argmax()] + 1:,}. Replace it "
                "with a finite number, or count it as a gap with `read_options['missing']`."
            )


def read_columns(
    columns: Sequence[Column],
    cells: Sequence[Cells],
    options: ReadOptions,
    conventions: Conventions,
    rows: Rows = IN_ORDER,
) -> Iterator[parsing.Floats]:
    """Read one batch of a table, a column at a time. `conventions` remembers its earlier batches."""
    settled: dict[int, Any] = {}
    for kind, rule in RULES.items():
        places = [at for at, column in enumerate(columns) if column.kind == kind and column.missing_rate < 1]
        saved = getattr(options, rule.option)
        trained = [getattr(columns[at], rule.option) if saved is None else saved for at in places]
        # Where training's own cells were mixed, a mixture says nothing against the convention.
        evidence = [() if columns[at].mixed else cells[at] for at in places]
        found = conventions.settle(rule, [columns[at].name for at in places], evidence, trained)
        settled.update(zip(places, found, strict=True))
    return (column.read(cells[at], options, settled.get(at), rows) for at, column in enumerate(columns))


def read_column(
    name: str, kind: Kind, cells: pa.Array, options: ReadOptions, rows: Rows = IN_ORDER
) -> np.ndarray:
    """A whole column that is no feature, as finite numbers or seconds, with NaN for gaps."""
    column, conventions = Column(name=name, kind=kind), Conventions(options)
    numbers = np.asarray(next(read_columns([column], [cells], options, conventions, rows)))
    conventions.note_thousands()
    column.refuse_infinity(numbers, rows)
    return numbers


def column_options(
    cells: pa.Array, beside: pa.Table, options: ReadOptions, trained: str | None = None
) -> ReadOptions:
    """The options for a column that is no feature.

    If its decimal mark is in doubt, it takes that of the numbers `beside` it, or else the `trained` one.
    """
    if options.decimal or not is_in_doubt(cells) or marks_shown(cells):
        return options
    others = ((name, as_arrow(beside[name])) for name in beside.column_names)
    marks = {
        mark
        for name, other in others
        for mark in marks_shown(other)
        if kind_of(name, other, options) == "number"
    }
    return replace(options, decimal=marks.pop() if len(marks) == 1 else trained)


def fit_columns(
    frame: Frame, declared: Sequence[str], options: ReadOptions, rows: Rows = IN_ORDER
) -> list[Column]:
    """Type every column of a table with names. Those in `declared` are categories."""
    cells = {name: frame.column(position) for position, name in enumerate(frame.names or [])}
    columns = {}
    for name, column in cells.items():
        is_declared = name in declared or pa.types.is_dictionary(column.type)
        columns[name] = Column(
            name=name,
            kind="category" if is_declared else kind_of(name, column, options, rows),
            declared=is_declared,
        )
    conventions = Conventions(options)
    for kind, rule in RULES.items():
        names = [name for name, column in columns.items() if column.kind == kind]
        found = conventions.settle(rule, names, [cells[name] for name in names], [None] * len(names))
        for name, convention in zip(names, found, strict=True):
            is_stated = getattr(options, rule.option) is not None
            mixed = is_stated and conventions.is_mixed(rule, name, cells[name], convention)
            columns[name] = replace(columns[name], mixed=mixed, **{rule.option: convention})
    conventions.note_thousands()
    return [_fit_column(column, cells[name], options, rows) for name, column in columns.items()]


def _fit_column(column: Column, cells: pa.Array, options: ReadOptions, rows: Rows) -> Column:
    """Add its levels or its scaling to a column whose kind and convention are known."""
    name, kind = column.name, column.kind
    if kind == "category":
        return _fit_levels(column, cells, options)
    numbers = np.asarray(column.read(cells, options, getattr(column, RULES[kind].option), rows))
    column.refuse_infinity(numbers, rows)
    present = numbers[~np.isnan(numbers)]
    column = replace(column, missing_rate=1 - len(present) / len(numbers))
    if not len(present):
        return column
    if kind == "number" and is_numeric_id(name, present):
        return replace(column, kind="id")
    center = np.quantile(present, 0.5, method="lower")
    with np.errstate(over="ignore"):
        distances = np.minimum(np.abs(present[present != center] - center), np.finfo(float).max)
    # The standard deviation of a normal column, but robust to outliers and not zero in a sparse column.
    scale = np.quantile(distances, 0.68, method="lower") if len(distances) else 1.0
    cycles = find_cycles(present) if kind == "time" else ()
    return replace(column, center=float(center), scale=float(scale), cycles=cycles)


def kind_of(name: str, cells: pa.Array, options: ReadOptions, rows: Rows = IN_ORDER) -> Kind:
    """A column's kind. A few stray cells do not change it; `Column.read` reports them later."""
    if pa.types.is_boolean(cells.type):
        return "category"
    if pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type):
        return "time"
    if parsing.plain_numbers(cells, ".") is not None:
        return "number"
    counts = count_spellings(count_texts(cells), name, options)
    filled = {text: count for text, count in counts.items() if level_key(text) not in PLACEHOLDERS}
    if filled and all(map(DATE.fullmatch, filled)):
        return "time"
    numbers = {text: number for text in filled if (number := parse_number(text, ".")) is not None}
    strays = [text for text in filled if text not in numbers]
    if not counts or (numbers and not strays):
        return "number"

    def is_mostly(texts: Collection[str], are_codes: bool = False) -> bool:
        """Whether these fill most rows, or stand beside only a few words such as 'not done'."""
        n_rows, n_others = sum(filled[text] for text in texts), len(filled) - len(texts)
        is_beside_words = not are_codes and n_others <= min(FEW_WORDS, len(texts) / 4)
        return n_rows >= MOSTLY * sum(filled.values()) or is_beside_words

    if filled and is_mostly(list(filter(DATE.fullmatch, filled))):
        return "time"
    if not numbers:
        return "category"
    # Grades such as 0, 1, 2 and 3+ are levels, and so are codes that happen to be mostly digits.
    are_whole = all(number.is_integer() for number in numbers.values())
    coded, may_be_codes = (are_whole and len(numbers) <= limit for limit in (FEW_LEVELS, 3 * FEW_LEVELS))
    if (
        not coded
        and not ID_NAME.search(name)
        and (is_mostly(numbers, may_be_codes) or all(map(BOUND.fullmatch, strays)))
    ):
        return "number"
    if len(numbers) > len(strays) or 2 * sum(filled[text] for text in numbers) >= sum(filled.values()):
        texts, positions = parsing.distinct(cells)
        row = rows[np.array([text.strip() == strays[0] for text in texts])[positions].argmax()] + 1
        logger.warning(
            f"Column {name!r} is not read as numbers, since row {row:,} is {strays[0][:60]!r}; "
            "if that marks a gap, name it with `read_options['missing']`."
        )
    return "category"


def with_levels(column: Column, spellings: dict[str, int], n_rows: int) -> Column:
    counts = merge_levels(spellings, column.name, column.declared)
    if len(counts) > MAX_LEVELS:
        raise InputError(
            f"Column {column.name!r} has at least {len(counts):,} levels; the limit is {MAX_LEVELS:,}, "
            "so merge the rare ones or drop the column."
        )
    return replace(column, levels=tuple(counts), missing_rate=1 - sum(counts.values()) / n_rows)


def _fit_levels(column: Column, cells: pa.Array, options: ReadOptions) -> Column:
    counts = count_spellings(count_texts(cells), column.name, options)
    if not column.declared and len(counts) >= MIN_IDS and len(group_spellings(counts)) >= MIN_IDS:
        n_present = sum(counts.values())
        column = replace(column, missing_rate=1 - n_present / len(cells))
        singles = [text for text, count in counts.items() if count == 1]
        if len(singles) > len(counts) / 2 and np.median([len(text.split()) for text in singles]) >= 4:
            return replace(column, kind="text")
        if len(counts) > MOSTLY * n_present or is_named_id(column.name, len(counts), n_present):
            return replace(column, kind="id")
    return with_levels(column, counts, len(cells))
