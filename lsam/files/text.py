"""Delimited text and ARFF, plain or compressed."""

import codecs
import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from lsam.errors import InputError, one_line
from lsam.files.cells import GAPS, level_key, parse_number
from lsam.files.frames import holds_byte
from lsam.files.header import SEARCH_ROWS, Layout, Row, find_layout, locate_header, tabulate
from lsam.files.names import check_names
from lsam.files.options import MAX_CELL_CHARACTERS, MAX_LINE_CHARACTERS, FileOptions

HEAD_BYTES = 2**20  # The separator and the header are inferred from this much of a file.
BLOCK_BYTES = 2**22
SEPARATORS = "\t;|, "  # Where two fit alike, the later is the likelier to be part of the cells.


def read_text(path: Path, options: FileOptions, expect: Sequence[str]) -> Iterator[pa.Table]:
    with _open_bytes(path) as file:
        is_long = len(file.read(HEAD_BYTES + 1)) > HEAD_BYTES
    encoding = options.encoding or _encoding(path, path.stat().st_mtime_ns, path.stat().st_size)
    try:
        with _open_text(path, encoding) as file:
            head = _head(_lines(file, path))
        if any(line.lstrip()[:10].lower() == "@attribute" for line in head):
            yield _read_arff(path, encoding)
        else:
            yield from _read_delimited(path, encoding, head, is_long, options, expect)
    except UnicodeError:
        raise InputError(
            f"{path} is not {encoding} text throughout; name its `read_options['encoding']`, such as cp1252."
        ) from None


def inapplicable_options(path: Path, saved: FileOptions) -> list[str]:
    """A saved encoding if the file is plainly Unicode, and a saved separator that its lines do not hold."""
    head, names = b"", []
    with suppress(OSError, pa.ArrowException), _open_bytes(path) as file:  # Reading the file reports these.
        head = file.read(HEAD_BYTES)
    with suppress(UnicodeError):  # A one-byte encoding would garble Unicode without complaint.
        is_marked = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        if is_marked or not codecs.getincrementaldecoder("utf-8")().decode(head).isascii():
            names.append("encoding")
    lines = [line for line in head.splitlines() if line.strip(b"\0")]
    if saved.separator and 4 * sum(saved.separator.encode() in line for line in lines) <= 3 * len(lines):
        names.append("separator")
    return names


def _lines(file: TextIO, path: Path) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS + 1), ""), 1):
        if len(line) > MAX_LINE_CHARACTERS:
            raise InputError(
                f"{path}, line {number:,}: the limit is {MAX_LINE_CHARACTERS:,} characters a line."
            )
        yield line


def _head(lines: Iterator[str]) -> list[str]:
    head, size = [], 0
    while size < HEAD_BYTES and (line := next(lines, "")):
        head.append(line)
        size += len(line)
    return [*head, *islice(lines, 2)]  # So that rows of data follow even a very wide header.


def _open_bytes(path: Path) -> Any:
    with path.open("rb") as file:
        compression = "gzip" if file.read(2) == b"\x1f\x8b" else None if path.suffix == ".gz" else "detect"
    return pa.input_stream(path, compression=compression)


def _open_text(path: Path, encoding: str) -> TextIO:
    encoding = "utf-8-sig" if re.fullmatch("utf.?8", encoding, re.I) else encoding
    return io.TextIOWrapper(_open_bytes(path), encoding, newline="")


