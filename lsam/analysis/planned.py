"""The paper's questions as planned comparisons: one test each, with an effect size and its interval."""

import math
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from lsam.analysis.ranks import ALPHA, MIN_TABLES, TIE_DECIMALS
from lsam.analysis.scores import ACCURACY, LOSSES, Metric, Scores
from lsam.analysis.section import Rounded, Section, p_value
from lsam.errors import InputError

IMPUTED = "itself, imputed"


class Effect(NamedTuple):
    """Ours less the rival's, or for a loss ours over the rival's.

    The interval is NaN for under six tables.
    """

    n_tables: int
    n_wins: int
    estimate: float
    low: float
    high: float
    p: float


def comparisons(scores: Scores, families: Sequence[str] = ()) -> pd.DataFrame:
    """An `Effect` and its adjusted p by condition, rival and metric.

    Tables that match a glob count as one.
    """
    if unused := [
        glob for glob in families if not any(fnmatchcase(name, glob) for name in scores.cells["dataset"])
    ]:
        raise InputError(f"No table's name matches {unused[0]!r}.")

    def family(table: str) -> str:
        return next((glob for glob in families if fnmatchcase(table, glob)), table)

    effects = {}
    for condition, rival, metric, differences in _differences(scores):
        if len(by_family := differences.dropna().groupby(family).mean()) >= MIN_TABLES:
            effects[condition, rival, metric.title] = estimate_effect(by_family.to_numpy(), metric)
    table = pd.DataFrame(effects.values(), pd.Index(list(effects), tupleize_cols=False), Effect._fields)
    ordered = table["p"].sort_values(kind="stable")
    return table.assign(holm=(ordered * np.arange(len(table), 0, -1)).cummax().clip(upper=1))


def sections(scores: Scores, families: Sequence[str]) -> Iterator[Section]:
    for counted_once in dict.fromkeys([(), tuple(families)]):
        rows = [
            [*key, n_tables, n_wins, *map(Rounded, figures), p_value(p), p_value(holm)]
            for key, n_tables, n_wins, *figures, p, holm in comparisons(scores, counted_once).itertuples()
        ]
        title = "Planned comparisons" + f", with {' and '.join(counted_once)} counted once" * bool(
            counted_once
        )
        text = (
            f"{scores.methods[0]} with no imputer, against each other method and against its own mean over "
            "imputers. An effect is a ratio of losses or a difference in accuracy, with its 95% interval. "
            "Holm's adjustment is over the rows of this table."
        )
        header = ["gaps", "against", "score", "tables", "wins", "effect", "from", "to", "p", "adjusted p"]
        if rows:
            yield Section(
                title, text, header, rows, name="planned" + "-once" * bool(counted_once), chapter="Summary"
            )


def _differences(scores: Scores) -> Iterator[tuple[str, str, Metric, pd.Series]]:
    """For each comparison, every table's difference: of logarithms, if the metric is a loss."""
    first = scores.methods[0]
    for condition in scores.conditions:
        for metric in (*LOSSES, *[ACCURACY] * (not condition.has_added_gaps)):
            if metric.column not in condition.cells or (first, "none") not in (
                table := scores.table(condition.cells, metric)
            ):
                continue
            table = np.log(table + 1e-12) if metric in LOSSES else table
            ours, imputed = table[first, "none"], table[first].drop(columns="none")
            for rival in (method for method in scores.methods[1:] if (method, "none") in table):
                yield condition.title, rival, metric, ours - table[rival, "none"]
            if metric in LOSSES and not imputed.empty:
                yield condition.title, IMPUTED, metric, ours - imputed.mean(axis=1, skipna=False)


def estimate_effect(differences: np.ndarray, metric: Metric) -> Effect:
    """Hodges and Lehmann's estimate, with the interval and the p of Wilcoxon's signed-rank test."""
    differences, n_tables = differences.round(TIE_DECIMALS), len(differences)
    means = np.sort(np.add.outer(differences, differences)[np.triu_indices(n_tables)] / 2)
    chances = np.ones(1)  # Of each sum of ranks, if there is no effect.
    for rank in range(1, n_tables + 1):
        chances = (np.pad(chances, (0, rank)) + np.pad(chances, (rank, 0))) / 2
    n_outside = int((chances.cumsum() <= ALPHA / 2).sum())
    bounds = (means[n_outside - 1], means[-n_outside]) if n_outside else (math.nan, math.nan)
    estimate, low, high = map(math.exp if metric in LOSSES else float, (np.median(means), *bounds))
    p = stats.wilcoxon(differences[differences != 0], method="exact").pvalue if differences.any() else 1.0
    return Effect(n_tables, int((metric.sign * differences > 0).sum()), estimate, low, high, float(p))
