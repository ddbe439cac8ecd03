"""Scores, their intervals, calibration and moved missing rates."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from lsam import LSAMClassifier, LSAMRegressor
from lsam.errors import InputError
from lsam.estimator.evaluation import evaluate

QUICK = [{"steps": 150}]


def draw(n_rows, seed):
    """Features with gaps, and the signal that the first two carry."""
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(n_rows, 5))
    signal = 2 * values[:, 0] - values[:, 1] + rng.logistic(size=n_rows)
    return pd.DataFrame(values, columns=list("abcde")).mask(rng.random(values.shape) < 0.3), signal


def grade(signal):
    return np.array(["low", "middle", "high"])[np.digitize(signal, [-1, 1])]


@pytest.fixture(scope="module")
def model():
    X, signal = draw(2000, 0)
    return LSAMClassifier(settings=QUICK).fit(X, np.where(signal > 2, "ill", "well"))


@pytest.fixture(scope="module")
def unseen():
    X, signal = draw(1000, 1)
    return X, np.where(signal > 2, "ill", "well")


def test_weighted_scores_are_scikit_learns_for_the_rarer_class(model, unseen):
    X, y = unseen
    weights = np.random.default_rng(0).integers(0, 4, len(y))
    result, risk, ill = evaluate(model, X, y, sample_weight=weights), model.predict_proba(X)[:, 0], y == "ill"

    assert result.positive == "ill"
    for name, reference, predicted in [
        ("nll", metrics.log_loss, risk),
        ("accuracy", metrics.accuracy_score, risk > 0.5),
        ("brier", metrics.brier_score_loss, risk),
        ("auroc", metrics.roc_auc_score, risk),
        ("auprc", metrics.average_precision_score, risk),
    ]:
        value, low, high = result.scores[name]
        assert value == pytest.approx(reference(ill, predicted, sample_weight=weights), rel=1e-4)
        assert low < value < high
    assert result.baseline["auroc"] == pytest.approx(0.5)
    assert result.baseline["auprc"] == pytest.approx(np.average(ill, weights=weights))


def test_copies_of_a_patient_do_not_narrow_the_intervals(model, unseen):
    X, y = unseen[0][:300], unseen[1][:300]
    patients = np.repeat(np.arange(300), 4)
    once = evaluate(model, X, y)
    grouped = evaluate(model, X.iloc[patients], y[patients], groups=patients)
    ungrouped = evaluate(model, X.iloc[patients], y[patients])

    def width(estimate):
        return estimate.high - estimate.low

    assert (grouped.n_rows, grouped.n_groups) == (1200, 300)
    assert width(grouped.scores["nll"]) == pytest.approx(width(once.scores["nll"]), rel=0.1)
    assert width(ungrouped.scores["nll"]) == pytest.approx(width(once.scores["nll"]) / 2, rel=0.2)
    assert grouped.overall.observed == pytest.approx(once.overall.observed)


def test_calibration_tells_true_risks_from_halved_ones(model, unseen):
    X, rng = unseen[0], np.random.default_rng(0)
    risk = model.predict_proba(X)[:, 0]

    def n_missed(true_risk):
        bins = evaluate(model, X, np.where(rng.random(len(X)) < true_risk, "ill", "well")).calibration
        assert sum(band.n_rows for band in bins) == len(X)
        return sum(not band.observed.low <= band.predicted <= band.observed.high for band in bins)

    assert n_missed(risk) <= 2
    assert n_missed(risk / 2) >= 5


def test_rows_with_more_gaps_score_worse(model, unseen):
    result = evaluate(model, *unseen)
    fewest, most = result.by_missing[0], result.by_missing[-1]

    assert sum(band.n_rows for band in result.by_missing) == result.n_rows
    assert fewest.most < most.least
    assert fewest.scores["auroc"] > most.scores["auroc"]
    assert result.shifts == []


def test_only_the_column_whose_missing_rate_moved_is_noted(model, unseen, caplog):
    X, y = unseen
    (shift,) = evaluate(model, X.assign(c=X["c"].mask(X.index % 2 == 0)), y).shifts

    assert (shift.column, shift.in_training, shift.now) == pytest.approx(("c", 0.3, 0.65), abs=0.04)
    assert "moved since training in 'c'" in caplog.text


def test_one_class_has_a_loss_but_no_ranking(model, unseen, caplog):
    X, y = unseen
    result = evaluate(model, X[y == "well"], y[y == "well"])

    assert np.isfinite(result.scores["nll"]).all()
    assert np.isnan([result.scores["auroc"], result.scores["auprc"]]).all()
    assert result.overall.observed.value == 0 < result.overall.observed.high
    assert "AUROC and AUPRC are undefined" in caplog.text


def test_unseen_and_absent_labels_are_left_out_with_notes(model, unseen, caplog):
    X, y = unseen
    result = evaluate(model, X, ["moved away"] * 7 + [None] * 3 + y[10:].tolist())

    assert result.scores == evaluate(model, X[10:], y[10:]).scores
    assert "Left out 7 of 997 rows" in caplog.text
    assert "Left out 3 of 1,000 rows" in caplog.text


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"y": ["other"] * 1000}, "the model predicts 'ill', 'well'"),
        ({"y": [None] * 1000}, "No row has a label"),
        ({"groups": [1, 2]}, "1000 rows but 2 groups"),
        ({"positive": "dead"}, "'dead' is not a class"),
        ({"model": LSAMClassifier()}, "Expected a fitted"),
    ],
)
def test_bad_arguments_are_named(model, unseen, change, message):
    with pytest.raises(InputError, match=message):
        evaluate(**{"model": model, "X": unseen[0], "y": unseen[1]} | change)


def test_several_classes_are_ranked_one_against_the_rest():
    (X, signal), (X_new, signal_new) = draw(1000, 0), draw(400, 1)
    model, y = LSAMClassifier(settings=QUICK).fit(X, grade(signal)), grade(signal_new)
    result, probabilities = evaluate(model, X_new, y), model.predict_proba(X_new)

    assert result.positive is None
    expected = metrics.roc_auc_score(y, probabilities, multi_class="ovr")
    assert result.scores["auroc"].value == pytest.approx(expected)
    assert result.overall.observed.value == pytest.approx(result.scores["accuracy"].value)
    one = evaluate(model, X_new, y, positive="low").scores["auprc"].value
    assert one == pytest.approx(metrics.average_precision_score(y == "low", probabilities[:, 1]))


def test_regression_scores_are_scikit_learns():
    model, (X, y) = LSAMRegressor(settings=QUICK).fit(*draw(1000, 0)), draw(400, 1)
    result, predicted = evaluate(model, X, y), model.predict(X)

    assert {name: score.value for name, score in result.scores.items()} == pytest.approx(
        {
            "rmse": metrics.root_mean_squared_error(y, predicted),
            "mae": metrics.mean_absolute_error(y, predicted),
            "r2": metrics.r2_score(y, predicted),
        }
    )
    assert result.overall.observed.low < y.mean() < result.overall.observed.high
