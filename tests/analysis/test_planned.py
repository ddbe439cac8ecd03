import numpy as np
import pandas as pd
import pytest
from scipy import stats

from lsam.analysis.planned import IMPUTED, comparisons
from lsam.analysis.scores import Scores
from lsam.errors import InputError


def make_scores(log_ratios):
    """With no imputer, `ours` has these ratios to the rival's loss. Its imputers' mean is twice its own."""
    rows = []
    for at, log_ratio in enumerate(log_ratios):
        loss = (1 + at) * np.exp(log_ratio)
        for method, imputer, nll in (
            ("ours", "none", loss),
            ("ours", "a", loss),
            ("ours", "b", 4 * loss),
            ("rival", "none", 1 + at),
        ):
            rows.append(
                {"dataset": f"t{at}", "missingness": "mcar", "imputer": imputer, "method": method, "nll": nll}
            )
    return Scores.of(pd.DataFrame(rows))


@pytest.mark.parametrize("seed", range(3))
def test_an_interval_holds_the_effects_that_wilcoxons_test_does_not_reject(seed):
    log_ratios = np.random.default_rng(seed).normal(-0.05, 0.1, 13)
    table = comparisons(make_scores(log_ratios))
    assert list(table.index) == [("MCAR", "rival", "NLL"), ("MCAR", IMPUTED, "NLL")]
    rival, imputed = table.itertuples()
    assert rival.n_wins == (log_ratios < 0).sum() and rival.low < rival.estimate < rival.high
    assert rival.p == pytest.approx(stats.wilcoxon(log_ratios).pvalue)
    for bound, outward in ((rival.low, -1e-7), (rival.high, 1e-7)):
        inside, outside = (
            stats.wilcoxon(log_ratios - np.log(bound) - step).pvalue for step in (-outward, outward)
        )
        assert outside <= 0.05 < inside
    assert imputed.estimate == pytest.approx(0.5) and imputed.holm == pytest.approx(2 * imputed.p)
    assert rival.holm == max(rival.p, imputed.holm)


def test_related_tables_count_once_and_five_tables_give_no_interval():
    scores = make_scores([-0.1] * 6 + [0.1] * 4)
    rival = comparisons(scores, ["t[0-5]"]).iloc[0]
    assert (rival["n_tables"], rival["n_wins"]) == (5, 1) and np.isnan(rival["low"])
    with pytest.raises(InputError, match="matches 'mfeat"):
        comparisons(scores, ["mfeat-*"])
