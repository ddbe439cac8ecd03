"""A study's `results.csv` and `trials.csv`, which are written anew unless a user has added to them."""

import csv
import io
import json

import pyarrow as pa

from lsam.errors import InputError
from lsam.files.frames import as_arrow
from lsam.files.output import csv_columns, write_csv
from lsam.study.frames import trial_columns
from lsam.study.records import Records
from lsam.study.results import MODEL_COLUMN, SCORE_COLUMNS, Results

RESULTS_FILE, TRIALS_FILE = "results.csv", "trials.csv"
WRITTEN = "written/trials"  # The record of the headers that lsam has given the file of trials.


def check_results_file(records: Records) -> None:
    """Refuse to go on if storing the results would lose what a user added to them."""
    text = (records.store.read(RESULTS_FILE) or b"").decode(errors="replace")
    # Only whole lines count, since a truncated file is simply written again.
    lines = list(io.StringIO(text[: text.rfind("\n") + 1], newline=""))
    names, is_added_row = csv_columns(lines), any(not row.get("n_test") for row in csv.DictReader(lines))
    if names is None or is_added_row or not set(names) <= {*SCORE_COLUMNS, MODEL_COLUMN}:
        raise InputError(f"{records.store}/{RESULTS_FILE} holds more than lsam wrote there; move it first.")


def store_results(records: Records) -> Results:
    """Write the results of all tables. Another run may be doing the same, so until they stop changing."""
    check_results_file(records)
    while (contents := (results := Results.read(records)).to_csv()) != records.store.read(RESULTS_FILE):
        records.store.write(RESULTS_FILE, contents)
    return results


def check_trials_file(records: Records) -> None:
    """Refuse to go on if storing the trials would replace a file of the user's."""
    header = (records.store.read(TRIALS_FILE) or b"").decode(errors="replace").partition("\n")[0]
    known = (records.get(WRITTEN) or {}).get("headers", [])
    if not any(written.startswith(header) for written in ["", *known]):
        raise InputError(f"{records.store}/{TRIALS_FILE} holds more than lsam wrote there; move it first.")


def store_trials(records: Records) -> None:
    columns = trial_columns(records, Results.read(records))
    if not columns["trial"] and not records.store.exists(TRIALS_FILE):
        return
    check_trials_file(records)
    plain = (
        [json.dumps(cell) if isinstance(cell, list | dict) else cell for cell in cells]
        for cells in columns.values()
    )
    write_csv([pa.table(list(map(as_arrow, plain)), names=list(columns))], buffer := io.BytesIO())
    header = buffer.getvalue().decode().partition("\n")[0]
    records.put(WRITTEN, {"headers": sorted({header, *(records.get(WRITTEN) or {}).get("headers", [])})})
    records.store.write(TRIALS_FILE, buffer.getvalue())
