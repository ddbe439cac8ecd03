"""Benchmark cases from a folder of Parquet tables whose label is the column `target`."""

import argparse
from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split

from lsam.data.gaps import with_gaps
from lsam.data.sources import Source, load_dataset

FLOOR = 0.7  # On a ratio, so that one nearly separable table cannot carry a mean.
MAX_CLASSES = 30


@dataclass(frozen=True)
class Case:
    name: str
    X: pd.DataFrame
    y: pd.Series
    X_test: pd.DataFrame
    y_test: pd.Series

    def log_loss(self, probabilities: np.ndarray) -> float:
        return log_loss(self.y_test, probabilities, labels=sorted(set(self.y)))


def add_case_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folders", type=Path, nargs="+", help="folders of Parquet tables")
    parser.add_argument("--only", nargs="+", default=["*"], help="globs on the tables' names")
    parser.add_argument("--without", type=Path, help="skip the tables that this folder has cases of")


def load_cases(args: argparse.Namespace) -> Iterator[Case]:
    """A column `split` fixes the test rows. Otherwise 30% are drawn, and a complete table is given gaps."""
    used = {path.name.split(".")[0] for path in args.without.iterdir()} if args.without else set()
    for path in sorted(path for folder in args.folders for path in folder.glob("*.parquet")):
        if path.stem in used or not any(fnmatch(path.stem, glob) for glob in args.only):
            continue
        X, name = pd.read_parquet(path), path.stem
        y = X.pop("target").astype(str)
        if y.nunique() > MAX_CLASSES:
            continue
        if "split" in X:
            train = X.pop("split") == "train"
        else:
            train = X.index.isin(train_test_split(X.index, test_size=0.3, stratify=y, random_state=0)[0])
            if not X.isna().any(axis=None):
                mechanism = ("mcar", "mar", "mnar")[len(name) % 3]
                gappy = with_gaps(load_dataset(Source(str(path))), mechanism, seed=0)[0]
                X, name = X.mask(gappy.features.read().to_pandas().isna()), f"{name}.{mechanism}"
        yield Case(name, X[train], y[train], X[~train], y[~train])


def mean_ratio(ratios: pd.DataFrame) -> pd.Series:
    return np.exp(np.log(ratios.clip(lower=FLOOR)).mean())
