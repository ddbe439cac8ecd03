"""Which of a study's tables to run, and where to read them."""

import logging
from collections.abc import Sequence
from pathlib import Path

from lsam.errors import InputError
from lsam.files.names import listing
from lsam.study.file import Study, TableEntry

logger = logging.getLogger(__name__)


def only(study: Study, names: Sequence[str]) -> Study:
    known = [entry.known_as for entry in study.datasets]
    if unknown := [name for name in names if name not in known]:
        raise InputError(f"The study has no table called {unknown[0]!r}; it has {listing(known)}.")
    entries = [entry for entry in study.datasets if entry.known_as in names]
    return study.model_copy(update={"datasets": entries})


def from_folder(study: Study, folder: Path) -> tuple[Study, list[str]]:
    """The study with its OpenML tables read from `folder`, and the names of those that are not there."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder of tables.")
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
