from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats
from sklearn.metrics import log_loss

from lsam.analysis.plots import critical_differences
from lsam.analysis.ranks import Ranking, wins
from lsam.analysis.scores import ACCURACY, PAPER_NLL, Scores
from lsam.paper import meta
from lsam.paper.published import paper_nll

PUBLISHED = Path(__file__).parents[3] / "shared" / "paper" / "published-results.csv"
MERITS = pd.DataFrame(np.random.default_rng(0).normal(size=(18, 8)) + np.arange(8) / 2)


def cell(dataset, method, fold, accuracy, missingness="none"):
    names = {"dataset": dataset, "missingness": missingness, "imputer": "none", "method": method}
    return names | {"fold": fold, "accuracy": accuracy}


def test_the_critical_difference_counts_tables_and_is_where_nemenyi_rejects():
    ranking = Ranking.of(MERITS)
    assert ranking.critical_difference == pytest.approx(2.47, abs=0.005)
    apart = np.abs(np.subtract.outer(*[ranking.mean_ranks.to_numpy()] * 2)) > ranking.critical_difference
    assert apart.any()
    np.testing.assert_array_equal(ranking.nemenyi < 0.05, apart)
    assert ranking.mean_ranks.idxmin() == 7 and ranking.friedman < 1e-6


def test_holm_multiplies_the_least_p_value_by_the_number_of_pairs():
    least = min(stats.wilcoxon(MERITS[a], MERITS[b]).pvalue for a in range(8) for b in range(a))
    assert Ranking.of(MERITS).holm.to_numpy().min() == pytest.approx(28 * least)


def test_contenders_that_tie_everywhere_are_alike_and_hide_no_other_difference():
    ranking = Ranking.of(pd.DataFrame({"a": MERITS[0], "b": MERITS[0], "c": MERITS[0] + np.arange(1, 19)}))
    assert ranking.holm.loc["a", "b"] == 1 and ranking.holm.loc["a", "c"] < 0.001
    assert Ranking.of(pd.DataFrame(np.ones((5, 3)))).friedman == 1
    assert Ranking.of(MERITS[:1]) is None


def test_only_the_folds_that_all_finished_are_compared():
    cells = [cell("t", "a", 0, 0.5), cell("t", "a", 1, 1.0), cell("t", "b", 0, 0.6), cell("u", "a", 0, 0.7)]
    scores = Scores.of([*cells, cell("t", "a", 1, 0.9, "mar")])
    complete, gappy = scores.conditions
    np.testing.assert_array_equal(scores.table(complete.cells, ACCURACY), [[0.5, 0.6], [0.7, np.nan]])
    np.testing.assert_allclose(scores.table(gappy.cells, ACCURACY, as_change=True), [[-0.1]])


def test_meta_learning_finds_the_trait_that_decides():
    rng = np.random.default_rng(0)
    traits = {"features": 40, "categorical features": 0, "classes": 2, "share missing": 0}
    tables = {f"t{n}": traits | {"rows": 100 * n, "features": rng.integers(30, 999)} for n in range(1, 21)}
    cells = [
        cell(name, method, 0, traits["rows"] / 2100 if method == "a" else 0.5, "mcar")
        for name, traits in tables.items()
        for method in "ab"
    ]
    importances, directions = meta.sections(Scores.of(cells), tables)
    assert max(importances.rows[:-1], key=lambda row: row[1].value)[0] == "rows"
    assert importances.rows[-1] == ["wins", "10 of 20"]
    assert directions.rows[0][directions.header.index("rows")].value == pytest.approx(1)


def test_the_papers_nll_is_twice_the_true_one_for_two_classes_and_equal_past_label_1():
    rng = np.random.default_rng(0)
    two, labels = rng.dirichlet([1, 1], 50), rng.integers(2, size=50)
    assert paper_nll(two, labels) == pytest.approx(2 * log_loss(labels, two))
    four = rng.dirichlet([1] * 4, 50)
    assert paper_nll(four, labels + 2) == pytest.approx(log_loss(labels + 2, four, labels=range(4)))


@pytest.mark.skipif(not PUBLISHED.exists(), reason="The authors' results are not ours to ship.")
def test_the_published_results_give_the_known_wins_and_ranks():
    scores = Scores.read(str(PUBLISHED))
    cells = {condition.name: condition.cells for condition in scores.conditions}
    for metric, expected in ((ACCURACY, (13, 0, 5)), (PAPER_NLL, (12, 0, 6))):
        merits = metric.sign * scores.table(cells["complete"], metric)
        assert wins(merits["lsam", "none"], merits["lightgbm", "none"]) == expected
    ranking = Ranking.of(-scores.table(cells["mnar"], PAPER_NLL, as_change=True))
    assert ranking.mean_ranks.round(2).tolist() == [3.50, 5.67, 4.28, 5.22, 3.61, 5.36, 3.75, 4.61]
    assert round(ranking.critical_difference, 2) == 2.47


def test_two_contenders_get_the_sign_test():
    ranking = Ranking.of(pd.DataFrame({"a": [1, 2, 3, 4], "b": 0}))
    assert ranking.friedman == ranking.nemenyi.loc["a", "b"] == pytest.approx(2 / 16)


def test_no_bar_spans_a_pair_that_differs():
    names = pd.MultiIndex.from_product([["m"], list("abc")])
    alike, holm = (pd.DataFrame(np.ones((3, 3)), names, names) for _ in range(2))
    holm.iloc[0, 1] = holm.iloc[1, 0] = 0.01
    critical_differences(Ranking(9, pd.Series([1, 2, 3], names), 1, alike, holm), ["m"], figure := Figure())
    bars = [[line.get_xdata() for line in axes.lines if line.get_color() == "k"] for axes in figure.axes]
    assert [[(min(bar), max(bar)) for bar in pane] for pane in bars] == [[(1, 3)], [(2, 3)]]


def test_the_study_says_which_method_comes_first_whichever_has_finished():
    cells = [cell("t", "b", 0, 0.5), cell("t", "a", 1, 0.5)]
    outline = {"cells": [{"labels": {"method": name}} for name in "abc"]}
    assert Scores.of(cells, outline).methods == ["a", "b"]


def test_on_a_table_with_gaps_of_its_own_a_change_is_from_the_same_imputer():
    cells = [
        cell("t", "a", 0, 0.3),
        *(cell("t", "a", 0, 0.5, gaps) | {"imputer": "simple"} for gaps in ("none", "mar")),
    ]
    scores = Scores.of(cells)
    assert scores.table(scores.conditions[0].cells, ACCURACY, as_change=True).to_numpy().item() == 0
