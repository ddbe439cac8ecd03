"""Which of a study's tables to run, where to read them, and what a report says of each."""

import logging
from collections.abc import Sequence
from pathlib import Path

from lsam.data.options import listing
from lsam.data.schema import Schema
from lsam.errors import InputError
from lsam.study.file import Study, TableEntry
from lsam.study.records import Record

logger = logging.getLogger(__name__)

SUITE = "OpenML-CC18"  # Of the complete tables; the paper's incomplete ones come from all of OpenML.
ROWS, COLUMNS = range(1_000, 10_001), range(30, 251)
MIN_INCOMPLETE = 0.05  # Of the rows, not of the cells.
COUNTS = ("Instances", "Features", "Classes", "InstancesWithMissingValues")


def by_the_papers_rule() -> dict[str, dict[str, int]]:
    """The ids, by name, of OpenML's complete and incomplete tables of the paper's sizes (section 6.2.1)."""
    from lsam.data.openml_source import list_openml

    def choose(tables: list[Record], *, incomplete: bool) -> dict[str, int]:
        chosen: dict[str, int] = {}
        for table in sorted(tables, key=lambda table: table["did"]):  # A name's first version that fits.
            counts = [table.get(f"NumberOf{name}") for name in COUNTS]
            if None in counts:
                continue
            n_rows, n_columns, n_classes, n_incomplete = map(int, counts)  # type: ignore[arg-type]
            has_the_gaps = n_incomplete >= MIN_INCOMPLETE * n_rows if incomplete else not n_incomplete
            if n_rows in ROWS and n_columns in COLUMNS and n_classes > 1 and has_the_gaps:
                chosen.setdefault(table["name"], table["did"])
        return chosen

    complete = choose(list_openml(SUITE), incomplete=False)
    incomplete = choose(list_openml(), incomplete=True)
    return {"complete": complete, "incomplete": {n: i for n, i in incomplete.items() if n not in complete}}


def only(study: Study, names: Sequence[str]) -> Study:
    known = [entry.known_as for entry in study.datasets]
    if unknown := [name for name in names if name not in known]:
        raise InputError(f"The study has no table called {unknown[0]!r}; it has {listing(known)}.")
    return study.model_copy(update={"datasets": [own for own in study.datasets if own.known_as in names]})


def from_folder(study: Study, folder: Path) -> tuple[Study, list[str]]:
    """The study with its OpenML tables read from `folder`, and the names of those that are not there."""
    if not folder.is_dir():
        raise InputError(f"--tables {folder} is not a folder.")
    files = sorted(path.absolute() for path in folder.iterdir())
    entries, absent = [], []
    for entry in study.datasets:
        scheme, _, number = entry.path.partition(":")
        copies = [path for path in files if TableEntry(path=path.name).known_as in (entry.name, number)]
        if scheme != "openml":
            entries.append(entry)
        elif len(copies) > 1:
            raise InputError(f"Both {copies[0]} and {copies[1].name} could be {entry.known_as}; remove one.")
        elif copies:
            entries.append(entry.model_copy(update={"path": str(copies[0])}))
        else:
            absent.append(entry.known_as)
    if not entries:
        raise InputError(f"{folder} has none of the study's tables; name files as in {absent[0]}.parquet.")
    if absent:
        logger.warning(f"Left out, since {folder} has no such tables: {listing(absent)}.")
    return study.model_copy(update={"datasets": entries}), absent


def describe(schema: Schema, n_rows: int) -> Record:
    return {
        "rows": n_rows,
        "features": len(schema.features),
        "categorical features": sum(map(bool, schema.n_levels)),
        "classes": len(schema.classes),
        "share missing": sum(column.missing_rate for column in schema.used) / len(schema.used),
    }
