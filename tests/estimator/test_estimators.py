import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from samples import QUICK, make_frame
from sklearn.base import clone
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from lsam import LSAMClassifier, LSAMRegressor
from lsam.errors import InputError

CANNOT_MEET = {
    "check_sample_weight_equivalence_on_dense_data": "A row given twice changes the folds and the "
    "minibatches, and a weight of 2 does not; they agree only in expectation.",
}


@parametrize_with_checks([kind(settings=[QUICK], n_folds=2) for kind in (LSAMClassifier, LSAMRegressor)])
def test_scikit_learns_checks(estimator, check):
    if reason := CANNOT_MEET.get(check.func.__name__):
        pytest.xfail(reason)
    check(estimator)


@pytest.fixture(scope="module")
def data():
    return make_frame(600)


@pytest.fixture(scope="module")
def model(data):
    return LSAMClassifier().fit(*data)


def quick(**parameters):
    return LSAMClassifier(settings=[QUICK], **parameters)


def test_the_default_is_accurate_and_calibrated_on_new_rows(model):
    X, y = make_frame(4000, seed=1)
    risk, happened = model.predict_proba(X)[:, 1], (y == "yes").to_numpy()
    assert log_loss(happened, risk) < 0.41
    for rows in np.array_split(np.argsort(risk), 5):
        assert abs(risk[rows].mean() - happened[rows].mean()) < 0.06


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas, lambda X: X.to_numpy()])
def test_every_kind_of_table_gives_the_same_model(data, convert):
    X, y = data
    expected = quick().fit(X, y).predict_proba(X)
    np.testing.assert_array_equal(quick().fit(convert(X), y).predict_proba(convert(X)), expected)


def test_a_row_gets_one_prediction_alone_in_a_batch_or_reordered(model, data):
    X = data[0]
    together = model.predict_proba(X)
    np.testing.assert_allclose(model.predict_proba(X[300:301]), together[300:301], atol=1e-6)
    np.testing.assert_array_equal(model.predict_proba(X[X.columns[::-1]].assign(extra=1)), together)


def test_input_is_never_changed(data):
    X, y = data[0].copy(), data[1].copy()
    quick().fit(X, y).predict(X)
    assert X.equals(data[0]) and y.equals(data[1])


def test_a_pickled_or_cloned_model_predicts_the_same(model, data):
    expected = model.predict_proba(data[0])
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model)).predict_proba(data[0]), expected)
    np.testing.assert_array_equal(clone(model).fit(*data).predict_proba(data[0]), expected)


def test_it_works_in_a_pipeline_under_a_grid_search(data):
    X, y = data[0].drop(columns="site"), data[1]
    grid = {"lsamclassifier__settings": [[{"steps": 16, "learning_rate": 1e-6}], [QUICK]]}
    search = GridSearchCV(
        make_pipeline(StandardScaler(), quick()), grid, cv=GroupKFold(2), scoring="neg_log_loss"
    )
    groups = np.arange(600) // 3
    search.fit(X, y, groups=groups, lsamclassifier__groups=groups)
    assert search.best_index_ == 1


def test_a_row_with_nothing_observed_gets_about_the_base_rate():
    X, y = make_frame(1500, gaps=0.05)
    rare = (X["a"] > 1.2) & (y == "yes")
    empty = pd.DataFrame(np.nan, index=[0], columns=X.columns)
    risk = LSAMClassifier().fit(X.assign(void=np.nan), rare).predict_proba(empty.assign(void=np.nan))[0, 1]
    assert rare.mean() / 2 < risk < rare.mean() * 2


@pytest.mark.parametrize(("n_rows", "n_positive"), [(20, 6), (1000, 10), (60, 1)])
def test_few_rows_or_few_cases_give_probabilities_near_the_rate(n_rows, n_positive):
    X = np.random.default_rng(0).standard_normal((n_rows + 200, 4))
    model = LSAMClassifier().fit(X[:n_rows], np.arange(n_rows) < n_positive)
    risks, rate = model.predict_proba(X[n_rows:])[:, 1], n_positive / n_rows
    assert 0.6 * rate < risks.mean() < 1.6 * rate
    assert np.quantile(risks, 0.9) < 2.5 * rate


