"""Compare contenders across tables (Demšar, 2006): Friedman with Nemenyi, and Wilcoxon with Holm."""

import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import scikit_posthocs
from scipy import stats

ALPHA = 0.05
MIN_TABLES = 2
MAX_PERMUTED_TABLES = 13  # With ties and this few tables, SciPy defaults to a slow permutation test.
TIE_DECIMALS = 9  # Means of equal scores may differ by rounding.


@dataclass(frozen=True, eq=False)
class Ranking:
    n_tables: int
    mean_ranks: pd.Series  # 1 is the best.
    friedman: float  # The p-value that all contenders are alike.
    nemenyi: pd.DataFrame  # A p-value for each pair.
    holm: pd.DataFrame

    @classmethod
    def of(cls, merits: pd.DataFrame) -> Self | None:
        """Rank `merits`, table x contender, where more is better. A table lacking a contender is left out."""
        merits = merits.dropna().round(TIE_DECIMALS)
        if len(merits) < MIN_TABLES or merits.shape[1] < 2:
            return None
        names, columns = merits.columns, merits.to_numpy().T
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", RuntimeWarning)  # Contenders that tie everywhere give 0 / 0.
            nemenyi = scikit_posthocs.posthoc_nemenyi_friedman(columns.T).to_numpy()
            method = "exact" if len(merits) <= MAX_PERMUTED_TABLES else "auto"
            holm = scikit_posthocs.posthoc_wilcoxon(list(columns), method=method, p_adjust="holm").to_numpy()
            if len(names) > 2:
                friedman = stats.friedmanchisquare(*columns).pvalue
            else:  # Both tests are then rough forms of the sign test.
                better, _, worse = wins(*columns)
                friedman = stats.binomtest(better, better + worse).pvalue if better + worse else 1.0
                nemenyi = np.where(np.eye(2), 1, friedman)
        nemenyi, holm = (pd.DataFrame(np.nan_to_num(test, nan=1), names, names) for test in (nemenyi, holm))
        mean_ranks = merits.rank(axis=1, ascending=False).mean()
        return cls(len(merits), mean_ranks, float(np.nan_to_num(friedman, nan=1)), nemenyi, holm)

    @property
    def critical_difference(self) -> float:
        """The least difference in mean rank that is significant by Nemenyi's test."""
        k = len(self.mean_ranks)
        quantile = stats.studentized_range.isf(ALPHA, k, np.inf)
        return float(quantile * np.sqrt(k * (k + 1) / 12 / self.n_tables))


def wins(ours: pd.Series, theirs: pd.Series) -> tuple[int, int, int]:
    """On how many tables our merit is greater, equal and less."""
    lead = (ours - theirs).round(TIE_DECIMALS)
    return int((lead > 0).sum()), int((lead == 0).sum()), int((lead < 0).sum())
