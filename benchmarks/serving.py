"""Prediction beside LightGBM's, on one thread: in a new process, in bulk, and through ONNX."""

import argparse
import logging
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

os.environ |= {"OMP_NUM_THREADS": "1", "PJRT_NPROC": "1", "JAX_PLATFORMS": "cpu"}

import lightgbm
import numpy as np
import onnxruntime
import pandas as pd
from cases import Case, add_case_options, load_cases

import lsam

# Each prints the seconds that its first 500 rows took, and its peak memory in MB.
FIRST = """import re, sys, time, pandas, {0}
model, rows = {1}, pandas.read_pickle(sys.argv[1] + "/rows.pickle")
start = time.perf_counter(); model.{2}(rows); seconds = time.perf_counter() - start
print(seconds, int(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]) / 1024)"""
OURS = FIRST.format("lsam", "lsam.load(sys.argv[1] + '/model')", "predict_proba")
THEIRS = FIRST.format("lightgbm", "lightgbm.Booster(model_file=sys.argv[1] + '/trees.txt')", "predict")


def seconds(function: Callable[[], object], repeats: int = 1) -> float:
    start = time.perf_counter()
    for _ in range(repeats):
        function()
    return (time.perf_counter() - start) / repeats


def new_process(script: str, folder: Path, rows: pd.DataFrame) -> list[float]:
    """The medians of five runs: all its seconds, those of the prediction, and its MB."""
    rows.to_pickle(folder / "rows.pickle")
    runs = []
    for _ in range(5):
        start = time.perf_counter()
        figures = subprocess.check_output(
            [sys.executable, "-c", script, folder], stderr=subprocess.DEVNULL
        ).split()
        runs.append([time.perf_counter() - start, *map(float, figures)])
    return np.median(runs, axis=0).tolist()


def as_codes(X: pd.DataFrame) -> np.ndarray:
    return X.apply(
        lambda cells: cells if cells.dtype.kind in "fiu" else cells.astype("category").cat.codes
    ).to_numpy(float)


def measure(case: Case, folder: Path, is_wide: bool) -> dict[str, float]:
    """The peer has 500 trees, or on the wide table as many as early stopping keeps."""
    many = case.X_test.sample(10_000 if is_wide else 100_000, replace=True, random_state=0)
    ours, codes, n_classes = lsam.LSAMClassifier().fit(case.X, case.y), as_codes(many), case.y.nunique()
    trees = lightgbm.LGBMClassifier(
        n_estimators=500 // (n_classes if n_classes > 2 else 1), n_jobs=1, verbose=-1
    )
    stopping = {
        "eval_set": [(as_codes(case.X_test), case.y_test)],
        "callbacks": [lightgbm.early_stopping(20, verbose=False)],
    }
    trees.set_params(learning_rate=0.1 if is_wide else 0.03).fit(
        as_codes(case.X), case.y, **stopping if is_wide else {}
    )
    trees.booster_.save_model(folder / "trees.txt")
    ours.save(folder / "model")
    ours.export(folder / "model.onnx")

    (whole, first, memory), (their_whole, *_) = (
        new_process(script, folder, rows)
        for script, rows in ((OURS, many[:500]), (THEIRS, pd.DataFrame(codes[:500])))
    )
    bulk, their_bulk = (
        seconds(lambda: ours.predict_proba(many)),
        seconds(lambda: trees.booster_.predict(codes, num_threads=1)),
    )
    (options := onnxruntime.SessionOptions()).intra_op_num_threads = 1
    session, one = onnxruntime.InferenceSession(folder / "model.onnx", options), many[:1]
    row = {
        entry.name: one[entry.name].to_numpy(str if "string" in entry.type else float)
        for entry in session.get_inputs()
    }
    return {
        "features": many.shape[1],
        "new process, s": whole,
        "over LightGBM's": whole / their_whole,
        "MB": memory,
        "first 500 rows, ms": 1000 * first,
        "in bulk, µs a row": 1e6 * bulk / len(many),
        "over the trees'": bulk / their_bulk,
        "one row, ms": 1000 * seconds(lambda: ours.predict_proba(one), 200),
        "one row in ONNX, ms": 1000 * seconds(lambda: session.run(None, row), 2000),
    }


def wide_case() -> Case:
    """2,000 training rows of 1,000 features, ten of them useful."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(3000, 1000))).add_prefix("x")
    y = X.iloc[:, :10].sum(axis=1) + rng.logistic(size=len(X)) > 0
    return Case("wide", X[:2000], y[:2000], X[2000:], y[2000:])


if __name__ == "__main__":
    add_case_options(parser := argparse.ArgumentParser(description=__doc__))
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as scratch:
        found = {
            case.name: measure(case, Path(scratch), is_wide=False) for case in load_cases(parser.parse_args())
        }
        found["wide"] = measure(wide_case(), Path(scratch), is_wide=True)
    print(pd.DataFrame(found).T.sort_values("features").round(2).to_string())
