"""What `width.py` times in Python. A step sets itself up in a table's folder, and returns the work.

Imports are late, since a step that is the floor of a command is timed as a whole process.
"""

import json
import sys
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

Work = Callable[[], object]


def _frame(name: str = "table.parquet") -> tuple[Any, Any]:
    import pandas as pd

    X = pd.read_parquet(name) if name.endswith("parquet") else pd.read_csv(name, engine="pyarrow")
    y = X.pop("target")
    return X.astype({"site": "category"}), y


def _dataset(suffix: str = "parquet") -> Any:
    from lsam.data.sources import Source, load_dataset

    return load_dataset(Source(f"table.{suffix}"))


def read(suffix: str) -> Work:
    import_module("lsam.data.sources"), import_module("pandas"), import_module("pyarrow.parquet")
    return lambda: _dataset(suffix)


def read_floor(suffix: str) -> Work:
    import arff
    from pyarrow import csv, feather, parquet
    from python_calamine import CalamineWorkbook

    import_module("pyarrow.dataset")
    readers = {
        "parquet": parquet.read_table,
        "arrow": feather.read_table,
        "xlsx": lambda name: CalamineWorkbook.from_path(name).get_sheet_by_index(0).to_python(),
        "arff": lambda name: arff.loads(Path(name).read_text()),
    }
    return lambda: readers.get(suffix, csv.read_csv)(f"table.{suffix}")


def shard(suffix: str) -> Work:
    from lsam.data.encoding import encode_rows, fit_schema

    dataset = _dataset(suffix)
    return lambda: encode_rows(dataset, fit_schema(dataset), Path(mkdtemp(), "shards"))


def shard_floor(suffix: str) -> Work:
    import numpy as np
    from sklearn.preprocessing import OrdinalEncoder, RobustScaler

    X = _frame()[0]
    numbers, levels = X.drop(columns="site"), X[["site"]].astype(str)
    return lambda: np.savez(
        Path(mkdtemp(), "table"),
        RobustScaler().fit_transform(numbers),
        OrdinalEncoder().fit_transform(levels),
    )


def gaps(mechanism: str) -> Work:
    from lsam.data.gaps import with_gaps

    dataset = _dataset()
    import_module("scipy.stats")
    return lambda: with_gaps(dataset, mechanism, seed=0)


def gaps_floor(mechanism: str) -> Work:
    X = _frame()[0]
    gappy = X.iloc[:, : round(0.4 * X.shape[1])]
    return lambda: X.assign(**gappy.mask(gappy.rank(pct=True) < 0.4)).to_feather(Path(mkdtemp(), "table"))


def impute(name: str) -> Work:
    from lsam.methods import imputers

    table = shard("parquet")().take(slice(None))
    impute_floor(name)  # For its imports.
    cut = len(table) * 3 // 4
    return lambda: imputers.impute(name, table.take(slice(cut)), table.take(slice(cut, None)), 0)


