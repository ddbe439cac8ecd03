"""A new network is one file, and a new option renames nothing that is stored."""

import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
import toy_network
from samples import make_frame, run_here, setting, write_table

import lsam
from lsam.errors import InputError
from lsam.model.pooling import PoolingConfig
from lsam.presets import Setting
from lsam.storage import Store
from lsam.study.file import Study
from lsam.study.grid import plan_grid
from lsam.study.records import Records
from lsam.study.results import Results
from lsam.study.status import status
from lsam.training.config import TrainConfig


def test_a_network_from_outside_is_fitted_saved_and_loaded(tmp_path):
    X, y = make_frame(600)
    model = lsam.LSAMClassifier("toy", settings={"input_scale": 0.5}).fit(X[:400], y[:400])
    assert model.score(X[400:], y[400:]) > 0.75
    model.save(tmp_path)
    loaded = lsam.load(tmp_path)
    assert isinstance(loaded.predictor_.ensemble.leader.network, toy_network.Toy)
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    code = f"import lsam; lsam.load({str(tmp_path)!r})"
    assert (
        "'toy' is not registered"
        in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )


def test_a_network_from_outside_is_searched(tmp_path):
    keys = {"datasets": [write_table(tmp_path / "t.csv")], "methods": ["toy_network:METHOD"], "folds": 2}
    jobs = run_here(plan_grid(Study.model_validate(keys | {"trials": 3}), Path()), tmp_path)
    assert len({setting["input_scale"] for job in jobs for setting in getattr(job, "settings", ())}) == 5
    assert not status(records := Records(Store(str(tmp_path))))["failures"]
    assert min(cell["accuracy"] for cell in Results.read(records).cells) > 0.75


def test_a_new_option_changes_a_key_only_when_it_is_used():
    @dataclass(frozen=True, kw_only=True)
    class Later(PoolingConfig):
        novelty: float = 0.0

    today, later, used = (
        Setting("default", config, TrainConfig()) for config in (PoolingConfig(), Later(), Later(novelty=1.0))
    )
    assert today.key() == later.key() != used.key()


def test_a_setting_that_the_network_ignores_is_refused():
    with pytest.raises(InputError, match="'ramp_height' for the preset 'paper'"):
        setting("paper", ramp_height=0.5)
