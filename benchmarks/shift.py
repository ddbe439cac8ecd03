"""One model under patterns of gaps that training never had: log-loss over that of a refit for each pattern.

The refit is five LightGBM models, trained again on rows with the same change. At 1, a single model does
as well as a specialist for every pattern.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
from cases import Case, mean_ratio
from matplotlib.figure import Figure
from peers import TITLES, lightgbm_models
from runs import get_model, make_parser, run

from lsam.analysis.page import render_figure

MODELS = ["lsam", "lightgbm-bag-gaps", "catboost-gaps", "lightgbm-bag", "catboost"]
UNCHANGED = "unchanged"


def changes(case: Case) -> Iterator[tuple[str, Callable[[pd.DataFrame], pd.DataFrame]]]:
    """Each change's name, and a function that empties its cells. Columns are drawn twice."""
    rng, n_columns = np.random.default_rng(list(case.name.encode())), case.X.shape[1]

    def keeping(kept: np.ndarray) -> Callable[[pd.DataFrame], pd.DataFrame]:
        return lambda X: X.where(np.broadcast_to(kept, X.shape))

    best = lightgbm_models(case, n_folds=1)[0].booster_.feature_importance("gain").argmax()
    yield UNCHANGED, lambda X: X
    yield "best column gone", keeping(np.arange(n_columns) != best)
    yield "40% of cells gone", lambda X: X.mask(np.random.default_rng(len(X)).random(X.shape) < 0.4)
    for name, n_kept in 2 * [("half the columns gone", n_columns // 2), ("three columns left", 3)]:
        yield name, keeping(rng.permutation(n_columns) < n_kept)


def measure(name: str, case: Case, device: str) -> Iterator[dict]:
    rates = case.y.value_counts(normalize=True).sort_index().to_numpy()
    base = case.log_loss(np.tile(rates, (len(case.y_test), 1)))
    predict = None if name == "refit" else get_model(name, device)(case)
    for draw, (change, emptied) in enumerate(changes(case)):
        model = predict or get_model("lightgbm-bag", device)(replace(case, X=emptied(case.X)))
        yield {
            "change": change,
            "draw": draw,
            "base": base,
            "nll": case.log_loss(model(emptied(case.X_test))),
        }


def report(rows: pd.DataFrame, models: list[str]) -> pd.DataFrame:
    loss = rows.pivot(index=["case", "change", "draw", "base"], columns="model", values="nll").dropna()
    ratios = loss[models].div(loss["refit"], axis=0)
    table = ratios.groupby("change").apply(mean_ratio).loc[rows["change"].unique()]
    table.loc["mean of the changes"] = mean_ratio(table.drop(UNCHANGED))
    beaten = loss[models].gt(1.02 * loss.index.get_level_values("base"), axis=0)
    table.loc[f"over 2% worse than the base rate, of {len(loss)}"] = beaten.sum()
    return table.round(3)


def plot(table: pd.DataFrame, figure: Figure) -> None:
    figure.set_size_inches(7, 3.8)
    axes = figure.subplots()
    for (model, ratios), marker in zip(table.iloc[:-2].items(), "osDv^<>", strict=False):
        colour = "#2166ac" if model.startswith("lsam") else "#555555" if "gaps" in model else "#b0b0b0"
        axes.plot(ratios, ratios.index, marker, color=colour, label=TITLES.get(model, model))
    axes.axvline(1, color="#555555", linewidth=0.8, zorder=0)
    axes.set(xlabel="Test log-loss over that of a refit for the pattern")
    axes.invert_yaxis()
    figure.legend(frameon=False, loc="outside lower center", ncols=2)


def main() -> None:
    args = make_parser(__doc__, "runs/shift.jsonl").parse_args()
    models = args.models or MODELS
    table = report(run(measure, ["refit", *models], args, is_timed=False), models)
    print(table.to_string())
    if args.plot:
        args.plot.write_bytes(render_figure(partial(plot, table), "shift")["svg"])


if __name__ == "__main__":
    main()