def impute_floor(name: str) -> Work:
    """The library itself, on the numbers alone."""
    from miceforest import ImputationKernel
    from sklearn.experimental import enable_iterative_imputer  # noqa: F401
    from sklearn.impute import IterativeImputer, SimpleImputer

    from lsam.methods.imputers import FOREST, FOREST_ROUNDS

    X = _frame()[0].drop(columns="site")
    train, test = X[: len(X) * 3 // 4], X[len(X) * 3 // 4 :].reset_index(drop=True)

    def forest() -> object:
        kernel = ImputationKernel(train, random_state=0)
        kernel.mice(FOREST_ROUNDS, **FOREST)
        return kernel.impute_new_data(test).complete_data()

    imputer = SimpleImputer(add_indicator=name == "simple-flags")
    if name == "iterative":
        imputer = IterativeImputer(n_nearest_features=10, random_state=0)
    return forest if name == "miceforest" else lambda: (imputer.fit_transform(train), imputer.transform(test))


def fit() -> Work:
    from lsam import LSAMClassifier

    X, y = _frame("table.csv")
    return lambda: LSAMClassifier().fit(X, y).save("model")


def fit_floor() -> Work:
    """One LightGBM model, stopped early on a fifth of the rows."""
    import pickle

    import lightgbm

    X, y = _frame("table.csv")
    model = lightgbm.LGBMClassifier(n_estimators=3000, learning_rate=0.03, n_jobs=1, verbose=-1)
    held = (X.index % 5 == 0) & y.duplicated()
    stop = {"eval_set": [(X[held], y[held])], "callbacks": [lightgbm.early_stopping(50, verbose=False)]}
    return lambda: Path("trees").write_bytes(pickle.dumps(model.fit(X[~held], y[~held], **stop)))


def use(what: str) -> Work:
    """The model that `fit` left."""
    from lsam import load
    from lsam.estimator import estimators  # noqa: F401  # A loaded model would import it on first use.
    from lsam.estimator.evaluation import evaluate
    from lsam.estimator.explanation import explain_row, importance

    model, (X, y) = load("model"), _frame("new.csv")
    if what == "predict in ONNX":
        return _onnx(model, X)
    return {
        "predict": lambda: model.predict_proba(X),
        "sets": lambda: model.predict_set(X),
        "measurement gains": lambda: model.measurement_gains(X),
        "contributions": lambda: model.contributions(X[:100]),
        "adapt": lambda: model.adapt(X),
        "export": lambda: model.export(Path(mkdtemp(), "model.onnx")),
        "evaluate": lambda: evaluate(model, X, y),
        "explain": lambda: importance(model, X, y),
        "explain row": lambda: explain_row(model, X, 0),
        "save and load": lambda: (model.save(path := mkdtemp()), load(path)),
    }[what]


def _onnx(model: Any, X: Any) -> Work:
    """All rows through the exported file, in blocks of 256."""
    import onnxruntime

    model.export(path := Path(mkdtemp(), "model.onnx"))
    (options := onnxruntime.SessionOptions()).intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(path, options)
    columns = {
        entry.name: X[entry.name].to_numpy(object if "string" in entry.type else float)
        for entry in session.get_inputs()
    }
    return lambda: [
        session.run(None, {name: cells[start : start + 256] for name, cells in columns.items()})
        for start in range(0, len(X), 256)
    ]


def use_floor(what: str) -> Work:
    """The trees that `fit_floor` left. No intervals; importance is by permutation, on as many rows."""
    import pickle

    import lightgbm
    from sklearn import metrics

    model, (X, y) = pickle.loads(Path("trees").read_bytes()), _frame("new.csv")
    some = X[: min(max(20_000_000 // X.shape[1] ** 2, 256), 4096)]

    def evaluate() -> object:
        p, truth = model.predict_proba(X), y.to_numpy(str)[:, None] == model.classes_.astype(str)
        p, truth = p[truth.any(axis=1)][:, truth.any(axis=0)], truth[truth.any(axis=1)][:, truth.any(axis=0)]
        return [
            score(truth, p)
            for score in (metrics.log_loss, metrics.roc_auc_score, metrics.average_precision_score)
        ]

    return {
        "predict": lambda: model.predict_proba(X),
        "contributions": lambda: model.predict(X[:100], pred_contrib=True),
        "adapt": lambda: X.isna().mean(),
        "export": model.booster_.model_to_string,
        "evaluate": evaluate,
        "explain": lambda: [model.predict_proba(some.assign(**{c: some[c].array[::-1]})) for c in some],
        "explain row": lambda: model.predict(X[:1], pred_contrib=True),
        "save and load": lambda: lightgbm.Booster(model_str=model.booster_.model_to_string()),
    }[what]


def search_floor(command: str) -> Work:
    """The same jobs, one after another in this process, with no Ray."""
    from lsam.data.sources import Source
    from lsam.study.file import read_study
    from lsam.study.grid import plan_grid
    from lsam.study.serial import run_serially
    from lsam.study.tuning import plan_tune
    from lsam.study.worker import Site
    from ray_jobs.schedulers import TuneScheduler

    def work() -> None:
        plan = plan_grid(read_study(Path("study.toml")), Path()) if command == "grid" else None
        list(
            run_serially(
                plan or plan_tune(Source("table.csv"), "default", 4),
                Site(location=mkdtemp(), run="floor"),
                TuneScheduler,
            )
        )

    return work


def load_study() -> Work:
    from lsam import load_study

    import_module("pandas")
    return lambda: load_study("study")


def study_floor(command: str) -> Work:
    """Parse each record; for a report, also draw as many empty figures as it has."""

    def work() -> None:
        for path in Path("study/cells").glob("*.json"):
            json.loads(path.read_bytes())
        for _ in Path("study/report").glob("*.pdf") if command == "report" else ():
            (figure := import_module("matplotlib.figure").Figure()).subplots(2)
            for suffix in ("svg", "pdf"):
                figure.savefig(Path(mkdtemp(), f"figure.{suffix}"))

    return work


if __name__ == "__main__":
    step = globals()[sys.argv[1]](*sys.argv[2:])
    start = time.perf_counter()
    step()
    print(time.perf_counter() - start)
