"""What a user chooses of a search, sees of it, and takes from it."""

import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import run_here, write_table
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.plugin_hparams_pb2 import HParamsPluginData

import lsam
from lsam.analysis.searches import _importance
from lsam.cli import status
from lsam.errors import InputError
from lsam.methods.registry import get_method
from lsam.storage import Store
from lsam.study.csv_files import store_results
from lsam.study.file import make_study
from lsam.study.grid import plan_grid
from lsam.study.records import Records
from lsam.study.results import Results
from lsam.study.search import MAX_COST, Search
from ray_jobs.main import main
from ray_jobs.schedulers import TuneScheduler, check_schedulers

FAST = {"lightgbm": {"rounds": 10}, "lsam": {"steps": 100, "d_model": 32, "n_layers": 2, "n_rounds": 1}}


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return write_table(tmp_path_factory.mktemp("data") / "table.csv")


def make_plan(table, method="lightgbm", **keys):
    base = {"datasets": [table], "methods": [method], "max_folds": 1, "settings": {method: FAST[method]}}
    return plan_grid(make_study(base | keys, (), "It"), Path())


@pytest.mark.parametrize(
    "keys",
    [
        {"scheduler": "median", "sampler": "random"},
        {"scheduler": {"reduction_factor": 2}, "sampler": "optuna.samplers:QMCSampler"},
        {"scheduler": "ray.tune.schedulers:ASHAScheduler", "sampler": {"name": "tpe", "n_startup_trials": 3}},
    ],
)
def test_a_study_names_its_scheduler_and_sampler_and_they_outlive_a_driver(table, tmp_path, keys):
    plan = make_plan(table, trials=12, **keys)
    assert plan.searches.keys() != make_plan(table, trials=12).searches.keys()
    run_here(plan, tmp_path / "unbroken")
    run_here(plan, tmp_path / "broken", until=lambda job, event: job.name.endswith("/7"))
    run_here(plan, tmp_path / "broken")
    unbroken, broken = (lsam.load_study(tmp_path / name).trials for name in ("unbroken", "broken"))
    assert set(unbroken["state"]) == {"finished", "stopped"} and unbroken["learning_rate"].is_unique
    pd.testing.assert_frame_equal(
        *(trials.drop(columns=["seconds", "cpu_seconds"]) for trials in (unbroken, broken))
    )


def test_a_bad_scheduler_or_sampler_is_refused_by_name(table):
    for keys, message in (
        ({"sampler": "tpr"}, "Unknown sampler 'tpr'"),
        ({"sampler": {"name": "random", "seed": 1}}, "takes no seed"),
        ({"scheduler": 3}, "scheduler must be a name"),
        ({"scheduler": "median", "asha": False}, "cannot go with a scheduler"),
        ({"keep_models": True}, "the study has none"),
    ):
        with pytest.raises(InputError, match=message):
            make_plan(table, **keys)
    for choice, message in (
        ({"name": "pbt"}, "Unknown scheduler"),
        ({"name": "asha", "brakets": 2}, "brakets"),
        ({"name": "asha", "max_t": 3}, "even the best"),
        ({"name": "median", "hard_stop": False}, "The scheduler median"),
        ({"name": "asha", "time_attr": "time_total_s"}, "no trial"),
        ({"name": "asha", "mode": "max"}, "no metric or mode"),
        ({"name": "ray.tune.schedulers:HyperBandScheduler"}, "only stops trials"),
    ):
        with pytest.raises(InputError, match=message):
            check_schedulers(make_plan(table, scheduler=choice))


def test_lsams_own_space_reaches_wide_and_deep_networks_at_a_bounded_cost(table, tmp_path):
    (plan,) = make_plan(table, "lsam", settings={}, trials=80).searches.values()
    plan = replace(plan, size=plan.size._replace(n_features=100))
    search = Search(plan, Records(Store(str(tmp_path))), [], TuneScheduler)
    settings = pd.DataFrame(search.start().settings[0] for _ in range(80))
    costs = [get_method("lsam").seconds(plan.size, setting, None) for setting in settings.to_dict("records")]
    assert max(costs) <= MAX_COST * costs[0]
    assert settings["d_model"].max() == 256 and settings["n_layers"].max() == 4


