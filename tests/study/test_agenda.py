"""A study's logic, with its jobs run in this process. tests/on_ray runs it on clusters."""

import errno
import json
import shutil
import socket
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from samples import QUICK, make_frame, run_here, write_table
from sklearn.metrics import roc_auc_score

from lsam import load_study, plugin_code
from lsam.data import schema
from lsam.data.sources import Source
from lsam.errors import InputError, StorageError
from lsam.methods import imputers
from lsam.storage import Store
from lsam.study.csv_files import store_results, store_trials
from lsam.study.events import Rung
from lsam.study.file import Study, read_study
from lsam.study.folds import Folds, outer_splits
from lsam.study.grid import plan_grid
from lsam.study.jobs import Cell, Trial
from lsam.study.records import Records
from lsam.study.results import Results, read_trials
from lsam.study.status import status
from lsam.study.tuning import plan_tune
from ray_jobs.main import main

FAST = {
    "lsam": QUICK | {"n_rounds": 1, "n_layers": 2, "d_model": 32},
    "lightgbm": {"rounds": 30, "learning_rate": 0.2},
}


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return write_table(tmp_path_factory.mktemp("data") / "table.csv")


def make_plan(table, methods=("lightgbm",), **keys):
    settings = {name: FAST[name] for name in methods if name in FAST}
    base = {"datasets": [table], "methods": list(methods), "folds": 2, "trials": 3, "settings": settings}
    return plan_grid(Study.model_validate(base | keys), Path())


def records(folder):
    return Records(Store(str(folder)))


def scores(folder):
    results = Results.read(records(folder))
    assert not results.n_missing
    return [{name: value for name, value in cell.items() if "seconds" not in name} for cell in results.cells]


def trials(folder):
    searches = read_trials(records(folder), records(folder).get("study"))
    return [trial for _, trials in searches for trial in trials]


def kinds(jobs):
    return Counter(type(job).__name__ for job in jobs)


def test_a_second_run_does_nothing_and_a_changed_study_does_only_what_is_new(table, tmp_path):
    assert kinds(run_here(make_plan(table), tmp_path)) == {"Prepare": 2, "Trial": 6, "Choose": 2, "Cell": 2}
    assert not run_here(make_plan(table), tmp_path)
    assert kinds(run_here(make_plan(table, missingness=["none", "mnar"]), tmp_path)) == {
        "Prepare": 2,
        "Cell": 2,
    }
    assert [cell["achieved_gap_rate"] for cell in scores(tmp_path)] == [0, 0, 0.4, 0.4]
    before, n_cells = Results.read(records(tmp_path)).winners.values(), []
    for n_trials in (4, 5, 6):
        jobs = kinds(run_here(make_plan(table, trials=n_trials), tmp_path))
        after = Results.read(records(tmp_path)).winners.values()
        assert jobs["Trial"] == jobs["Choose"] == 2
        assert jobs["Cell"] == sum(
            old["trials"] != new["trials"] for old, new in zip(before, after, strict=True)
        )
        before, n_cells = after, [*n_cells, jobs["Cell"]]
    assert min(n_cells) < 2
    assert len(scores(tmp_path)) == 2


def test_a_changed_table_reuses_nothing_and_a_moved_one_everything(table, tmp_path):
    first = run_here(make_plan(table), tmp_path / "out")
    assert not run_here(make_plan(str(shutil.copy(table, tmp_path / "table.csv"))), tmp_path / "out")
    before = scores(tmp_path / "out")
    changed = write_table(tmp_path / "table.csv", seed=1)
    assert kinds(run_here(make_plan(changed), tmp_path / "out")) == kinds(first)
    assert scores(tmp_path / "out") != before


