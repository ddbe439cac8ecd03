"""The spiral's logic, on networks and budgets far below those that `lsam spiral` uses."""

from dataclasses import replace

import jax
import numpy as np
import pandas as pd
import pytest

from lsam.model.jax_scope import JaxScope, initial_params
from lsam.model.scope import apply
from lsam.paper import spiral
from lsam.storage import Store
from lsam.study.records import Records
from ray_jobs.main import main

LSAM, ENSEMBLE, *WITH_GAPS = spiral.EXPERIMENTS
TINY = {"steps": 96, "d_model": 8, "batch_size": 128, "learning_rate": 0.01, "n_layers": 1, "n_rounds": 1}
SMALL = [
    replace(
        full, setting=full.setting.changed({name: TINY[name] for name in TINY.keys() & full.setting.flat()})
    )
    for full in (LSAM, ENSEMBLE, *WITH_GAPS[::4])
]


def test_the_spiral_has_two_arms_noise_and_a_signal_with_nested_gaps():
    few, many = (spiral.make_spirals([0], rate) for rate in (0.2, 0.8))
    x1, x2, x3, x4 = few.values.T
    assert few.y.sum() == 2048 and abs(np.corrcoef(x3, few.y)[0, 1]) < 0.05
    np.testing.assert_array_equal(np.floor(x4), few.y)
    # On an arm, the angle is (radius - π) / 2, and half a turn more for the other class.
    along = np.cos(np.arctan2(x2, x1) - (np.hypot(x1, x2) - np.pi) / 2)
    assert ((along < 0) == few.y).mean() > 0.95
    np.testing.assert_array_equal(few.values, many.values)
    np.testing.assert_allclose(many.observed.mean(axis=0), [1, 1, 1, 0.2], atol=0.02)
    assert (few.observed | ~many.observed).all()


def test_a_subset_of_the_ensemble_trains_on_whole_rows_only_and_sees_no_other_feature():
    table = spiral.make_spirals([0], 0.5).take(slice(32))
    network = (config := ENSEMBLE.setting.network).build(table, 2)
    nn = JaxScope(initial_params(config, network, {}, np.random.default_rng(0)), jax.random.key(0))
    run = jax.jit(lambda values: apply(network, nn, {}, values, table.observed))
    result = run(table.values)
    np.testing.assert_allclose(result.shares, np.repeat([[True] * 32, table.observed[:, 3]], 8, axis=0) / 16)
    moved = run(table.values * [1, 1, 9, 1])
    changed = (moved.outputs != result.outputs).any(axis=(1, 2))
    assert changed.tolist() == [bool(subset & 4) for subset in range(16)]


@pytest.mark.slow
def test_the_command_gives_the_four_tables_and_more_repeats_reuse_the_first(tmp_path, monkeypatch):
    monkeypatch.setattr(spiral, "EXPERIMENTS", SMALL)
    monkeypatch.setenv("PJRT_NPROC", "1")
    assert main(["spiral", "--out", str(tmp_path), "--repeats", "2"]) == 0
    two, three, seen, four = (
        pd.read_csv(tmp_path / "spiral" / f"table-{name}.csv", index_col=0)
        for name in (2, 3, "3-observed", 4)
    )
    is_moved_more = (two["LSAM + signal"] > two["LSAM + noise"]).drop("{}")  # That takes longer to learn.
    assert is_moved_more.all() and two["Ensemble p"].between(0, 1).all()
    np.testing.assert_allclose(three["80%"] / seen["80%"], 0.2, atol=0.04)
    assert four["0%"].idxmin() == "x4 (signal)"
    assert "<svg" in (tmp_path / "spiral.html").read_text() and (tmp_path / "spiral" / "table-1.tex").exists()

    before = {path: path.stat().st_mtime_ns for path in (tmp_path / "repeats").iterdir()}
    spiral.run_experiment(SMALL[1], Records(Store(str(tmp_path))), 4, 0, lambda share: None)
    after = {path: path.stat().st_mtime_ns for path in (tmp_path / "repeats").iterdir()}
    assert before.items() < after.items() and len(after) == len(before) + 2


def test_an_interrupted_experiment_resumes_to_the_same_result(tmp_path, monkeypatch):
    def interrupt(share):
        if share > 0.4:
            raise KeyboardInterrupt

    monkeypatch.setattr(spiral, "CHECKPOINT_SECONDS", 0)
    broken, whole, shares = Records(Store(str(tmp_path / "a"))), Records(Store(str(tmp_path / "b"))), []
    with pytest.raises(KeyboardInterrupt):
        spiral.run_experiment(SMALL[1], broken, 2, 0, interrupt)
    resumed = spiral.run_experiment(SMALL[1], broken, 2, 0, shares.append)
    assert resumed == spiral.run_experiment(SMALL[1], whole, 2, 0, lambda share: None)
    assert shares[0] == 0.5 and not broken.sizes("checkpoints")
