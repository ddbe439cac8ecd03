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
import pyarrow.csv

from lsam.errors import InputError
from lsam.files.header import SEARCH_ROWS, Layout, Row, find_layout, locate_header, tabulate
from lsam.files.names import check_names
from lsam.files.options import MAX_CELL_CHARACTERS, FileOptions

HEAD_BYTES = 2**20  # The separator and the header are inferred from this much of a file.
BLOCK_BYTES = 2**22
SEPARATORS = "\t;|, "  # Where two fit alike, the later is the likelier to be part of the cells.


def read_text(path: Path, options: FileOptions, expect: Sequence[str]) -> Iterator[pa.Table]:
    with _open_bytes(path) as file:
        is_long = len(file.read(HEAD_BYTES + 1)) > HEAD_BYTES
    encoding = options.encoding or _encoding(path, path.stat().st_mtime_ns, path.stat().st_size)
    try:
        with _open_text(path, encoding) as file:
            head = file.readlines(HEAD_BYTES)
            head += islice(file, 2)  # So that rows of data follow even a very wide header.
        if any(line.lstrip()[:10].lower() == "@attribute" for line in head):
            yield _read_arff(path, encoding)
        else:
            yield from _read_delimited(path, encoding, head, is_long, options, expect)
    except UnicodeError:
        raise InputError(
            f"{path} is not {encoding} text throughout; name its `read_options['encoding']`, such as cp1252."
        ) from None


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
        if not (start := next((block for block in blocks if not block.isascii() or b"\0" in block), None)):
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
        reader = _reader(chain(file, "\n"), separator)  # Only an open quote makes this last row not blank.
        numbered = _numbered(reader, path)
        list(islice(numbered, layout.start))
        if not (is_long and len(widths) == 1 and min(widths) > max(layout.columns) and not padded):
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


def _numbered(reader: Any, path: Path) -> Iterator[tuple[int, Row]]:
    line, last = 1, (1, Row())
    try:
        for row in reader:
            yield (last := (line, row))
            line = reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {line:,}: {error}. Check the line's quotes.") from None
    if last[1]:
        raise InputError(f"{path}, line {last[0]:,}: a quote is opened and never closed; remove or close it.")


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
            yield pa.table({name: batch[at] for at, name in layout.columns.items()})


def _read_arff(path: Path, encoding: str) -> pa.Table:
    import arff

    with _open_text(path, encoding) as file:
        text = "\n".join(line.strip().rstrip(",") for line in file)
    # The library rejects dates, which the schema reads from text anyway.
    text = re.sub(r"""(?im)^(@attribute\s+(?:'.*?'|".*?"|\S+)\s+)date\b.*$""", r"\1string", text)
    try:
        contents = arff.loads(re.sub(r"(?im)^(@attribute|@relation)\s+", r"\1 ", text))
    except (arff.ArffException, ValueError) as error:
        raise InputError(f"{path} is not valid ARFF: {' '.join(str(error).split())[:300]}") from None
    check_names([name for name, _ in contents["attributes"]], str(path))
    columns = {}
    for at, (name, kind) in enumerate(contents["attributes"]):
        cells, is_nominal = [row[at] for row in contents["data"]], isinstance(kind, list)
        columns[name] = pa.array(cells, pa.string()).dictionary_encode() if is_nominal else pa.array(cells)
    return pa.table(columns)