@pytest.mark.parametrize("imputer", ["none", "simple"])
def test_no_test_row_reaches_a_search_or_a_fit(tmp_path, imputer):
    """With the first fold's test rows changed, its training rows, trials and winner stay as they were."""
    X, y = make_frame(200)
    seen = []
    for run in ("clean", "changed"):
        X.assign(target=y).to_csv(tmp_path / "table.csv", index=False)
        plan = make_plan(str(tmp_path / "table.csv"), imputers=[imputer], trials=1)
        run_here(plan, tmp_path / run)
        cell, store = plan.refits[0], records(tmp_path / run)
        train = Folds(store, tmp_path).rows(cell.fold, "train")
        seen.append(
            (train.values.tolist(), store.get(f"{cell.search.name}/0")["loss"], scores(tmp_path / run)[0])
        )
        test = outer_splits(*plan.datasets.values(), 2, 0)[0].validation
        X.loc[test, ["a", "b", "site"]] = 1e6, -5.0, "west"
    assert seen[0][:2] == seen[1][:2]
    assert seen[0][2]["nll"] != seen[1][2]["nll"]


def test_groups_stay_apart_in_outer_and_inner_folds(tmp_path):
    rng = np.random.default_rng(0)
    patients = np.repeat(np.arange(40), 5)
    frame = pd.DataFrame(rng.standard_normal((40, 4))[patients], columns=list("abcd"))
    frame.assign(who=patients, target=rng.integers(0, 2, 40)[patients]).to_csv(
        tmp_path / "t.csv", index=False
    )
    run_here(make_plan({"path": str(tmp_path / "t.csv"), "groups": "who"}, ["lsam"], trials=1), tmp_path)
    assert min(trial["loss"] for trial in trials(tmp_path)) > 0.4
    assert min(cell["nll"] for cell in scores(tmp_path)) > 0.6


@pytest.mark.parametrize(("corrupt", "spared"), [("train", "test"), ("test", "train")])
def test_gaps_can_spare_the_test_or_the_training_rows(table, tmp_path, corrupt, spared):
    plan = make_plan(table, missingness=["mcar"], corrupt=corrupt, trials=0)
    run_here(plan, tmp_path)
    folds, fold = Folds(records(tmp_path), tmp_path), plan.refits[0].fold
    assert folds.rows(fold, spared).observed.all() and not folds.rows(fold, corrupt).observed.all()
    assert scores(tmp_path)[0]["achieved_gap_rate"] == pytest.approx(0.4, abs=0.08)


def test_regression_and_every_kind_of_method_run(tmp_path):
    plugin, small = (
        "sklearn.ensemble:HistGradientBoostingRegressor",
        {"d_model": 8, "n_layers": 0, "n_rounds": 1},
    )
    settings = FAST | {
        plugin: {"max_iter": 20},
        "lsam-paper": small | {"steps": 600, "learning_rate": 0.01, "optimizer": "adam"},
    }
    space = {
        "lightgbm-paper": {
            "boosting": ["rf", "dart", "goss"],
            "min_data_in_leaf": [20],
            "learning_rate": [0.1],
        }
    }
    methods = ["lsam", "lsam-paper", "lightgbm", "lightgbm-paper", plugin]
    run_here(make_plan("sklearn:diabetes", methods, settings=settings, space=space, trials=5), tmp_path)
    assert not status(records(tmp_path))["failures"]
    assert min(cell["r2"] for cell in scores(tmp_path)) > 0.15


def test_asha_stops_most_trials_and_none_without_it(table, tmp_path):
    for asha, expected in ((True, range(15, 39)), (False, [0])):
        run_here(make_plan(table, trials=20, asha=asha), tmp_path)
        assert sum(trial["state"] == "stopped" for trial in trials(tmp_path)) in expected


