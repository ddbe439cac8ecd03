"""Prediction without JAX, and the exported ONNX file."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from samples import QUICK, make_frame

import lsam
from lsam.data.cycles import phases
from ray_jobs.main import main

FIXTURES = Path(__file__).parent.parent / "fixtures"
SMALL_PAPER = {"steps": 32, "d_model": 6, "n_layers": 1, "n_rounds": 1}


def awkward(n_rows, seed):
    rng, (X, y) = np.random.default_rng(seed), make_frame(n_rows, seed=seed)
    X["/1"] = np.where(rng.random(n_rows) < 0.1, -999, rng.standard_cauchy(n_rows))
    X["code"] = [f"c{code}" for code in rng.integers(40 + seed, size=n_rows)]
    X["at"] = pd.Series(pd.to_datetime(rng.integers(16e8, 17e8, n_rows), unit="s")).mask(X["a"].isna())
    return X.assign(empty=np.nan if seed == 0 else 1.0, row_id=X.index), y.mask(X["noise1"] > 0.5, "maybe")


def feed(session, X):
    kinds = json.loads(session.get_modelmeta().custom_metadata_map["inputs"])
    read = {
        "number": lambda cells: cells.to_numpy(float),
        "time": lambda cells: (cells - pd.Timestamp(0)).dt.total_seconds().to_numpy(),
        "category": lambda cells: cells.fillna("").to_numpy(object),
    }
    return {about["name"]: read[about["kind"]](X[about["name"]]) for about in kinds}


def assert_exports(model, X, path):
    model.export(path)
    onnx.checker.check_model(path, full_check=True)
    session, expected = onnxruntime.InferenceSession(path), getattr(model, "predict_proba", model.predict)(X)
    name = "probabilities" if expected.ndim == 2 else "prediction"
    for n_rows in (len(X), 1, 0):
        (found,) = session.run([name], feed(session, X[:n_rows]))
        np.testing.assert_allclose(found, expected[:n_rows], rtol=1e-5, atol=2e-5)
    return session


@pytest.mark.parametrize(
    ("preset", "settings"),
    [("default", QUICK), ("best", [{"steps": 30}, {"steps": 30, "cuts": False}]), ("paper", SMALL_PAPER)],
)
def test_the_file_predicts_as_the_model_does_from_raw_columns(tmp_path, preset, settings):
    options = {"settings": settings, "read_options": {"missing": [-999]}, "n_folds": 2}
    model, new = lsam.LSAMClassifier(preset, **options).fit(*awkward(400, 0)), awkward(100, 1)[0]
    session = assert_exports(model, new.assign(site=new["site"].str.upper()), tmp_path / "model.onnx")
    about = session.get_modelmeta().custom_metadata_map
    assert json.loads(about["classes"]) == ["maybe", "no", "yes"]
    assert sorted(json.loads(about["inputs"])[4]["levels"]) == ["east", "north", "south"]
    assert [entry.name for entry in session.get_inputs()] == new.columns.drop("row_id").tolist()
    if preset == "default":
        adapted = model.adapt(new := new.assign(a=np.nan))
        assert adapted.adapted_features_ == ["a"]
        assert_exports(adapted, new, tmp_path / "model.onnx")


@pytest.mark.parametrize("link", [np.negative, np.abs, np.exp])
def test_so_it_does_for_a_number(tmp_path, link):
    X = make_frame(gaps=0)[0]
    model = lsam.LSAMRegressor(settings=QUICK).fit(X, link(X["a"]))
    assert_exports(model, make_frame(seed=1)[0], tmp_path / "model.onnx")


def test_so_it_does_where_single_values_of_a_number_matter(tmp_path):
    X = pd.DataFrame({"dose": np.arange(10_100) % 50, "x": np.linspace(0, 1, 10_100)})
    model = lsam.LSAMClassifier(settings=[{"steps": 20}]).fit(X, X["dose"] % 2)
    assert model.predictor_.ensemble.leader.network.n_wide
    assert_exports(model, X[:99] + 0.3, tmp_path / "model.onnx")


@pytest.mark.parametrize("name", ["default", "paper"])
def test_so_it_does_for_a_model_of_format_1(tmp_path, name):
    model = lsam.load(FIXTURES / f"model-v1-{name}")
    rows = json.loads((FIXTURES / "predictions-v1.json").read_text())["rows"]
    X = pd.DataFrame(rows, columns=[column.name for column in model.predictor_.schema.columns])
    assert_exports(model, X, tmp_path / "model.onnx")


def test_the_calendar_in_arithmetic_is_pandas():
    dates = pd.date_range("1899-01-01", "2101-01-01", freq="D", unit="s")
    for cycle, period, days in (("day of month", 31, dates.day - 1), ("day of week", 7, dates.day_of_week)):
        np.testing.assert_allclose(
            (phases(cycle, dates.asi8 + 5.0) / 12**0.5 + 0.5) * period, days, atol=1e-6
        )


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    lsam.LSAMClassifier(settings=QUICK).fit(*make_frame()).save(
        path := tmp_path_factory.mktemp("m") / "model"
    )
    return path


def run(script, *words, **keys):
    return subprocess.run(
        [sys.executable, *script, *map(str, words)], check=True, timeout=60, stdout=-1, **keys
    ).stdout


def test_the_command_writes_a_file_that_needs_only_onnxruntime_and_replaces_no_other(saved, tmp_path, capsys):
    (mine := tmp_path / "mine.onnx").write_text("mine")
    outs = [tmp_path / "model.onnx"] * 2 + [mine, saved / "model.onnx"]
    assert [main(["export", str(saved), "--out", str(out)]) for out in outs] == [0, 0, 1, 1]
    assert mine.read_text() == "mine"
    (alone := tmp_path / "site-packages").mkdir()
    for name in ("numpy", "numpy.libs", "onnxruntime"):
        (alone / name).symlink_to(Path(np.__file__).parents[1] / name)
    script = """if True:
        import numpy as np, onnxruntime, sys
        row = {name: np.array([2.0]) for name in ("a", "b", "noise1", "noise2")} | {"site": np.array(["new"])}
        print(onnxruntime.InferenceSession(sys.argv[1]).run(None, row)[0][0, 1])"""
    risk = float(run(["-S", "-c", script], outs[0], env={"PYTHONPATH": str(alone)}, cwd=tmp_path))
    assert risk == pytest.approx(lsam.load(saved).predict_proba([[2, 2, 2, 2, None]])[0, 1], abs=1e-5)


def test_a_model_serves_without_jax_after_a_fork_from_threads_and_with_no_home(saved):
    script = """if True:
        import concurrent.futures, copy, multiprocessing, sys, lsam
        model = lsam.load(sys.argv[1])
        def risk(a): return float(model.predict_proba([[a, 0, 0, 0, "east"]])[0, 1])
        expected = list(map(risk, range(8)))
        with multiprocessing.get_context("fork").Pool(2) as pool:
            assert pool.map(risk, range(8)) == expected
        assert list(concurrent.futures.ThreadPoolExecutor(4).map(risk, range(8))) == expected
        assert model.predict({"a": 3})[0] == "yes" and not {"jax", "sklearn", "scipy"} & set(sys.modules)
        others = [lsam.load(sys.argv[1]) for _ in range(3)]
        assert isinstance(model, lsam.LSAMClassifier)
        assert type(copy.deepcopy(others[0])) is lsam.LSAMClassifier
        assert repr(others[1]) == repr(model) and others[2].n_features_in_ == 5
        assert model.measurement_gains({"b": 0})["a"][0] > 0.1 and model.predict_set({"a": 3}).any()
        assert risk(1) == expected[1] and "jax" not in sys.modules"""
    run(["-c", script], saved, env=os.environ | {"HOME": os.devnull, "XDG_CACHE_HOME": os.devnull})
