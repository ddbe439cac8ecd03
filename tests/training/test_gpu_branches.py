"""The programs that a GPU gets, run on the CPU beside the CPU's own."""

from dataclasses import replace

import jax
import numpy as np
import pytest
from samples import make_table, setting

from lsam.estimator.ensemble import GPU_ROWS, Query
from lsam.estimator.fitting import fit_ensemble, make_plans
from lsam.training.compiling import GPU_OPTIONS
from lsam.training.loop import Trainer


@pytest.fixture(scope="module")
def table():
    return make_table(400)


def test_a_gpu_trains_settings_of_one_shape_together_in_bfloat16(table):
    programs = []

    def run(trainer):
        programs.append((len(trainer.plans), trainer.program.dtype))
        return trainer.run()

    settings = [setting(steps=100), setting(steps=60, drop_prior=0.1), setting(steps=60, n_rounds=2)]
    on_gpu, on_cpu = (
        fit_ensemble(table, settings, seed=0, n_folds=2, run=run, backend=name) for name in ("gpu", "cpu")
    )
    assert programs == [(2, "bfloat16"), (1, "bfloat16"), *[(1, "float32")] * 3]
    assert on_gpu.scores["nll"] == pytest.approx(on_cpu.scores["nll"], rel=0.02)


def test_a_gpus_larger_blocks_give_the_same_predictions(table):
    on_cpu = fit_ensemble(table, [setting(steps=60, n_rounds=2)], seed=0, n_folds=2)
    on_gpu, subsets = replace(on_cpu, backend="gpu"), np.random.default_rng(0).random((2000, 5)) < 0.6
    assert on_gpu.leader.network.block_rows("gpu") > len(table) > on_gpu.leader.network.block_rows("cpu")
    many = make_table(GPU_ROWS)
    np.testing.assert_allclose(on_gpu.predict(many), on_cpu.predict(many), atol=1e-5)
    expected, found = (
        list(model.predict_subsets(table.take(slice(9)), (Query(row, subsets) for row in range(9))))
        for model in (on_cpu, on_gpu)
    )
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_gpu_takes_a_batch_of_the_papers_network_whole():
    table = make_table(200, n_features=40)
    plans = make_plans(table, [setting("paper")], seed=0)
    assert [Trainer(table, plans, backend=name).program.n_parts for name in ("gpu", "cpu")] == [1, 4]


def test_a_gpu_updates_the_papers_parameters_as_one_array_to_the_same_result(table):
    plans = make_plans(table, [setting("paper", d_model=4, n_layers=0, n_rounds=1, steps=16)], seed=0)
    on_gpu, on_cpu = (next(Trainer(table, plans, backend=name).run()).members for name in ("gpu", "cpu"))
    for found, expected in zip(jax.tree.leaves(on_gpu), jax.tree.leaves(on_cpu), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_this_jax_knows_the_options_for_a_gpu():
    assert jax.jit(abs, compiler_options=GPU_OPTIONS)(-1) == 1
