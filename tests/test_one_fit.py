"""Arrays, a path, `lsam fit` and `lsam tune` give one model."""

import numpy as np
import pytest
from samples import QUICK, make_frame, run_here

import lsam
from lsam.data import encoding, shards
from lsam.data.sources import Source
from lsam.errors import InputError
from lsam.study.tuning import plan_tune
from ray_jobs.main import main


@pytest.mark.parametrize("is_large", [False, True])
def test_every_interface_gives_the_same_model(tmp_path, monkeypatch, is_large):
    if is_large:
        monkeypatch.setattr(encoding, "SAMPLE_ROWS", 150)
        monkeypatch.setattr(shards, "MAX_LOADED_CELLS", 100)
    (X, y), who, path = make_frame(), np.arange(300) // 3, tmp_path / "table.parquet"
    X.assign(died=y, who=who).to_parquet(path)
    run_here(plan_tune(Source(str(path), "died", groups="who"), "default", n_trials=1), tmp_path / "tuned")
    tuned = lsam.load(tmp_path / "tuned" / "model")
    flags = ["--target", "died", "--groups", "who", "--settings", str(tmp_path / "tuned")]
    assert main(["fit", str(path), *flags, "--out", str(tmp_path / "model")]) == 0
    for model in (
        lsam.load(tmp_path / "model"),
        lsam.LSAMClassifier(settings=tuned.settings).fit(X, y, groups=who),
        lsam.LSAMClassifier(settings=tuned.settings).fit(path, "died", groups="who"),
    ):
        np.testing.assert_array_equal(model.predict_proba(X), tuned.predict_proba(X))


def test_an_error_names_the_argument_in_python_the_flag_in_a_command_and_the_key_in_a_study(tmp_path, capsys):
    X, y = make_frame()
    X.assign(target=y, **{"`y`": [*np.arange(299) / 7, "<2"]}).to_csv(path := tmp_path / "t.csv", index=False)
    with pytest.raises(InputError, match=r"`read_options\['missing'\]`"):
        lsam.LSAMClassifier(settings=[QUICK]).fit(path, "target")
    with pytest.raises(InputError, match="`y` must name a column"):
        lsam.LSAMClassifier().fit(path, y)
    (study := tmp_path / "study.toml").write_text('datasets = ["t.csv"]')
    for command, expected in (
        (["fit", str(path)], "with --missing,"),
        (["grid", str(study)], "the key missing"),
    ):
        assert main([*command, "--out", str(tmp_path / "out")]) == 1
        assert expected in (line := capsys.readouterr().err) and "Column '`y`'" in line