@lru_cache(4)  # A command may open a file several times.
def _encoding(path: Path, *version: int) -> str:
    """A file's encoding, from its first block that is not plain ASCII. `version` only keys the cache."""
    with _open_bytes(path) as file:
        blocks = iter(lambda: file.read(HEAD_BYTES), b"")
        n_unbroken = 0
        for start in blocks:
            if not start.isascii() or b"\0" in start:
                break
            n_unbroken = 0 if b"\n" in start or b"\r" in start else n_unbroken + len(start)
            if n_unbroken > MAX_LINE_CHARACTERS:  # That line will be refused, whatever follows it.
                return "utf_8"
        else:
            return "utf_8"
        start += file.read(4)
    with suppress(UnicodeError):  # The library would take rare Chinese characters for Windows-1252.
        if "\0" not in codecs.getincrementaldecoder("utf-8")().decode(start, len(start) <= HEAD_BYTES):
            return "utf_8"
    from charset_normalizer import from_bytes

    end, is_long = len(start), len(start) > HEAD_BYTES + 3
    while is_long and end > 2 and start[end - 1] >= 0x80:  # Do not end inside a character.
        end -= 2
    match = from_bytes(start[:end], cp_isolation=["utf_8", "utf_16", "utf_32", "cp1252"], threshold=10).best()
    if match is None or str(match).count("\0") > len(str(match)) / 10:
        raise InputError(
            f"{path} is not a table in a known format; if it is text, name its `read_options['encoding']`."
        )
    return match.encoding


def _reader(lines: Iterable[str], separator: str) -> Any:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
    if separator == " ":
        lines = (line.strip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _head_rows(head: list[str], separator: str, limit: int | None = None) -> list[Row]:
    rows: list[Row] = []
    with suppress(csv.Error):  # Reading the file reports it, with the line.
        rows.extend(islice(_reader(head, separator), limit))
    return rows


def _separator(head: list[str], expect: Sequence[str]) -> str:
    """The separator that reveals the most expected names, or else gives rows of the most even width."""

    def merit(separator: str) -> tuple[int, float]:
        rows = [row for row in _head_rows(head, separator, SEARCH_ROWS) if row] or [[]]
        position, n_found = locate_header(rows, expect)
        width, count = Counter(map(len, rows[position:])).most_common(1)[0]
        evenness = count / len(rows) if min(width, len(rows[position])) > 1 else 0
        return n_found, evenness / 2 if separator == " " else evenness

    return max(SEPARATORS, key=merit)


def _read_delimited(
    path: Path, encoding: str, head: list[str], is_long: bool, options: FileOptions, expect: Sequence[str]
) -> Iterator[pa.Table]:
    declared = re.fullmatch(r'"?sep=(.)"?', head[0].rstrip("\r\n")) if head else None
    header_names = expect if options.header else ()
    separator = options.separator or (declared[1] if declared else _separator(head, header_names))
    rows = _head_rows(head, separator)
    if declared:
        rows[0] = []
    if not rows and any(map(str.strip, head)):
        raise InputError(
            f"{path}, line 1: a cell has over {MAX_CELL_CHARACTERS:,} characters, or no closing quote."
        )
    layout = find_layout(rows, options, expect, str(path))

    widths = {len(row) for row in rows[layout.start : -1] if row}
    padded = separator == " " or any(f'{separator} "' in line for line in head)
    with _open_text(path, encoding) as file:
        reader = _reader(chain(_lines(file, path), "\n"), separator)
        numbered = _numbered(reader, path, separator)
        list(islice(numbered, layout.start))
        if not (is_long and len(widths) == 1 and min(widths) > max(1, *layout.columns) and not padded):
            yield from tabulate(numbered, layout, str(path))
            return
        # Arrow is many times faster, but takes only even rows and cannot name the line of a fault.
        n_rows = 0
        try:
            for batch in _read_even(path, encoding, separator, reader.line_num, min(widths), layout):
                n_rows += len(batch)
                yield batch
        except pa.ArrowInvalid:
            for batch in tabulate(numbered, layout, str(path)):
                if len(batch) > n_rows:
                    yield batch.slice(n_rows)
                n_rows = max(n_rows - len(batch), 0)


def _numbered(reader: Any, path: Path, separator: str) -> Iterator[tuple[int, Row]]:
    """Rows with their line numbers. The last line is blank, and so is its row unless a quote is open."""
    line, last = 1, (1, Row())
    try:
        for row in reader:
            if reader.line_num > line and _holds_rows(row, separator):
                raise InputError(
                    f"{path}, line {line:,}: a lone quote joins the rows up to line {reader.line_num:,} into "
                    "one cell; remove or double it."
                )
            yield (last := (line, row))
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line:,}: {error}. Check the line's quotes.") from None
    if last[1]:
        raise InputError(f"{path}, line {last[0]:,}: a quote is opened and never closed; remove or close it.")


