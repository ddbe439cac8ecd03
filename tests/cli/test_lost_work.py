"""Commands that are killed, run out of disk or meet a user's file."""

import errno
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pandas as pd
import pytest
from samples import make_frame, write_table

import lsam
from lsam.estimator import saving
from ray_jobs.main import main

LSAM = [sys.executable, "-m", "ray_jobs.main"]


def wait_for(process, condition):
    while not condition():
        assert process.poll() is None
        time.sleep(0.02)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    words = ["fit", write_table(folder / "t.csv"), "--set", "steps=1000", "--checkpoint-every", "0"]
    assert main([*words, "--out", str(folder / "model")]) == 0
    return words, folder / "model"


@pytest.mark.parametrize("fault", ["killed", "full disk"])
def test_the_same_command_resumes_a_fit(unbroken, tmp_path, monkeypatch, capsys, fault):
    def no_room(*args):
        raise OSError(errno.ENOSPC, "No space left on device")

    words = [*unbroken[0], "--out", str(tmp_path / "model")]
    if fault == "killed":
        with subprocess.Popen(
            [*LSAM, *words], env=os.environ | {"TMPDIR": str(unbroken[1].parent)}
        ) as process:
            wait_for(process, lambda: list(tmp_path.glob("model.resume/*/*.zip")))
            process.kill()
    else:
        with monkeypatch.context() as patch:
            patch.setattr(saving, "save_predictor", no_room)
            assert main(words) == 1
        assert "No space left on device. The same command resumes" in capsys.readouterr().err
    assert main(words) == 0 and "Resumed training" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["model"]
    resumed, expected = (lsam.load(path).predict_proba(make_frame()[0]) for path in (words[-1], unbroken[1]))
    np.testing.assert_allclose(resumed, expected, atol=1e-6)


@pytest.mark.parametrize(
    ("command", "number"),
    [("fit", signal.SIGHUP), pytest.param("grid", signal.SIGTERM, marks=pytest.mark.slow)],
)
def test_a_signal_leaves_no_copy_of_the_table(tmp_path_factory, tmp_path, command, number):
    scratch, table = tmp_path_factory.mktemp("t"), write_table(tmp_path / "t.csv")
    (tmp_path / "study.toml").write_text('datasets = ["t.csv"]\nmissingness = ["mcar"]')
    words = [table, "--set", "steps=99999"] if command == "fit" else [tmp_path / "study.toml"]
    environment = os.environ | {"TMPDIR": str(scratch), "RAY_TMPDIR": "/tmp"}
    started = ["env", "--default-signal", *LSAM, command]  # Under nohup, it would ignore SIGHUP.
    with subprocess.Popen(
        [*started, *words, "--out", tmp_path / "out"], env=environment, stderr=-1
    ) as process:
        begun = (scratch, "*/*.arrow") if command == "fit" else (tmp_path, "out/folds/*.json")
        wait_for(process, lambda: list(begun[0].glob(begun[1])))
        process.send_signal(number)
        said = process.communicate()[1].decode()
    assert process.returncode == 128 + number and "SIG" not in said and "Traceback" not in said
    assert not list(scratch.rglob("*.arrow"))


