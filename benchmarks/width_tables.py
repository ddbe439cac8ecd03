"""The seeded tables and studies of `width.py`. No default was chosen on them."""

from pathlib import Path
from typing import NamedTuple

import arff
import numpy as np
import pandas as pd

from lsam.storage import Store
from lsam.study.records import PLAN, Records


class Shape(NamedTuple):
    n_rows: int
    n_features: int = 20
    n_levels: int = 8
    n_classes: int = 2


TABLES = {
    "500": Shape(500),
    "50k": Shape(50_000),
    "500k": Shape(500_000),
    "10f": Shape(5_000, 10),
    "100f": Shape(5_000, 100),
    "1000f": Shape(5_000, 1_000),
    "levels": Shape(50_000, n_levels=10_000),
    "classes": Shape(10_000, n_classes=100),
}
STUDIES = {"500c": 500, "5000c": 5_000}
TENFOLD = [("50k", "500k"), ("10f", "100f"), ("100f", "1000f"), ("500c", "5000c")]


def make_frame(shape: Shape, seed: int) -> pd.DataFrame:
    """Noisy views of six factors, half of them with gaps, and a category with an effect of its own."""
    world, rng = np.random.default_rng(0), np.random.default_rng(seed)
    factors = rng.standard_normal((shape.n_rows, 6))
    numbers = factors @ world.standard_normal((6, shape.n_features - 1))
    numbers += rng.standard_normal(numbers.shape)
    numbers[:, ::3] = np.exp(numbers[:, ::3] / 2)
    numbers[:, ::2][rng.random(numbers[:, ::2].shape) < 0.2] = np.nan
    level = rng.integers(shape.n_levels, size=shape.n_rows)
    causes = np.column_stack([factors, factors[:, 0] * factors[:, 1], np.abs(factors[:, 2])])
    logits = causes @ world.standard_normal((8, shape.n_classes)) + rng.gumbel(
        size=(shape.n_rows, shape.n_classes)
    )
    logits += world.standard_normal((shape.n_levels, shape.n_classes))[level]
    frame = pd.DataFrame(numbers.round(4)).add_prefix("x")
    return frame.assign(
        site=np.char.add("s", level.astype(str)), target=np.char.add("c", logits.argmax(1).astype(str))
    )


def write_table(shape: Shape, path: Path) -> None:
    """`new.csv` holds other rows than `table.*`, and `few.csv` the first 100 of them."""
    frame = make_frame(shape, 1 if path.stem == "table" else 2)[: 100 if path.stem == "few" else None]
    if path.suffix == ".arff":
        kinds = [(name, "REAL" if name[0] == "x" else sorted(set(frame[name]))) for name in frame]
        rows = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
        path.write_text(arff.dumps({"relation": "table", "attributes": kinds, "data": rows}))
    elif path.suffix == ".arrow":
        frame.to_feather(path)
    else:
        writers = {".parquet": frame.to_parquet, ".xlsx": frame.to_excel}
        writers.get(path.suffix, frame.to_csv)(path, index=False)


def write_study(n_cells: int, folder: Path) -> None:
    """The records of a finished grid of 13 conditions and two methods, with made-up scores."""
    records, rng, cells = Records(Store(str(folder))), np.random.default_rng(0), []
    imputers = ("none", "simple", "iterative", "miceforest")
    conditions = [
        ("none", "none"),
        *((gaps, imputer) for gaps in ("mcar", "mar", "mnar") for imputer in imputers),
    ]
    n_folds = 2 if n_cells < 1000 else 8
    n_tables = -(-n_cells // (26 * n_folds))
    for table, condition, fold, method in np.ndindex(n_tables, 13, n_folds, 2):
        gaps, imputer = conditions[condition]
        labels = {"dataset": f"table {table}", "missingness": gaps, "imputer": imputer, "fold": fold}
        labels |= {"method": ("lsam", "lightgbm")[method]}
        labels |= dict.fromkeys(("gap_rate", "column_share"), 0.4 * bool(condition))
        name, values = (
            f"cells/{len(cells)}",
            {"nll": rng.uniform(0.2, 0.6), "accuracy": rng.uniform(0.7, 0.9)},
        )
        arrays = records.put_arrays(name, predictions=np.zeros((10, 2)))
        records.put(name, {"settings": [], "values": values, "seconds": 1.0, **arrays})
        cells.append({"labels": labels, "name": name, "winner": None})
    traits = {"categorical features": 0, "classes": 2, "share missing": 0}
    tables = {f"table {n}": traits | {"rows": 1000 + n, "features": 30 + n % 7} for n in range(n_tables)}
    records.put(PLAN, {"searches": [], "cells": cells, "tables": tables, "absent": []})
