"""What a fit finds unasked: copies, shared ids and wild outcomes."""

import numpy as np
import pandas as pd
import pytest

from lsam.data.arrays import as_dataset
from lsam.data.options import ReadOptions
from lsam.data.screening import tame_rows, training_table
from lsam.data.sources import Source, load_dataset


def groups_of(X, **roles):
    with training_table(as_dataset(X, np.arange(len(X)) % 2, "classification", **roles)) as (_, table):
        return table.groups


def same_partition(first, second):
    return len({*zip(first, second, strict=True)}) == len(set(first)) == len(set(second))


@pytest.mark.parametrize(("n_features", "n_values"), [(2, 10**6), (20, 10**6), (20, 2), (8, 4), (5, 5)])
def test_copies_are_groups_with_a_note_and_a_way_out(n_features, n_values, caplog):
    rng = np.random.default_rng(0)
    originals = rng.permutation(np.arange(300) // 3)
    X = rng.integers(n_values, size=(100, n_features))[originals]
    assert same_partition(groups_of(X), np.unique(X, axis=0, return_inverse=True)[1])
    assert "300 rows have a copy" in caplog.text and "groups=False" in caplog.text
    assert groups_of(X, groups=False) is None


@pytest.mark.parametrize("n_rows", [60, 300, 3000])
@pytest.mark.parametrize(("n_features", "n_values"), [(1, 80), (3, 3), (4, 5), (6, 4), (10, 2)])
def test_rows_that_coincide_by_chance_are_not(n_rows, n_features, n_values):
    X = pd.DataFrame(np.random.default_rng(1).integers(n_values, size=(n_rows, n_features)))
    assert groups_of(X) is None
    assert groups_of(pd.get_dummies(X.astype(str))) is None


@pytest.mark.parametrize("name", ["patient_id", "Patient", "visit_id", "USUBJID", "customer_id"])
@pytest.mark.parametrize("dtype", [int, str, "category"])
def test_rows_that_share_an_id_are_a_group(name, dtype):
    ids = np.arange(300) // (3 if name == "visit_id" else 15)
    X = pd.DataFrame({"x": np.arange(300) / 7, name: pd.Series(ids).astype(dtype)})
    assert same_partition(groups_of(X), ids)


def test_two_ids_never_join_all_rows_into_one_group():
    X = pd.DataFrame(
        {"x": np.arange(300) / 7, "user_id": np.arange(300) // 3, "item_id": np.arange(300) % 50}
    )
    assert same_partition(groups_of(X), X["user_id"])


@pytest.mark.parametrize("subject", ["patient_id", "case_id"])
@pytest.mark.parametrize("other", ["doctor_id", "patient_paid"])
def test_a_column_that_crosses_the_subjects_never_takes_their_place(subject, other, caplog):
    crossing = np.random.default_rng(0).integers(60, size=400)
    X = pd.DataFrame({other: crossing, "x": np.arange(400) / 7, subject: np.arange(400) // 4})
    assert same_partition(groups_of(X), X[subject])
    assert (f"{other!r} with another may lie on both sides" in caplog.text) == (other == "doctor_id")


def left_out(y, x=0.0, **options):
    X = np.random.default_rng(9).normal(size=(len(y), 3)) + np.reshape(x, (-1, 1))
    kept = tame_rows(as_dataset(X, y, "regression", options=ReadOptions(**options)))
    return [] if kept is None else np.delete(np.arange(len(y)), kept).tolist()


@pytest.mark.parametrize("wild", [[999], [-9999, 999, 1e30], [999] * 19, [999, 870, 640, 250, 60, 555]])
def test_wild_outcomes_are_left_out_and_named(wild, caplog):
    y = np.random.default_rng(0).normal(size=500)
    y[40 : 40 + len(wild)] = wild
    assert left_out(y) == list(range(40, 40 + len(wild)))
    assert f"row 41 ({wild[0]})" in caplog.text
    assert not left_out(y, keep_extremes=True)


def test_heavy_tails_rare_claims_and_a_dear_class_are_not_wild():
    for seed in range(20):
        rng = np.random.default_rng(seed)
        is_rare = rng.random(1000) < 0.02
        assert not any(map(left_out, (rng.lognormal(0, 1, 1000), rng.lognormal(0, 2, 1000), is_rare * 100.0)))
    assert not left_out(rng.random(1000) + 500 * is_rare, x=5 * is_rare)


def test_a_dropped_id_still_groups_and_a_void_row_decides_no_task(tmp_path):
    X = pd.DataFrame(
        {"x": np.arange(300) / 7, "patient_id": np.arange(300) // 3, "target": np.arange(300) % 2}
    )
    X.loc[0, "target"] = -9999
    X.assign(w=np.arange(300).clip(0, 1)).to_csv(path := tmp_path / "t.csv", index=False)
    with training_table(load_dataset(Source(str(path), weight="w", drop=("patient_id",)))) as (schema, table):
        assert schema.classes.tolist() == [0, 1] and same_partition(table.groups, X["patient_id"][1:])
