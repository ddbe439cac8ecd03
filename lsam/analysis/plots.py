"""The plots of a study. Each fills a blank figure."""

from collections.abc import Mapping, Sequence
from itertools import cycle

import numpy as np
import pandas as pd
import scikit_posthocs
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from lsam.analysis.ranks import ALPHA, Ranking
from lsam.analysis.scores import label
from lsam.analysis.section import shortened

COLOURS = ("#2166ac", "#c4502f", "#1b7837", "#762a83", "#8c6d1f", "#555555")
STYLES = ("o-", "s--", "^:", "D-.", "v--", "x:")
MAX_LABEL = 40


def _colours(methods: Sequence[str]) -> dict[str, str]:
    return dict(zip(methods, cycle(COLOURS)))


def critical_differences(ranking: Ranking, methods: Sequence[str], figure: Figure) -> None:
    """Plot mean ranks, the best on the left. A bar spans contenders of which no two differ."""
    ranks, colours = ranking.mean_ranks, _colours(methods)
    figure.set_size_inches(8, 2 * (0.9 + 0.11 * len(ranks)) + 0.5 * (len(ranks) > 2))
    # Nemenyi's test applies only if Friedman's is significant; otherwise its p-values become 1.
    nemenyi = ranking.nemenyi.to_numpy().clip(min=ranking.friedman >= ALPHA)
    by_ranks = f"Friedman and Nemenyi (critical difference {ranking.critical_difference:.2f})"
    tests = {
        by_ranks if len(ranks) > 2 else "Sign test": nemenyi,
        "Wilcoxon and Holm": _least_between(ranking.holm.to_numpy(), ranks.to_numpy()),
    }
    panes = figure.subplots(2, gridspec_kw={"hspace": 0.12})
    for axes, (title, p_values) in zip(panes, tests.items(), strict=True):
        drawn = scikit_posthocs.critical_difference_diagram(
            ranks.reset_index(drop=True),
            pd.DataFrame(p_values),
            alpha=ALPHA,
            ax=axes,
            label_fmt_left="{label}",
            label_fmt_right="{label}",
            color_palette={at: colours[method] for at, (method, _) in enumerate(ranks.index)},
            elbow_props={"linewidth": 0.8},
            marker_props={"s": 14},
            text_h_margin=0.04 * (np.ptp(ranks) or 1),
        )
        for text in drawn["labels"]:
            at = int(text.get_text())
            name = f"{shortened(label(ranks.index[at]), MAX_LABEL)} ({ranks.iloc[at]:.2f})"
            text.set(text=f"\N{NBSP}{name}\N{NBSP}", size=9)
        axes.set_title(title, size=10)
        axes.xaxis.set_major_locator(MaxNLocator(7))
        axes.spines["top"].set_visible(True)
        axes.grid(False)


def _least_between(p_values: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """For each pair, the least p-value among the contenders that a bar between the two would span."""
    least = np.empty_like(p_values)
    for pair in np.ndindex(least.shape):
        ends = ranks[list(pair)]
        between = (ends.min() <= ranks) & (ranks <= ends.max())
        least[pair] = 1 if pair[0] == pair[1] else p_values[np.ix_(between, between)].min()
    return least


def loss_by_rate(curves: Mapping[str, pd.DataFrame], methods: Sequence[str], figure: Figure) -> None:
    """Plot loss against the rate of gaps, with a pane for each curve: a frame of rate x contender."""
    n_across = min(len(curves), 3)
    n_down, colours = -(-len(curves) // n_across), _colours(methods)
    imputers = dict.fromkeys(imputer for curve in curves.values() for _, imputer in curve)
    styles = dict(zip(imputers, cycle(STYLES)))
    figure.set_size_inches(8, 2.9 * n_down + 0.22 * len(styles))
    panes = list(figure.subplots(n_down, n_across, sharey=True, squeeze=False).flat)
    lines = {}
    for axes, (title, curve) in zip(panes, curves.items(), strict=False):
        for (method, imputer), losses in curve.items():
            (lines[method, imputer],) = axes.plot(
                100 * losses.index, losses, styles[imputer], color=colours[method], linewidth=1, markersize=4
            )
        axes.set_title(shortened(title, MAX_LABEL), size=10)
        axes.set_xlabel("Rate of gaps (%)")
    for axes in panes[len(curves) :]:
        axes.remove()
    panes[0].set_ylabel("Loss, geometric mean")
    names = [shortened(label(contender), MAX_LABEL) for contender in lines]
    n_columns = min(len(methods), 3)
    figure.legend(lines.values(), names, loc="outside lower center", ncols=n_columns, frameon=False)


def best_loss_by_time(curves: Mapping[str, Sequence[tuple[str, pd.Series]]], figure: Figure) -> None:
    """Plot a pane for each method, with a line for each search: its table's name, and its loss by time."""
    tables = list(dict.fromkeys(table for searches in curves.values() for table, _ in searches))
    colours = _colours(tables) if len(tables) <= len(COLOURS) else {}
    figure.set_size_inches(8, 2.7 * len(curves) + 0.4)
    lines = {}
    for axes, (method, searches) in zip(
        figure.subplots(len(curves), squeeze=False).flat, curves.items(), strict=True
    ):
        for table, losses in searches:
            style = {
                "color": colours.get(table, COLOURS[0]),
                "alpha": 0.9 if colours else 0.4,
                "linewidth": 1,
            }
            (lines[table],) = axes.step(losses.index, losses, ".-", where="post", markevery=[-1], **style)
        axes.set_title(shortened(method, MAX_LABEL), size=10)
        axes.set(xlabel="Seconds of trials", ylabel="Best loss over the first trial's", xlim=(0, None))
    if colours:
        names = [shortened(table, MAX_LABEL) for table in lines]
        figure.legend(lines.values(), names, loc="outside lower center", ncols=3, frameon=False)


def importances(by_search: pd.DataFrame, figure: Figure) -> None:
    """Plot each setting's mean as a bar, and each search's value as a dot."""
    figure.set_size_inches(8, 0.8 + 0.24 * by_search.shape[1])
    axes, places = figure.subplots(), np.arange(by_search.shape[1])
    axes.barh(places, by_search.mean(), color=COLOURS[0], alpha=0.45)
    axes.plot(
        by_search.to_numpy().ravel(), np.tile(places, len(by_search)), ".", color=COLOURS[0], markersize=4
    )
    axes.set_yticks(places, [shortened(name, MAX_LABEL) for name in by_search])
    axes.set_xlabel("Importance; a dot is one search")
    axes.invert_yaxis()
