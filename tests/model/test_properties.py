"""The four properties that make a network an LSAM, for both presets."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from samples import make_table

from lsam.estimator.ensemble import Query
from lsam.estimator.fitting import fit_ensemble
from lsam.model.jax_scope import JaxScope
from lsam.model.scope import apply
from lsam.model.shapes import pad
from lsam.presets import make_setting

SETTINGS = {
    "default": {},
    "paper": {"d_model": 8, "n_layers": 1, "n_rounds": 1, "steps": 1500, "learning_rate": 0.01},
}


@pytest.fixture(scope="module")
def table():
    return make_table(1000)


@pytest.fixture(scope="module", params=SETTINGS)
def ensemble(request, table):
    return fit_ensemble(table, [make_setting(request.param, SETTINGS[request.param])], seed=0)


@pytest.fixture(scope="module")
def member(ensemble):
    """The outputs and the gradients of one trained member, with dropout on."""
    (part,) = ensemble.parts
    params, constants = jax.tree.map(lambda array: array[0], (part.params, part.constants))

    @jax.jit
    def run(values, observed):
        def total(params):
            result = apply(part.network, JaxScope(params, jax.random.key(0)), constants, values, observed)
            return result.outputs[:, 0].sum() + result.penalty, result.outputs

        return jax.grad(total, has_aux=True)(params)

    return lambda *arrays: run(*(pad(array[:64], part.network.n_features) for array in arrays))


def test_each_feature_has_an_embedding_of_its_own(ensemble, table):
    alone = np.eye(5, dtype=bool)[:4]
    z = ensemble.latent(replace(table.take(slice(4)), values=np.ones((4, 5), "f"), observed=alone))
    distances = np.linalg.norm(z[:, None] - z[None], axis=-1)
    assert distances[np.triu_indices(4, 1)].min() > 0.01


@pytest.mark.parametrize("filler", [-7.0, 1e30, np.nan])
def test_what_lies_under_a_gap_changes_no_output_or_gradient(member, table, filler):
    expected = member(table.values, table.observed)
    tampered = member(np.where(table.observed, table.values, np.float32(filler)), table.observed)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(expected))
    jax.tree.map(np.testing.assert_array_equal, tampered, expected)


def test_an_observed_value_does_change_the_outputs(member, table):
    assert not np.allclose(member(table.values, table.observed)[1], member(-table.values, table.observed)[1])


def test_a_useful_features_drop_probability_falls_below_that_of_noise(ensemble):
    probabilities = ensemble.drop_probabilities(5)
    assert probabilities[:2].max() < probabilities[2:].min()


def test_every_subset_of_features_gives_probabilities(ensemble, member, table):
    subsets = (np.arange(32)[:, None] >> np.arange(5)) % 2 == 1
    rows = replace(table.take(slice(32)), observed=subsets)
    np.testing.assert_allclose(ensemble.predict(rows).sum(axis=1), 1)
    nothing = member(table.values, np.zeros_like(table.observed))
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(nothing))


def test_only_the_default_tells_a_gap_from_a_dropped_feature(ensemble, table):
    rows = replace(table.take(slice(32)), observed=np.ones((32, 5), bool))
    kept = np.broadcast_to(np.arange(5) != 2, (32, 5))
    as_gap = ensemble.predict(replace(rows, observed=kept))
    as_dropped = np.concatenate(
        list(ensemble.predict_subsets(rows, (Query(row, kept[:1]) for row in range(len(rows)))))
    )
    assert np.allclose(as_gap, as_dropped, atol=1e-5) == (ensemble.leader.setting["preset"] == "paper")


@pytest.mark.parametrize("n_subsets", [20, 1100])
def test_subsets_that_share_a_row_give_what_copies_of_the_row_give(n_subsets, table):
    """With no flags, to hide a cell is to make it a gap."""
    setting = make_setting("default", {"steps": 50, "n_rounds": 2, "missing_flags": False})
    ensemble, rows = fit_ensemble(table, [setting], seed=0, n_folds=1), table.take(slice(13))
    subsets = np.random.default_rng(0).random((n_subsets, 5)) < 0.6
    copies = rows.take(np.repeat(np.arange(13), n_subsets))
    expected = ensemble.predict(replace(copies, observed=copies.observed & np.tile(subsets, (13, 1))))
    np.testing.assert_allclose(
        np.concatenate(list(ensemble.predict_subsets(rows, (Query(row, subsets) for row in range(13))))),
        expected,
        atol=1e-5,
    )
