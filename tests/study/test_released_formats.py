"""Folders that version 0.2.0 wrote, which must never be written again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import run_here
from sklearn.metrics import roc_auc_score

import lsam
from lsam.data import schema
from lsam.paper import spiral
from lsam.storage import Store
from lsam.study.file import read_study
from lsam.study.grid import plan_grid
from lsam.study.jobs import Cell
from lsam.study.records import Records
from lsam.study.results import Results
from ray_jobs.main import main


@pytest.fixture
def copy_of(tmp_path):
    return lambda name: shutil.copytree(Path(__file__).parents[1] / "fixtures" / name, tmp_path / name)


def resume(folder, *changes):
    study = read_study(folder / "study.toml", changes)
    return run_here(plan_grid(study, folder, store=Store(str(folder / "out"))), folder / "out")


def test_a_study_opens_whole_and_retrains_only_the_default_whose_network_has_changed(copy_of):
    folder = copy_of("study-v1-lsam")
    results = Results.read(Records(Store(str(folder / "out"))))
    assert [cell["method"] for cell in results.cells] == ["lsam", "lsam-paper"]
    assert main(["report", str(folder / "out")]) == 0
    assert {job.method for job in resume(folder) if hasattr(job, "method")} == {"lsam"}


def test_an_interrupted_trial_continues_from_its_checkpoint(copy_of):
    resume(folder := copy_of("study-v1-interrupted"))
    (trial,) = Records(Store(str(folder / "out"))).get_folder("trials").values()
    assert trial["resumed_steps"] == 32 and trial["loss"] == pytest.approx(0.1988, abs=1e-3)


def test_its_cells_are_computed_again_once_the_table_is_read_differently(copy_of, monkeypatch):
    assert not resume(folder := copy_of("study-v1"))
    monkeypatch.setattr(schema, "LINEAR_RANGE", 1.0)
    assert sum(isinstance(job, Cell) for job in resume(folder)) == 4


def test_a_tuned_folder_keeps_its_model_and_its_settings_can_be_fitted(copy_of):
    folder = copy_of("tuned-v1")
    predictions = lsam.load(folder / "out" / "model").predict_proba(pd.read_csv(folder / "table.csv")[:8])
    np.testing.assert_allclose(predictions, json.loads((folder / "predictions.json").read_text()), atol=1e-4)
    assert not Results.read(Records(Store(str(folder / "out")))).n_missing
    assert (
        main(
            [
                "fit",
                str(folder / "table.csv"),
                "--settings",
                str(folder / "out"),
                "--out",
                str(folder / "new"),
            ]
        )
        == 0
    )


def test_the_spirals_records_keep_their_names():
    keys = [experiment.key for experiment in spiral.EXPERIMENTS[:3]]
    assert keys == ["80605f83c013e49ae95c", "5b6c8f015013484a22dd", "1a261884d17a23fde37f"]


def test_its_cells_get_their_areas_when_a_study_asks_for_one(copy_of):
    records = Records(Store(str(copy_of("study-v1") / "out")))
    outline = records.get("study") | {"study": {"metric": "auroc"}}
    results = Results.read(records, outline)
    expected = [
        roc_auc_score(a["labels"], a["predictions"][:, 1]) for a in map(records.get_arrays, results.records)
    ]
    assert [cell["auroc"] for cell in results.cells] == pytest.approx(expected)