def test_a_trial_or_a_winner_can_be_fitted_and_a_cell_keeps_its_model(table, tmp_path, capsys):
    plain, keeping = (make_plan(table, "lsam", trials=3, keep_models=keeps) for keeps in (False, True))
    run_here(plain, out := tmp_path / "out")
    before = lsam.load_study(out).cells
    for _ in range(2):  # The second time, the model is damaged.
        assert [type(job).__name__ for job in run_here(keeping, out)] == ["KeptCell"]
        assert not run_here(keeping, out)
        store_results(records := Records(Store(str(out))))
        model, study = (
            lsam.load(folder := out / pd.read_csv(out / "results.csv")["model"][0]),
            lsam.load_study(out),
        )
        (folder / "weights.zip").write_bytes(b"")
    arrays = records.get_arrays(Results.read(records).records[0])
    rows = pd.read_csv(table).drop(columns="target").iloc[arrays["rows"] - 1]
    np.testing.assert_allclose(model.predict_proba(rows), arrays["predictions"], atol=1e-6)
    assert study.cells["nll"].equals(before["nll"])
    assert study.trials[["device", "precision"]].drop_duplicates().values.tolist() == [["cpu", "float32"]]

    fit = ["fit", table, "--settings", str(out), "--out", str(tmp_path / "model")]
    assert main([*fit, "--search", "0", "--trial", "2"]) == 0
    (setting,) = lsam.load(tmp_path / "model").settings
    assert [setting] == study.settings(trial=2) and setting["gain"] == study.trials["gain"][2]
    assert len(study.settings()) == study.trials["is_chosen"].sum()
    for option, message in (("--search", "no search 9"), ("--trial", "no trial 9")):
        assert main([*fit, option, "9"]) == 1 and message in capsys.readouterr().err


def test_the_report_shows_the_search_and_the_spread_over_folds(table, tmp_path):
    space = {
        "lightgbm": {"learning_rate": {"low": 1e-3, "high": 0.5, "log": True}, "min_data_in_leaf": [90, 5]}
    }
    run_here(make_plan(table, trials=16, max_folds=2, inner_folds=1, space=space), tmp_path)
    assert main(["report", str(tmp_path)]) == 0
    study, read = lsam.load_study(tmp_path), lambda name: pd.read_csv(tmp_path / "report" / f"{name}.csv")
    best = study.trials.query("state == 'finished'").groupby("search")["loss"].min()
    assert read("search-progress")["best loss"].tolist() == pytest.approx(best.tolist())
    assert read("importance-lightgbm")["mean"].sum() == pytest.approx(1)
    assert len(read("winners-lightgbm")) == study.trials["is_chosen"].sum()
    assert read("nll-spread")["standard deviation"][0] == pytest.approx(study.cells["nll"].std())


def tensorboard_events(path):
    data, events = path.read_bytes(), []
    while data:
        size = int.from_bytes(data[:8], "little")
        events, data = [*events, Event.FromString(data[12 : 12 + size])], data[size + 16 :]
    return events


def test_tensorboard_and_mlflow_follow_a_run(table, tmp_path, monkeypatch):
    monkeypatch.setattr(status, "FOLLOW_SECONDS", 0.05)
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    import mlflow

    plan, out, uri = make_plan(table, trials=3), tmp_path / "out", (tmp_path / "mlruns").as_uri()
    run_here(plan, out, until=lambda job, event: job.name.endswith("/0") and getattr(event, "number", 0) == 2)
    command = ["status", str(out), "--tensorboard", str(tmp_path / "curves"), "--mlflow", uri]
    events = tmp_path / "curves" / "table_lightgbm_fold_0" / "0" / "events.out.tfevents.lsam"
    assert main(command) == 0 and len(tensorboard_events(events)) == 2
    so_far, follower = (
        events.read_bytes(),
        threading.Thread(target=main, args=([*command, "--follow"],), daemon=True),
    )
    follower.start()
    run_here(plan, out)
    follower.join(60)

    assert not follower.is_alive() and events.read_bytes().startswith(so_far)
    (start, *curve), trials = tensorboard_events(events), lsam.load_study(out).trials
    shown = HParamsPluginData.FromString(start.summary.value[0].metadata.plugin_data.content)
    assert shown.session_start_info.hparams["rounds"].number_value == 10
    assert curve[-1].summary.value[0].simple_value == pytest.approx(trials["loss"][0])
    runs = mlflow.search_runs(experiment_names=["out"]).sort_values("tags.mlflow.runName")
    assert runs["metrics.held_out_loss"].tolist() == pytest.approx(trials["loss"].tolist())
    assert "RUNNING" not in set(runs["status"]) and set(runs["params.rounds"]) == {"10"}


def test_the_report_takes_choices_that_are_lists_and_searches_of_other_spaces():
    choices = [[4], [4, 4]]
    trials = [
        {
            "proposal": {"sizes": choices[n % 2], "rate": np.random.default_rng(n).random()},
            "state": "finished",
            "rungs": [],
            "loss": n % 2 + n / 1000,
        }
        for n in range(300)
    ]
    found = _importance({"sizes": choices, "rate": {"low": 0.0, "high": 1.0}}, trials)
    assert found["sizes"] > found["rate"] and not _importance({"sizes": [[4], [8]]}, trials)
