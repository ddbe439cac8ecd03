import numpy as np
import pyarrow as pa
import pytest
from scipy.stats import norm
from sklearn.linear_model import LogisticRegression

from lsam.data import parts
from lsam.data.dataset import Dataset
from lsam.data.gaps import MECHANISMS, with_gaps
from lsam.data.options import DEFAULT_OPTIONS
from lsam.data.spool import Spool
from lsam.errors import InputError

VALUES = np.random.default_rng(0).normal(size=(1000, 10))


def dataset(columns):
    table = pa.table({f"x{at}": pa.array(cells, from_pandas=True) for at, cells in enumerate(columns)})
    return Dataset(
        name="made",
        features=Spool.of([table]),
        target=np.arange(len(table)) % 2,
        target_name="y",
        task="classification",
        categorical=(),
        options=DEFAULT_OPTIONS,
        file_rows=np.arange(len(table)),
    )


def empty_cells(data):
    return np.array([cells.is_null().to_numpy() for cells in data.features.read().columns]).T


def draw(values, mechanism, **kwargs):
    before = dataset(values.T)
    return empty_cells(with_gaps(before, mechanism, **kwargs)[0]) & ~empty_cells(before)


@pytest.mark.parametrize("mechanism", MECHANISMS[1:])
@pytest.mark.parametrize("values", [VALUES, VALUES * 0, VALUES > 1], ids=["distinct", "constant", "binary"])
def test_the_rate_is_met_whatever_the_ties(mechanism, values):
    values = np.where(np.arange(1000)[:, None] >= 100, values, np.nan)
    hidden = draw(values, mechanism, seed=1)
    assert sorted(hidden.sum(axis=0)) == [0] * 6 + [360] * 4
    assert with_gaps(dataset(values.T), mechanism, seed=1)[1] == 0.4
    assert (hidden == draw(values, mechanism, seed=1)).all()
    assert (hidden != draw(values, mechanism, seed=2)).any()


def test_mcar_ignores_the_values():
    assert (draw(VALUES, "mcar", seed=0) == draw(-VALUES, "mcar", seed=0)).all()


def test_none_is_the_dataset_itself():
    data = dataset(VALUES.T)
    assert with_gaps(data, "none", seed=0) == (data, 0)


@pytest.mark.parametrize("seed", range(5))
def test_mar_follows_the_nearest_column_to_the_left_that_stays_observed(seed):
    hidden = draw(VALUES, "mar", seed=seed)
    for column in np.flatnonzero(hidden.any(axis=0)):
        driver = next(left for left in column - np.arange(1, 10) if not hidden[:, left].any())
        assert VALUES[hidden[:, column], driver].max() < VALUES[~hidden[:, column], driver].min()


def test_mar_always_leaves_a_driver():
    assert draw(VALUES, "mar", column_share=1, seed=0).any(axis=0).sum() == 9
    with pytest.raises(InputError, match="two columns"):
        draw(VALUES[:, :1], "mar", seed=0)


def test_mnar_hides_the_lowest_numbers_and_whole_levels():
    hidden = draw(VALUES, "mnar", column_share=1, seed=0)
    np.testing.assert_array_equal(hidden, np.quantile(VALUES, 0.4, axis=0) > VALUES)

    levels = np.tile(np.array(list("abcde"))[:, None], (200, 10))
    hidden = draw(levels, "mnar", column_share=1, seed=0)
    assert {len(set(levels[mask, 0])) for mask in hidden.T} == {2}


def test_only_rows_spares_the_other_rows_and_moves_no_gap():
    rows = np.arange(0, 1000, 3)
    expected = draw(VALUES, "mnar", seed=0) & np.isin(np.arange(1000), rows)[:, None]
    after, achieved = with_gaps(dataset(VALUES.T), "mnar", seed=0, only_rows=rows)
    np.testing.assert_array_equal(empty_cells(after), expected)
    assert achieved == expected.sum() / (4 * len(rows))


def test_the_gaps_do_not_depend_on_the_batches(monkeypatch):
    whole = draw(VALUES, "mar", seed=0)
    monkeypatch.setattr(parts, "PART_CELLS", 1300)
    np.testing.assert_array_equal(draw(VALUES, "mar", seed=0), whole)


def test_identifiers_types_and_the_other_cells_stay():
    before = dataset([[f"p{row}" for row in range(20)], pa.array(list("xy") * 10).dictionary_encode()])
    after = with_gaps(before, "mcar", column_share=1, seed=0)[0]
    assert empty_cells(after).sum(axis=0).tolist() == [0, 8]
    assert after.digest != before.digest
    kept = ~empty_cells(after)[:, 1]
    assert after.features.read().filter(kept) == before.features.read().filter(kept)


@pytest.mark.parametrize("mechanism", ["mar-logistic", "mnar-logistic"])
def test_the_log_odds_of_a_logistic_gap_are_linear_in_its_driver_and_in_nothing_else(mechanism):
    scores = np.random.default_rng(1).normal(size=(20_000, 5))
    hidden = draw(np.exp(3 * scores), mechanism, rate=0.3, seed=0)  # Skew changes nothing.
    assert hidden.any(axis=0).sum() == 2
    for column in np.flatnonzero(hidden.any(axis=0)):
        left = next(left for left in column - np.arange(1, 5) if not hidden[:, left].any())
        driver = column if mechanism == "mnar-logistic" else left
        model = LogisticRegression().fit(scores, hidden[:, column])
        np.testing.assert_allclose(model.coef_[0], -2 * np.eye(5)[driver], atol=0.1)
        assert hidden[scores[:, driver] > norm.ppf(0.7), column].any()  # No threshold spares a row.


def test_a_higher_rate_only_adds_gaps():
    for mechanism in MECHANISMS[1:]:
        few, many = (draw(VALUES, mechanism, rate=rate, seed=0) for rate in (0.2, 0.6))
        assert (few.sum(), many.sum(), (few & many).sum()) == (800, 2400, 800)


def test_a_plug_in_draws_the_gaps_that_it_likes_in_the_same_columns():
    hidden = draw(VALUES, "plug_ins:hide_highest", rate=0.25, seed=0)
    chosen = draw(VALUES, "mcar", seed=0).any(axis=0)
    np.testing.assert_array_equal(hidden, (np.quantile(VALUES, 0.75, axis=0) < VALUES) & chosen)
    with pytest.raises(InputError, match="must return booleans of shape"):
        draw(VALUES, "plug_ins:hide_wrongly", seed=0)
