from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from lsam.data.gaps import draw_gaps, hide
from lsam.errors import InputError
from lsam.table import Table

VALUES = np.random.default_rng(0).normal(size=(1000, 10)).astype(np.float32)
TABLE = Table(values=VALUES, observed=np.ones(VALUES.shape, bool), n_levels=(0,) * 10)


@pytest.mark.parametrize("mechanism", ["mcar", "mar", "mnar"])
@pytest.mark.parametrize("values", [VALUES, VALUES * 0, VALUES > 1], ids=["distinct", "constant", "binary"])
def test_the_rate_is_met_whatever_the_ties(mechanism, values):
    observed = np.broadcast_to(np.arange(1000)[:, None] >= 100, VALUES.shape)
    table = replace(TABLE, values=values.astype(np.float32), observed=observed)
    hidden = draw_gaps(table, mechanism, seed=1)
    assert sorted(hidden.sum(axis=0)) == [0] * 6 + [360] * 4
    assert not hidden[~observed].any()
    assert (hidden == draw_gaps(table, mechanism, seed=1)).all()
    assert (hidden != draw_gaps(table, mechanism, seed=2)).any()


def test_mcar_ignores_the_values():
    other = replace(TABLE, values=-VALUES)
    assert (draw_gaps(TABLE, "mcar", seed=0) == draw_gaps(other, "mcar", seed=0)).all()
    assert not draw_gaps(TABLE, "none", seed=0).any()


@pytest.mark.parametrize("seed", range(5))
def test_mar_follows_the_nearest_column_to_the_left_that_stays_observed(seed):
    hidden = draw_gaps(TABLE, "mar", seed=seed)
    for column in np.flatnonzero(hidden.any(axis=0)):
        driver = next(left for left in column - np.arange(1, 10) if not hidden[:, left].any())
        assert VALUES[hidden[:, column], driver].max() < VALUES[~hidden[:, column], driver].min()


def test_mar_always_leaves_a_driver():
    assert draw_gaps(TABLE, "mar", column_share=1, seed=0).any(axis=0).sum() == 9
    with pytest.raises(InputError, match="two columns"):
        draw_gaps(Table(values=VALUES[:, :1], observed=TABLE.observed[:, :1], n_levels=(0,)), "mar", seed=0)


def test_mnar_hides_the_lowest_numbers_and_whole_levels():
    hidden = draw_gaps(TABLE, "mnar", column_share=1, seed=0)
    np.testing.assert_array_equal(hidden, np.quantile(VALUES, 0.4, axis=0) > VALUES)

    codes = np.tile(np.arange(1000, dtype=np.float32)[:, None] % 5, 10)
    hidden = draw_gaps(replace(TABLE, values=codes, n_levels=(5,) * 10), "mnar", column_share=1, seed=0)
    assert {len(set(codes[mask, 0])) for mask in hidden.T} == {2}


def test_hide_empties_only_the_hidden_cells():
    raw = pa.table({"id": [1, 2], "a": pa.array(["x", "y"]).dictionary_encode(), "b": [1.5, 2.5]})
    left = hide(raw, ["b", "a"], np.eye(2, dtype=bool))
    assert left.to_pydict() == {"id": [1, 2], "a": ["x", None], "b": [None, 2.5]}
    assert left.schema == raw.schema
