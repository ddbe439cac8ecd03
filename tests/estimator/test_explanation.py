"""Explanations of a model of a table whose answer is known."""

import numpy as np
import pandas as pd
import pytest

from lsam import LSAMClassifier, LSAMRegressor
from lsam.errors import InputError
from lsam.estimator.explanation import explain_row, importance

NOISE = ["noise1", "noise2", "noise3", "noise4"]
COLUMNS = ["strong", "weak", "twin", "copy", *NOISE]


def draw(n_rows, seed, missing=0.3):
    """`twin` matters most, but `copy` says nearly the same. `weak` lowers the outcome."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, len(COLUMNS))), columns=COLUMNS)
    X["copy"] = X["twin"] + 0.05 * X["copy"]
    signal = 2 * X["strong"] - X["weak"] + 3 * X["twin"] + rng.logistic(size=n_rows)
    return X.mask(rng.random(X.shape) < missing), signal.to_numpy()


def patient(**values):
    return pd.DataFrame([dict.fromkeys(COLUMNS, np.nan) | dict.fromkeys(NOISE[1:], 0.3) | values])


@pytest.fixture(scope="module")
def classifier():
    X, signal = draw(4000, 0)
    return LSAMClassifier(settings=[{"steps": 200}]).fit(X, signal > 0)


@pytest.fixture(scope="module")
def regressor():
    return LSAMRegressor(settings=[{"steps": 200}]).fit(*draw(4000, 0))


@pytest.fixture(scope="module", params=["classifier", "regressor"])
def model(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="module")
def reference():
    return draw(2000, 1)[0]


@pytest.fixture(scope="module")
def overall(model):
    X, signal = draw(1500, 2, missing=0)
    y = signal > 0 if isinstance(model, LSAMClassifier) else signal
    result = importance(model, X, y, panels={"pair": ["twin", "COPY"]})
    return {reliance.name: reliance for reliance in result.features + result.panels}


def test_useful_features_cost_more_than_noise_and_are_dropped_less(overall):
    assert overall["strong"].increase.low > overall["weak"].increase.high
    for name in NOISE:
        assert overall["weak"].increase.low > max(overall[name].increase.high, 0)
        assert overall["strong"].drop_probability < overall[name].drop_probability


def test_a_redundant_pair_matters_only_as_a_panel(overall):
    alone = max(overall["twin"].increase.value, overall["copy"].increase.value)

    assert overall["pair"].features == ("twin", "copy")
    assert overall["pair"].increase.value > overall["strong"].increase.value > 3 * alone


def test_a_sample_keeps_a_rare_class_and_stands_for_all_rows(classifier):
    X, signal = draw(6000, 3)
    kept = (signal < 0) | (np.arange(len(X)) % 30 == 0)
    X, y = X[kept], signal[kept] > 0
    whole, sampled = importance(classifier, X, y), importance(classifier, X, y, max_rows=800)

    assert (whole.n_rows, sampled.n_rows) == (len(X), 800)
    assert sampled.loss == pytest.approx(whole.loss, rel=0.1)


@pytest.mark.parametrize("columns", [["strong", "absent"], [], "strong"])
def test_a_bad_panel_is_named(regressor, columns):
    with pytest.raises(InputError, match="The panel 'liver'"):
        importance(regressor, *draw(50, 1), panels={"liver": columns})


def test_contributions_have_the_true_signs_and_order_and_add_up(model):
    row = patient(strong=1.0, weak=1.0)
    result = explain_row(model, row)
    shares = result.contributions

    assert list(shares)[:2] == ["strong", "weak"]
    assert set(shares) == {"strong", "weak", *NOISE[1:]}
    assert shares["strong"] > 0 > shares["weak"]
    assert max(abs(shares[name]) for name in NOISE[1:]) < abs(shares["weak"]) / 3
    assert result.baseline + result.gaps + sum(shares.values()) == pytest.approx(result.prediction, abs=1e-5)
    predicted = model.predict_proba(row)[0, 1] if result.label else model.predict(row)[0]
    assert result.prediction == pytest.approx(predicted)


def test_contributions_to_a_linear_outcome_are_its_terms(regressor):
    shares = explain_row(regressor, patient(strong=-1.0, weak=1.0, twin=1.0, copy=1.0)).contributions

    found = [shares["strong"], shares["weak"], shares["twin"], shares["copy"]]
    assert found == pytest.approx([-2, -1, 1.5, 1.5], abs=0.45)


def test_the_most_informative_feature_is_the_one_to_measure_next(model):
    found = explain_row(model, patient()).measure_next

    assert {measurement.name for measurement in found[:2]} == {"twin", "copy"}
    assert [measurement.name for measurement in found[2:]] == ["strong", "weak", "noise1"]


@pytest.mark.parametrize("twin", [-1.0, 0.0, 0.7])
def test_a_near_copy_of_a_measured_feature_is_not_worth_measuring(model, twin):
    result = explain_row(model, patient(twin=twin))
    gains = {measurement.name: measurement.gain for measurement in result.measure_next}

    assert list(gains)[:2] == ["strong", "weak"]
    assert gains["copy"] < gains["weak"] / 5
    assert result.measure_next[0].low < result.prediction < result.measure_next[0].high


def test_a_row_with_nothing_observed_gets_the_base_rate(classifier):
    result = explain_row(classifier, patient() * np.nan)

    assert not result.contributions and len(result.measure_next) == len(COLUMNS)
    assert result.prediction == pytest.approx(0.5, abs=0.1)


def test_a_row_out_of_range_is_named(classifier, reference):
    with pytest.raises(InputError, match="no row 2000"):
        explain_row(classifier, reference, 2000)
