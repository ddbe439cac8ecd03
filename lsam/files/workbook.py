"""A sheet of a workbook, as the text that its export to CSV would hold."""

import logging
import re
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook

from lsam.errors import InputError
from lsam.files.cells import text_of
from lsam.files.header import SEARCH_ROWS, find_layout, locate_header, tabulate
from lsam.files.names import listing, name_key
from lsam.files.options import MAX_WORKBOOK_BYTES, FileOptions

logger = logging.getLogger(__name__)

# In an xlsx file: a format of percentages or of leading zeros, or a formula that has no stored value.
NEEDS_FORMATS = re.compile(
    rb'numFmtId="(?:9|10)"|formatCode="(?:[^"]*%|[^".]*00)|</f>(?:<v ?/>|<v></v>|</c>)'
)
# The parts of a number format: quoted or escaped text, padding, a colour or locale, or one character.
FORMAT_PART = re.compile(r'"[^"]*"|[\\_*].|\[[^]]*\]|.')


def sheet_names(path: Path) -> list[str]:
    return _open(path).sheet_names


def read_workbook(path: Path, options: FileOptions, expect: Sequence[str]) -> Iterator[pa.Table]:
    book = _open(path)
    names = [name for name in book.sheet_names if name_key(options.sheet or name) == name_key(name)]
    if not names:
        raise InputError(f"{path} has no sheet {options.sheet!r}, only {listing(book.sheet_names)}.")
    try:
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(False, empty_as_none=True)
            for name in names
        }
    except CalamineError as error:
        raise InputError(f"{path} cannot be read as a workbook: {error}.") from error
    name = _choose(sheets, expect)
    where = f"{path}, sheet {name!r}"
    if options.as_shown and _needs_formats(path):
        _apply_formats(path, name, sheets[name], where)
    rows = _texts(sheets[name])
    while rows and not any(rows[-1]):
        rows.pop()
    layout = find_layout(rows, options, expect, where)
    return tabulate(enumerate(rows[layout.start :], layout.start + 1), layout, where)


def _open(path: Path) -> CalamineWorkbook:
    if sum(_parts(path).values()) > MAX_WORKBOOK_BYTES:
        raise InputError(
            f"{path} unpacks to over {MAX_WORKBOOK_BYTES // 10**6} MB, which is the limit; save it as CSV."
        )
    try:
        with path.open("rb") as file:
            return CalamineWorkbook.from_filelike(file)
    except CalamineError as error:
        raise InputError(f"{path} cannot be read as a workbook: {error}.") from error


def _parts(path: Path) -> dict[str, int]:
    """The unpacked size of each XML file in the workbook."""
    if not zipfile.is_zipfile(path):
        return {}
    with zipfile.ZipFile(path) as packed:
        return {part.filename: part.file_size for part in packed.infolist() if part.filename.endswith(".xml")}


def _texts(rows: list[list[Any]]) -> list[list[str]]:
    return [list(map(text_of, row)) for row in rows]


def _choose(sheets: dict[str, list[list[Any]]], expect: Sequence[str]) -> str:
    """The largest of the sheets that hold the most expected names."""
    found = {name: locate_header(_texts(rows[:SEARCH_ROWS]), expect)[1] for name, rows in sheets.items()}
    fitting = [name for name in sheets if found[name] == max(found.values()) and sheets[name]] or list(sheets)
    name = max(fitting, key=lambda name: sum(map(len, sheets[name])))
    if len(fitting) > 1:
        logger.warning(
            f"Read {name!r}, the largest sheet of {listing(fitting)}; `read_options['sheet']` picks another."
        )
    return name


def _needs_formats(path: Path) -> bool:
    """Only openpyxl shows formats and formulas, and it is ten times slower, so few files are given to it."""
    if "xl/workbook.xml" not in (parts := _parts(path)):
        return False
    with zipfile.ZipFile(path) as packed:
        return any(NEEDS_FORMATS.search(packed.read(name)) for name in parts)


def _apply_formats(path: Path, name: str, rows: list[list[Any]], where: str) -> None:
    """Put what each number shows in its place in `rows`, where a format changes more than its rounding."""
    import openpyxl

    with (
        path.open("rb") as file,
        warnings.catch_warnings(action="ignore"),  # About styles and extensions that it would not save.
        closing(openpyxl.load_workbook(file, read_only=True)) as book,
    ):
        (sheet := book[name]).reset_dimensions()
        for cell in (cell for row in sheet.iter_rows() for cell in row if cell.value is not None):
            row = rows[cell.row - 1] if cell.row <= len(rows) else []
            value = row[cell.column - 1] if cell.column <= len(row) else None
            if value is None and cell.data_type == "f":
                raise InputError(
                    f"{where}, cell {cell.coordinate}: the formula has no stored value. Open the file in "
                    "a spreadsheet and save it, or write values in place of formulas."
                )
            if type(value) in (int, float):
                row[cell.column - 1] = _shown(value, cell.number_format)


def _shown(number: Any, number_format: str) -> Any:
    parts = [part for part in FORMAT_PART.findall(number_format.partition(";")[0]) if part[0] not in "_*["]
    if "%" in parts:
        return text_of(float(Decimal(repr(number)) * 100)) + "%"
    n_digits = parts.count("0")
    if n_digits < 2 or set(parts) & set(".,#?Ee") or not (text := text_of(number)).isdecimal():
        return number
    text = text.zfill(n_digits)
    digits = iter([text[: 1 - n_digits], *text[1 - n_digits :]])
    return "".join(next(digits) if part == "0" else part.strip('"').removeprefix("\\") for part in parts)