def test_a_search_interrupted_at_any_event_ends_as_an_unbroken_one(table, tmp_path):
    """The same proposals and the same trials stopped: so Optuna's history and the rungs survived."""

    def outcome(folder):
        return sorted(
            (t["number"], t["state"], t["loss"], str(t["setting"])) for t in trials(folder)
        ), scores(folder)

    plan = make_plan(table, trials=14)
    run_here(plan, tmp_path / "unbroken")
    countdown, finished = [0], []

    def vanish(job, event):
        countdown[0] -= 1
        if countdown[0] and not isinstance(event, Rung):
            finished.append(job.name)
        return not countdown[0]

    for n_events in range(4, 40):
        countdown[0] = n_events
        if not run_here(plan, tmp_path / "broken", until=vanish):
            break
    assert n_events > 8 and len(finished) == len(set(finished))
    assert outcome(tmp_path / "broken") == outcome(tmp_path / "unbroken")


@pytest.fixture(scope="module")
def attention(table, tmp_path_factory):
    plan = make_plan(table, ["lsam"], trials=1, settings={"lsam": {"steps": 400}})
    run_here(plan, folder := tmp_path_factory.mktemp("unbroken"))
    return plan, folder


@pytest.mark.parametrize("truncated", [False, True])
def test_a_trial_continues_from_its_checkpoint_unless_that_is_truncated(attention, tmp_path, truncated):
    plan, unbroken = attention
    run_here(plan, tmp_path, until=lambda job, event: isinstance(event, Rung), checkpoint_seconds=0)
    (saved,) = (tmp_path / "checkpoints").iterdir()
    if truncated:
        saved.write_bytes(saved.read_bytes()[:1000])
    run_here(plan, tmp_path)
    assert any(trial["resumed_steps"] for trial in trials(tmp_path)) != truncated
    assert scores(tmp_path) == scores(unbroken)
    assert not list((tmp_path / "checkpoints").iterdir())


def test_a_deadline_saves_the_running_job_for_the_next_run(attention, tmp_path):
    plan, unbroken = attention
    run_here(plan, tmp_path, deadline=0)
    assert {trial["state"] for trial in trials(tmp_path)} == {"running"}
    run_here(plan, tmp_path)
    assert all(trial["resumed_steps"] for trial in trials(tmp_path))
    assert scores(tmp_path) == scores(unbroken)


@pytest.mark.parametrize(
    "patterns",
    [
        ["cells/*.json"],
        ["cells/*.npz"],
        ["study.json", "winners/*.json"],
        ["winners/*.json", "trials/*/0.json", "trials/*/1-*.npz"],
        ["cells/*.json", "folds/*.json", "folds/*/train/*.arrow", "tables/*/*.arrow"],
    ],
)
def test_truncated_files_are_made_again(table, tmp_path, patterns):
    plan = make_plan(table, asha=False)
    run_here(plan, tmp_path)
    expected = scores(tmp_path)
    for pattern in patterns:
        paths = list(tmp_path.glob(pattern))
        assert paths
        for path in paths:
            path.write_bytes(path.read_bytes()[:40])
    assert run_here(plan, tmp_path)
    assert scores(tmp_path) == expected


def test_a_full_disk_halts_the_study_fails_no_trial_and_loses_nothing(table, tmp_path, monkeypatch):
    plan = make_plan(table)
    run_here(plan, tmp_path / "unbroken")
    copy, n_left = shutil.copyfileobj, iter(range(30, -999, -1))

    def fill(source, file, *args):
        if next(n_left) < 0:
            file.write(source.read(10))
            raise OSError(errno.ENOSPC, "No space left on device")
        copy(source, file, *args)

    with monkeypatch.context() as patch, pytest.raises(StorageError, match="No space left"):
        patch.setattr(shutil, "copyfileobj", fill)
        run_here(plan, tmp_path / "full")
    state = status(records(tmp_path / "full"))
    assert state["trials"]["finished"] and not state["failures"]
    assert kinds(run_here(plan, tmp_path / "full"))["Trial"] < 6
    assert scores(tmp_path / "full") == scores(tmp_path / "unbroken")


