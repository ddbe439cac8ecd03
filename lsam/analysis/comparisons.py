"""The sections of a report that need nothing but scores: wins, ranks, each table's scores, and sweeps."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from lsam.analysis import plots
from lsam.analysis.ranks import ALPHA, Ranking, wins
from lsam.analysis.scores import LOSSES, Condition, Metric, Scores, label
from lsam.analysis.section import Rounded, Section, p_value

# The paper's numbers for the tables of accuracy and of NLL.
PAPER_TABLES = {"complete": (5, 9), "mcar": (6, 10), "mar": (7, 11), "mnar": (8, 12), "incomplete": (13, 14)}


def win_counts(scores: Scores) -> Iterator[Section]:
    first, rows = scores.methods[0], []
    for condition in scores.conditions:
        merits = [metric.sign * scores.table(condition.cells, metric) for metric in scores.metrics]
        for rival in dict.fromkeys(own for table in merits for own in table if own[0] != first):
            ours = (first, rival[1])
            counts = [wins(t[ours], t[rival]) if ours in t and rival in t else () for t in merits]
            rows.append([condition.title, rival[1], rival[0], *(" / ".join(map(str, own)) for own in counts)])
    if rows:
        text = (
            f"Tables on which {first} is better than, equal to and worse than a rival with the same imputer."
        )
        header = ["gaps", "imputer", "rival", *(metric.title for metric in scores.metrics)]
        yield Section(f"Wins of {first}", text, header, rows, name="wins", chapter="Summary")


def by_condition(scores: Scores) -> Iterator[Section]:
    for condition in scores.conditions:
        for metric in scores.metrics:
            for as_change in (False, True)[: 1 + condition.has_added_gaps]:
                table = scores.table(condition.cells, metric, as_change=as_change)
                if table.empty:
                    continue
                what = "change in " * as_change + metric.title
                name = f"{condition.name}-{metric.column}" + "-change" * as_change
                if ranking := Ranking.of(metric.sign * table):
                    yield _ranks(scores, condition, metric, table, ranking, what, name)
                yield _table(condition, metric, table, what, name, as_change)


def _ranks(
    scores: Scores,
    condition: Condition,
    metric: Metric,
    table: pd.DataFrame,
    ranking: Ranking,
    what: str,
    name: str,
) -> Section:
    table, first = table.dropna(), label(table.columns[0])
    merits = metric.sign * table
    rows = [
        [
            at + 1,
            label(contender),
            Rounded(rank, ".2f", rank == ranking.mean_ranks.min()),
            Rounded(table[contender].mean(), ".4f"),
            *(
                ("", "", "")
                if at == 0
                else (
                    " / ".join(map(str, wins(merits.iloc[:, 0], merits[contender]))),
                    p_value(ranking.nemenyi.iloc[0, at]),
                    p_value(ranking.holm.iloc[0, at]),
                )
            ),
            ", ".join(map(str, 1 + np.flatnonzero(ranking.holm.iloc[at] < ALPHA))),
        ]
        for at, (contender, rank) in enumerate(ranking.mean_ranks.items())
    ]
    text = (
        f"Over {ranking.n_tables} tables; Friedman's p is {p_value(ranking.friedman)}. Rank 1 is best, and a "
        f"bar spans contenders of which no two differ at 5%. Wins and p-values compare with {first}."
    )
    header = [
        "no.",
        "contender",
        "mean rank",
        "mean",
        f"{first} wins / ties / loses",
        "p, Nemenyi",
        "p, Wilcoxon",
    ]
    header.append("differs by Wilcoxon from no.")
    draw = partial(plots.critical_differences, ranking, scores.methods)
    return Section(f"Ranks by {what}", text, header, rows, draw, f"{name}-ranks", condition.title)


def _table(
    condition: Condition, metric: Metric, table: pd.DataFrame, what: str, name: str, as_change: bool
) -> Section:
    title = f"{what[0].upper()}{what[1:]} on each table"
    if condition.name in PAPER_TABLES and as_change == condition.has_added_gaps and metric.column != "r2":
        title += f" (paper's table {PAPER_TABLES[condition.name][metric.sign < 0]})"
    best, spec = (metric.sign * table).max(axis=1), "+z.3f" if as_change else ".3f"
    rows = [
        [dataset, *(Rounded(value, spec, metric.sign * value == best[dataset]) for value in row)]
        for dataset, row in zip(table.index, table.to_numpy(), strict=True)
    ]
    text = f"{'More' if metric.sign > 0 else 'Less'} is better, and the best is bold."
    if as_change:
        text += " A change is the score less the same method's without added gaps, which flatters a weak one."
        text += " The paper prints it with the other sign." * (metric.sign < 0)
    return Section(title, text, ["table", *map(label, table.columns)], rows, None, name, condition.title)


def by_rate(scores: Scores) -> Iterator[Section]:
    gappy = scores.cells[scores.cells["gap_rate"] > 0]
    for metric in (own for own in LOSSES if own.column in gappy):
        curves = {}
        for (mechanism, share), cells in gappy.groupby(["missingness", "column_share"], sort=False):
            if not (curve := _curve(scores, cells, metric)).empty:
                curves[f"{mechanism}, in {100 * share:g}% of columns"] = curve
        if curves:
            whole = pd.concat(curves)
            rows = [
                [gaps, f"{rate:g}", *(Rounded(v, ".4f") for v in row)]
                for (gaps, rate), row in whole.iterrows()
            ]
            yield Section(
                f"The rate of gaps, and {metric.title}",
                "Geometric means over the tables that have every point. A list as gap_rate adds points.",
                ["gaps", "rate", *map(label, whole.columns)],
                rows,
                partial(plots.loss_by_rate, curves, scores.methods),
                f"{metric.column}-by-rate",
                "Summary",
            )


def _curve(scores: Scores, cells: pd.DataFrame, metric: Metric) -> pd.DataFrame:
    """Rate x contender."""
    cells = cells.dropna(subset=metric.column)
    both = pd.concat([scores.before_gaps(cells), cells])
    folds = both.pivot(
        index=["dataset", "fold"], columns=["gap_rate", "method", "imputer"], values=metric.column
    )
    means = np.exp(np.log(folds.dropna().groupby("dataset").mean() + 1e-12).mean()).dropna()
    order = sorted(
        dict.fromkeys(own[1:] for own in means.index), key=lambda own: scores.methods.index(own[0])
    )
    return means.unstack(["method", "imputer"])[order].sort_index() if len(means) else pd.DataFrame()
