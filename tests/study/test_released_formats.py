"""Folders that version 0.2.0 wrote, which must never be written again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import run_here

import lsam
from lsam.paper import spiral
from lsam.storage import Store
from lsam.study.file import read_study
from lsam.study.plan import plan_grid
from lsam.study.records import Records
from ray_jobs.main import main


@pytest.fixture
def copy_of(tmp_path):
    return lambda name: shutil.copytree(Path(__file__).parents[1] / "fixtures" / name, tmp_path / name)


def resume(folder, *changes):
    return run_here(plan_grid(read_study(folder / "study.toml", changes), folder), folder / "out")


def test_a_study_with_lsam_trials_resumes_with_nothing_retrained(copy_of):
    assert not resume(copy_of("study-v1-lsam"))


def test_an_interrupted_trial_continues_from_its_checkpoint(copy_of):
    resume(folder := copy_of("study-v1-interrupted"))
    (trial,) = Records(Store(str(folder / "out"))).get_folder("trials").values()
    assert trial["resumed_steps"] == 32 and trial["loss"] == pytest.approx(0.1988, abs=1e-3)


def test_a_tuned_folder_keeps_its_model_and_has_nothing_left_to_train(copy_of, capsys):
    folder = copy_of("tuned-v1")
    predictions = lsam.load(folder / "out" / "model").predict_proba(pd.read_csv(folder / "table.csv")[:8])
    np.testing.assert_allclose(predictions, json.loads((folder / "predictions.json").read_text()), atol=1e-4)
    assert main(["tune", str(folder / "table.csv"), "--trials", "1", "--out", str(folder / "out")]) == 0
    assert "nothing to train" in capsys.readouterr().err


def test_the_spirals_records_keep_their_names():
    keys = [experiment.key for experiment in spiral.EXPERIMENTS[:3]]
    assert keys == ["80605f83c013e49ae95c", "5b6c8f015013484a22dd", "1a261884d17a23fde37f"]
