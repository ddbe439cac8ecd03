"""Each model as a function that fits a case and returns its predictor, with classes in sorted order.

Peers are untuned, and stop early on a fifth of the training rows. Trees take gaps and categories as
they are; networks get median fill, missing flags, and the published defaults that PyTabKit keeps.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from cases import Case
from sklearn.model_selection import StratifiedKFold

Predict = Callable[[pd.DataFrame], np.ndarray]


def lsam(case: Case, device: str = "cpu", **parameters: object) -> Predict:
    from lsam import LSAMClassifier

    return LSAMClassifier(**parameters).fit(case.X, case.y).predict_proba


def folds(case: Case) -> list[tuple[np.ndarray, np.ndarray]]:
    return list(StratifiedKFold(5, shuffle=True, random_state=0).split(case.X, case.y))


def with_copies(X: pd.DataFrame, y: np.ndarray, n_copies: int) -> tuple[pd.DataFrame, np.ndarray]:
    """The rows, and copies of them in which each row loses cells at a rate of its own, from 0 to 1."""
    rng = np.random.default_rng(len(X))
    copies = [X.mask(rng.random(X.shape) < rng.random((len(X), 1))) for _ in range(n_copies)]
    return pd.concat([X, *copies]), np.tile(y, n_copies + 1)


def lightgbm_models(case: Case, n_folds: int, n_copies: int = 0) -> list:
    import lightgbm

    X, y, models = _numbered(case.X), case.y.to_numpy(), []
    for split in folds(case)[:n_folds]:
        train, validation = (with_copies(X.iloc[rows], y[rows], n_copies) for rows in split)
        model = lightgbm.LGBMClassifier(
            n_estimators=3000, learning_rate=0.03, colsample_bytree=0.5, n_jobs=1, verbose=-1, random_state=0
        )
        stop = lightgbm.early_stopping(50, verbose=False)
        models.append(model.fit(*train, eval_set=validation, callbacks=[stop]))
    return models


def lightgbm(case: Case, device: str = "cpu", n_folds: int = 1, n_copies: int = 0) -> Predict:
    models = lightgbm_models(case, n_folds, n_copies)
    return lambda X: np.mean([model.predict_proba(_numbered(X)) for model in models], axis=0)


def catboost(case: Case, device: str = "cpu", n_copies: int = 0) -> Predict:
    from catboost import CatBoostClassifier

    y = np.unique(case.y, return_inverse=True)[1]  # CatBoost orders labels that look like numbers otherwise.
    parts = (with_copies(case.X.iloc[rows], y[rows], n_copies) for rows in folds(case)[0])
    train, validation = ((_levels_as_text(X), labels) for X, labels in parts)
    model = CatBoostClassifier(
        iterations=2000,
        early_stopping_rounds=100,
        cat_features=_categories(case.X),
        # Its default builds target statistics per class for every small category, which can take hours.
        # Among copies of a row, those statistics would also give the row's label away.
        one_hot_max_size=255 if n_copies else 10 if case.y.nunique() > 2 else None,
        thread_count=1,
        verbose=False,
        allow_writing_files=False,
    )
    model.fit(*train, eval_set=validation)
    return lambda X: model.predict_proba(_levels_as_text(X))


def network(kind: str, case: Case, device: str = "cpu", **parameters: object) -> Predict:
    import pytabkit

    numbers = case.X.columns.difference(_categories(case.X))
    medians, gappy = case.X[numbers].median().fillna(0), numbers[case.X[numbers].isna().any()]

    def filled(X: pd.DataFrame) -> pd.DataFrame:
        return _levels_as_text(X).fillna(medians).join(X[gappy].isna().astype(float).add_suffix(" missing"))

    model = getattr(pytabkit, kind)(
        device=device, n_threads=1, random_state=0, val_metric_name="cross_entropy", **parameters
    )
    validation = folds(case)[0][1]
    model.fit(filled(case.X), case.y.to_numpy(str), val_idxs=validation, cat_col_names=_categories(case.X))
    return lambda X: model.predict_proba(filled(X))


def _numbered(X: pd.DataFrame) -> pd.DataFrame:
    return X.set_axis(range(X.shape[1]), axis=1)


def _categories(X: pd.DataFrame) -> list[str]:
    return list(X.select_dtypes(exclude="number"))


def _levels_as_text(X: pd.DataFrame) -> pd.DataFrame:
    return X.assign(
        **{name: X[name].astype(object).fillna("").map(str).astype(object) for name in _categories(X)}
    )


MODELS = {
    "lsam": lsam,
    "lsam-best": partial(lsam, preset="best"),
    "lightgbm": lightgbm,
    "lightgbm-bag": partial(lightgbm, n_folds=5),
    "lightgbm-bag-gaps": partial(lightgbm, n_folds=5, n_copies=3),
    "catboost": catboost,
    "catboost-gaps": partial(catboost, n_copies=3),
    # Without label smoothing, as its authors advise when the metric is log-loss.
    "realmlp": partial(network, "RealMLP_TD_Classifier", use_ls=False),
    "tabm": partial(network, "TabM_D_Classifier", num_emb_type="pwl"),
    "ft-transformer": partial(network, "FTT_D_Classifier"),
}
TITLES = {
    "lsam": "LSAM",
    "lsam-best": "LSAM, best",
    "lightgbm": "LightGBM",
    "lightgbm-bag": "LightGBM, five folds",
    "lightgbm-bag-gaps": "LightGBM, five folds, extra gaps",
    "catboost": "CatBoost",
    "catboost-gaps": "CatBoost, extra gaps",
    "realmlp": "RealMLP",
}
