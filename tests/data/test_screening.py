"""What a fit finds unasked: copies, shared ids and wild outcomes."""

import numpy as np
import pandas as pd
import pytest

from lsam.data.arrays import as_dataset
from lsam.data.encoding import training_table
from lsam.data.wild import tame_rows


def groups_of(X, **roles):
    with training_table(as_dataset(X, np.arange(len(X)) % 2, "classification", **roles)) as (_, table):
        return table.groups


def same_partition(first, second):
    return len({*zip(first, second, strict=True)}) == len(set(first)) == len(set(second))


@pytest.mark.parametrize(("n_features", "n_values"), [(2, 10**6), (20, 10**6), (20, 2), (8, 4)])
def test_copies_are_groups_with_a_note_and_a_way_out(n_features, n_values, caplog):
    rng = np.random.default_rng(0)
    originals = rng.permutation(np.arange(300) // 3)
    X = rng.integers(n_values, size=(100, n_features))[originals]
    assert same_partition(groups_of(X), originals)
    assert "300 rows have a copy" in caplog.text and "groups=False" in caplog.text
    assert groups_of(X, groups=False) is None


@pytest.mark.parametrize("n_rows", [60, 300, 3000])
@pytest.mark.parametrize(("n_features", "n_values"), [(1, 80), (3, 3), (4, 5), (6, 4), (10, 2)])
def test_rows_that_coincide_by_chance_are_not(n_rows, n_features, n_values):
    X = pd.DataFrame(np.random.default_rng(1).integers(n_values, size=(n_rows, n_features)))
    assert groups_of(X) is None
    assert groups_of(pd.get_dummies(X.astype(str))) is None or n_features == 1 or n_rows < 3000


@pytest.mark.parametrize("name", ["patient_id", "Patient", "visit_id"])
@pytest.mark.parametrize("as_text", [False, True])
def test_rows_that_share_an_id_are_a_group(name, as_text):
    ids = np.arange(300) // (3 if name == "visit_id" else 20)
    X = pd.DataFrame({"x": np.arange(300) / 7, name: [f"P{n}" for n in ids] if as_text else ids})
    assert same_partition(groups_of(X), ids)


def test_two_ids_never_join_all_rows_into_one_group():
    X = pd.DataFrame(
        {"x": np.arange(300) / 7, "user_id": np.arange(300) // 3, "item_id": np.arange(300) % 50}
    )
    assert same_partition(groups_of(X), X["user_id"])


def left_out(y):
    kept = tame_rows(as_dataset(np.zeros((len(y), 1)), y, "regression"))
    return [] if kept is None else np.delete(np.arange(len(y)), kept).tolist()


@pytest.mark.parametrize("wild", [[999], [-9999, 999, 1e30], [999] * 8])
def test_wild_outcomes_are_left_out_and_named(wild, caplog):
    y = np.random.default_rng(0).normal(size=500)
    y[40 : 40 + len(wild)] = wild
    assert left_out(y) == list(range(40, 40 + len(wild)))
    assert f"row 41 ({wild[0]})" in caplog.text


def test_heavy_tails_rare_claims_and_a_dear_class_are_not_wild():
    for seed in range(20):
        rng = np.random.default_rng(seed)
        costs, is_rare = rng.lognormal(0, 1, 1000), rng.random(1000) < 0.02
        assert not any(
            map(left_out, (costs, is_rare * 100.0, 10 + rng.random(1000) + 500 * is_rare * costs**0.1))
        )
