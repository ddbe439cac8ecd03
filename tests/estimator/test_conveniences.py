"""Shapley values, decisions, and what scikit-learn users reach for."""

from itertools import combinations
from math import comb

import numpy as np
import pandas as pd
import pytest
from samples import QUICK, make_frame
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import precision_score, recall_score
from sklearn.model_selection import GridSearchCV

from lsam import LSAMClassifier
from lsam.estimator import reasons
from lsam.estimator.evaluation import evaluate
from lsam.estimator.explanation import explain_row, importance


@pytest.fixture(scope="module")
def model():
    return LSAMClassifier(settings=QUICK).fit(*make_frame(600))


@pytest.mark.parametrize(("n_subsets", "tolerance"), [(reasons.VALUE_SUBSETS, 1e-5), (200, 0.02)])
def test_contributions_are_the_shapley_values_of_leaving_columns_out(monkeypatch, n_subsets, tolerance):
    monkeypatch.setattr(reasons, "VALUE_SUBSETS", n_subsets)
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(600, 8)), columns=list("abcdefgh"))
    model = LSAMClassifier(settings=[QUICK]).fit(X, X["a"] * X["b"] + X["c"] > 0)
    subsets = [subset for size in range(9) for subset in combinations(X, size)]
    risks = model.predict_proba([X.loc[0, list(subset)].to_dict() for subset in subsets])[:, 1]
    risk = dict(zip(map(frozenset, subsets), risks, strict=True))
    exact = [sum((risk[s | {c}] - risk[s]) / (8 * comb(7, len(s))) for s in risk if c not in s) for c in X]
    assert model.contributions(X[:1]).iloc[0].tolist() == pytest.approx(exact, abs=tolerance)


def test_decisions_and_the_calibration_line_agree_with_scikit_learn(model):
    X, y = make_frame(1000, seed=1)
    result, risks, events = evaluate(model, X, y), model.predict_proba(X)[:, 1], y == "yes"
    (at,) = (decision for decision in result.decisions if decision.threshold == 0.2)
    flagged = risks >= 0.2
    expected = (
        recall_score(events, flagged),
        recall_score(~events, ~flagged),
        precision_score(events, flagged),
    )
    assert (at.sensitivity, at.specificity, at.ppv) == pytest.approx(expected)
    assert at.net_benefit == pytest.approx(np.mean(flagged & events) - np.mean(flagged & ~events) / 4)
    odds = risks / (1 - risks)
    slope = LogisticRegression(alpha=1e-9, tol=1e-9).fit(np.log(odds)[:, None], events).coef_[0, 0]
    assert result.calibration_slope.value == pytest.approx(slope, abs=1e-3)
    shifted = odds * np.exp(result.calibration_intercept.value)
    assert np.mean(shifted / (1 + shifted)) == pytest.approx(events.mean())


def test_subgroups_are_scored_as_their_rows_alone_would_be(model):
    X, y = make_frame(400, seed=1)
    by_site = {group.name: group for group in evaluate(model, X, y.mask(X.index < 9), by="site").subgroups}
    assert list(by_site) == ["east", "north", "south", "(missing)"]
    east = (X["site"] == "east") & (X.index >= 9)
    assert by_site["east"].scores["nll"] == pytest.approx(evaluate(model, X[east], y[east]).scores["nll"])
    assert [group.calibration.n_rows for group in evaluate(model, X, y, by=X.index).subgroups] == [100] * 4


def test_dicts_are_rows_or_columns_and_a_key_that_is_left_out_is_not_available(model):
    X = make_frame(60, seed=1)[0]
    for same in (X.to_dict("records"), X.to_dict("list")):
        np.testing.assert_allclose(model.predict_proba(same), model.predict_proba(X), atol=1e-6)
    some = {"a": 1.0, "site": None}
    expected = model.predict_proba(pd.DataFrame([some]))
    np.testing.assert_allclose(model.predict_proba(some), expected, atol=1e-6)
    np.testing.assert_allclose(model.predict_proba([some, {"b": 2}])[:1], expected, atol=1e-6)
    gains = model.measurement_gains({"site": "never seen"}).iloc[0]
    assert gains.idxmax() == "a" and gains.isna().tolist() == [False] * 4 + [True]


def test_a_grid_search_changes_one_setting_and_a_fit_shows_its_progress(capsys):
    model = LSAMClassifier(settings={"drop_prior": 0.2}, verbose=True)
    search = GridSearchCV(model, {"settings__steps": [1, 100]}, cv=2, scoring="neg_log_loss").fit(
        *make_frame()
    )
    assert search.best_estimator_.settings == {"drop_prior": 0.2, "steps": 100}
    assert model.settings == {"drop_prior": 0.2} and "100%" in capsys.readouterr().err


def test_results_show_as_tables_with_users_text_escaped(model):
    X, y = make_frame(200, seed=1)
    pages = [
        result._repr_html_()
        for result in (
            evaluate(model, X, y, by=["<b>"] * 200),
            importance(model, X, y, panels={"<b>": ["a"]}),
            explain_row(model, X.assign(a=None)),
        )
    ]
    assert all(page.count("<table") >= 3 and "<b>" not in page for page in pages)
    assert "&lt;b&gt;" in pages[0] and "&lt;b&gt;" in pages[1] and "measure_next" in pages[2]
