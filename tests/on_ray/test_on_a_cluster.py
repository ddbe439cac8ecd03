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

import numpy as np
import pandas as pd
import psutil
import pytest
from samples import make_frame, run_here, write_table

import lsam
from lsam.data.shards import read_shards
from lsam.data.sources import Source
from lsam.storage import Store, localize
from lsam.study.file import read_study
from lsam.study.grid import plan_grid
from lsam.study.records import Records
from lsam.study.results import Results, read_trials
from lsam.study.status import status
from lsam.study.tuning import plan_tune
from ray_jobs import write_training_shards
from ray_jobs.main import main

STUDY = """
datasets = ["s3://bucket/table.csv"]
missingness = ["mcar"]
max_folds = 1
trials = 4
inner_folds = 2
settings.lightgbm = { rounds = 30 }
settings.lsam = { steps = 200, d_model = 32, n_layers = 2, n_rounds = 1, extra_gaps = 0.3, cuts = false }
space.lsam.gain = [1e-3, 10.0]
"""
# What a node's own files make of JAX: a card that works, a driver that does not, and a broken install.
GOOD_CARD = {"jax_plugins/card.py": "import jax\ndef initialize(): jax.config.update('jax_platforms', 'cpu')"}
BAD_CARD = {"jax_plugins/card.py": "def initialize(): raise RuntimeError('The driver is too old.')"}
ABORTING_CARD = {
    "jax_plugins/card.py": "import os\ndef initialize(): os.environ['JAX_PLATFORMS'] == 'cpu' or os.abort()"
}
BAD_INSTALL = {"jax.py": "raise ImportError('This CPU has no AVX.')"}


