import json
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from samples import make_schema
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import estimator_checks

from lsam.data.options import MAX_CLASSES, ReadOptions
from lsam.data.schema import Schema
from lsam.errors import InputError
from lsam.files.options import MAX_CELL_CHARACTERS, MAX_COLUMNS

N = 100


def fit(X, **kwargs):
    return make_schema(X, np.arange(len(X)) % 2, task="classification", **kwargs)


def one_column(cells, name="x", **options):
    X = pa.table({name: cells, "other": np.zeros(len(cells))})
    schema = fit(X, options=ReadOptions(**options))
    return schema.columns[0], schema.encode(X)


def assert_same(first, second):
    np.testing.assert_array_equal(first.values, second.values)
    np.testing.assert_array_equal(first.observed, second.observed)


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "size": rng.lognormal(size=N),
            "count": pd.array(rng.integers(9, size=N), "Int64"),
            "colour": rng.choice(["red", "green", "blue"], N),
            "code": pd.Categorical(rng.choice([1, 2, 30], N)),
            "flag": pd.array(rng.random(N) < 0.5, "boolean"),
            "seen": pd.to_datetime(rng.integers(1e9, 2e9, N), unit="s", utc=True),
            "stay": pd.to_timedelta(rng.integers(1e6, size=N), unit="s"),
        }
    )
    return frame.mask(rng.random(frame.shape) < 0.2)


@pytest.mark.parametrize(
    "convert",
    [pa.table, pl.from_pandas, lambda frame: frame.to_numpy(), lambda frame: frame.to_numpy().tolist()],
    ids=["arrow", "polars", "numpy", "lists"],
)
@pytest.mark.parametrize("n_rows", [1, 5, N])
def test_any_container_and_any_number_of_rows_encode_alike(frame, convert, n_rows):
    before, expected = frame.copy(), fit(frame).encode(frame)
    schema = fit(convert(frame), categorical=[3])
    assert_same(schema.encode(convert(frame[:n_rows])), expected.take(slice(n_rows)))
    np.testing.assert_array_equal(expected.observed[:, :7], frame.notna())
    assert expected.n_levels == (0, 0, 3, 3, 2, 0, 0, 0, 0, 0, 0)  # The time has four cycles.
    assert not expected.values[~expected.observed].any()
    pd.testing.assert_frame_equal(frame, before)


def test_columns_are_matched_by_name(frame):
    schema = fit(frame)
    shuffled = frame[frame.columns[::-1]].rename(columns=str.upper).assign(extra=[[1]] * N)
    assert_same(schema.encode(shuffled), schema.encode(frame))
    without = schema.encode(frame.drop(columns="colour"))
    assert without.unavailable == (schema.features.index("colour"),)
    assert_same(without, schema.encode(frame.assign(colour=None)))


def test_a_schema_survives_json_and_pickle(frame):
    schema = fit(frame, options=ReadOptions(missing=("3",)))
    for copy in (
        Schema.from_json(json.loads(json.dumps(schema.to_json()))),
        pickle.loads(pickle.dumps(schema)),
    ):
        assert_same(copy.encode(frame), schema.encode(frame))
        assert copy.describe() == schema.describe()


@pytest.mark.parametrize("gap", ["", " ", "NA", "n/a", " NaN ", "Null", "?", ".", "#N/A", "-999.0"])
@pytest.mark.parametrize("cells", [["1.5", "2"], ["a", "b"], ["2024-01-01", "2024-05-01"]])
def test_every_spelling_of_a_gap_is_a_gap(cells, gap):
    _, table = one_column([*cells, gap] * 20, missing=("-999",))
    assert table.observed[:, 0].tolist() == [True, True, False] * 20


def test_levels_merge_spellings_keep_none_and_come_most_frequent_first():
    column, _ = one_column(["Stone", "None", "Brick", "Yes", "yes ", "YES", "Yes"])
    assert column.levels == ("Yes", "Brick", "None", "Stone")


def test_a_declared_code_is_one_level_however_it_is_typed():
    schema = fit(pd.DataFrame({"x": pd.Categorical([1, 2, 2])}))
    assert schema.encode([[1], [1.0], ["1"], ["2.0"]]).values.ravel().tolist() == [1, 1, 1, 0]
    binned = pd.DataFrame({"x": pd.cut(np.arange(N), 3)})
    assert fit(binned).encode(binned[:2]).observed.all()


