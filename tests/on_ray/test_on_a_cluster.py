"""One study on S3 through each fault. Every run must end with the cells of an unbroken one."""

import io
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import pandas as pd
import psutil
import pytest
from samples import run_here, write_table

from lsam.data.sources import Source
from lsam.storage import Store
from lsam.study.file import read_study
from lsam.study.grid import plan_grid
from lsam.study.records import Records
from lsam.study.results import Results, read_trials, status
from lsam.study.tuning import plan_tune
from ray_jobs.main import main

# ASHA's choices depend on which trial reports first, so it is off here; tests/study covers it.
STUDY = """
datasets = ["s3://bucket/table.csv"]
missingness = ["mcar"]
folds = 2
trials = 2
asha = false
settings.lsam = { steps = 600, drop_prior = 0.3, reconstruction = 1.0, weight_decay = 1.0, sparsity = 0.0 }
settings.lightgbm = { rounds = 30 }
"""


@pytest.fixture(scope="module")
def study(bucket, tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    Store("s3://bucket").write("table.csv", Path(write_table(folder / "table.csv", 2000)))
    (folder / "study.toml").write_text(STUDY)
    return folder / "study.toml"


@pytest.fixture(scope="module")
def unbroken(study, tmp_path_factory):
    run_here(plan_grid(read_study(study), study.parent), folder := tmp_path_factory.mktemp("unbroken"))
    return table_of(Results.read(Records(Store(str(folder)))).to_csv())


def table_of(csv):
    return pd.read_csv(io.BytesIO(csv)).drop(columns=["seconds", "cpu_seconds"])


class Run:
    """The same command, started as often as a test likes."""

    def __init__(self, cluster, study, out):
        self.command = ["lsam", "grid", study, "--out", out, "--address", cluster.address]
        self.records, self.drivers = Records(Store(out)), []

    def start(self, *options):
        command = [*self.command, "--gpus-per-trial", "0", "--checkpoint-every", "0", *options]
        self.drivers.append(
            subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        )
        return self.drivers[-1]

    def until_a_checkpoint(self):
        deadline = time.monotonic() + 120
        while not self.records.sizes("checkpoints"):
            assert time.monotonic() < deadline and self.drivers[-1].poll() is None
            time.sleep(0.05)

    def ends_as(self, unbroken, driver):
        output = driver.communicate(timeout=240)[0]
        assert driver.returncode == 0, output
        pd.testing.assert_frame_equal(table_of(self.records.store.read("results.csv")), unbroken, atol=1e-4)
        assert not status(self.records)["failures"] and not self.records.sizes("checkpoints")

    def trials(self):
        return [
            trial for _, trials in read_trials(self.records, self.records.get("study")) for trial in trials
        ]


@pytest.fixture
def run(cluster, study, request):
    started = Run(cluster, study, f"s3://bucket/{request.node.name[5:30]}")
    yield started
    for driver in started.drivers:
        driver.kill()
        driver.communicate()


def runners(node):
    raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
    found = []
    for child in raylet.children(recursive=True):
        with suppress(psutil.Error):
            found += [child] * ("ray::JobRunner" in " ".join(child.cmdline()))
    return found


def test_ray_job_submit_runs_on_both_nodes_and_leaks_no_credential(cluster, bucket, study, unbroken):
    job = ["ray", "job", "submit", "--address", cluster.dashboard, "--working-dir", study.parent, "--"]
    submit = subprocess.Popen(
        [*job, "lsam", "grid", "study.toml", "--out", "s3://bucket/job"], stdout=subprocess.PIPE, text=True
    )
    used = set()
    while submit.poll() is None:
        used |= {node for node in cluster.list_all_nodes() if runners(node)}
        time.sleep(0.5)
    log, store = submit.communicate()[0], Store("s3://bucket/job")
    assert submit.returncode == 0 and len(used) == 2, log
    assert "JAX cannot use them" in log and "Test NLL (accuracy)" in log
    pd.testing.assert_frame_equal(table_of(store.read("results.csv")), unbroken, atol=1e-4)
    assert main(["report", store.location]) == 0 and b"<table" in store.read("report.html")
    assert bucket.secret not in log
    assert not any(bucket.secret.encode() in store.read(name) for name in store.sizes())


def test_a_model_tuned_into_s3_predicts_from_there(study, capfd):
    table = "s3://bucket/table.csv"
    plan = plan_tune(Source(table), "default", n_trials=1)
    assert run_here(plan, "s3://bucket/tuned") and not run_here(plan, "s3://bucket/tuned")
    assert main(["predict", "s3://bucket/tuned/model", table]) == 0
    assert len(capfd.readouterr().out.splitlines()) == 2001
    assert main(["fit", table, "--settings", "s3://bucket/tuned", "--out", str(study.with_name("m"))]) == 0


def test_a_killed_worker_and_a_store_that_is_down_lose_nothing(cluster, bucket, run, unbroken):
    driver = run.start()
    run.until_a_checkpoint()
    for node in cluster.list_all_nodes():
        for worker in runners(node):
            worker.kill()
    time.sleep(2)
    bucket.stop()
    time.sleep(5)
    bucket.start()
    run.ends_as(unbroken, driver)
    assert any(trial["resumed_steps"] for trial in run.trials())


def test_a_driver_that_is_killed_interrupted_or_out_of_time_continues(run, unbroken):
    driver = run.start()
    run.until_a_checkpoint()
    driver.kill()

    driver = run.start()
    while not any(trial["state"] == "finished" and trial["resumed_steps"] for trial in run.trials()):
        assert driver.poll() is None
        time.sleep(0.1)
    driver.send_signal(signal.SIGINT)
    output = driver.communicate(timeout=60)[0]
    assert driver.returncode == 130 and "the same command continues" in output and "Traceback" not in output
    finished = [trial for trial in run.trials() if trial["state"] == "finished"]

    assert run.start("--time-budget", "1s").wait(60) == 3
    run.ends_as(unbroken, run.start())
    assert all(trial in run.trials() for trial in finished)  # With the very seconds that they took.


def test_two_drivers_on_one_shared_folder_agree(cluster, study, unbroken, tmp_path):
    run = Run(cluster, study, str(tmp_path))
    drivers = [run.start(), run.start()]
    drivers[0].wait(240), drivers[1].wait(240)
    for driver in drivers:
        run.ends_as(unbroken, driver)


def test_a_trial_that_always_crashes_fails_alone_and_the_exit_status_says_so(cluster, tmp_path):
    (tmp_path / "study.toml").write_text(
        'datasets = ["sklearn:iris"]\nmethods = ["crashing:Fragile", "lightgbm"]\nfolds = 2\ntrials = 0\n'
        'settings."crashing:Fragile".crashes = true'
    )
    run = Run(cluster, tmp_path / "study.toml", str(tmp_path / "out"))
    output = run.start().communicate(timeout=240)[0]
    assert run.drivers[0].returncode == 1 and "Its worker died" in output
    assert table_of(run.records.store.read("results.csv"))["method"].tolist() == ["lightgbm"] * 2


def test_a_worker_that_dies_between_two_jobs_fails_neither(cluster, tmp_path):
    (tmp_path / "study.toml").write_text(
        'datasets = ["sklearn:iris"]\nmethods = ["crashing:Fragile"]\nfolds = 3\ntrials = 0'
    )
    run = Run(cluster, tmp_path / "study.toml", str(tmp_path / "out"))
    run.command[:1] = sys.executable, Path(__file__).with_name("dying_on_reuse.py")
    output = run.start().communicate(timeout=240)[0]
    assert run.drivers[0].returncode == 0, output
    assert run.records.sizes("deaths") and len(table_of(run.records.store.read("results.csv"))) == 3


def test_a_full_disk_on_a_worker_stops_the_run_with_one_line_and_blames_no_cell(cluster, tmp_path):
    (tmp_path / "study.toml").write_text('datasets = ["sklearn:iris"]\nmethods = ["crashing:Spendthrift"]')
    run = Run(cluster, tmp_path / "study.toml", str(tmp_path / "out"))
    output = run.start().communicate(timeout=240)[0]
    assert run.drivers[0].returncode == 1 and "Traceback" not in output
    assert "disk is full" in output.splitlines()[-1] and not status(run.records)["failures"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--address", "127.0.0.1:1"], "Cannot join the Ray cluster at 127.0.0.1:1"),
        (["--cpus-per-trial", "64"], "No node has the 64 CPUs"),
        (["--gpus-per-trial", "2", "--wait-for-nodes", "1s"], "came within 1 s"),
        (["--gpus-per-trial", "0.5"], "A worker with a GPU cannot use it"),
    ],
)
def test_what_the_cluster_lacks_gets_one_line_before_any_work(run, options, message):
    (line,) = run.start(*options).communicate(timeout=120)[0].splitlines()
    assert message in line and run.drivers[0].returncode == 1
    assert not run.records.store.sizes()


