"""Each model as a function from a case to test probabilities, with classes in sorted order.

Peers are untuned, and stop early on a fifth of the training rows. Trees take gaps and categories as
they are; networks get median fill, missing flags, and the published defaults that PyTabKit keeps.
"""

from functools import partial

import numpy as np
import pandas as pd
from cases import Case
from sklearn.model_selection import StratifiedKFold


def lsam(case: Case, device: str = "cpu", **parameters: object) -> np.ndarray:
    from lsam import LSAMClassifier

    return LSAMClassifier(**parameters).fit(case.X, case.y).predict_proba(case.X_test)


def folds(case: Case) -> list[tuple[np.ndarray, np.ndarray]]:
    return list(StratifiedKFold(5, shuffle=True, random_state=0).split(case.X, case.y))


def lightgbm(case: Case, device: str = "cpu", n_folds: int = 1) -> np.ndarray:
    import lightgbm

    X, X_test = (frame.set_axis(range(frame.shape[1]), axis=1) for frame in (case.X, case.X_test))
    predictions = []
    for train, held in folds(case)[:n_folds]:
        model = lightgbm.LGBMClassifier(
            n_estimators=3000, learning_rate=0.03, colsample_bytree=0.5, n_jobs=1, verbose=-1, random_state=0
        )
        stop = lightgbm.early_stopping(50, verbose=False)
        model.fit(
            X.iloc[train], case.y.iloc[train], eval_set=(X.iloc[held], case.y.iloc[held]), callbacks=[stop]
        )
        predictions.append(model.predict_proba(X_test))
    return np.mean(predictions, axis=0)


def catboost(case: Case, device: str = "cpu") -> np.ndarray:
    from catboost import CatBoostClassifier

    X, X_test = _levels_as_text(case.X), _levels_as_text(case.X_test)
    train, held = folds(case)[0]
    y = np.unique(case.y, return_inverse=True)[
        1
    ]  # CatBoost has its own order for labels that look like numbers.
    model = CatBoostClassifier(
        iterations=2000,
        early_stopping_rounds=100,
        cat_features=_categories(case.X),
        # Its default builds target statistics per class for every small category, which can take hours.
        one_hot_max_size=10 if case.y.nunique() > 2 else None,
        thread_count=1,
        verbose=False,
        allow_writing_files=False,
    )
    model.fit(X.iloc[train], y[train], eval_set=(X.iloc[held], y[held]))
    return model.predict_proba(X_test)


def network(kind: str, case: Case, device: str = "cpu", **parameters: object) -> np.ndarray:
    import pytabkit

    numbers = case.X.columns.difference(_categories(case.X))
    medians, gappy = case.X[numbers].median().fillna(0), numbers[case.X[numbers].isna().any()]
    X, X_test = (
        _levels_as_text(frame).fillna(medians).join(frame[gappy].isna().astype(float).add_suffix(" missing"))
        for frame in (case.X, case.X_test)
    )
    model = getattr(pytabkit, kind)(
        device=device, n_threads=1, random_state=0, val_metric_name="cross_entropy", **parameters
    )
    model.fit(X, case.y.to_numpy(str), val_idxs=folds(case)[0][1], cat_col_names=_categories(case.X))
    return model.predict_proba(X_test)


def _categories(X: pd.DataFrame) -> list[str]:
    return list(X.select_dtypes(exclude="number"))


def _levels_as_text(X: pd.DataFrame) -> pd.DataFrame:
    return X.assign(
        **{name: X[name].astype(object).fillna("").map(str).astype(object) for name in _categories(X)}
    )


MODELS = {
    "lsam": lsam,
    "lightgbm": lightgbm,
    "lightgbm-bag": partial(lightgbm, n_folds=5),
    "catboost": catboost,
    # Without label smoothing, as its authors advise when the metric is log-loss.
    "realmlp": partial(network, "RealMLP_TD_Classifier", use_ls=False),
    "tabm": partial(network, "TabM_D_Classifier", num_emb_type="pwl"),
    "ft-transformer": partial(network, "FTT_D_Classifier"),
}