def test_an_interrupt_on_any_line_leaves_no_copy_of_the_rows(tmp_path):
    script = """if True:
        import itertools, sys
        import pyarrow as pa
        from lsam.data.parts import Parts
        batch = pa.record_batch({"a": [1]})
        Parts.temporary([batch])  # Its first use takes a lock, which an interrupt would leave held.
        def interrupt(frame, event, arg):
            if event == "line" and next(lines) == chosen:
                raise KeyboardInterrupt
            return interrupt
        for chosen in itertools.count():
            lines = itertools.count()
            sys.settrace(interrupt)
            try:
                Parts.temporary([batch])  # It is made, and deleted at once.
            except KeyboardInterrupt:
                continue
            if next(lines) <= chosen:
                break
        print(chosen)"""
    keys = {"env": os.environ | {"TMPDIR": str(tmp_path)}, "capture_output": True, "check": True}
    assert int(subprocess.run([sys.executable, "-c", script], timeout=120, **keys).stdout) > 20
    assert not list(tmp_path.rglob("*.arrow"))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_that_arrives_in_a_finalizer_still_ends_the_command(number):
    script = f"""if True:
        import argparse, signal, time, weakref
        from lsam.cli.main import run
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs ignore it.
        def command(args):
            weakref.finalize(set(), signal.raise_signal, {number})
            time.sleep(20)
        parser = argparse.ArgumentParser()
        parser.set_defaults(handler=command, spelling={{}})
        raise SystemExit(run(parser))"""
    ended = subprocess.run([sys.executable, "-c", script], stderr=-1)
    assert (ended.returncode, ended.stderr) == (128 + number, b"")


@pytest.mark.parametrize("place", [0, 1, 3, "unnamed"])
def test_predictions_with_an_added_column_are_not_replaced(unbroken, tmp_path, capsys, place):
    words = ["predict", str(unbroken[1]), unbroken[0][1], "--out", str(out := tmp_path / "risks.csv")]
    assert main(words) == 0
    if place == "unnamed":
        out.write_text(out.read_text().rstrip() + ",call back\n")
    else:
        (edited := pd.read_csv(out)).insert(place, "probability_mine", 0.5)
        edited.to_csv(out, index=False)
    before = out.read_text()
    assert main(words) == 1 and "holds something else" in capsys.readouterr().err
    assert out.read_text() == before


@pytest.mark.parametrize("target", [1, 4])
def test_without_a_header_every_row_is_predicted_from_the_right_columns(tmp_path, capsys, target):
    X = np.random.default_rng(0).integers(1, 6, (200, 3))
    np.savetxt(tmp_path / "t.csv", np.insert(X, target - 1, 10 * X[:, 0], axis=1), "%d", ",")
    flags = ["--no-header", "--target", str(target), "--task", "regression"]
    assert main(["fit", str(tmp_path / "t.csv"), *flags, "--out", str(tmp_path / "m")]) == 0
    (tmp_path / "new.csv").write_text("5,5,5\n4,4,4\n3,1,2\n1,2,3\n")
    capsys.readouterr()
    assert main(["predict", str(tmp_path / "m"), str(tmp_path / "new.csv")]) == 0
    assert list(map(float, capsys.readouterr().out.split()[1:])) == pytest.approx([50, 40, 30, 10], abs=3)


def test_a_truncated_compiled_program_is_replaced(tmp_path):
    script = """if True:
        import jax
        from lsam.training.compiling import keep_compiled_programs, quick_jit
        keep_compiled_programs()
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        @quick_jit()
        def double(x): return 2 * x
        assert double(2) == 4"""
    keys = {"env": os.environ | {"XDG_CACHE_HOME": str(tmp_path)}, "stderr": -1, "check": True}
    subprocess.run([sys.executable, "-c", script], **keys)
    (entry,) = tmp_path.rglob("jit_double-*-cache")
    entry.write_bytes(entry.read_bytes()[:50])
    assert not subprocess.run([sys.executable, "-c", script], **keys).stderr
    assert entry.stat().st_size > 500


@pytest.mark.parametrize(
    "change",
    [
        "trials=1000000000000",
        "repeats=1000000000",
        "inner_folds=999",
        "repeats=1000\nfolds=100",
        "trials=999999",
    ],
)
def test_a_study_past_a_limit_is_refused(tmp_path, capsys, change):
    (study := tmp_path / "study.toml").write_text(f'datasets = ["sklearn:iris"]\n{change}')
    assert main(["grid", str(study), "--dry-run", "--out", str(tmp_path / "out")]) == 1
    said = capsys.readouterr().err.splitlines()[-1]
    assert "limit is" in said or "less than or equal to" in said
