"""LightGBM, trained until it stops improving, or as the paper trained it."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lsam.errors import InputError
from lsam.methods.cross_fitted import CrossFitted, Predict, with_nans
from lsam.methods.protocol import Choices, Size, Space, log_range
from lsam.outcome import Outcome
from lsam.table import Table

LIBRARY_DEFAULTS = {
    "boosting": "gbdt",
    "learning_rate": 0.1,
    "num_leaves": 31,
    "max_depth": -1,
    "max_bin": 255,
    "min_data_in_leaf": 20,
    "min_sum_hessian_in_leaf": 1e-3,
    "feature_fraction": 1.0,
    "bagging_fraction": 1.0,
    "lambda_l1": 0.0,
    "lambda_l2": 0.0,
    "extra_trees": False,
}
BOOSTING = ["gbdt", "rf", "dart", "goss"]
BOUNDS = {
    "learning_rate": (1e-9, math.inf),
    "num_leaves": (2, 131_072),
    "max_depth": (-1, math.inf),
    "max_bin": (2, math.inf),
    "feature_fraction": (1e-9, 1),
    "bagging_fraction": (1e-9, 1),
    "rounds": (1, math.inf),
    "patience": (1, math.inf),
}
STRONG = {"learning_rate": 0.03, "feature_fraction": 0.5, "rounds": 3000, "patience": 50}
PUBLISHED = {"rounds": 100, "patience": 10}
STRONG_SPACE: Space = {
    "learning_rate": log_range(0.015, 0.1),
    "num_leaves": log_range(3, 128),
    "min_data_in_leaf": log_range(2, 100),
    "feature_fraction": {"low": 0.1, "high": 1.0},
    "bagging_fraction": {"low": 0.5, "high": 1.0},
    "lambda_l1": log_range(1e-4, 3.0),
    "lambda_l2": log_range(1e-3, 30.0),
    "extra_trees": [False, True],
}
PUBLISHED_SPACE: Space = {  # Appendix B, but for a single leaf, which LightGBM refuses.
    "num_leaves": {"low": 2, "high": 1000},
    "learning_rate": log_range(1e-6, 1e-1),
    "min_data_in_leaf": {"low": 1, "high": 500},
    "max_bin": {"low": 100, "high": 1000},
    "boosting": BOOSTING,
}
SECONDS_PER_CELL = 3e-9  # Per tree, on one current core; a row's other work counts as 10 cells.


class Boosting(CrossFitted):
    defaults: Sequence[Choices] = ({},)

    def __init__(self, *, published: bool) -> None:
        self.blends = not published
        self.base = LIBRARY_DEFAULTS | (PUBLISHED if published else STRONG)
        self.space = PUBLISHED_SPACE if published else STRONG_SPACE

    def complete(self, changes: Mapping[str, Any]) -> Choices:
        # LightGBM itself ignores a name that it does not know.
        if unknown := sorted(set(changes) - set(self.base)):
            raise InputError(f"Unknown setting {unknown[0]!r}; choose from {', '.join(self.base)}.")
        for name, value in changes.items():
            kind: Any = type(self.base[name])
            low, high = BOUNDS.get(name, (0, math.inf))
            if type(value) not in ((int, float) if kind is float else (kind,)):
                raise InputError(f"The setting {name} must be of type {kind.__name__}, not {value!r}.")
            if name == "boosting" and value not in BOOSTING:
                raise InputError(f"boosting must be one of {', '.join(BOOSTING)}, not {value!r}.")
            if name != "boosting" and not low <= value <= high:
                raise InputError(f"{name} must be from {low} to {high}, not {value}.")
        return self.base | dict(changes)

    def member(self, train: Table, held: Table, setting: Choices, seed: int, n_threads: int) -> Predict:
        import lightgbm

        parameters = setting | {"seed": seed, "num_threads": n_threads, "verbosity": -1}
        parameters |= {"deterministic": True, "force_col_wise": True, "bagging_freq": 1}
        rounds, patience = parameters.pop("rounds"), parameters.pop("patience")
        if train.n_classes > 2:
            parameters |= {"objective": "multiclass", "num_class": train.n_classes}
        else:
            parameters["objective"] = "binary" if train.n_classes else "regression"
        if setting["boosting"] == "rf":  # It needs bagging, which goss rejects.
            parameters["bagging_fraction"] = min(setting["bagging_fraction"], 0.8)
        if setting["boosting"] == "goss":
            parameters["bagging_freq"] = 0

        outcome = Outcome.fit(train)  # LightGBM holds labels as float32, so outcomes are standardised.
        categories = np.flatnonzero(train.n_levels).tolist()
        data = lightgbm.Dataset(
            with_nans(train), outcome.targets(train.y), weight=train.weights, categorical_feature=categories
        )
        judge = data.create_valid(with_nans(held), outcome.targets(held.y), weight=held.weights)
        stop = [] if setting["boosting"] == "dart" else [lightgbm.early_stopping(patience, verbose=False)]
        booster = lightgbm.train(parameters, data, rounds, valid_sets=[judge], callbacks=[*stop])

        def predict(table: Table) -> np.ndarray:
            raw = np.asarray(booster.predict(with_nans(table), num_threads=n_threads))
            if not table.n_classes:
                return outcome.predictions(raw[:, None])
            return np.column_stack([1 - raw, raw]) if table.n_classes == 2 else raw

        return predict

    def seconds(self, size: Size, setting: Choices) -> float:
        n_trees = min(setting["rounds"], 8 / setting["learning_rate"]) * (
            size.n_classes if size.n_classes > 2 else 1
        )
        return SECONDS_PER_CELL * n_trees * (size.n_rows + 2000) * (size.n_features + 10)
