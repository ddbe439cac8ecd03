from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import make_table

from lsam.data import splits
from lsam.data.splits import blend_splits, make_folds, validation_splits
from lsam.errors import InputError
from lsam.table import validation_rows

quick = settings(max_examples=40, derandomize=True, deadline=None)


@quick
@given(st.integers(2, 200), st.integers(2, 7), st.integers(0, 99))
def test_folds_cover_the_table_once_and_keep_classes_in_proportion(n_rows, n_folds, seed):
    table = make_table(n_rows, seed=seed)
    folds = make_folds(table, n_folds, seed)
    np.testing.assert_array_equal(validation_rows(folds), np.arange(n_rows))
    assert all(sorted([*fold.train, *fold.validation]) == list(range(n_rows)) for fold in folds)
    assert np.ptp([table.y[fold.validation].sum() for fold in folds]) <= 1


@quick
@given(st.integers(8, 60), st.integers(1, 5), st.booleans(), st.integers(0, 99))
def test_no_group_is_on_both_sides_and_no_training_row_is_later(n_groups, n_folds, timed, seed):
    rng = np.random.default_rng(seed)
    times = rng.integers(0, 50, 200) if timed else None
    table = replace(make_table(200), groups=rng.integers(0, n_groups, 200), times=times)
    for fold in validation_splits(table, n_folds, seed):
        assert len(fold.train) and len(fold.validation)
        assert not set(table.groups[fold.train]) & set(table.groups[fold.validation])
        assert not timed or times[fold.train].max() < times[fold.validation].min()


@pytest.mark.parametrize("roles", [{}, {"times": np.arange(300)}])
@pytest.mark.parametrize("n_folds", [1, 5])
def test_models_to_blend_hold_out_the_same_rows(roles, n_folds):
    first, second = blend_splits(replace(make_table(), **roles), 2, n_folds, seed=0)
    np.testing.assert_array_equal(validation_rows(first[0]), validation_rows(second[0]))


def test_a_large_table_has_one_small_held_out_set(monkeypatch):
    monkeypatch.setattr(splits, "MAX_CROSS_VALIDATED", 100)
    monkeypatch.setattr(splits, "MAX_VALIDATION_ROWS", 30)
    n_members = splits.count_members(300, 5, default=7)
    assert [len(split.validation) for split in validation_splits(make_table(), n_members, seed=0)] == [30]


@pytest.mark.parametrize(("role", "message"), [("groups", "one group"), ("times", "same time")])
def test_what_cannot_be_split_is_refused(role, message):
    with pytest.raises(InputError, match=message):
        make_folds(replace(make_table(), **{role: np.zeros(300, int)}), 4, seed=0)
