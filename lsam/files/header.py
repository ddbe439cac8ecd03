"""From rows of text, as a CSV file or a sheet has them, to named columns."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, repeat

import pyarrow as pa

from lsam.errors import InputError
from lsam.files.cells import parse_number
from lsam.files.names import check_names, listing, name_key
from lsam.files.options import FileOptions

Row = list[str]
SEARCH_ROWS = 100  # The header is looked for in this many rows from the top.
BATCH_CELLS = 500_000


@dataclass(frozen=True)
class Layout:
    start: int  # The position of the first row of data.
    columns: dict[int, str]  # Names by position; columns with neither name nor contents are absent.


def locate_header(rows: Sequence[Row], expect: Sequence[str]) -> tuple[int, int]:
    """The position of the first row that holds the most expected names, and how many it holds."""
    rows, keys = rows[:SEARCH_ROWS], set(map(name_key, expect))
    filled = [sum(bool(cell.strip()) for cell in row) for row in rows]
    usual = sorted(filter(None, filled))[sum(map(bool, filled)) // 2] if any(filled) else 0
    # A title may hold the target's name too, but fills fewer cells than the table's rows.
    scores = [
        (len(keys.intersection(map(name_key, row))), 2 * count > usual)
        for row, count in zip(rows, filled, strict=True)
    ]
    best = max(scores, default=(0, False))
    return (scores.index(best) if scores else 0), best[0]


def find_layout(rows: Sequence[Row], options: FileOptions, expect: Sequence[str], where: str) -> Layout:
    """Find the table in the first rows of a file, below any titles and beside any empty columns."""
    if not any(cell.strip() for row in rows for cell in row):
        raise InputError(f"{where} is empty.")
    if not options.header:
        start = next(at for at, row in enumerate(rows) if len(row) > 1 or len(rows[-1]) <= 1)
        rows = [row for row in rows[start:] if row]
        filled = max((at + 1 for row in rows for at, cell in enumerate(row) if cell.strip()), default=0)
        width = max(min(filled, len(rows[0])), *(int(name) for name in (*expect, "0") if name.isdecimal()))
        columns = {at: str(at + 1) for at in range(min(width, len(rows[0])))}
        check_names(list(columns.values()), where)
        return Layout(start, columns)

    position, n_found = locate_header(rows, expect)
    header, body = [" ".join(cell.split()) for cell in rows[position]], rows[position + 1 :]
    if _is_data(header, expect, n_found) or any(_is_like_data(row, header) for row in rows[:position]):
        problem = f" that names {listing(expect, 3)}. Check the name, or" if expect else ". Add one, or"
        raise InputError(
            f"{where} has no header row{problem} pass `read_options['header']=False`, which names the "
            "columns 1, 2, …"
        )
    columns = {
        at: name or f"unnamed {at + 1}"
        for at, name in enumerate(header)
        if name or any(at < len(row) and row[at].strip() for row in body)
    }
    check_names(list(columns.values()), where)
    return Layout(position + 1, columns)


def tabulate(rows: Iterable[tuple[int, Row]], layout: Layout, where: str) -> Iterator[pa.Table]:
    """Batches of text columns from rows of data with their line numbers."""
    whole = _whole_rows(rows, max(layout.columns) + 1, where)
    while batch := list(islice(whole, max(BATCH_CELLS // len(layout.columns), 1))):
        cells = list(zip(*batch, strict=False))
        yield pa.table({name: pa.array(cells[at], pa.string()) for at, name in layout.columns.items()})


def _whole_rows(rows: Iterable[tuple[int, Row]], width: int, where: str) -> Iterator[Row]:
    n_blank = 0
    for line, row in rows:
        if not row:  # With one column, a blank line is that column's gap, unless it trails the table.
            n_blank += width == 1
        elif len(row) >= width and not "".join(row[width:]).strip():
            yield from repeat([""], n_blank)
            yield row
            n_blank = 0
        elif "".join(row).strip():
            raise InputError(
                f"{where}, line {line:,}: the row has {len(row)} cells where the table has {width} columns. "
                "Correct the line, or name the right `read_options['separator']`."
            )


def _is_data(header: Row, expect: Sequence[str], n_found: int) -> bool:
    """Whether the supposed header is a row of data: it holds numbers that nothing shows to be names."""
    numbers = [number for cell in header if (number := parse_number(cell, ".")) is not None]
    if not numbers:
        return False
    counts_on = len(numbers) > 2 and numbers == [numbers[0] + step for step in range(len(numbers))]
    if counts_on and (n_found or numbers[0] == 0 or numbers[0] > 1000):  # Positions or years, as names.
        return False
    words = {name_key(name) for name in expect if parse_number(name, ".") is None}
    return words.isdisjoint(map(name_key, header)) and not n_found == len(expect) > 1


def _is_like_data(row: Row, header: Row) -> bool:
    """Whether a row above the supposed header is no title: both hold numbers, and nothing else."""
    filled = [[cell for cell in cells if cell.strip()] for cells in (row, header)]
    return len(filled[0]) == len(filled[1]) and all(
        parse_number(cell, ".") is not None for cells in filled for cell in cells
    )
