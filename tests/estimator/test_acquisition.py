"""What to measure next, on a table with gaps and a worthless test that was ordered for the sick."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import lsam
from lsam.errors import InputError
from lsam.estimator.evaluation import evaluate
from lsam.estimator.explanation import explain_row, importance


def draw(n_rows, seed):
    """`left` tells only where `side` is 0, and `right` elsewhere. `key` and `lock` tell only together."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 4)), columns=["left", "right", "weak", "noise"])
    X[["side", "key", "lock"]] = rng.integers(2, size=(n_rows, 3))
    signal = 3 * np.where(X["side"], X["right"], X["left"]) + X["weak"] + 3 * (X["key"] == X["lock"]) - 1.5
    y = signal + rng.logistic(size=n_rows) > 0
    X = X.mask(rng.random(X.shape) < 0.15)
    return X.assign(noise=X["noise"].mask(rng.random(n_rows) > np.where(y, 0.9, 0.15))), y


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    lsam.LSAMClassifier().fit(*draw(4000, 0)).save(path := tmp_path_factory.mktemp("model"))
    return lsam.load(path)


def rows(*known):
    return pd.DataFrame(list(known), columns=draw(1, 0)[0].columns[::-1], dtype=float).assign(note="text")


def test_the_best_measurement_depends_on_what_is_known(model):
    gains = model.measurement_gains(X := rows({"side": 0}, {"side": 1}))
    assert gains.columns.equals(X.columns) and gains.idxmax(axis=1).tolist() == ["left", "right"]
    assert gains.isna().equals(X.notna())
    np.testing.assert_allclose(model.measurement_gains(X[1:]), gains[1:], atol=1e-5)


def test_a_test_of_pure_noise_gains_nothing_and_risks_average_to_the_risk_before(model):
    X = draw(300, 1)[0].assign(noise=np.nan, weak=np.nan)
    gains = model.measurement_gains(X)
    assert gains["noise"].max() < 0.004 and gains["noise"].mean() < gains["weak"].mean() / 20
    for row in range(5):
        for option in (result := explain_row(model, X, row)).measure_next:
            assert np.dot(option.chances, option.predictions) == pytest.approx(result.prediction, abs=1e-3)
            assert option.gain == pytest.approx(gains[option.name][row], abs=1e-4)


def test_a_panel_is_bought_together_at_one_cost(model):
    alone = model.measurement_gains(X := rows({})).iloc[0]
    together = model.measurement_gains(X, {("key", "lock"): 2, "left": 4}).iloc[0]
    assert together["key"] == together["lock"] > 2 * (alone["key"] + alone["lock"])
    assert together["left"] == pytest.approx(alone["left"] / 4)
    assert model.measurement_gains(X, {"pair": 2}, {"pair": ["key", "lock"]})["key"][0] == together["key"]
    assert model.measurement_gains(X, range(1, 9))["key"][0] == pytest.approx(alone["key"] / 2)
    for costs, message in (({"left": 0}, "above 0"), ({"lfet": 1}, "Did you mean"), ([1], "8 columns")):
        with pytest.raises(InputError, match=message):
            model.measurement_gains(X, costs)


def test_buying_by_gain_lowers_the_loss_and_minds_the_costs(model):
    X, y = draw(600, 2)
    free, dear = (
        evaluate(model, X, y, costs=costs).acquisition for costs in (None, {"left": 50, "right": 50})
    )
    assert free[0].loss == pytest.approx(0.69, abs=0.02) and free[3].loss < 0.55 and free[-1].loss < 0.45
    assert dear[1].cost < 10 < dear[-1].cost


def test_being_measured_is_told_apart_from_the_value(model):
    X, y = draw(400, 3)
    values, measured = (model.contributions(X, of=part) for part in ("values", "measured"))
    assert measured.abs().mean().idxmax() == "noise" and values.abs().mean().idxmin() == "noise"
    assert not values.to_numpy()[X.isna()].any()
    total = model.baseline()[1] + model.contributions(X, of="both").sum(axis=1)
    np.testing.assert_allclose(total, model.predict_proba(X)[:, 1], atol=1e-5)
    last = importance(model, X, y).features[-1]
    assert last.name == "noise" and last.measured.low > 0.03 > last.increase.high
    assert model.feature_importances_.argmin() == 3 and model.feature_importances_.sum() == pytest.approx(1)


def test_a_model_from_the_last_release_still_advises_from_reference_rows():
    old = lsam.load(Path(__file__).parents[1] / "fixtures" / "tuned-v1" / "out" / "model")
    X = pd.read_csv(Path(__file__).parents[1] / "fixtures" / "tuned-v1" / "table.csv")
    assert explain_row(old, X[:1].assign(a=None, noise1=None), reference=X).measure_next[0].name == "a"
    with pytest.raises(InputError, match="fit it again"):
        old.measurement_gains(X)


def test_a_blinded_model_is_not_moved_by_the_worthless_test_being_taken(model):
    X = draw(300, 1)[0]
    moves = [
        np.abs(one.predict_proba(X.assign(noise=0.0)) - one.predict_proba(X.assign(noise=np.nan))).mean()
        for one in (model, model.blinded(), model.blinded(["noise"]))
    ]
    assert moves[0] > 0.2 and max(moves[1:]) < 0.04


def test_a_modest_linear_effect_on_a_number_is_not_taken_for_noise():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 4))
    model = lsam.LSAMRegressor(settings=[{"steps": 100}]).fit(
        X, X[:, 0] + 0.4 * X[:, 1] + rng.normal(size=600)
    )
    gains = model.measurement_gains(X * np.nan).mean(axis=0)
    assert gains[0] > 2 * gains[1] > 0.1 > 10 * gains[2:].max()