def test_a_node_that_cannot_reach_the_store_is_named_before_any_work(cluster, run):
    with patch.dict(os.environ, AWS_ENDPOINT_URL="http://127.0.0.1:1"):
        node = cluster.add_worker()
    try:
        (line,) = run.start().communicate(timeout=120)[0].splitlines()
    finally:
        cluster.remove_node(node)
    assert "The node at" in line and not run.records.store.sizes()


def test_a_removed_node_loses_nothing(cluster, run, unbroken):
    driver = run.start()
    run.until_a_checkpoint()
    assert runners(cluster.worker)
    cluster.remove_node(cluster.worker, allow_graceful=False)
    cluster.worker = cluster.add_worker(num_gpus=1)
    run.ends_as(unbroken, driver)


def test_an_interrupted_write_to_s3_publishes_all_or_nothing(bucket, tmp_path):
    (large := tmp_path / "large").write_bytes(bytes(40_000_000))
    script = """if True:
        import pathlib, signal, sys
        from lsam.storage import Store
        store = Store("s3://bucket/interrupted")
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.01)
        store.write("large", pathlib.Path(sys.argv[1]))"""
    assert b"KeyboardInterrupt" in subprocess.run([sys.executable, "-c", script, large], stderr=-1).stderr
    assert Store("s3://bucket/interrupted").sizes() in ({}, {"large": 40_000_000})
