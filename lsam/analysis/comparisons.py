"""The sections of a report that need nothing but scores: wins, ranks, each table's scores, and sweeps."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from lsam.analysis import plots
from lsam.analysis.ranks import ALPHA, Ranking, wins
from lsam.analysis.scores import ACCURACY, CONTENDER, LOSSES, NLL, PAPER_NLL, Condition, Metric, Scores, label
from lsam.analysis.section import Rounded, Section, p_value

# The paper's numbers for the tables of accuracy and of NLL.
PAPER_TABLES = {"complete": (5, 9), "mcar": (6, 10), "mar": (7, 11), "mnar": (8, 12), "incomplete": (13, 14)}


def win_counts(scores: Scores) -> Iterator[Section]:
    first, rows = scores.methods[0], []
    for condition in scores.conditions:
        merits = [metric.sign * scores.table(condition.cells, metric) for metric in scores.metrics]
        for rival in dict.fromkeys(column for table in merits for column in table if column[0] != first):
            ours = (first, rival[1])
            counts = [wins(t[ours], t[rival]) if ours in t and rival in t else () for t in merits]
            rows.append([condition.title, rival[1], rival[0], *map(_tally, counts)])
    if rows:
        text = (
            f"Tables on which {first} is better than, equal to and worse than a rival with the same imputer."
        )
        header = ["gaps", "imputer", "rival", *(metric.title for metric in scores.metrics)]
        yield Section(f"Wins of {first}", text, header, rows, name="wins", chapter="Summary")


def _tally(counts: tuple[int, ...]) -> str:
    return " / ".join(map(str, counts))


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
                    ranks = _ranks(ranking, table.dropna(), metric, scores.methods, f"Ranks by {what}")
                    yield replace(ranks, name=f"{name}-ranks", chapter=condition.title)
                yield _table(condition, metric, table, what, name, as_change)


def _ranks(ranking: Ranking, table: pd.DataFrame, metric: Metric, methods: list[str], title: str) -> Section:
    merits, first, rows = metric.sign * table, label(table.columns[0]), []
    for at, (contender, rank) in enumerate(ranking.mean_ranks.items()):
        is_best = rank == ranking.mean_ranks.min()
        means = Rounded(rank, ".2f", is_best), Rounded(table[contender].mean(), ".4f")
        tally = _tally(wins(merits.iloc[:, 0], merits[contender]))
        p_values = [p_value(test.iloc[0, at]) for test in (ranking.nemenyi, ranking.holm)]
        against_first = [tally, *p_values] if at else ["", "", ""]
        differs_from = ", ".join(map(str, 1 + np.flatnonzero(ranking.holm.iloc[at] < ALPHA)))
        rows.append([at + 1, label(contender), *means, *against_first, differs_from])
    text = (
        f"Over {ranking.n_tables} tables; Friedman's p is {p_value(ranking.friedman)}. Rank 1 is best, and a "
        f"bar spans contenders of which no two differ at 5%. Wins and p-values compare with {first}."
    )
    header = ["no.", "contender", "mean rank", "mean", f"{first} wins / ties / loses"]
    header += ["p, Nemenyi", "p, Wilcoxon", "differs by Wilcoxon from no."]
    return Section(title, text, header, rows, partial(plots.critical_differences, ranking, methods))


def _table(
    condition: Condition, metric: Metric, table: pd.DataFrame, what: str, name: str, as_change: bool
) -> Section:
    title = f"{what[0].upper()}{what[1:]} on each table"
    is_published = condition.name in PAPER_TABLES and metric in (ACCURACY, NLL, PAPER_NLL)
    if is_published and as_change == condition.has_added_gaps:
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
    for metric in (loss for loss in LOSSES if loss.column in gappy):
        curves = {}
        for (mechanism, share), cells in gappy.groupby(["missingness", "column_share"], sort=False):
            if not (curve := _curve(scores, cells, metric)).empty:
                curves[f"{mechanism}, in {100 * share:g}% of columns"] = curve
        if curves:
            yield _sweep(curves, metric, scores.methods)


def _sweep(curves: dict[str, pd.DataFrame], metric: Metric, methods: list[str]) -> Section:
    whole, title = pd.concat(curves), f"The rate of gaps, and {metric.title}"
    text = "Geometric means over the tables that have every point. A list as gap_rate adds points."
    header = ["gaps", "rate", *map(label, whole.columns)]
    rows = [[gaps, f"{rate:g}", *(Rounded(v, ".4f") for v in row)] for (gaps, rate), row in whole.iterrows()]
    draw = partial(plots.loss_by_rate, curves, methods)
    return Section(title, text, header, rows, draw, f"{metric.column}-by-rate", "Summary")


def _curve(scores: Scores, cells: pd.DataFrame, metric: Metric) -> pd.DataFrame:
    """The geometric mean of the loss over tables, as a frame of gap rate x contender."""
    cells = cells.dropna(subset=metric.column)
    both = pd.concat([scores.before_gaps(cells), cells])
    folds = both.pivot(index=["dataset", "fold"], columns=["gap_rate", *CONTENDER], values=metric.column)
    means = np.exp(np.log(folds.dropna().groupby("dataset").mean() + 1e-12).mean()).dropna()
    contenders = dict.fromkeys(point[1:] for point in means.index)
    order = sorted(contenders, key=lambda contender: scores.methods.index(contender[0]))
    return means.unstack(CONTENDER)[order].sort_index() if len(means) else pd.DataFrame()


def fold_spread(scores: Scores) -> Iterator[Section]:
    """How much the study's metric, or else its loss, differs between folds."""
    metrics = (
        scores.metrics[:1] if scores.headline else [loss for loss in LOSSES if loss.column in scores.cells]
    )
    for metric in metrics:
        rows = []
        for condition in scores.conditions:
            folds = condition.cells.groupby(["dataset", *CONTENDER], sort=False)[metric.column]
            spread = folds.agg(["count", "mean", "std", "min", "max"]).query("count > 1")
            for (table, *contender), n_folds, *figures in spread.itertuples():
                rounded = (Rounded(figure, ".4g") for figure in figures)
                rows.append([condition.title, table, label(tuple(contender)), n_folds, *rounded])
        if rows:
            text = "Folds share training rows, so their spread is no standard error of the mean."
            header = ["gaps", "table", "contender", "folds", "mean", "standard deviation", "least", "most"]
            name, chapter = f"{metric.column}-spread", "Spread over folds"
            yield Section(
                f"Test {metric.title} over the folds", text, header, rows, name=name, chapter=chapter
            )
