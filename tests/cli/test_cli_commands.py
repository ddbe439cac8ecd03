"""fit, predict, evaluate and explain, from files to output."""

import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import lsam
from lsam import storage
from lsam.cli.main import build_parser, run
from lsam.data import shards
from lsam.estimator.evaluation import evaluate
from lsam.files import header

ODD = "=<script>$x$"


def call(*words):
    return run(build_parser()[0], list(map(str, words)))


def visits(n_rows, seed):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(n_rows, 3)).round(3), columns=["lactate", "urea", ODD])
    table["ward"] = rng.choice(["север", "юг"], n_rows)
    risk = 2 * table["lactate"] + 2 * (table["ward"] == "юг") - 2 + rng.logistic(size=n_rows)
    table = table.mask(rng.random(table.shape) < 0.2)
    return table.assign(
        patient=[f"{row // 3:04}" for row in range(n_rows)], died=np.where(risk > 0, "yes", "no")
    )


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A model fitted on an oddly saved file, and a plain file of new rows."""
    home = tmp_path_factory.mktemp("commands")
    visits(900, 0).to_csv(home / "train.csv", index=False, sep=";", encoding="cp1251", na_rep="-999")
    visits(300, 1).to_csv(home / "test.csv", index=False)
    storage.write_json(home / "settings.json", "lsam-settings", 1, {"settings": [{"drop_prior": 0.2}]})
    reading = ["--separator", ";", "--encoding", "cp1251", "--missing", "-999"]
    training = ["--settings", home, "--set", "steps=120", "--set", "missing_flags=False", "--seed", 3]
    roles = ["--target", "DIED", "--groups", "patient"]
    assert call("fit", home / "train.csv", *roles, *reading, *training, "--out", home / "model") == 0
    return home


@pytest.fixture
def lsam_says(home, capsys, monkeypatch):
    """Runs a command beside the model, and gives its output or, where it must fail, its one line."""
    monkeypatch.chdir(home)

    def says(*words, fails=False):
        status, (out, err) = call(*words), capsys.readouterr()
        assert status == fails, err
        if fails:
            (error,) = (line for line in err.splitlines() if not line.startswith("note: "))
            return error
        return out

    return says


def read(text):
    return pd.read_csv(io.StringIO(text), dtype={"patient": str})


def test_fit_saves_the_tuned_settings_with_changes_as_an_estimator(home):
    model = lsam.load(home / "model")
    (part,) = model.predictor_.ensemble.parts

    assert part.setting.items() >= {"drop_prior": 0.2, "steps": 120, "missing_flags": False}.items()
    assert model.random_state == 3
    assert model.read_options == {"missing": ["-999"]}
    assert model.feature_names_in_.tolist() == ["lactate", "urea", ODD, "ward"]
    assert model.predictor_.roles == {"target": "died", "groups": "patient", "time": None, "weight": None}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["absent.csv", "--out", "test.csv"], "test.csv exists and is not just a saved model"),
        (["test.csv", "--out", "new", "--set", "stepz=1"], "Unknown setting 'stepz'"),
        (["test.csv", "--out", "new", "--set", "steps=many"], "steps must be of type int"),
        (["test.csv", "--out", "new", "--settings", "model"], "holds no search"),
        (["test.csv", "--out", "new", "--settings", "model/model.json"], "not in the lsam-settings format"),
        (["test.csv", "--out", "new", "--target", "dies"], "Did you mean 'died'?"),
    ],
)
def test_fit_refuses_bad_input_before_training(lsam_says, home, words, message):
    assert message in lsam_says("fit", *words, fails=True)
    assert not (home / "new").exists()


def test_predict_gives_the_estimators_numbers_across_batches(lsam_says, home, monkeypatch):
    monkeypatch.setattr(header, "BATCH_CELLS", 600)
    new, model = visits(300, 1), lsam.load(home / "model")
    result = read(lsam_says("predict", "model", "test.csv", "--id", "patient"))

    assert result.columns.tolist() == ["patient", "prediction", "probability_no", "probability_yes"]
    assert result["patient"].tolist() == new["patient"].tolist()
    assert result["prediction"].tolist() == model.predict(new).tolist()
    np.testing.assert_allclose(result.iloc[:, 2:], model.predict_proba(new), atol=1e-6)


def test_predict_reads_a_file_saved_like_training_or_otherwise(lsam_says, tmp_path):
    new = visits(300, 1).drop(columns="died").iloc[:, ::-1]
    new.to_csv(tmp_path / "same.csv", index=False, sep=";", encoding="cp1251", na_rep="-999")
    new.to_csv(tmp_path / "wide.csv", index=False, sep="\t", encoding="utf-16")
    new.to_parquet(tmp_path / "typed.parquet")
    expected = lsam_says("predict", "model", "test.csv")

    for path in tmp_path.iterdir():
        assert lsam_says("predict", "model", path) == expected, path.name


def test_predict_imports_none_of_the_slow_libraries(home):
    script = "import sys; from lsam.cli import main; main.run(main.build_parser()[0]); print(*sys.modules)"
    words = [sys.executable, "-c", script, "predict", "model", "test.csv"]
    *rows, modules = subprocess.check_output(words, cwd=home, text=True).splitlines()

    assert len(rows) == 301
    assert {"sklearn", "scipy", "matplotlib"}.isdisjoint(modules.split())


def test_out_replaces_predictions_only_once_the_new_ones_are_whole(lsam_says, tmp_path, monkeypatch):
    monkeypatch.setattr(header, "BATCH_CELLS", 600)
    out, bad = tmp_path / "risks.csv", visits(300, 1).astype({"urea": object})
    bad.loc[250, "urea"] = "<0.01"
    bad.to_csv(tmp_path / "bad.csv", index=False)
    for words in ([], [], ["--id", "patient"]):
        lsam_says("predict", "model", "test.csv", "--out", out, *words)

    error = lsam_says("predict", "model", tmp_path / "bad.csv", "--out", out, "--id", "patient", fails=True)
    assert "row 251 is '<0.01'" in error
    assert out.read_text() == lsam_says("predict", "model", "test.csv", "--id", "patient")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["bad.csv", "risks.csv"]


@pytest.mark.parametrize("command", ["predict", "evaluate", "explain"])
@pytest.mark.parametrize("out", ["./test.csv", "model", "model/model.json", "model/new", "train.csv", "."])
def test_out_never_touches_inputs_or_other_files(lsam_says, home, command, out):
    def contents():
        return {path: path.read_bytes() for path in home.rglob("*") if path.is_file()}

    before = contents()
    assert out in lsam_says(command, "model", "test.csv", "--out", out, fails=True)
    assert contents() == before


def test_evaluate_resamples_the_models_groups_when_the_file_has_them(lsam_says, tmp_path):
    visits(300, 1).drop(columns="patient").to_csv(tmp_path / "flat.csv", index=False)
    grouped = json.loads(lsam_says("evaluate", "model", "test.csv", "--json"))
    flat = json.loads(lsam_says("evaluate", "model", tmp_path / "flat.csv", "--json"))

    assert (grouped["n_groups"], flat["n_groups"], grouped["positive"]) == (100, 300, "yes")
    assert grouped["scores"]["auroc"]["value"] == flat["scores"]["auroc"]["value"] > 0.75


def test_evaluate_resamples_the_patients_that_the_fit_found_by_itself(lsam_says, tmp_path):
    train, test = visits(900, 0), visits(300, 1)
    model = lsam.LSAMClassifier(settings={"steps": 120}).fit(train.drop(columns="died"), train["died"])
    model.save(tmp_path / "model")
    assert json.loads(lsam_says("evaluate", tmp_path / "model", "test.csv", "--json"))["n_groups"] == 100
    assert evaluate(model, test.drop(columns="died"), test["died"]).n_groups == 100


def test_evaluate_copes_with_one_known_class_in_a_renamed_target(lsam_says, tmp_path):
    path = tmp_path / "well.csv"
    visits(60, 1).drop(columns="died").assign(fate=["lost"] * 5 + ["No"] * 55).to_csv(path, index=False)

    assert "name one with --target" in lsam_says("evaluate", "model", path, fails=True)
    words = ["evaluate", "model", path, "--target", "fate", "--out", tmp_path / "page.html"]
    result = json.loads(lsam_says(*words, "--json"))
    assert (result["n_rows"], result["scores"]["auroc"]["value"]) == (55, None)
    assert "nan" not in lsam_says(*words)
    assert "Left out 5 of 60 rows" in (tmp_path / "page.html").read_text("utf-8")


def test_explain_ranks_features_and_panels_on_screen_and_page(lsam_says, tmp_path):
    page = tmp_path / "page.html"
    out = lsam_says("explain", "model", "test.csv", "--panel", f"labs=urea,{ODD}", "--out", page)

    assert out.index("\nlactate") < out.index("\nward") < out.index("\nurea") < out.index("\nlabs")
    assert ODD in out
    assert page.read_text("utf-8").count("<svg") == 2
    assert "<script" not in page.read_text("utf-8")


def test_explain_finds_an_unlabelled_row_by_number_or_id(lsam_says, tmp_path):
    new, path = visits(300, 1).drop(columns="died").assign(visit=range(500, 800)), tmp_path / "new.csv"
    new.loc[6, ["lactate", "urea", "ward"]] = [np.nan, np.nan, "юг"]
    new.to_csv(path, index=False)
    risk = read(lsam_says("predict", "model", path))["probability_yes"][6]
    out = lsam_says("explain", "model", path, "--row", 7, "--out", tmp_path / "page.html")

    assert out == lsam_says("explain", "model", path, "--id", "visit=506")
    assert out.startswith(f"Row 7: the probability of died = yes is {risk:.1%}")
    assert out.index("What to measure next") < out.index("\nlactate") < out.index("\nurea")
    assert (tmp_path / "page.html").read_text("utf-8").count("<svg") == 2


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["explain", "model", "test.csv", "--row", 301], "no row 301 among its 300"),
        (["explain", "model", "test.csv", "--id", "patient=0001"], "rows 4, 5, 6; choose one with --row"),
        (["explain", "model", "test.csv", "--id", "patient=x"], "no row whose 'patient' is 'x'"),
        (["explain", "model", "test.csv", "--panel", "a=urea,died"], "There is no column 'died'"),
        (["explain", "model", "test.csv", "--panel", "a=urea", "a=ward"], "same name"),
        (["predict", "test.csv", "model"], "test.csv is not a saved model"),
        (["predict", "model", "absent.csv"], "absent.csv does not exist"),
        (["predict", "model", "test.csv", "--id", "patent"], "Did you mean 'patient'?"),
        (["predict", "model", "sklearn:iris"], "none of the model's features ('lactate'"),
    ],
)
def test_a_bad_request_is_named(lsam_says, words, message):
    assert message in lsam_says(*words, fails=True)


def test_regression_from_a_file_without_a_header(lsam_says, tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 3)).round(3), columns=["1", "2", "3"])
    table["4"] = 100 + 30 * table["1"]
    bare, named, model = tmp_path / "bare.csv", tmp_path / "named.csv", tmp_path / "model"
    table.to_csv(bare, index=False, header=False)
    table.to_csv(named, index=False)
    words = ["--no-header", "--target", 4, "--settings", "settings.json", "--set", "steps=200"]

    assert "RMSE" in lsam_says("fit", bare, *words, "--out", model)
    predictions = lsam_says("predict", model, bare)
    assert predictions == lsam_says("predict", model, named, "--header")
    assert np.corrcoef(read(predictions)["prediction"], table["4"])[0, 1] > 0.95
    assert "R²" in lsam_says("evaluate", model, bare, "--out", tmp_path / "page.html")
    assert "Every feature has been measured" in lsam_says("explain", model, bare, "--row", 1)


@pytest.mark.parametrize("command", ["evaluate", "explain"])
def test_a_table_that_stays_on_disk_gives_the_same_figures(lsam_says, monkeypatch, command):
    loaded = lsam_says(command, "model", "test.csv")
    monkeypatch.setattr(shards, "MAX_LOADED_CELLS", 0)
    assert lsam_says(command, "model", "test.csv") == loaded


def test_an_address_as_output_is_refused_and_makes_no_folder(lsam_says, home):
    for words in (["predict", "model", "test.csv"], ["fit", "test.csv", "--target", "died"]):
        assert "local path" in lsam_says(*words, "--out", "s3://bucket/x", fails=True)
    assert not (home / "s3:").exists()


def test_predict_adds_what_the_estimator_gives_for_each_row(lsam_says, home, tmp_path):
    new, model, out = visits(300, 1), lsam.load(home / "model"), tmp_path / "out.csv"
    flags = ["--threshold", 0.2, "--coverage", 0.8, "--reasons", 2, "--next", 9, "--cost", "ward=2"]
    for words in (flags[2:], flags):
        lsam_says("predict", "model", "test.csv", *words, "--out", out)
    result, gains, effects = (
        pd.read_csv(out),
        model.measurement_gains(new, {"ward": 2}),
        model.contributions(new),
    )

    assert (result["prediction"] == "yes").equals(result["probability_yes"] >= 0.2)
    np.testing.assert_array_equal(result[["in_set_no", "in_set_yes"]], model.predict_set(new, 0.8))
    np.testing.assert_allclose(result["next_1_gain"], gains.max(axis=1), atol=1e-6)
    assert result.filter(regex=r"next_\d$").count(axis=1).equals(new.isna().sum(axis=1))
    assert (
        result["reason_1"].dropna().str.lstrip("'").tolist()
        == effects.abs().idxmax(axis=1)[effects.any(axis=1)].tolist()
    )


def test_evaluate_shows_decisions_subgroups_and_the_worth_of_measurements(lsam_says, tmp_path):
    flags = [
        "--by",
        "ward",
        "--panel",
        "labs=lactate,urea",
        "--cost",
        "labs=5",
        "--out",
        tmp_path / "page.html",
    ]
    out = lsam_says("evaluate", "model", "test.csv", *flags)

    assert all(text in out for text in ("slope is", "sensitivity", "север", "(missing)", "mean cost"))
    assert (tmp_path / "page.html").read_text("utf-8").count("<svg") == 3
    assert "above 0, not 'x'" in lsam_says("evaluate", "model", "test.csv", "--cost", "urea=x", fails=True)
