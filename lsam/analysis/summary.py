"""The table that `lsam grid` ends with."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from lsam.analysis.scores import ACCURACY, NLL, R2, RMSE, Metric, Scores
from lsam.analysis.section import Section


def mean_scores(scores: Scores) -> Iterator[Section]:
    """Mean test scores with a column per method, ending with each method's loss relative to the last's."""
    for loss, other, spec in ((NLL, ACCURACY, ".4f"), (RMSE, R2, ".5g")):
        if loss.column not in scores.cells:
            continue
        losses, rows = _by_method(scores, loss), []
        others = _by_method(scores, other).reindex(losses.index)
        for (gaps, table, imputer), *means in zip(losses.index, losses.values, others.values, strict=True):
            texts = ["" if np.isnan(a) else f"{a:{spec}} ({b:.3f})" for a, b in zip(*means, strict=True)]
            rows.append([table, gaps, imputer, *texts])
        if len(logs := np.log(losses.dropna() + 1e-12)) and len(scores.methods) > 1:
            ratios = np.exp(logs.mean() - logs.mean().iloc[-1])
            rows.append([f"over {scores.methods[-1]}", "", "", *(f"{ratio:.3f}" for ratio in ratios)])
        title = f"Test {loss.title} ({other.title}), mean of the folds that all methods finished"
        yield Section(title, "", ["dataset", "missingness", "imputer", *scores.methods], rows)


def _by_method(scores: Scores, metric: Metric) -> pd.DataFrame:
    """Mean scores as a frame of (condition, table, imputer) x method."""
    parts = {part.name: scores.table(part.cells, metric).stack("imputer") for part in scores.conditions}
    return pd.concat(parts).reindex(columns=scores.methods).dropna(how="all")
