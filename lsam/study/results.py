"""Read a study's folder: its cells, and the trials of its searches."""

import io
from collections import defaultdict
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, Self

import numpy as np
import pyarrow as pa

from lsam.errors import InputError
from lsam.files.output import write_csv
from lsam.study.outline import get_outline
from lsam.study.records import PLAN, Record, Records
from lsam.tasks.classification import Classification
from lsam.tasks.metrics import study_scorer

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