def test_a_diverging_trial_is_never_the_winner_and_stays_visible(table, tmp_path, capsys):
    plan = make_plan(table, ["lsam"], trials=3, space={"lsam": {"learning_rate": [0.01]}})
    for search in plan.searches.values():
        search.defaults[:] = [setting | {"learning_rate": 1e30} for setting in search.defaults]
    jobs = run_here(plan, tmp_path)
    assert {s["learning_rate"] for job in jobs if isinstance(job, Cell) for s in job.settings} == {0.01}

    assert main(["status", str(tmp_path), "--json"]) == 0
    state = json.loads(capsys.readouterr().out)
    assert state["trials"]["failed"] == 4 and state["cells"] == {"total": 2, "finished": 2, "failed": 0}
    assert [search["best"]["number"] for search in state["searches"]] == [2, 2]
    assert main(["status", str(tmp_path)]) == 0
    printed = capsys.readouterr().out
    assert all(text in printed for text in ("diverged", "networks.py", f"on {socket.gethostname()}"))


def test_if_every_trial_fails_its_cells_fail_and_the_others_finish(table, tmp_path):
    plan = make_plan(
        table,
        ["lightgbm", "sklearn.svm:SVC"],
        missingness=["mcar"],
        settings={"sklearn.svm:SVC": {"C": -1}},
        space={"sklearn.svm:SVC": {"C": [-1]}},
    )
    run_here(plan, tmp_path)
    results = Results.read(records(tmp_path))
    assert [cell["method"] for cell in results.cells] == ["lightgbm"] * 2
    assert (
        all("No trial finished" in failure["error"] for failure in results.failures)
        and results.n_missing == 2
    )
    assert {job.method for job in run_here(plan, tmp_path) if isinstance(job, Trial)} == {"sklearn.svm:SVC"}


def test_a_trial_that_succeeds_when_run_again_keeps_no_error(table, tmp_path, monkeypatch):
    with monkeypatch.context() as broken:
        broken.setattr(Trial, "run", lambda job, space: (1 / zero for zero in [0]))
        run_here(make_plan(table, trials=1), tmp_path)
    assert load_study(tmp_path).trials["error"].str.contains("ZeroDivisionError").all()
    run_here(make_plan(table, trials=1), tmp_path)
    assert [(trial["state"], trial.get("error")) for trial in trials(tmp_path)] == [("finished", None)] * 2


def test_a_short_search_still_tries_every_default(table):
    (search,) = plan_tune(Source(table), "best", 1, 0).searches.values()
    assert search.n_trials == len(search.defaults) > 1


def test_a_tables_name_stays_text_in_the_results(table, tmp_path):
    run_here(make_plan({"path": table, "name": "=cmd()"}, trials=0), tmp_path)
    header, first, _ = Results.read(records(tmp_path)).to_csv().decode().splitlines()
    assert header.startswith("dataset,missingness,imputer,method,fold,nll,accuracy,")
    assert first.startswith("'=cmd(),none,none,lightgbm,0,")


def test_a_model_that_another_search_replaced_counts_as_missing(table, tmp_path):
    first, second = (plan_tune(Source(table), "default", 1, seed) for seed in (0, 1))
    run_here(first, tmp_path)
    run_here(second, tmp_path)
    assert Results.read(records(tmp_path), first.outline()).n_missing == 1
    assert kinds(run_here(first, tmp_path)) == {"FitModel": 1}
    assert not run_here(first, tmp_path)


def test_plug_ins_join_a_study_and_only_their_cells_are_computed(table, tmp_path):
    keys = {"trials": 0, "missingness": ["mnar"], "imputers": ["simple"], "balance": True}
    run_here(make_plan(table, **keys), tmp_path)
    # One takes no weights, and the other gives no probabilities.
    methods = ["lightgbm", "sklearn.neighbors:KNeighborsClassifier", "sklearn.svm:SVC"]
    assert [job.method for job in run_here(make_plan(table, methods, **keys), tmp_path)] == methods[1:] * 2
    keys["missingness"] += ["plug_ins:hide_highest"]
    keys["imputers"] += ["sklearn.impute:KNNImputer"]
    assert kinds(run_here(make_plan(table, methods, **keys), tmp_path)) == {"Prepare": 6, "Cell": 18}
    assert np.mean([cell["accuracy"] for cell in scores(tmp_path)]) > 0.75


