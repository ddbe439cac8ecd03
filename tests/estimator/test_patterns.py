"""One model under patterns of gaps that training never had."""

import logging
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

import lsam
from lsam import LSAMClassifier, LSAMRegressor
from lsam.errors import InputError
from lsam.estimator.ensemble import Query
from lsam.files.names import is_nearly
from ray_jobs.main import main

FIXTURES = Path(__file__).parents[1] / "fixtures"


def clinic(n_rows, seed, tested=None):
    """`assay` is pure noise. Unless `tested` gives a rate, it was ordered mostly for the sick."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(n_rows, 5)), columns=["age", "pulse", "urea", "sodium", "assay"])
    y = rng.logistic(size=n_rows) + X["age"] + 0.7 * X["pulse"] - 0.5 * X["urea"] > 1.6
    X["assay"] = X["assay"].where(rng.random(n_rows) < (np.where(y, 0.9, 0.25) if tested is None else tested))
    return X, y.rename("died")


def loss(model, X, y):
    return log_loss(y, model.predict_proba(X))


@pytest.fixture(scope="module")
def model():
    return LSAMClassifier().fit(*clinic(3000, 0))


@pytest.fixture(scope="module")
def refit():
    X, y = clinic(3000, 0)
    return LSAMClassifier().fit(X.drop(columns="assay"), y)


@pytest.fixture(scope="module")
def flagless():
    return LSAMClassifier(settings={"missing_flags": False}).fit(*clinic(3000, 0))


def test_an_informative_gap_is_used_where_habits_are_the_same(model, refit):
    assert loss(model, *clinic(4000, 1)) < 0.85 * loss(refit, *clinic(4000, 1))


@pytest.mark.parametrize("tested", [0, 1])
def test_adapting_or_the_flag_comes_close_to_a_refit_without_the_test(model, refit, flagless, tested):
    X, y = clinic(6000, 1, tested)
    adapted = model.adapt(X[:300])
    assert adapted.adapted_features_ == ["assay"] and model.adapted_features_ == []
    assert loss(model, X, y) > 1.06 * loss(refit, X, y)
    for blind in (adapted, flagless):
        assert loss(blind, X, y) < 1.03 * loss(refit, X, y)
        assert blind.predict_proba(X)[:, 1].mean() == pytest.approx(y.mean(), abs=0.035)


def test_an_adapted_model_saves_and_loads_and_adapts_back(model, tmp_path):
    X, usual = clinic(300, 1, tested=1)[0], clinic(300, 2)[0]
    X.to_csv(tmp_path / "site.csv", index=False)
    (adapted := model.adapt(tmp_path / "site.csv")).save(tmp_path / "model")
    loaded = lsam.load(tmp_path / "model")
    assert loaded.adapted_features_ == ["assay"]
    np.testing.assert_array_equal(loaded.predict_proba(X), adapted.predict_proba(X))
    np.testing.assert_array_equal(loaded.adapt(usual).predict_proba(X), model.predict_proba(X))


def test_blinding_adds_to_what_is_already_blind(model):
    adapted = model.adapt(clinic(300, 1, tested=1)[0])
    assert adapted.blinded(["age"]).adapted_features_ == ["age", "assay"]


def test_a_blinded_models_sets_cover_each_class_also_after_saving(model, tmp_path):
    X, y = clinic(6000, 1)
    model.blinded().save(tmp_path / "model")
    sets = np.asarray(lsam.load(tmp_path / "model").predict_set(X, 0.9))
    assert [sets[~y, 0].mean(), sets[y, 1].mean()] == pytest.approx([0.9, 0.9], abs=0.04)


def test_an_adapted_regressor_still_uses_the_values_and_widens_its_intervals():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(4000, 2)), columns=["age", "assay"])
    y = X["age"] + X["assay"] + 2 * (sick := rng.random(4000) < 0.4)
    as_ordered = X.assign(assay=X["assay"].where(sick | (rng.random(4000) < 0.1)))
    model = LSAMRegressor().fit(as_ordered[:3000], y[:3000])
    X, y = X[3000:], y[3000:]
    assert (model.predict(X) - y).mean() > 0.5
    assert abs((errors := model.adapt(X).predict(X) - y).mean()) < 0.3 and errors.std() < 1.1
    low, high = np.transpose(model.adapt(X).predict_interval(as_ordered[3000:], 0.9))
    assert ((low <= y) & (y <= high)).mean() == pytest.approx(0.9, abs=0.05)


def test_too_few_rows_or_a_model_that_cannot_adapt_is_refused(model):
    with pytest.raises(InputError, match="takes 20 rows"):
        model.adapt(clinic(5, 0)[0])
    released = lsam.load(FIXTURES / "tuned-v1" / "out" / "model")
    with pytest.raises(InputError, match="cannot adapt"):
        released.adapt(pd.read_csv(FIXTURES / "tuned-v1" / "table.csv"))


@pytest.mark.parametrize("absent", [False, True])
@pytest.mark.parametrize("kept", [["age"], ["sodium"], ["pulse", "urea"], ["age", "pulse", "sodium"]])
def test_few_columns_beat_the_base_rate_and_are_calibrated(model, kept, absent):
    X, y = clinic(4000, 1)
    risk = model.predict_proba(X[kept] if absent else X[kept].reindex(columns=X.columns))[:, 1]
    assert log_loss(y, risk) < 1.02 * log_loss(y, np.full(len(y), y.mean()))
    if absent or len(kept) < 3:  # A row that lacks little else looks like one that was not tested.
        assert risk.mean() == pytest.approx(y.mean(), abs=0.04 if absent else 0.07)


def test_a_row_with_absent_columns_is_the_same_alone_and_gets_one_note(caplog):
    X, y = clinic(300, 0)
    model = LSAMClassifier(settings=[{"steps": 50}]).fit(X, y)
    X = X[["urea", "assay"]].assign(died=y, ward=1).mask(np.random.default_rng(0).random((300, 4)) < 0.1)
    with caplog.at_level(logging.WARNING):
        together, alone = model.predict_proba(X), model.predict_proba(X[7:8])
    np.testing.assert_allclose(alone, together[7:8], atol=1e-6)
    assert [note for note in caplog.messages if "age" in note] == [
        "'age', 'pulse', 'sodium' absent from the table, and taken as not available."
    ]


@pytest.mark.parametrize("name", ["puls", "plsue", "Pulse (bpm)", "pulse_rate", "resting pulse", "PulseRate"])
def test_a_column_under_nearly_its_name_is_refused(model, name):
    with pytest.raises(InputError, match="lacks the feature 'pulse' but has"):
        model.predict(clinic(50, 0)[0].rename(columns={"pulse": name}))


@pytest.mark.parametrize("names", [("weight", "height"), ("Attr1", "Attr2"), ("x12", "x21"), ("%", "#")])
def test_other_columns_are_not_taken_for_a_misspelling(names):
    assert not is_nearly(*names)


def test_hiding_a_feature_predicts_as_leaving_its_column_out_does(model):
    X, predictor = clinic(50, 1)[0], model.predictor_
    hidden = predictor.ensemble.predict_subsets(
        predictor.schema.encode(X), (Query(row, np.array([X.columns != "assay"])) for row in range(len(X)))
    )
    np.testing.assert_allclose(
        np.concatenate(list(hidden)), model.predict_proba(X.drop(columns="assay")), atol=1e-4
    )


def test_a_table_with_no_feature_is_refused(model):
    with pytest.raises(InputError, match="none of the model's features"):
        model.predict(pd.DataFrame({"colour": [1.0]}))


@pytest.fixture
def says(model, tmp_path, monkeypatch, capsys):
    """Runs a command on these rows, as new.csv beside the model, and gives its output and notes."""
    monkeypatch.chdir(tmp_path)
    model.save("model")

    def run(X, *words):
        X.to_csv("new.csv", index=False, na_rep="-9")
        assert main(words) == 0
        return capsys.readouterr()

    return run


def test_predict_notes_moved_gaps_with_a_command_that_ends_the_note(says, model):
    X, arguments = clinic(400, 1, tested=1)[0], ["new.csv", "--missing", "-9"]
    assert says(clinic(400, 1)[0], "predict", "model", *arguments).err == ""
    (note,) = says(X, "predict", "model", *arguments).err.splitlines()
    assert "'assay' 6" in note and "to 0%" in note
    assert "assay" in says(X, *note.partition("run: lsam ")[2].split()).out
    assert says(X, "predict", "model-adapted", *arguments).err == ""
    assert "With 20 rows or more" in says(X[:8].assign(age=np.nan), "predict", "model", *arguments).err
    np.testing.assert_allclose(lsam.load("model-adapted").predict_proba(X), model.adapt(X).predict_proba(X))


@pytest.mark.parametrize("change", [lambda x: 88 * x, lambda x: x / 18, lambda x: 1.8 * x + 32])
def test_predict_notes_a_change_of_units(says, change):
    X = clinic(200, 1)[0]
    (note,) = says(
        X.assign(urea=change(X["urea"])), "predict", "model", "new.csv", "--missing=-9"
    ).err.splitlines()
    assert "'urea' are far from training's" in note


@pytest.mark.parametrize("command", [["predict"], ["evaluate"], ["explain"], ["explain", "--row", "2"]])
def test_commands_take_a_file_with_absent_columns(says, command):
    X, y = clinic(200, 1)
    found = says(X[["age"]].assign(died=y), *command, "model", "new.csv")
    assert (
        found.out
        and found.err.count("absent from the table") == 1
        and "lsam adapt" not in found.err + found.out
    )


def test_a_rare_and_telling_gap_does_not_fall_behind_the_base_rate_when_it_becomes_the_rule():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(6000, 30))
    y = rng.logistic(size=6000) + 3 * X[:, 1] > 3.5
    X[rng.random(6000) < np.where(y, 0.25, 0.002), 0] = np.nan
    model = LSAMClassifier(settings=[{}], n_folds=3).fit(X[:4000], y[:4000])
    X[:, 0] = np.nan
    assert loss(model, X[4000:], y[4000:]) < log_loss(y, np.full(len(y), y.mean()))