def test_unseen_levels_and_new_gaps_are_unobserved_and_noted_once(caplog):
    schema = fit(pa.table({"x": ["a", "b"], "z": [1.0, 2.0], "empty": [None, None]}))
    for _ in range(3):
        assert not schema.encode(pa.table({"x": ["c"], "z": [None], "empty": ["new"]})).observed.any()
    assert [message[:10] for message in caplog.messages] == ["'z' had no", "'x' held l"]


def test_a_stray_cell_among_numbers_is_named():
    cells = ["0.5", "1.5", "<0.01", "2.5"]
    with pytest.raises(InputError, match=r"'crp'.*row 3 is '<0.01'.*missing"):
        one_column(cells, "crp")
    assert one_column(cells, missing=("<0.01",))[0].kind == "number"
    with pytest.raises(InputError, match="row 102 is 'high'"):
        fit([[1.5], [2.5]]).encode([[1], ["high"]], rows=range(100, 102))


def test_grades_with_one_word_are_levels_but_not_silently(caplog):
    assert one_column(["0", "1", "2", "3+"] * 5)[0].kind == "category"
    assert "row 4 is '3+'" in caplog.text


def test_ambiguous_dates_need_an_option():
    cells = ["01/02/2024", "02/01/2024"]
    with pytest.raises(InputError, match=r"ambiguous.*day_first"):
        one_column(cells)
    assert np.diff(one_column(cells, day_first=True)[1].values[:, 0]) < 0
    assert np.diff(one_column(cells, day_first=False)[1].values[:, 0]) > 0


def test_an_ambiguous_number_follows_the_table_or_the_option(caplog):
    assert fit([["1.234", "0,5"]] * 2).columns[0].center == 1234
    assert fit([["1,234", "0,5"]] * 2).columns[0].center == 1.234
    assert one_column(["1,234"] * 2, decimal=",")[0].center == 1.234
    assert not caplog.text
    assert one_column(["1,234"] * 2)[0].center == 1234
    assert "read_options['decimal']" in caplog.text


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("ref", [f"secret{row}" for row in range(N)], "id"),
        ("notes", [f"a secret remark about {row}" if row % 3 else "fine" for row in range(N)], "text"),
        ("PatientID", np.arange(N) // 5 * 37, "id"),
        ("Unnamed: 0", np.arange(N), "id"),
        ("year", np.arange(N) + 1900, "number"),
        ("lipid", np.arange(N) * 7, "number"),
        ("site_id", np.arange(N) % 4, "number"),
    ],
)
def test_ids_and_free_text_are_left_out_and_real_numbers_are_not(name, cells, kind, caplog):
    column, table = one_column(cells, name)
    assert column.kind == kind
    assert table.n_features == 1 + (kind == "number")
    assert (name in caplog.text) == (kind != "number")
    assert "secret" not in repr(column)


@pytest.mark.parametrize(
    "cells",
    [
        np.arange(9) * 1e-9,
        1.7e9 + np.arange(9),
        [0, 1, 2, 3, 4, 1e100, 1e300],
        [0] * 50 + [1, 2],
        [-1e308, 1e308],
    ],
)
def test_extreme_scales_keep_their_information(cells):
    values = one_column(np.array(cells, float))[1].values[:, 0]
    assert np.abs(values).max() < 1000
    assert (np.diff(values)[np.diff(np.array(cells) / 2) > 0] > 0.1).all()


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=2, max_size=70))
def test_scaling_is_finite_monotone_and_the_same_from_text(cells):
    table = one_column(sorted(cells))[1]
    assert np.isfinite(table.values).all()
    assert (np.diff(table.values[:, 0]) >= 0).all()
    assert_same(one_column([repr(cell) for cell in sorted(cells)])[1], table)


def test_infinity_is_refused_by_name():
    bad = pd.DataFrame({"dose": [1.0, -np.inf]})
    for step in fit, fit(bad.clip(0)).encode:
        with pytest.raises(InputError, match="'dose' holds inf in row 2"):
            step(bad)


@pytest.mark.parametrize("n_rows", [1, N])
def test_periods_are_times_and_versions_are_not(n_rows):
    X = pd.DataFrame(
        {"month": pd.period_range("2020-01", periods=N, freq="M"), "app": ["1.2.10", "2.0.15"] * 50}
    )
    schema = fit(X)
    assert [column.kind for column in schema.columns] == ["time", "category"]
    assert_same(schema.encode(X[:n_rows]), schema.encode(X).take(slice(n_rows)))