def test_a_repeat_has_other_folds_and_more_folds_reuse_the_first(table, tmp_path):
    assert kinds(run_here(make_plan(table, trials=0, repeats=2, max_folds=1), tmp_path))["Cell"] == 1
    assert kinds(run_here(make_plan(table, trials=0, repeats=2), tmp_path))["Cell"] == 3
    assert [cell["fold"] for cell in scores(tmp_path)] == [0, 1, 2, 3]
    assert len({cell["nll"] for cell in scores(tmp_path)}) == 4


def test_balancing_lifts_the_rare_class_and_leaves_test_rows_unweighted(tmp_path):
    X = make_frame(400, gaps=0)[0]
    X.assign(target=np.arange(400) % 10 == 0).to_csv(table := tmp_path / "rare.csv", index=False)
    for balance, rate in ((False, 0.1), (True, 0.5)):
        run_here(make_plan(str(table), trials=0, balance=balance), tmp_path)
        arrays = records(tmp_path).get_arrays(Results.read(records(tmp_path)).records[0])
        assert arrays["predictions"][:, 1].mean() == pytest.approx(rate, abs=0.08)
        assert set(arrays["weights"]) == {1}


def test_oversampling_evens_the_training_classes_and_lets_copies_cross_the_validation_split(tmp_path):
    X = make_frame(400, gaps=0)[0].assign(target=np.arange(400) % 10 == 0)
    X.to_csv(table := tmp_path / "noise.csv", index=False)
    losses = {}
    for balance in (True, "oversample"):
        run_here(make_plan(str(table), trials=1, max_folds=1, balance=balance), tmp_path)
        (trial,), (cell,) = trials(tmp_path), scores(tmp_path)
        losses[balance] = trial["loss"]
    assert (cell["n_train"], cell["n_test"]) == (360, 200)
    assert losses["oversample"] < 0.4 < 0.6 < losses[True]  # Nothing but its copy predicts a row of noise.


def test_a_study_of_format_version_1_is_reused_whole_and_reported(tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "fixtures" / "study-v1", tmp_path, dirs_exist_ok=True)
    before = scores(tmp_path / "out")
    assert len(before) == 4 and main(["report", str(tmp_path / "out")]) == 0
    plan = plan_grid(read_study(tmp_path / "study.toml"), tmp_path, store=Store(str(tmp_path / "out")))
    assert not run_here(plan, tmp_path / "out")
    assert [cell["nll"] for cell in scores(tmp_path / "out")] == [cell["nll"] for cell in before]


@pytest.mark.parametrize(("key", "name"), [("methods", "mine:Method"), ("imputers", "mine:Imputer")])
def test_an_edited_plug_in_leaves_no_stale_cell(table, tmp_path, monkeypatch, key, name):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "mine", raising=False)
    code = "from sklearn.dummy import DummyClassifier as Method\n"
    code += "from sklearn.impute import KNNImputer as Imputer\n"
    for text, n_cells in ((code, 2), (code, 0), (code + "k = 3", 2)):
        (tmp_path / "mine.py").write_text(text)
        plugin_code._imported.cache_clear()
        plan = make_plan(table, trials=0, missingness=["mcar"], **{key: [name]})
        assert kinds(run_here(plan, tmp_path / "out"))["Cell"] == n_cells


