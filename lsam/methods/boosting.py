"""LightGBM, trained until it stops improving, or as the paper trained it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lsam.config import Choices, Config, Space, check_known, key_fields, limited, log_range
from lsam.data.splits import N_FOLDS, count_members
from lsam.methods.cross_fitted import CrossFitted, with_nans
from lsam.methods.protocol import Predict, Size
from lsam.table import Table
from lsam.tasks import Task, fit_task

BOOSTING = ["gbdt", "rf", "dart", "goss"]
KEYED = ["boosting", "learning_rate", "num_leaves", "max_depth", "max_bin", "min_data_in_leaf", "rounds"]
KEYED += ["min_sum_hessian_in_leaf", "feature_fraction", "bagging_fraction", "lambda_l1", "lambda_l2"]
KEYED += ["extra_trees", "patience"]


@dataclass(frozen=True, kw_only=True)
class BoostingConfig(Config):
    """LightGBM's own defaults, with the paper's budget and patience."""

    boosting: str = limited("gbdt", choices=BOOSTING)
    learning_rate: float = limited(0.1, above=0)
    num_leaves: int = limited(31, least=2, most=131_072)
    max_depth: int = limited(-1, least=-1)
    max_bin: int = limited(255, least=2)
    min_data_in_leaf: int = 20
    min_sum_hessian_in_leaf: float = 1e-3
    feature_fraction: float = limited(1.0, above=0, most=1)
    bagging_fraction: float = limited(1.0, above=0, most=1)
    lambda_l1: float = 0.0
    lambda_l2: float = 0.0
    extra_trees: bool = False
    rounds: int = limited(100, least=1)
    patience: int = limited(10, least=1)


STRONG = BoostingConfig(learning_rate=0.03, feature_fraction=0.5, rounds=3000, patience=50)
# Random thresholds give smooth functions, and so make other errors than the first setting's.
PORTFOLIO: Sequence[Choices] = (
    {},
    {"extra_trees": True, "min_data_in_leaf": 5, "learning_rate": 0.05, "lambda_l2": 1.0},
)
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


@dataclass(frozen=True)
class Trees:
    booster: Any
    task: Task
    n_threads: int

    def __call__(self, table: Table) -> np.ndarray:
        raw = np.asarray(self.booster.predict(with_nans(table), num_threads=self.n_threads))
        if not self.task.has_classes:
            return self.task.predictions(raw[:, None])
        return np.column_stack([1 - raw, raw]) if table.n_classes == 2 else raw


class Boosting(CrossFitted):
    def __init__(self, *, published: bool, defaults: Sequence[Choices] = ({},)) -> None:
        self.blends, self.defaults = not published, defaults
        self.base = BoostingConfig() if published else STRONG
        self.space = PUBLISHED_SPACE if published else STRONG_SPACE

    def complete(self, changes: Mapping[str, Any]) -> Choices:
        check_known(changes, self.base.flat(), "LightGBM")  # It would ignore a name that it does not know.
        return replace(self.base, **changes).flat()

    def key(self, setting: Choices) -> Choices:
        return key_fields(BoostingConfig(**setting), KEYED)

    def member(self, train: Table, validation: Table, setting: Choices, seed: int, n_threads: int) -> Predict:
        import lightgbm

        params = setting | {"seed": seed, "num_threads": n_threads, "verbosity": -1}
        params |= {"deterministic": True, "force_col_wise": True, "bagging_freq": 1}
        rounds, patience = params.pop("rounds"), params.pop("patience")
        task = fit_task(train)  # LightGBM holds labels as float32, so it gets standardised targets.
        if train.n_classes > 2:
            params |= {"objective": "multiclass", "num_class": train.n_classes}
        else:
            params["objective"] = "binary" if task.has_classes else "regression"
        if setting["boosting"] == "rf":  # It needs bagging, which goss rejects.
            params["bagging_fraction"] = min(setting["bagging_fraction"], 0.8)
        if setting["boosting"] == "goss":
            params["bagging_freq"] = 0

        def rows_of(table: Table) -> dict[str, Any]:
            return {"data": with_nans(table), "label": task.targets(table.y), "weight": table.weights}

        data = lightgbm.Dataset(**rows_of(train), categorical_feature=np.flatnonzero(train.n_levels).tolist())
        valid_sets = [data.create_valid(**rows_of(validation))]
        stop = [] if setting["boosting"] == "dart" else [lightgbm.early_stopping(patience, verbose=False)]
        booster = lightgbm.train(params, data, rounds, valid_sets=valid_sets, callbacks=[*stop])
        return Trees(booster, task, n_threads)

    def refit(self, table: Table, latest: Any, setting: Choices, seed: int, n_threads: int) -> Predict:
        rounds = latest.booster.current_iteration()
        return self.member(table, table, setting | {"rounds": rounds, "patience": rounds}, seed, n_threads)

    def seconds(self, size: Size, setting: Choices, n_folds: int | None) -> float:
        n_rounds = min(setting["rounds"], 8 / setting["learning_rate"])
        n_trees = n_rounds * (size.n_classes if size.n_classes > 2 else 1)
        n_trees *= count_members(size.n_rows, n_folds, N_FOLDS if self.blends else 1)
        return SECONDS_PER_CELL * n_trees * (size.n_rows + 2000) * (size.n_features + 10)