def _holds_rows(row: Row, separator: str) -> bool:
    """Whether a cell of several lines is really rows of the table that lie between two stray quotes.

    Its lines are then as wide as the table. Prose can be so by chance, but has no column of numbers.
    """
    lines = [line.split(separator) for line in re.split("[\r\n]", separator.join(row)) if line]
    at = next((at for at, cell in enumerate(row) if "\n" in cell or "\r" in cell), 0)
    if len(row) == 1:
        return row[0].startswith(("\n", "\r")) and row[0].endswith(("\n", "\r"))
    if len(lines) < 2 or any(len(line) < len(row) for line in lines):
        return False
    edges = (separator, "\n", "\r")
    opens_alone, closes_alone = row[at].startswith(edges), row[at].endswith(edges)
    if opens_alone and closes_alone:  # Two ditto marks.
        return True
    if any(len(line) > len(row) for line in lines):
        return False
    others = (column for place, column in enumerate(zip(*lines, strict=True)) if place != at)
    has_numbers = any(all(map(_is_number_or_gap, column)) for column in others)
    is_regular = len(row) > 3 and len(lines) > 2
    return opens_alone or is_regular or (has_numbers and len(row) + len(lines) > 4)


def _is_number_or_gap(cell: str) -> bool:
    return level_key(cell) in GAPS or parse_number(cell, ".") is not None


def _read_even(
    path: Path, encoding: str, separator: str, skip: int, width: int, layout: Layout
) -> Iterator[pa.Table]:
    names = [str(at) for at in range(width)]
    codec = "utf8" if encoding == "utf_8" else encoding
    read = pyarrow.csv.ReadOptions(column_names=names, skip_rows=skip, encoding=codec, block_size=BLOCK_BYTES)
    parse = pyarrow.csv.ParseOptions(delimiter=separator, newlines_in_values=True)
    convert = pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
    with _open_bytes(path) as file:
        for batch in pyarrow.csv.open_csv(file, read, parse, convert):
            if len(batch) and batch[width - 1][-1].as_py().endswith("\n"):
                raise pa.ArrowInvalid("Arrow takes the rest of the file as one cell after an open quote.")
            for cells in batch.columns:
                if holds_byte(cells, "\n") or holds_byte(cells, "\r"):
                    spanning = batch.filter(pc.match_substring_regex(cells, "[\r\n]")).to_pylist()
                    if any(_holds_rows(list(row.values()), separator) for row in spanning):
                        raise pa.ArrowInvalid("Two stray quotes have joined rows.")
            yield pa.table({name: batch[at] for at, name in layout.columns.items()})


def _read_arff(path: Path, encoding: str) -> pa.Table:
    import arff

    with _open_text(path, encoding) as file:
        text = "\n".join(line.strip().rstrip(",") for line in _lines(file, path))
    # The library rejects dates, which the schema reads from text anyway.
    text = re.sub(r"""(?im)^(@attribute\s+(?:'.*?'|".*?"|\S+)\s+)date\b.*$""", r"\1string", text)
    try:
        contents = arff.loads(re.sub(r"(?im)^(@attribute|@relation)\s+", r"\1 ", text))
    except (arff.ArffException, ValueError) as error:
        raise InputError(f"{path} is not valid ARFF: {one_line(error)}") from None
    check_names([name for name, _ in contents["attributes"]], str(path))
    columns = {}
    for at, (name, kind) in enumerate(contents["attributes"]):
        cells, is_nominal = [row[at] for row in contents["data"]], isinstance(kind, list)
        columns[name] = pa.array(cells, pa.string()).dictionary_encode() if is_nominal else pa.array(cells)
    return pa.table(columns)