def test_a_plug_in_that_refuses_gaps_is_searched_behind_an_imputer(tmp_path):
    name, gappy = "sklearn.linear_model:LogisticRegression", write_table(tmp_path / "t.csv", gaps=0.2)
    run_here(make_plan(gappy, [name], imputers=["iterative"], space={name: {"tol": [1e-4, 1e-3]}}), tmp_path)
    assert min(cell["accuracy"] for cell in scores(tmp_path)) > 0.7


@pytest.mark.parametrize(("steps", "defaults_win"), [(100, True), (1, False)])
def test_a_search_replaces_lsams_defaults_only_if_it_clearly_beats_them(tmp_path, steps, defaults_win):
    keys = {"space": {"lsam": {"steps": [100], "learning_rate": [0.012]}}, "max_folds": 1, "asha": False}
    plan = make_plan(write_table(tmp_path / "t.csv", 1000), ["lsam"], trials=7, **keys)
    (search,) = plan.searches.values()
    if not defaults_win:
        search.defaults[:] = [
            setting | {"steps": steps, "learning_rate": 1e-6} for setting in search.defaults
        ]
    (cell,) = (job for job in run_here(plan, tmp_path) if isinstance(job, Cell))
    assert (list(cell.settings) == search.defaults) == defaults_win
    assert bool(Results.read(records(tmp_path)).about_defaults) == defaults_win


def test_a_module_that_a_plug_in_imports_is_watched_too(table, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "outer.py").write_text("def make():\n    from inner import Dummy\n    return Dummy()")
    (tmp_path / "inner.py").write_text("import innermost\nfrom sklearn.dummy import DummyClassifier as Dummy")
    for text, n_cells in (("k = 1", 2), ("k = 1", 0), ("k = 2", 2)):
        (tmp_path / "innermost.py").write_text(text)
        plugin_code._imported.cache_clear()
        assert (
            kinds(run_here(make_plan(table, ["outer:make"], trials=0), tmp_path / "out"))["Cell"] == n_cells
        )


def test_a_change_in_reading_or_imputing_leaves_no_stale_cell(table, tmp_path, monkeypatch):
    def n_computed():
        plan = make_plan(table, trials=0, missingness=["mcar"], imputers=["none", "iterative"])
        return kinds(run_here(plan, tmp_path))["Cell"]

    assert (n_computed(), n_computed()) == (4, 0)
    monkeypatch.setattr(imputers, "version", lambda library: "99")
    assert n_computed() == 2
    monkeypatch.setattr(schema, "LINEAR_RANGE", 1.0)
    assert n_computed() == 4


@pytest.mark.parametrize("groups", [None, False])
def test_copies_stay_together_in_outer_folds_unless_told_otherwise(tmp_path, groups):
    X = make_frame(100, gaps=0)[0].assign(target=np.arange(100) % 2)
    pd.concat([X] * 3).to_csv(path := tmp_path / "t.csv", index=False)
    (dataset,) = make_plan({"path": str(path), "groups": groups}).datasets.values()
    shared = [set(split.train % 100) & set(split.validation % 100) for split in outer_splits(dataset, 4, 0)]
    assert any(shared) == (groups is False)


def test_runs_of_some_tables_keep_the_others_even_at_once(table, tmp_path):
    def only(name, **keys):
        plan = make_plan({"path": table, "name": name}, **{"trials": 0} | keys)
        plan.about["partial"] = True
        return plan

    def tables():
        store_results(records(tmp_path))
        cells = pd.read_csv(tmp_path / "results.csv")
        assert status(records(tmp_path))["cells"]["total"] == len(cells)
        return cells["dataset"].tolist()

    run_here(make_plan(table, trials=0), tmp_path)
    only("a").publish(records(tmp_path))
    run_here(only("b"), tmp_path)
    assert tables() == ["table", "table", "a", "a", "b", "b"]
    run_here(only("table", max_folds=1), tmp_path)
    assert tables() == ["table", "a", "a", "b", "b"]
    run_here(make_plan(table, trials=0), tmp_path)
    assert tables() == ["table", "table"]
    pd.read_csv(tmp_path / "results.csv").assign(mine=1).to_csv(tmp_path / "results.csv", index=False)
    with pytest.raises(InputError, match="more than lsam wrote"):
        tables()