def test_groups_keep_the_validation_score_at_chance():
    rng = np.random.default_rng(0)
    patients = np.repeat(np.arange(40), 5)
    X, y = rng.standard_normal((40, 6))[patients], rng.integers(0, 2, 40)[patients]
    assert LSAMClassifier().fit(X, y, groups=False).validation_scores_["nll"] < 0.2
    assert LSAMClassifier().fit(X, y, groups=patients).validation_scores_["nll"] > 0.6


def test_times_judge_a_model_on_the_future():
    x = np.random.default_rng(0).standard_normal((600, 1))
    y = (x[:, 0] > 0) ^ (np.arange(600) >= 480)  # The rule reverses in the last fifth.
    assert quick(n_folds=1).fit(x, y).validation_scores_["nll"] < 0.6
    assert quick(n_folds=1).fit(x, y, times=np.arange(600)).validation_scores_["nll"] > 0.65


def test_weights_shift_the_probabilities_and_zero_leaves_a_row_out():
    X, y = np.random.default_rng(0).standard_normal((400, 2)), np.arange(400) % 2
    assert quick().fit(X, y, sample_weight=1 + 3 * y).predict_proba(X)[:, 1].mean() == pytest.approx(
        0.8, abs=0.03
    )
    kept = np.arange(400) < 200
    first, second = (quick().fit(X, np.where(kept, y, other), sample_weight=kept) for other in (0, 1))
    np.testing.assert_array_equal(first.predict_proba(X), second.predict_proba(X))


def test_a_gap_that_carries_signal_is_learned():
    x = np.random.default_rng(0).standard_normal((400, 1))
    y = np.arange(400) % 2
    x[y == 1] = np.nan
    assert LSAMClassifier().fit(x, y).score(x, y) > 0.95


@pytest.mark.parametrize(
    "change", [lambda x: x * 1e-9, lambda x: 1.7e9 + 5 * x, lambda x: np.where(x > 2, 1e300, x)]
)
def test_awkward_scales_keep_their_information(change):
    x = np.random.default_rng(0).standard_normal((400, 1))
    assert quick().fit(change(x), x[:, 0] > 0).score(change(x), x[:, 0] > 0) > 0.95


def test_the_levels_of_a_wide_category_are_told_apart():
    rng = np.random.default_rng(0)
    codes, effect = rng.integers(0, 200, 5000), rng.random(200) < 0.5
    X = pd.DataFrame({"code": pd.Categorical(codes), "noise": rng.standard_normal(5000)})
    assert (
        LSAMClassifier(settings=[{}])
        .fit(X[:4000], effect[codes[:4000]])
        .score(X[4000:], effect[codes[4000:]])
        > 0.95
    )


def test_single_values_of_a_number_are_told_apart_where_each_is_common():
    rng = np.random.default_rng(0)
    amounts, effect = rng.integers(0, 50, 12_000), rng.random(50) < 0.5
    X, y = amounts[:, None] * 37.5, effect[amounts]
    assert LSAMClassifier(settings=[{}]).fit(X[:11_000], y[:11_000]).score(X[11_000:], y[11_000:]) > 0.99


def test_regression_keeps_the_outcomes_scale():
    X = make_frame(900)[0]
    y = 1e9 + 1e3 * (X["a"].fillna(0) ** 2 + X["b"].fillna(0))
    assert LSAMRegressor(settings=[{}]).fit(X[:600], y[:600]).score(X[600:], y[600:]) > 0.9


def test_rows_without_a_label_are_left_out_with_a_note(data, caplog):
    X, y = data
    assert list(quick().fit(X, y.mask(X.index < 7)).classes_) == ["no", "yes"]
    assert "Left out 7 of 600 rows" in caplog.text


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"preset": "fast"}, "`preset` must be one of"),
        ({"settings": {"step": 3}}, "Unknown setting 'step'"),
        ({"settings": {"steps": 0.5}}, "must be of type int"),
        ({"settings": {"learning_rate": -1}}, "above 0"),
        ({"settings": []}, "a dict or a list"),
        ({"n_folds": 0}, "n_folds"),
    ],
)
def test_bad_parameters_are_named(data, parameters, message):
    with pytest.raises(InputError, match=message):
        LSAMClassifier(**parameters).fit(*data)
