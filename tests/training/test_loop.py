import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import jax
import numpy as np
import pytest
from samples import QUICK, make_frame, make_table, setting

import lsam
from lsam.data import shards
from lsam.errors import InputError
from lsam.estimator.fitting import fit_ensemble, make_plans
from lsam.training import archive, devices, feed
from lsam.training.config import OPTIMIZERS
from lsam.training.loop import Trainer

SHORT = setting(steps=120)


def finish(trainer, state=None):
    *_, last = trainer.run(state)
    return last


def assert_same(first, second, tolerance=2e-3):
    assert first.step == second.step
    np.testing.assert_allclose(first.outputs, second.outputs, atol=tolerance)


@pytest.fixture(scope="module")
def table():
    return make_table()


def test_a_packed_plan_equals_itself_alone(table):
    plans = make_plans(table, [SHORT, setting(steps=200, learning_rate=0.003, drop_prior=0.1)], seed=0)
    packed = finish(Trainer(table, plans)).best
    assert packed[0].loss != packed[1].loss
    for plan, together in zip(plans, packed, strict=True):
        assert_same(together, finish(Trainer(table, [plan])).best[0])


def test_a_resumed_run_equals_an_unbroken_one(table):
    trainer = Trainer(table, make_plans(table, [SHORT], seed=0))
    states = trainer.run()
    next(states)
    with archive.packed(trainer.on_host(next(states))) as path:
        saved = path.read_bytes()

    fresh = Trainer(table, make_plans(table, [SHORT], seed=0))
    restored = archive.from_bytes(saved, "it", like=fresh.start())
    assert 0 < restored.step < fresh.checks[0][-1]
    resumed, unbroken = finish(fresh, restored), finish(trainer)
    jax.tree.map(np.testing.assert_array_equal, resumed, unbroken)


def test_a_damaged_or_foreign_checkpoint_is_named():
    with archive.packed({"w": np.ones(3, "f")}) as path:
        saved = path.read_bytes()
    with pytest.raises(InputError, match="it is damaged"):
        archive.from_bytes(saved[:-200], "it")
    with pytest.raises(InputError, match="another network"):
        archive.from_bytes(saved, "it", like={"w": np.ones(4, "f")})


def test_four_devices_equal_one(tmp_path):
    """JAX fixes its devices at start, so this runs in a process of its own."""
    script = Path(__file__).with_name("on_four_devices.py")
    environment = os.environ | {
        "JAX_NUM_CPU_DEVICES": "4",
        "PJRT_NPROC": "4",
        "PYTHONPATH": str(script.parent.parent),
    }
    subprocess.run([sys.executable, script, tmp_path], env=environment, check=True)

    expected = np.load(tmp_path / "predictions.npy")
    alone = lsam.LSAMClassifier(settings=[QUICK]).fit(*make_frame())
    np.testing.assert_allclose(alone.predict_proba(make_frame()[0]), expected, atol=2e-3)
    np.testing.assert_allclose(
        lsam.load(tmp_path / "model").predict_proba(make_frame()[0]), expected, atol=1e-6
    )


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_each_optimizer_learns(table, optimizer):
    rate = 0.1 if optimizer == "sgd" else 0.01
    quick = setting(steps=200, optimizer=optimizer, learning_rate=rate, weight_decay=0.01)
    assert finish(Trainer(table, make_plans(table, [quick], seed=0))).best[0].loss < 0.5


def test_bfloat16_keeps_the_loss(table):
    exact, short = (
        finish(Trainer(table, make_plans(table, [setting(steps=120, precision=precision)], seed=0))).best[0]
        for precision in ("float32", "bfloat16")
    )
    assert 0 < abs(short.loss - exact.loss) < 0.01 * exact.loss


def test_a_run_that_overfits_stops_early_and_keeps_its_best_weights():
    table = make_table(200, gaps=0)  # So that there is much to learn, and then to lose.
    flipped = np.random.default_rng(0).random(200) < 0.1
    table = replace(table, labels=(table.y ^ flipped).astype(np.int32))
    trainer = Trainer(
        table, make_plans(table, [setting(steps=4000, weight_decay=0, drop_prior=0.02)], seed=0)
    )
    state = finish(trainer)
    assert state.best[0].step < state.step < trainer.checks[0][-1]


def test_a_diverging_setting_is_left_out_and_all_diverging_is_an_error(table):
    wild = setting(steps=100, learning_rate=1e30)
    assert [part.setting for part in fit_ensemble(table, [wild, SHORT], seed=0).parts] == [SHORT.flat()]
    with pytest.raises(InputError, match="diverged"):
        fit_ensemble(table, [wild], seed=0)


@pytest.mark.parametrize("kind", [ValueError, jax.errors.JaxRuntimeError])
def test_a_pack_too_large_for_the_device_is_split(table, kind):
    settings, sizes = [setting(steps=120, precision="float32", gain=gain) for gain in (1.0, 3.0)], []
    expected = fit_ensemble(table, settings, seed=0).predict(table)

    def small_device(trainer):
        sizes.append(len(trainer.plans))
        if len(trainer.plans) > 1:
            raise kind("RESOURCE_EXHAUSTED: Out of memory")
        return trainer.run()

    np.testing.assert_allclose(
        fit_ensemble(table, settings, seed=0, run=small_device, backend="gpu").predict(table),
        expected,
        atol=1e-5,
    )
    assert sizes == [2, 1, 1]


@pytest.mark.parametrize(
    ("n_members", "shape"), [(1, (1, 4)), (2, (2, 2)), (5, (1, 4)), (7, (4, 1)), (14, (4, 1))]
)
def test_members_spread_over_devices_unless_over_an_eighth_would_be_padding(n_members, shape, monkeypatch):
    monkeypatch.setattr(devices, "Mesh", lambda grid, names: grid)
    assert devices.Placement(n_members, 128, range(4)).mesh.shape == shape


def test_a_streamed_table_trains_on_its_own_rows_and_as_from_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(feed, "MAX_RESIDENT_BYTES", 0)
    monkeypatch.setattr(feed, "WINDOW_BYTES", 80 * 1024)
    monkeypatch.setattr(shards, "MAX_LOADED_CELLS", 0)
    table = make_table(4000)
    table.values[:, 3], table.observed[:, 3] = np.arange(4000) / 4096, True
    shards.write_shards(table, tmp_path / "shards", rows_per_shard=1500)
    on_disk = shards.read_shards(tmp_path / "shards")
    assert not isinstance(on_disk.values, np.ndarray)

    (plan,) = make_plans(table, [SHORT], seed=0)
    trainer = Trainer(on_disk, [plan])
    rows = [split.train for split in plan.splits]
    batches = feed.Feed(on_disk, trainer.task, trainer.program, trainer.placement, rows, trainer.seeds)
    seen = np.concatenate([batches.chunk(step).values[:, 0, :, 3] for step in range(0, 64, 16)]) * 4096
    np.testing.assert_array_equal(np.unique(seen), rows[0])

    streamed = finish(trainer).best[0]
    assert streamed.loss < 0.45
    assert_same(streamed, finish(Trainer(table, [plan])).best[0], tolerance=0)