@pytest.fixture(scope="module")
def study(bucket, tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    Store("s3://bucket").write("table.csv", Path(write_table(folder / "table.csv", 600)))
    (folder / "study.toml").write_text(STUDY)
    return folder / "study.toml"


@pytest.fixture(scope="module")
def unbroken(study, tmp_path_factory):
    """The cells that one process makes from a run's winners, which under ASHA depend on timing."""
    plan, mine = (
        plan_grid(read_study(study), study.parent),
        Records(Store(str(tmp_path_factory.mktemp("unbroken")))),
    )

    def cells(records):
        for name, winner in Results.read(records).winners.items():
            mine.put(name, winner)
        run_here(plan, mine.store.location)
        return table_of(Results.read(mine).to_csv())

    return cells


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

    def until(self, condition):
        deadline = time.monotonic() + 120
        while not condition():
            assert time.monotonic() < deadline and self.drivers[-1].poll() is None
            time.sleep(0.2)

    def ends_as(self, unbroken, driver):
        output = driver.communicate(timeout=240)[0]
        assert driver.returncode == 0, output
        pd.testing.assert_frame_equal(
            table_of(self.records.store.read("results.csv")), unbroken(self.records), atol=1e-4
        )
        assert not status(self.records)["failures"] and not self.records.sizes("checkpoints")
        assert {trial["state"] for trial in self.trials()} == {"finished", "stopped"}
        return output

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


def runners(node, title="ray::JobRunner"):
    raylet = psutil.Process(node.all_processes["raylet"][0].process.pid)
    found = []
    for child in raylet.children(recursive=True):
        with suppress(psutil.Error):
            found += [child] * (title in " ".join(child.cmdline()))
    return found


def test_a_job_waits_in_view_for_a_gpu_while_cpu_work_goes_on_and_a_broken_card_costs_nothing(
    cluster, bucket, study, run, unbroken, capsys
):
    def news(kind):
        return (run.records.get("probes/cluster") or {}).get(kind)

    store, nodes = run.records.store, []
    run.command = [
        "ray",
        "job",
        "submit",
        "--address",
        cluster.dashboard,
        "--working-dir",
        study.parent,
        "--",
    ]
    run.command += ["lsam", "grid", "study.toml", "--out", store.location]
    job = run.start("--gpus-per-trial", "0.25", "--wait-for-nodes", "5m", "--checkpoint-every", "1h")
    try:
        run.until(lambda: news("waiting"))
        nodes.append(cluster.add_worker(BAD_CARD, num_gpus=1))
        run.until(lambda: news("unfit") and run.records.sizes("cells"))
        assert main(["status", store.location]) == 0
        printed = capsys.readouterr().out
        assert "GPU wait for a node with 1 CPUs and 0.25 GPUs" in printed and "driver is too old" in printed
        nodes.append(cluster.add_worker(GOOD_CARD, num_gpus=1))
        run.until(lambda: runners(nodes[1], "ray::JobRunner table lsam fold 0"))  # As the dashboard lists it.
        log = run.ends_as(unbroken, job)
    finally:
        for node in nodes:
            cluster.remove_node(node)
    assert log.count("The driver is too old") == 1 and nodes[0].node_id[:8] in log
    assert "GPU wait for a node" in log and not news("waiting") and "Test NLL (accuracy)" in log
    assert main(["report", store.location]) == 0 and b"<table" in store.read("report.html")
    assert bucket.secret not in log
    assert not any(bucket.secret.encode() in store.read(name) for name in store.sizes())


def test_a_model_tuned_into_s3_predicts_from_there(study, capfd):
    table = "s3://bucket/table.csv"
    plan = plan_tune(Source(table), "default", n_trials=1, space=["steps=[30]"])
    assert run_here(plan, "s3://bucket/tuned") and not run_here(plan, "s3://bucket/tuned")
    assert main(["predict", "s3://bucket/tuned/model", table]) == 0
    assert len(capfd.readouterr().out.splitlines()) == 601
    assert main(["fit", table, "--settings", "s3://bucket/tuned", "--out", str(study.with_name("m"))]) == 0


@pytest.mark.slow
def test_lost_workers_and_nodes_a_store_that_is_down_and_a_node_without_jax_cost_nothing(
    cluster, bucket, run, unbroken
):
    driver = run.start()
    run.until(lambda: run.records.sizes("checkpoints") and runners(cluster.worker))
    for worker in runners(cluster.head_node):
        worker.kill()
    cluster.remove_node(cluster.worker, allow_graceful=False)
    bucket.stop()
    broken = cluster.add_worker(BAD_INSTALL)
    time.sleep(2)
    bucket.start()
    try:
        output = run.ends_as(unbroken, driver)
    finally:
        cluster.remove_node(broken)
        cluster.worker = cluster.add_worker()
    assert any(trial["resumed_steps"] for trial in run.trials()) and output.count("This CPU has no AVX") == 1


@pytest.mark.slow
def test_a_driver_that_is_killed_or_interrupted_is_continued_even_by_two_at_once(
    cluster, study, unbroken, tmp_path
):
    run = Run(cluster, study, str(tmp_path))
    driver = run.start()
    run.until(lambda: run.records.sizes("checkpoints"))
    driver.kill()

    driver = run.start()
    run.until(lambda: any(trial["state"] == "finished" and trial["resumed_steps"] for trial in run.trials()))
    driver.send_signal(signal.SIGINT)
    output = driver.communicate(timeout=60)[0]
    assert driver.returncode == 130 and "the same command continues" in output and "Traceback" not in output
    finished = [trial for trial in run.trials() if trial["state"] == "finished"]

    drivers = [run.start("--checkpoint-every", "1h") for _ in range(2)]
    drivers[0].wait(240), drivers[1].wait(240)
    for driver in drivers:
        run.ends_as(unbroken, driver)
    assert all(trial in run.trials() for trial in finished)  # With the very seconds that they took.


@pytest.mark.slow
def test_a_trial_that_always_crashes_fails_alone_and_the_exit_status_says_so(cluster, tmp_path):
    (tmp_path / "study.toml").write_text(
        'datasets = ["sklearn:iris"]\nmethods = ["crashing:Fragile", "lightgbm"]\nmax_folds = 1\ntrials = 0\n'
        'settings."crashing:Fragile".crashes = true'
    )
    run = Run(cluster, tmp_path / "study.toml", str(tmp_path / "out"))
    output = run.start().communicate(timeout=240)[0]
    assert run.drivers[0].returncode == 1 and "Its worker died" in output
    assert table_of(run.records.store.read("results.csv"))["method"].tolist() == ["lightgbm"]


@pytest.mark.slow
def test_a_worker_that_dies_between_two_jobs_fails_neither(cluster, tmp_path):
    (tmp_path / "study.toml").write_text(
        'datasets = ["sklearn:iris"]\nmethods = ["crashing:Fragile"]\nfolds = 2\ntrials = 0'
    )
    run = Run(cluster, tmp_path / "study.toml", str(tmp_path / "out"))
    run.command[:1] = sys.executable, Path(__file__).with_name("dying_on_reuse.py")
    output = run.start().communicate(timeout=240)[0]
    assert run.drivers[0].returncode == 0, output
    assert run.records.sizes("deaths") and len(table_of(run.records.store.read("results.csv"))) == 2


@pytest.mark.slow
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
        (["--set", 'scheduler="ray.tune.schedulers:HyperBandScheduler"'], "scheduler"),
    ],
)
def test_what_the_cluster_lacks_gets_one_line_before_any_work(run, options, message):
    (line,) = run.start(*options).communicate(timeout=120)[0].splitlines()
    assert message in line and run.drivers[0].returncode == 1
    assert not run.records.store.sizes()


