"""Read a study's folder: its cells as `results.csv`, and the state of its searches."""

import csv
import io
from collections import Counter, defaultdict
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, Self

import numpy as np
import pyarrow as pa

from lsam.errors import InputError
from lsam.files.output import csv_columns, write_csv
from lsam.study.events import FAILURE_FIELDS
from lsam.study.outline import get_outline
from lsam.study.records import CLUSTER, PLAN, Record, Records
from lsam.tasks.classification import Classification
from lsam.tasks.metrics import study_scorer

RESULTS_FILE = "results.csv"
LABELS = ("dataset", "missingness", "imputer", "method", "fold")
SCORES = ("nll", "accuracy", "brier", "rmse", "mae", "r2")
TIMES = ("seconds", "cpu_seconds")
FACTS = ("achieved_gap_rate", "n_train", "n_test", *TIMES)
SWEPT = ("gap_rate", "column_share")
HARDWARE = ("device", "precision")
AREAS = ("auroc", "auprc")
SCORE_COLUMNS, MODEL_COLUMN = LABELS + SCORES + FACTS + SWEPT + AREAS + HARDWARE, "model"
Row = dict[str, Any]
Searches = list[tuple[Record, list[Record]]]  # The outline of each, and the records of its trials.


@dataclass(frozen=True)
class Results:
    """The results of the study that last ran in a folder, without those of its earlier versions."""

    outline: Record
    cells: list[Row]
    records: list[Record]  # One for each of `cells`.
    failures: list[Row]
    winners: dict[str, Record]  # By name.

    @classmethod
    def read(cls, records: Records, outline: Record | None = None) -> Self:
        if not (outline := outline or get_outline(records)):
            raise InputError(f"{records.store} holds no study: {PLAN}.json is missing or damaged.")
        stored = records.get_cells(cell["name"] for cell in outline["cells"])
        failed = records.get_folder("failures")
        winners = records.get_many(search["winner"] for search in outline["searches"])
        cells, used, failures = [], [], []
        for cell in outline["cells"]:
            record, winner = stored.get(cell["name"]), winners.get(cell["winner"], {})
            if record and (not cell["winner"] or record["settings"] == winner.get("settings")):
                if outline.get("study", {}).get("metric") in AREAS and "auroc" not in record["values"]:
                    record["values"] |= _areas(records.get_arrays(record))
                spent = {name: round(record[name], 3) for name in TIMES if name in record}
                model = {MODEL_COLUMN: record["kept"]["folder"]} if "kept" in record else {}
                cells.append(
                    cell["labels"]
                    | record["values"]
                    | spent
                    | model
                    | {name: record.get(name) for name in HARDWARE}
                )
                used.append(record)
            elif failure := failed.get(f"failures/{cell['name']}"):
                failures.append(cell["labels"] | failure)
        return cls(outline, cells, used, failures, winners)

    @property
    def n_missing(self) -> int:
        return len(self.outline["cells"]) - len(self.cells)

    @property
    def columns(self) -> dict[str, list[Any]]:
        names = SCORE_COLUMNS + (MODEL_COLUMN,) * any(MODEL_COLUMN in cell for cell in self.cells)
        return {name: [cell.get(name) for cell in self.cells] for name in names}

    @property
    def about_defaults(self) -> str:
        """A sentence on the searches that kept their method's defaults, if any did."""
        n_kept = sum(bool(winner.get("kept_defaults")) for winner in self.winners.values())
        text = f"{n_kept:,} of {len(self.winners):,} searches kept the defaults, for want of better."
        return text * bool(n_kept)

    def to_csv(self) -> bytes:
        write_csv([pa.table(self.columns)], buffer := io.BytesIO())
        return buffer.getvalue()


def _areas(arrays: Any) -> Record:
    """For a cell from lsam 0.2.0, which stored its predictions but no areas."""
    score = study_scorer(Classification(np.zeros(0)), arrays["predictions"], arrays["labels"])
    scores = score(arrays["weights"])
    return {name: scores[name] for name in AREAS}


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


def read_trials(records: Records, outline: Record) -> Searches:
    """Each search with the records of its trials, in order."""
    stored = defaultdict(list)
    for name, trial in records.get_folder("trials").items():
        stored[name.rpartition("/")[0]].append(trial)
    return [
        (
            search,
            sorted(
                (t for t in stored[search["name"]] if t["number"] < search["n_trials"]),
                key=itemgetter("number"),
            ),
        )
        for search in outline["searches"]
    ]


def status(records: Records, results: Results | None = None) -> Record:
    results = results or Results.read(records)
    searches, failures, states = [], list(results.failures), Counter[str]()
    for number, (search, trials) in enumerate(read_trials(records, results.outline)):
        n_waiting = search["n_trials"] - len(trials)
        counts = Counter(trial["state"] for trial in trials) + Counter(waiting=n_waiting)
        states += counts
        finished = [trial for trial in trials if trial["state"] == "finished"]
        best = min(finished, key=lambda trial: trial["loss"], default=None)
        summary = best and {name: best[name] for name in ("number", "loss", "setting")}
        winner = results.winners.get(search["winner"])
        chosen = winner and {name: winner.get(name) for name in ("trials", "kept_defaults")}
        searches.append(
            search["labels"] | {"search": number, "trials": dict(counts), "best": summary, "winner": chosen}
        )
        failures += [
            search["labels"] | {"trial": trial["number"]} | {name: trial.get(name) for name in FAILURE_FIELDS}
            for trial in trials
            if trial["state"] == "failed"
        ]
    trial_counts = {state: states[state] for state in ("finished", "stopped", "failed", "running", "waiting")}
    n_cells, n_failed = len(results.outline["cells"]), len(results.failures)
    return {
        "cells": {"total": n_cells, "finished": len(results.cells), "failed": n_failed},
        "trials": {"total": states.total(), **trial_counts},
        "searches": searches,
        "failures": failures,
        "cluster": records.get(CLUSTER) or {"unfit": [], "waiting": [], "has_ended": None, "time": None},
    }