def test_a_space_binds_every_trial_and_the_trials_can_be_read_as_a_table(table, tmp_path):
    space = {"lightgbm": {"num_leaves": [4, 7], "feature_fraction": {"low": 0.8, "high": 0.9}}}
    run_here(make_plan(table, space=space, inner_folds=3, asha=False), tmp_path)
    assert all(trial["rungs"][0] != trial["rungs"][1] != trial["loss"] for trial in trials(tmp_path))
    study = load_study(tmp_path)
    assert (len(study.cells), len(study.trials), study.trials["is_default"].sum()) == (2, 6, 2)
    assert (
        study.trials["num_leaves"].isin([4, 7]).all()
        and study.trials["feature_fraction"].between(0.8, 0.9).all()
    )
    assert study.trials.groupby("fold")["is_chosen"].any().all()
    for _ in range(2):
        store_trials(records(tmp_path))
    stored = pd.read_csv(tmp_path / "trials.csv")
    pd.testing.assert_frame_equal(
        stored.drop(columns="error"), study.trials.drop(columns="error"), check_dtype=False
    )
    stored.assign(mine=1).to_csv(tmp_path / "trials.csv", index=False)
    with pytest.raises(InputError, match="more than lsam wrote"):
        store_trials(records(tmp_path))


def test_a_plug_in_can_ask_for_a_gpu(table, tmp_path):
    methods = ["sklearn.dummy:DummyClassifier", "sklearn.svm:SVC"]
    jobs = run_here(make_plan(table, methods, trials=0, gpu_methods=methods[1:]), tmp_path)
    assert {job.method for job in jobs if job.accelerated} == {methods[1]}


def test_a_metric_ranks_the_trials_and_heads_the_report(table, tmp_path, capsys):
    plan = make_plan(table, ["lsam", "lightgbm"], metric="AUROC", max_folds=1, asha=False)
    run_here(plan, tmp_path)
    store, is_yes = records(tmp_path), pd.read_csv(table)["target"].to_numpy() == "yes"
    train = Folds(store, tmp_path).rows(plan.refits[0].fold, "train")
    for trial in trials(tmp_path):
        arrays = store.get_arrays(trial)
        area = roc_auc_score(train.y[arrays["held"]], np.diff(arrays["outputs"])[:, 0])
        assert trial["loss"] == pytest.approx(1 - area, abs=1e-3)
    for cell, record in zip(
        load_study(tmp_path).cells.itertuples(), Results.read(store).records, strict=True
    ):
        arrays = store.get_arrays(record)
        assert cell.auroc == pytest.approx(
            roc_auc_score(is_yes[arrays["rows"] - 1], arrays["predictions"][:, 1])
        )
    assert main(["report", str(tmp_path)]) == 0
    printed = capsys.readouterr().out
    assert printed.index("AUROC") < printed.index("NLL")
    with pytest.raises(InputError, match="metric mae does not suit table"):
        make_plan(table, metric="mae")


def test_tune_takes_a_space_and_a_metric(table, tmp_path, capsys):
    plan = plan_tune(
        Source(table),
        "default",
        3,
        metric="brier",
        space=["steps=[40]", "d_model=[32]", "n_layers=[2]", "n_rounds=[1]"],
    )
    run_here(plan, tmp_path)
    assert load_study(tmp_path).trials[["steps", "d_model"]].drop_duplicates().values.tolist() == [[40, 32]]
    for option, value, message in (
        ("--metric", "f1", "'auroc'"),
        ("--space", "stepz=[1]", "Unknown setting"),
    ):
        assert main(["tune", table, option, value, "--out", str(tmp_path)]) == 1
        assert message in capsys.readouterr().err