@pytest.mark.slow
def test_a_node_that_cannot_reach_the_store_is_named_before_any_work(cluster, run):
    with patch.dict(os.environ, AWS_ENDPOINT_URL="http://127.0.0.1:1"):
        node = cluster.add_worker()
    try:
        (line,) = run.start().communicate(timeout=120)[0].splitlines()
    finally:
        cluster.remove_node(node)
    assert "The node at" in line and not run.records.store.sizes()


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


@pytest.mark.slow
def test_a_cluster_that_has_had_gpus_never_falls_back_and_the_budget_counts_the_wait(cluster, run):
    node = cluster.add_worker(ABORTING_CARD, num_gpus=1)
    options = ["--set", 'methods=["lsam"]']
    try:
        broken = subprocess.run([*run.command, *options], capture_output=True, text=True, timeout=120)
    finally:
        cluster.remove_node(node)
    assert broken.returncode == 1 and "it ends with status -6" in broken.stderr.splitlines()[-1]
    options += ["--wait-for-nodes", "1h", "--time-budget", "1s"]
    assert subprocess.run([*run.command, *options], timeout=50).returncode == 3
    assert not status(run.records)["failures"] and not run.records.sizes("cells")


@pytest.mark.slow
def test_a_fit_on_two_nodes_outlives_a_killed_worker_and_equals_one_process(cluster, bucket, study, tmp_path):
    """Three members on two workers share their batches, so their gradients cross between the processes."""
    (settings := tmp_path / "settings.json").write_text(
        '{"format": "lsam-settings", "version": 1, "settings": [{}]}'
    )
    fit = [
        "fit",
        "s3://bucket/table.csv",
        "--settings",
        str(settings),
        "--folds",
        "3",
        "--set",
        "d_model=8",
        "--set",
        "steps=200",
    ]
    job = [
        "ray",
        "job",
        "submit",
        "--address",
        cluster.dashboard,
        "--",
        "lsam",
        *fit,
        "--out",
        "s3://bucket/fitted",
    ]
    options = ["--workers", "2", "--gpus-per-worker", "0", "--checkpoint-every", "0"]
    submit, resume = (
        subprocess.Popen([*job, *options], stdout=subprocess.PIPE, text=True),
        Store("s3://bucket/fitted.resume"),
    )
    while not resume.sizes("checkpoints"):
        assert submit.poll() is None, submit.stdout.read()
        time.sleep(0.2)
    assert runners(cluster.head_node, "RayTrainWorker")
    runners(cluster.worker, "RayTrainWorker")[0].kill()
    log = submit.communicate(timeout=240)[0]
    assert submit.returncode == 0 and "Resumed training" in log and not resume.sizes(), log

    assert main([*fit, "--out", str(tmp_path / "alone")]) == 0
    found, expected = (
        lsam.load(path).predict_proba(make_frame()[0]) for path in ("s3://bucket/fitted", tmp_path / "alone")
    )
    np.testing.assert_allclose(found, expected, atol=2e-3)


def test_run_study_uses_the_callers_ray_and_sends_it_the_plug_in_beside_the_file(cluster, tmp_path):
    (folder := tmp_path / "study").mkdir()
    (folder / "study.toml").write_text('datasets = ["sklearn:iris"]\nmethods = ["beside:Method"]\nfolds = 2')
    (folder / "beside.py").write_text("from helper import Method")
    (folder / "helper.py").write_text("from sklearn.naive_bayes import GaussianNB as Method")
    script = """if True:
        import os, shutil, sys, ray
        from ray_jobs import nodes, run_study
        ray.init(sys.argv[1])
        nodes.check_storage = lambda location: shutil.rmtree("study")  # So that no worker can see the folder.
        before = dict(os.environ), os.getcwd(), list(sys.path)
        assert run_study("study/study.toml", "out", gpus_per_trial=0).cells["accuracy"].min() > 0.9
        assert (dict(os.environ), os.getcwd(), sys.path) == before and ray.get(ray.put(1)) == 1"""
    subprocess.run([sys.executable, "-c", script, cluster.address], cwd=tmp_path, check=True, timeout=120)


def test_a_small_write_to_s3_is_one_request_and_shards_can_be_stored_there(bucket, caplog):
    store = Store("s3://bucket/small")
    with caplog.at_level("INFO", "werkzeug"):
        store.write("record.json", b"{}")
        time.sleep(0.2)  # The server logs a request after answering it.
    assert len(caplog.records) == 1
    assert len(read_shards(localize(write_training_shards(*make_frame(), "s3://bucket/shards")))) == 300
