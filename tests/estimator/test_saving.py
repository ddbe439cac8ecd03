import json
import shutil
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest
from samples import QUICK, make_frame

import lsam
from lsam import storage
from lsam.errors import InputError
from lsam.estimator import conformal, saving

FIXTURES = Path(__file__).parent.parent / "fixtures"


@pytest.fixture(scope="module")
def model():
    X, y = make_frame()
    return lsam.LSAMClassifier(settings=[QUICK]).fit(X.assign(patient_id=[f"P{i:05}" for i in X.index]), y)


@pytest.fixture
def saved(model, tmp_path):
    model.save(tmp_path / "model")
    return tmp_path / "model"


def test_a_loaded_model_is_the_same_model(model, saved):
    loaded, X = lsam.load(saved), make_frame(seed=1)[0]
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))
    np.testing.assert_array_equal(loaded.transform(X), model.transform(X))
    np.testing.assert_array_equal(loaded.drop_probabilities_, model.drop_probabilities_)
    assert loaded.get_params() == model.get_params()


def test_a_model_holds_a_version_and_no_training_rows(saved):
    text = (saved / "model.json").read_text()
    assert json.loads(text)["version"] == 5
    assert "P000" not in text
    assert sorted(path.name for path in saved.iterdir()) == ["model.json", "weights.zip"]


@pytest.mark.parametrize("name", ["default", "paper"])
def test_models_of_format_1_still_open_and_predict_the_same(name):
    """Never write these fixtures again: a change that breaks this test needs a migration."""
    expected = json.loads((FIXTURES / "predictions-v1.json").read_text())
    model = lsam.load(FIXTURES / f"model-v1-{name}")
    predict = getattr(model, "predict_proba", model.predict)
    np.testing.assert_allclose(predict(expected["rows"]), expected[name], atol=1e-4)
    assert model.predictor_.schema.options.first_year == 1977


@pytest.mark.parametrize("codes", [{-999}, np.array([-999, -1])])
def test_codes_for_a_gap_may_be_any_collection(codes, tmp_path):
    X, y = make_frame()
    model = lsam.LSAMClassifier(settings=[QUICK], read_options={"missing": codes}).fit(X, y)
    model.save(tmp_path / "model")
    np.testing.assert_array_equal(lsam.load(tmp_path / "model").predict_proba(X), model.predict_proba(X))


def test_the_papers_preset_is_not_blended_with_another():
    with pytest.raises(InputError, match="one preset"):
        lsam.LSAMClassifier(settings=[{}, {"preset": "paper"}]).fit(*make_frame())


def test_a_model_of_format_3_keeps_the_sets_that_its_classes_shared(tmp_path, monkeypatch):
    X, y = make_frame()
    with monkeypatch.context() as format_3:
        format_3.setattr(conformal, "MIN_CLASS_ROWS", np.inf)
        format_3.setattr(saving, "VERSION", 3)
        format_3.delitem(saving.DISTRIBUTIONS, "blind_conformal")
        format_3.setattr(
            saving,
            "asdict",
            lambda part: {name: field for name, field in asdict(part).items() if name != "owners"},
        )
        model = lsam.LSAMClassifier(settings=[QUICK]).fit(X, y)
        model.save(tmp_path / "model")
    np.testing.assert_array_equal(lsam.load(tmp_path / "model").predict_set(X), model.predict_set(X))


def test_saving_replaces_a_model_and_nothing_else(model, saved, tmp_path):
    model.save(saved)
    (tmp_path / "notes.txt").write_text("mine")
    (tmp_path / "other").mkdir()
    (tmp_path / "other" / "model.json").write_text("{}")
    (saved / "thesis.txt").write_text("mine")
    for path in (tmp_path / "notes.txt", tmp_path / "other", saved, tmp_path):
        with pytest.raises(InputError, match="not just a saved model"):
            model.save(path)
    assert (saved / "thesis.txt").read_text() == (tmp_path / "notes.txt").read_text() == "mine"


def test_a_save_that_fails_leaves_the_old_model(model, saved, monkeypatch):
    def fail(*args):
        raise OSError("No space left on device")

    monkeypatch.setattr(storage, "write_json", fail)
    with pytest.raises(OSError, match="No space"):
        model.save(saved)
    assert lsam.load(saved).classes_.tolist() == ["no", "yes"]
    assert [path.name for path in saved.parent.iterdir()] == ["model"]


@pytest.mark.parametrize("name", ["model.json", "weights.zip"])
def test_a_truncated_file_is_named(saved, name):
    (saved / name).write_bytes((saved / name).read_bytes()[:-50])
    with pytest.raises(InputError, match=name):
        lsam.load(saved)


def test_a_later_format_or_no_model_is_refused(saved):
    (saved / "model.json").write_text(
        (saved / "model.json").read_text().replace('"version": 5', '"version": 6')
    )
    with pytest.raises(InputError, match="upgrade lsam"):
        lsam.load(saved)
    shutil.rmtree(saved)
    with pytest.raises(InputError, match="not a saved model"):
        lsam.load(saved)


def test_a_model_predicts_without_the_search_libraries(saved):
    code = (
        "import sys; sys.modules.update(dict.fromkeys(['ray', 'lightgbm', 'openml', 'pydantic', 'optuna']));"
        f"import lsam; print(lsam.load({str(saved)!r}).predict([[2, -2, 0, 0, 'east', 'P1']])[0])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "yes\n"


@pytest.mark.parametrize("is_released", [False, True])
def test_a_missing_key_or_a_changed_number_is_named(saved, is_released):
    if is_released:
        shutil.copytree(FIXTURES / "model-v1-default", saved, dirs_exist_ok=True)
    whole = json.loads((saved / "model.json").read_text())
    changed = [{key: whole[key] for key in whole if key != lost} for lost in ("version", "schema", "roles")]
    if not is_released:  # Format 1 has no checksum.
        changed.append(whole | {"link": whole["link"] | {"spread": 2.0}})
    for contents in changed:
        (saved / "model.json").write_text(json.dumps(contents))
        with pytest.raises(InputError, match=r"model\.json is damaged"):
            lsam.load(saved)
