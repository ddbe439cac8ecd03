"""Muon, the random patterns of training, and cut points."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from samples import make_table, setting

from lsam.estimator.fitting import fit_ensemble, make_plans
from lsam.model import jax_ops as ops
from lsam.model.dropout import sample_pattern
from lsam.model.jax_scope import JaxScope
from lsam.model.supervised import find_cuts
from lsam.training.loop import Trainer
from lsam.training.muon import orthogonaliser


def test_muon_evens_out_singular_values_and_keeps_the_directions():
    u, _, vt = np.linalg.svd(np.random.default_rng(0).normal(size=(16, 80)), full_matrices=False)
    matrix = (u * np.geomspace(1, 0.03, 16) @ vt).astype("f")
    found = u.T @ np.asarray(orthogonaliser(matrix)) @ matrix @ vt.T / np.linalg.norm(matrix)
    assert 0.6 < np.diag(found).min() < np.diag(found).max() < 1.3
    np.testing.assert_allclose(found, np.diag(np.diag(found)), atol=0.02)


def test_hashed_draws_are_uniform_and_unrelated_across_cells_and_keys():
    draws = np.concatenate(
        [ops.hashed_uniform(jax.random.fold_in(jax.random.key(0), step), (20, 4096)) for step in (0, 1)]
    )
    assert 0 < draws.min() < draws.max() < 1
    np.testing.assert_allclose(np.histogram(draws, 10, (0, 1))[0] / draws.size, 0.1, atol=0.003)
    assert np.abs(np.corrcoef(np.vstack([draws, np.roll(draws[:1], 1)])) - np.eye(41)).max() < 0.07


def test_weighing_has_the_gradient_of_a_plain_product():
    rng = np.random.default_rng(0)
    arrays = rng.normal(size=(3, 16, 5)).astype("f"), rng.normal(size=(3, 5)).astype("f")
    ours, plain = (
        jax.grad(lambda *arrays, weigh=weigh: jnp.sin(weigh(*arrays)).sum(), (0, 1))(*arrays)
        for weigh in (ops.weigh, lambda basis, weights: basis * weights[:, None])
    )
    jax.tree.map(lambda *pair: np.testing.assert_allclose(*pair, atol=1e-5), ours, plain)


def test_extra_gaps_and_thinning_take_their_shares_of_rows():
    constants, observed = (
        {"extra_gaps": 0.3, "thinning": 0.1, "gap_skew": 1.0, "lone_gaps": np.zeros(200)},
        np.ones((200, 4000), bool),
    )
    shown, keep = sample_pattern(JaxScope({}, jax.random.key(0)), constants, np.full(200, -30.0), observed)
    gapped, thinned = ~np.all(shown, axis=0), np.any(keep == 0, axis=0)
    assert (gapped.mean(), thinned.mean()) == pytest.approx((0.3, 0.1), abs=0.02) and not (
        gapped & thinned
    ).any()
    np.testing.assert_allclose(
        np.quantile(shown.mean(axis=0)[gapped], [0.1, 0.5, 0.9]), [0.1, 0.5, 0.9], atol=0.05
    )


@pytest.fixture(scope="module")
def stepped():
    table = make_table(1000, gaps=0.1)
    return replace(table, labels=((table.values[:, 0] > 0.37) & (table.values[:, 1] < -0.2)).astype(np.int32))


def test_cuts_are_found_at_thresholds_and_not_in_noise(stepped):
    cuts = find_cuts(stepped, np.arange(1000))
    assert {index: points[0] for index, points in cuts.items()} == pytest.approx({0: 0.37, 1: -0.2}, abs=0.03)
    assert not find_cuts(
        replace(stepped, labels=np.random.default_rng(0).permutation(stepped.y)), np.arange(1000)
    )


def test_no_label_of_a_members_validation_rows_reaches_its_constants(stepped):
    (plan,) = make_plans(stepped, [setting()], seed=0)
    labels = stepped.y.copy()
    labels[plan.splits[0].validation] ^= 1
    before, after = (Trainer(table, [plan]).constants for table in (stepped, replace(stepped, labels=labels)))
    jax.tree.map(np.testing.assert_array_equal, before[0], after[0])
    assert not np.array_equal(before[1]["low"], after[1]["low"])


def test_the_number_of_threads_changes_no_result_and_an_error_stops_them_all(stepped, monkeypatch):
    settings, found = [setting(steps=60), setting(steps=60, gain=3.0)], []
    for n_threads in "12":
        monkeypatch.setattr("lsam.training.pool.count_threads", lambda n=n_threads: int(n))
        found.append(fit_ensemble(stepped, settings, seed=0).predict(stepped))
    np.testing.assert_array_equal(*found)

    def fail_the_first(trainer):
        if trainer.plans[0].training.steps == 60:
            raise KeyError("the first")
        return trainer.run()

    with pytest.raises(KeyError, match="the first"):  # The other's first check is hours away.
        fit_ensemble(stepped, [setting(steps=10**7), setting(steps=60)], seed=0, run=fail_the_first)
