"""The outline of a study: the record that names its searches and cells.

A run of only some tables keeps the others. It stores each of its tables' outlines apart, so that several
such runs can share a folder, and a reader lays them over the outline of the last whole run.
"""

from lsam import storage
from lsam.config import COLUMN_SHARE, GAP_RATE
from lsam.study.records import PLAN, Record, Records

FOLDER = "outlines"
WHOLE = f"{FOLDER}/whole"


def put_outline(records: Records, outline: Record) -> None:
    if outline.get("partial"):
        if (earlier := records.get(PLAN)) and not earlier.get("partial") and "tables" in earlier:
            records.put(WHOLE, earlier)
        for name in outline["tables"]:
            records.put(f"{FOLDER}/{storage.digest(name)}", _of_table(outline, name))
    records.put(PLAN, outline)
    for name in () if outline.get("partial") else records.sizes(FOLDER):
        records.store.delete(name)


def get_outline(records: Records) -> Record | None:
    if not (outline := records.get(PLAN)) or not outline.get("partial"):
        return outline
    stored = records.get_folder(FOLDER)
    whole = stored.pop(WHOLE, {"tables": {}})
    by_table = {name: _of_table(whole, name) for name in whole["tables"]}
    by_table |= dict(sorted((name, part) for part in stored.values() for name in part["tables"]))
    merged = {
        key: [entry for part in by_table.values() for entry in part[key]] for key in ("searches", "cells")
    }
    tables = {name: part["tables"][name] for name, part in by_table.items()}
    absent = [name for name in outline["absent"] if name not in tables]
    return outline | merged | {"tables": tables, "absent": absent}


def _of_table(outline: Record, name: str) -> Record:
    return {"tables": {name: outline["tables"][name]}} | {
        key: [entry for entry in outline[key] if entry["labels"]["dataset"] == name]
        for key in ("searches", "cells")
    }


def title(labels: Record) -> str:
    """What people call a search or a cell: its table, condition, method and fold."""
    parts = [labels[name] for name in ("dataset", "missingness", "imputer", "method")]
    shares = labels.get("gap_rate", 0), labels.get("column_share", 0)
    if shares not in ((0, 0), (GAP_RATE, COLUMN_SHARE)):
        parts[1] += " {:g} x {:g}".format(*shares)
    return " ".join([*(part for part in parts if part != "none"), f"fold {labels['fold']}"])
