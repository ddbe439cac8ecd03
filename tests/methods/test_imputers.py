from dataclasses import replace

import numpy as np
import pytest

from lsam.errors import InputError
from lsam.methods.imputers import IMPUTERS, impute
from lsam.table import Table

KNN = "sklearn.impute:KNNImputer"
FILLING = (*IMPUTERS[1:], KNN)
N_TRAIN = 200
TWIN, SIGN, LATE, ONCE, SPARSE, CONSTANT, EMPTY = range(1, 8)


def awkward():
    """The true values, and a training and a test table with every kind of column that breaks imputers."""
    rng = np.random.default_rng(0)
    values = rng.normal(size=(300, 8)).astype(np.float32)
    values[:, TWIN] = values[:, LATE] = values[:, 0] + 0.1 * values[:, TWIN]
    values[:, SIGN] = 2 * (values[:, 0] > 0)
    values[:, ONCE] = rng.integers(2, size=300)
    values[0, ONCE], values[-1, ONCE] = 2, 3
    values[:, CONSTANT] = 5
    observed = rng.random(values.shape) > 0.2
    observed[:, 0] = observed[:N_TRAIN, LATE] = observed[[0, -1], ONCE] = True
    observed[2:, SPARSE] = observed[:N_TRAIN, EMPTY] = False
    table = Table(
        values=np.where(observed, values, np.float32(1e30)),
        observed=observed,
        n_levels=(0, 0, 3, 0, 4, 0, 0, 0),
        labels=np.arange(300),
    )
    return values, table.take(slice(N_TRAIN)), table.take(slice(N_TRAIN, None))


TRUTH, TRAIN, TEST = awkward()


@pytest.fixture(scope="module", params=FILLING)
def imputed(request):
    return request.param, *impute(request.param, TRAIN, TEST, 0)


def test_gaps_are_filled_with_valid_values_and_the_rest_is_kept(imputed):
    for before, after in zip((TRAIN, TEST), imputed[1:], strict=True):
        assert np.delete(after.observed, EMPTY, axis=1).all()
        assert after.values.dtype == np.float32
        assert np.abs(after.values).max() < 10
        np.testing.assert_array_equal(after.values[:, :8][before.observed], before.values[before.observed])
        np.testing.assert_array_equal(after.labels, before.labels)
        assert set(after.values[:, SIGN]) == {0, 2}
        assert set(after.values[~before.observed[:, ONCE], ONCE]) <= {0, 1}
        assert set(after.values[:, CONSTANT]) == {5}


def test_neither_test_rows_nor_labels_change_what_is_learned(imputed):
    name, train, _ = imputed
    other = replace(TEST, values=TEST.values * (np.array(TEST.n_levels) > 0)).take(slice(1))
    again, _ = impute(name, replace(TRAIN, labels=None), other, 0)
    np.testing.assert_array_equal(again.values, train.values)


def test_models_recover_related_columns_even_with_gaps_only_in_test_rows(imputed):
    name, _, test = imputed
    for column in (TWIN, LATE, SIGN):
        error = np.abs(test.values[:, column] - TRUTH[N_TRAIN:, column])[~TEST.observed[:, column]].mean()
        assert (error < 0.6) == (name in ("miceforest", KNN) or (name == "iterative" and column != SIGN))


def test_the_forest_learns_from_every_row_and_survives_rare_levels():
    x = np.linspace(-3, 3, 3000, dtype=np.float32)
    values = np.stack([x, x, x > 2.97, np.digitize(x, [-2.97, 0])], axis=1, dtype=np.float32)
    train = Table(values=values, observed=np.ones(values.shape, bool), n_levels=(0, 0, 2, 3))
    test = replace(train, observed=np.arange(3000)[:, None] % 4 != np.arange(4))
    filled = impute("miceforest", train, test, 0)[1]
    assert np.abs(filled.values - values)[~test.observed].mean() < 0.1


def test_flags_mark_the_columns_with_gaps_in_training():
    _, test = impute("simple-flags", TRAIN, TEST, 0)
    np.testing.assert_array_equal(test.values[:, 8:], ~TEST.observed[:, [TWIN, SIGN, ONCE, SPARSE, CONSTANT]])
    assert test.n_levels[8:] == (2,) * 5


@pytest.mark.parametrize("name", FILLING)
@pytest.mark.parametrize("n_rows", [3, 12, 60])
@pytest.mark.parametrize("complete", [False, True])
def test_small_and_complete_training_tables_are_no_obstacle(name, n_rows, complete):
    train = replace(TRAIN, values=TRUTH[:N_TRAIN], observed=TRAIN.observed | complete).take(slice(n_rows))
    _, test = impute(name, train, TEST, 0)
    assert test.observed[:, :8][:, train.observed.any(axis=0)].all()


def test_a_plugged_in_mean_is_the_simple_imputer_and_one_that_adds_columns_is_refused():
    ours, plugged = (impute(name, TRAIN, TEST, 0)[1] for name in ("simple", "sklearn.impute:SimpleImputer"))
    np.testing.assert_allclose(plugged.values, ours.values, atol=1e-6)
    with pytest.raises(InputError, match="must return the"):
        impute("plug_ins:widening_imputer", TRAIN, TEST, 0)
