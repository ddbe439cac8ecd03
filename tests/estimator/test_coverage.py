"""Sets and intervals, for whole rows and for those that lack the best feature."""

import numpy as np
import pytest

import lsam
from lsam.errors import InputError

N = 1500


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N + 4000, 8))
    return X, X[:, :3] @ [0.8, 0.4, 0.3], rng.normal(size=len(X))


@pytest.fixture(scope="module")
def costs(table, tmp_path_factory):
    X, signal, noise = table
    y, path = np.exp(signal + 0.5 * noise), tmp_path_factory.mktemp("model")
    lsam.LSAMRegressor().fit(X[:N], y[:N]).save(path)
    return lsam.load(path), y[N:]


def new_rows(table, lacks_best):
    return np.where((np.arange(8) == 0) & lacks_best, np.nan, table[0][N:])


@pytest.mark.parametrize("lacks_best", [False, True])
def test_intervals_cover_and_are_nearly_as_narrow_as_can_be(table, costs, lacks_best):
    (model, y), X = costs, new_rows(table, lacks_best)
    low, high = model.predict_interval(X).T
    centre, deviation = table[1][N:] - 0.8 * lacks_best * table[0][N:, 0], np.hypot(0.5, 0.8 * lacks_best)
    assert 0.87 < np.mean((low <= y) & (y <= high)) < 0.94
    assert np.mean(high - low) < 1.25 * np.mean(2 * np.exp(centre) * np.sinh(1.645 * deviation))
    quantiles = model.predict_quantiles(X, [0.05, 0.5, 0.95])
    assert (np.diff(quantiles) > 0).all() and np.mean(y < quantiles[:, 1]) == pytest.approx(0.5, abs=0.05)
    assert min(low.min(), model.predict(X).min(), model.predict(-9 * X**2).min()) > 0
    assert model.predict(X).mean() == pytest.approx(y.mean(), rel=0.1)


def test_intervals_widen_where_the_noise_does(table):
    X, signal, noise = table
    model = lsam.LSAMRegressor().fit(X[:N], (signal + np.where(X[:, 1] > 0, 1, 0.2) * noise)[:N])
    widths = np.diff(model.predict_interval(X[N:]))
    assert widths[X[N:, 1] > 0].mean() > 1.8 * widths[X[N:, 1] < 0].mean()


def test_sets_cover(table):
    X, signal, noise = table
    y = np.digitize(signal + 0.5 * noise, [-1, 0, 1])
    model = lsam.LSAMClassifier().fit(X[:N], y[:N])
    whole, lacking = (model.predict_set(new_rows(table, lacks_best)) for lacks_best in (False, True))
    assert all(0.87 < sets[np.arange(len(sets)), y[N:]].mean() < 0.94 for sets in (whole, lacking))
    assert whole.sum() < lacking.sum() and (model.predict_set(X[N:], 0.7) <= whole).all()


def test_sets_cover_a_rare_class_as_often_as_a_common_one(table):
    X, signal, noise = table
    y = (signal + noise > 2.2).astype(int)
    model = lsam.LSAMClassifier().fit(X[:N], y[:N])
    assert y.mean() < 0.06
    for lacks_best in (False, True):
        sets = model.predict_set(new_rows(table, lacks_best))
        assert all(0.82 < sets[y[N:] == code, code].mean() < 0.96 for code in (0, 1))


@pytest.mark.parametrize("coverage", [0, 1, 90, "0.9"])
def test_a_coverage_that_is_no_share_is_named(table, costs, coverage):
    with pytest.raises(InputError, match="`coverage` must be above 0 and below 1"):
        costs[0].predict_interval(table[0][:1], coverage)