def test_a_column_of_lists_is_refused_by_name():
    with pytest.raises(InputError, match="'tags'"):
        one_column([[1], [2, 3]], "tags")


def test_masked_cells_are_gaps():
    X = np.ma.masked_equal([[1, 2], [3, 9]], 9)
    np.testing.assert_array_equal(fit(X).encode(X).observed, ~X.mask)


@pytest.mark.parametrize("y", [[3, -1, 3], [True, False, True], ["a", "A", "NA"], [2.0, 1.0, 2.0]])
@pytest.mark.parametrize("convert", [list, np.array, pd.Series, pd.Categorical, pl.Series, pa.array])
def test_classes_keep_the_users_type(y, convert):
    fitted = make_schema(np.eye(3), convert(y))
    schema = Schema.from_json(json.loads(json.dumps(fitted.to_json())))
    assert repr(schema.classes.tolist()) == repr(sorted(set(y)))
    labels, labelled = schema.encode_labels([*y, None])
    assert schema.classes[labels[labelled]].tolist() == y
    assert labels.dtype == np.int32


def test_unusable_labels_are_named():
    with pytest.raises(InputError, match="one class only, 'a'"):
        make_schema(np.eye(3), ["a", None, "a"])
    with pytest.raises(InputError, match="label '7' is not among"):
        fit(np.eye(2)).encode_labels([0, 7])
    with pytest.raises(InputError, match="holds numbers, but row 1"):
        make_schema(np.eye(2), ["a", "b"], task="regression")


def test_large_real_tables_are_within_the_limits():
    assert len(fit(np.zeros((4, 2_500))).features) == 2_500
    X = pa.table({"code": [f"c{row % 10_000}" for row in range(20_000)]})
    table = make_schema(X, np.arange(len(X)) % 100).encode(X)
    assert (table.n_levels, table.n_classes) == ((10_000,), 100)


def test_past_the_limits_is_refused():
    with pytest.raises(InputError, match="columns; the limit"):
        fit(np.zeros((2, MAX_COLUMNS + 1)))
    with pytest.raises(InputError, match="classes; the limit"):
        make_schema(np.zeros((MAX_CLASSES + 1, 1)), np.arange(MAX_CLASSES + 1))
    with pytest.raises(InputError, match="characters"):
        one_column(["a", "b" * (MAX_CELL_CHARACTERS + 1)])


class Encoder(ClassifierMixin, BaseEstimator):
    """The least estimator that hands its input straight to a schema."""

    def fit(self, X, y):
        self.schema_ = make_schema(X, y)
        self.n_features_in_ = len(self.schema_.columns)
        return self

    def predict(self, X):
        if not hasattr(self, "schema_"):
            raise NotFittedError
        return self.schema_.classes[(self.schema_.encode(X).values[:, 0] > 0).astype(int)]


@pytest.mark.parametrize(
    "check",
    [
        "check_classifier_data_not_an_array",
        "check_classifiers_regression_target",
        "check_complex_data",
        "check_dtype_object",
        "check_estimator_sparse_array",
        "check_estimators_dtypes",
        "check_estimators_empty_data_messages",
        "check_fit1d",
        "check_fit2d_1sample",
        "check_fit2d_predict1d",
        "check_n_features_in_after_fitting",
        "check_requires_y_none",
        "check_supervised_y_2d",
        "check_supervised_y_no_nan",
    ],
)
def test_arrays_get_the_errors_that_scikit_learn_expects(check):
    getattr(estimator_checks, check)("Encoder", Encoder())


def test_importing_the_readers_loads_nothing_heavy():
    heavy = {"jax", "lightgbm", "openml", "pandas", "pydantic", "ray", "sklearn"}
    code = f"import sys, lsam.data.schema, lsam.data.sources; assert not {heavy} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_rows_without_a_label_teach_the_schema_nothing():
    X = pd.DataFrame({"dose": [1.0, 2.0, 3.0, 900.0, 900.0], "site": list("aabzz")})
    y = ["x", "y", "x", None, None]
    whole, labelled = (make_schema(X[:n], y[:n]) for n in (5, 3))
    assert whole.columns == labelled.columns
