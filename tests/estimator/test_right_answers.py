"""Tables on which a careless fit is wrong without a sign of it."""

from dataclasses import replace

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from samples import make_table
from sklearn.metrics import log_loss, roc_auc_score

import lsam
from lsam.estimator import explanation
from lsam.estimator.explanation import explain_row, importance
from lsam.estimator.fitting import make_plans
from lsam.methods.protocol import Context
from lsam.methods.registry import get_method
from lsam.model.relevance import find_relevance
from lsam.presets import resolve_settings
from lsam.table import Table


def test_copies_of_noise_score_at_chance():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(600, 8)), rng.integers(2, size=600)
    model = lsam.LSAMClassifier().fit(np.tile(X[:100], (3, 1)), np.tile(y[:100], 3))
    assert model.validation_scores_["accuracy"] < 0.7
    assert log_loss(y[100:], model.predict_proba(X[100:])) < 0.72


def late_test(seed=0):
    """2,000 rows in time and 2,000 future ones. The strong test exists from row 1,800 on."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(4000, 5))
    y = X[:, 0] + 2 * X[:, 1] + rng.logistic(size=4000) > 0
    X[:1800, 1] = np.nan
    return X, y


def test_the_newest_rows_are_learned():
    X, y = late_test()
    timed, plain = (lsam.LSAMClassifier().fit(X[:2000], y[:2000], times=t) for t in (np.arange(2000), None))
    future = [roc_auc_score(y[2000:], model.predict_proba(X[2000:])[:, 1]) for model in (timed, plain)]
    assert future[0] > future[1] - 0.01 > 0.8


def test_a_baseline_learns_them_too():
    X, y = late_test()
    X[:1900, 1] = np.nan
    arrays = {"values": np.nan_to_num(X).astype("f"), "observed": ~np.isnan(X), "labels": y.astype(np.int32)}
    table, method = (
        Table(**arrays, n_levels=(0,) * 5, n_classes=2, times=np.arange(4000)),
        get_method("lightgbm"),
    )
    predict = method.fit(table.take(slice(2000)), [method.complete({})], Context())
    assert roc_auc_score(y[2000:], predict(table.take(slice(2000, None)))[:, 1]) > 0.76


def test_one_wild_label_moves_no_other_prediction():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(800, 4))
    y = X[:, 0] + 0.1 * rng.normal(size=800)
    model = lsam.LSAMRegressor().fit(X[:400], np.where(np.arange(400) == 7, 999, y[:400]))
    assert model.score(X[400:], y[400:]) > 0.97


def test_a_time_carries_its_cycles_and_stays_one_column(tmp_path):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"at": pd.to_datetime(rng.integers(16e8, 17e8, 2000), unit="s"), "x": rng.random(2000)})
    y = (X["at"].dt.day_of_week > 4) | (X["at"].dt.hour < 7)
    lsam.LSAMClassifier().fit(X[:1000], y[:1000]).save(tmp_path / "model")
    model = lsam.load(tmp_path / "model")
    assert roc_auc_score(y[1000:], model.predict_proba(X[1000:].astype({"at": str}))[:, 1]) > 0.99
    assert model.predict_proba(X[["x"]])[:, 1] == pytest.approx(y.mean(), abs=0.1)
    assert [feature.name for feature in importance(model, X, y).features] == ["at", "x"]
    assert list(explain_row(model, X).contributions) == ["at", "x"]
    assert model.adapt(X.assign(at=X["at"].mask(X["x"] < 0.5))).adapted_features_ == ["at"]


@pytest.mark.parametrize("n_features", [1500, 4000])
def test_a_short_table_is_validated_on_every_row_however_wide(n_features):
    plans = make_plans(make_table(100, n_features=n_features), resolve_settings("default"), seed=0)
    assert {len(plan.validation) for plan in plans} == {100}


@pytest.mark.slow
def test_three_features_are_found_among_hundreds_and_the_model_explains_and_exports(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(1500, 300))).add_prefix("x")
    y = 2 * X["x5"] + 3 * X["x5"] * X["x100"] + 3 * (X["x200"].abs() - 0.8) + rng.logistic(size=1500) > 0
    X = X.mask(rng.random(X.shape) < 0.05)
    model = lsam.LSAMClassifier(settings=[{}], n_folds=4).fit(X[:1000], y[:1000])
    trees = LGBMClassifier(learning_rate=0.05, n_estimators=60, max_bin=31, verbose=-1).fit(
        X[:1000], y[:1000]
    )
    X, y, probabilities = X[1000:], y[1000:], model.predict_proba(X[1000:])
    assert log_loss(y, probabilities) < log_loss(y, trees.predict_proba(X))

    monkeypatch.setattr(explanation, "MAX_ALONE", 20)
    found = importance(model, X, y)
    assert {feature.name for feature in found.features[:3]} == {"x5", "x100", "x200"}
    assert (len(found.features), len(found.panels[0].features)) == (20, 280)
    assert found.panels[0].increase.value < found.features[0].increase.value

    model.export(tmp_path / "model.onnx")
    exported = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(
        None, {c: X[c].to_numpy() for c in X}
    )
    np.testing.assert_allclose(exported[0], probabilities, atol=1e-4)


@pytest.mark.parametrize("n_classes", [2, 5])
def test_features_of_noise_are_not_relevant_and_many_weak_ones_are(n_classes):
    table = make_table(1000, n_features=400)
    rng = np.random.default_rng(1)
    noise = replace(table, labels=rng.integers(n_classes, size=1000), n_classes=n_classes)
    shifts = 0.2 * rng.normal(size=(n_classes, 400)) * (np.array(table.n_levels) == 0)
    weak = replace(noise, values=(table.values + shifts[noise.y]).astype("f") * table.observed)
    assert find_relevance(noise).mean() < 0.1 and find_relevance(weak).mean() > 0.7
