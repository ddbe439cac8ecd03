"""The commands start a Ray of their own."""

import os
import re
import subprocess
import sys
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from ipaddress import ip_address
from pathlib import Path

import pandas as pd
import psutil
import pytest
from samples import make_frame

import lsam
from lsam.errors import InputError
from ray_jobs import run_study
from ray_jobs.cluster import is_connected
from ray_jobs.main import main

LSAM = Path(sys.executable).with_name("lsam")


@pytest.fixture
def proxy():
    """A server that counts the requests that were meant for other hosts."""
    requests = []

    class Counter(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            self.send_error(502)

        do_POST = do_PUT = do_CONNECT = do_GET

    with ThreadingHTTPServer(("127.0.0.1", 0), Counter) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}", requests
        server.shutdown()


def test_tune_on_a_private_ray_stays_on_loopback_and_leaves_a_model_and_settings(proxy, tmp_path):
    (home := tmp_path / "home").mkdir()
    X = make_frame()[0]
    frame = X.assign(cost=10 * X["a"].fillna(0), patient=X.index // 3)
    frame.to_csv(data := tmp_path / "data.csv", index=False)
    columns = [str(data), "--target", "cost", "--groups", "patient", "--missing", "-999"]
    environment = {
        name: value for name, value in os.environ.items() if not re.match("RAY_[A-Z]|(?i:no_proxy)", name)
    }
    environment |= {"HOME": str(home), "http_proxy": proxy[0], "https_proxy": proxy[0]}
    command = [LSAM, "tune", *columns, "--trials", "1", "--out", tmp_path / "out"]
    driver, addresses = psutil.Popen(command, env=environment), set()
    while driver.poll() is None:
        with suppress(psutil.Error):
            ours = {process.pid for process in (driver, *driver.children(recursive=True))}
            addresses |= {
                ip_address(each.laddr.ip) for each in psutil.net_connections("tcp") if each.pid in ours
            }
        time.sleep(1)

    assert driver.returncode == 0
    assert addresses and all((getattr(ip, "ipv4_mapped", None) or ip).is_loopback for ip in addresses)
    assert not proxy[1] and not list(home.iterdir())
    again = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert "nothing to train" in again.stderr

    tuned = lsam.load(tmp_path / "out" / "model")
    assert tuned.read_options == {"missing": ["-999"]}
    assert tuned.score(X, frame["cost"]) > 0.9
    assert main(["fit", *columns, "--settings", str(tmp_path / "out"), "--out", str(tmp_path / "again")]) == 0
    assert lsam.load(tmp_path / "again").predict(X) == pytest.approx(tuned.predict(X), abs=0.05)
    assert main(["report", str(tmp_path / "out")]) == 0
    assert "Winners of lsam" in (tmp_path / "out" / "report.html").read_text()


@pytest.mark.slow
def test_the_trainable_continues_from_its_checkpoint(tmp_path):
    script = """if True:
        import sys
        from samples import make_frame
        from ray_jobs import LSAMTrainable, write_training_shards
        config = {"shards": write_training_shards(*make_frame(), sys.argv[1] + "/shards"), "steps": 100}
        unbroken, resumed = LSAMTrainable(config), LSAMTrainable(config)
        first = unbroken.step()
        unbroken.save_checkpoint(sys.argv[1])
        resumed.load_checkpoint(sys.argv[1])
        assert resumed.step() == (second := unbroken.step()) and first["step"] < second["step"]"""
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1]), "HOME": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script, tmp_path], env=environment, check=True)


@pytest.mark.slow
def test_the_trainable_works_in_a_users_own_tuner(tmp_path):
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}
    command = [sys.executable, Path(__file__).with_name("own_tuner.py"), tmp_path]
    subprocess.run(command, env=environment, check=True, timeout=200)


@pytest.mark.slow
def test_run_study_with_no_ray_leaves_the_process_as_it_was_and_raises_for_a_failed_cell(tmp_path):
    study = {
        "datasets": ["sklearn:iris"],
        "methods": ["sklearn.naive_bayes:GaussianNB", "sklearn.svm:SVC"],
        "trials": 0,
        "folds": 2,
    }
    study["missingness"] = ["plug_ins:hide_highest"]  # Only this process's own path finds it.
    study["imputers"] = ["simple"]
    before = dict(os.environ), Path.cwd()
    with pytest.raises(InputError, match=r"2 of 4 cells failed.*'C' parameter"):
        run_study(study | {"settings": {"sklearn.svm:SVC": {"C": -1}}}, tmp_path)
    assert (dict(os.environ), Path.cwd()) == before and not is_connected()
    assert len(lsam.load_study(tmp_path).cells) == len(pd.read_csv(tmp_path / "results.csv")) == 2
    with pytest.raises(InputError, match="time_budget must be a number"):
        run_study(study, tmp_path, time_budget="1h")
