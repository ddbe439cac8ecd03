"""What to measure next, intervals and contributions, each beside a peer or a floor.

advice.py acquire TABLE.parquet    a table of classes, which may have gaps of its own
advice.py intervals TABLE.parquet  a table with a numeric target; needs MAPIE
advice.py contributions
"""

import argparse
import logging
import time
import warnings
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
from cases import load_cases
from sklearn.datasets import make_classification
from sklearn.model_selection import KFold

from lsam import LSAMClassifier, LSAMRegressor

TURNS = (1, 2, 3, 5, 10)


def acquire(path: Path) -> pd.DataFrame:
    """Test rows start empty, and take the best of the values that they really have.

    Figures are log-losses.
    """
    (case,) = load_cases(argparse.Namespace(folders=[path.parent], only=[path.stem], without=None))
    model, trees = (
        LSAMClassifier().fit(case.X, case.y),
        lightgbm.LGBMClassifier(verbose=-1, importance_type="gain"),
    )
    by_gain = trees.fit(case.X.to_numpy(), case.y).feature_importances_
    rng, has, losses = np.random.default_rng(0), case.X_test.notna().to_numpy(), {}
    rules = {
        "LSAM, by measurement_gains": lambda X: np.nan_to_num(model.measurement_gains(X).to_numpy()),
        "LSAM, in LightGBM's order": lambda X: by_gain,
        "LSAM, at random": lambda X: rng.random(X.shape),
    }
    for name, rule in rules.items():
        known, X = np.zeros_like(has), case.X_test * np.nan
        for turn in range(1, max(TURNS) + 1):
            known[np.arange(len(has)), np.where(has & ~known, rule(X), -1).argmax(axis=1)] = True
            X = case.X_test.where(known)
            losses[name, turn] = case.log_loss(model.predict_proba(X))
    for turn in TURNS:
        best = np.argsort(-by_gain)[:turn]
        bag = lightgbm.LGBMClassifier(verbose=-1, learning_rate=0.03, num_leaves=8, n_estimators=150)
        risks = bag.fit(case.X.to_numpy()[:, best], case.y).predict_proba(case.X_test.to_numpy()[:, best])
        losses["LightGBM, refitted on its best columns", turn] = case.log_loss(risks)
    return pd.Series(losses).unstack()[list(TURNS)]


def intervals(path: Path) -> pd.DataFrame:
    """Four folds. The peer is MAPIE's CV+ around LightGBM, and the best feature is LightGBM's."""
    from mapie.regression import CrossConformalRegressor

    X = pd.read_parquet(path)
    y = X.pop("target").to_numpy(float)
    codes = X.apply(lambda cells: cells if cells.dtype.kind in "fiu" else cells.astype("category").cat.codes)
    trees = lightgbm.LGBMRegressor(
        verbose=-1, n_estimators=500, learning_rate=0.03, colsample_bytree=0.5, importance_type="gain"
    )
    rows = []
    for train, test in KFold(4, shuffle=True, random_state=0).split(X):
        model, peer = LSAMRegressor().fit(X.iloc[train], y[train]), CrossConformalRegressor(trees, 0.9, cv=5)
        peer.fit_conformalize(codes.to_numpy(float)[train], y[train])
        best = X.columns[trees.fit(codes.to_numpy(float)[train], y[train]).feature_importances_.argmax()]
        for pattern, gaps in (("whole", {}), ("best feature missing", {best: np.nan})):
            ours, (point, bounds) = (
                X.iloc[test].assign(**gaps),
                peer.predict_interval(codes.assign(**gaps).to_numpy(float)[test]),
            )
            found = {
                "LSAM": (model.predict(ours), model.predict_interval(ours)),
                "MAPIE": (point, bounds[..., 0]),
            }
            for name, (predictions, (low, high)) in (
                (name, (pair[0], pair[1].T)) for name, pair in found.items()
            ):
                covered, rmse = (
                    (low <= y[test]) & (y[test] <= high),
                    np.mean((predictions - y[test]) ** 2) ** 0.5,
                )
                rows.append((pattern, name, covered.mean(), np.mean(high - low), rmse))
    return (
        pd.DataFrame(rows, columns=["rows", "model", "coverage", "width", "RMSE"])
        .groupby(["rows", "model"])
        .mean()
    )


def contributions(path: None) -> pd.DataFrame:
    """CPU seconds for 1,000 rows of 30 features, compiling included."""
    X, y = make_classification(3000, 30, n_informative=10, random_state=0)
    seconds = {}
    for rate in (0.0, 0.2):
        gappy = np.where(np.random.default_rng(0).random(X.shape) < rate, np.nan, X)
        model, start = LSAMClassifier().fit(gappy[:2000], y[:2000]), time.process_time()
        model.contributions(gappy[2000:])
        seconds[f"{rate:.0%} gaps"] = time.process_time() - start
    return pd.Series(seconds).to_frame("seconds")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["acquire", "intervals", "contributions"])
    parser.add_argument("table", type=Path, nargs="?")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    print(globals()[args.what](args.table).round(3).to_string())
