"""Rebuild the tables and figures of docs/paper.md from the results in docs/results/.

Each table stands in the page between two comments that name it. The prose around them is not touched.
"""

import argparse
import json
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator

from lsam.analysis.page import render_figure
from lsam.analysis.planned import IMPUTED, comparisons, estimate_effect
from lsam.analysis.plots import COLOURS
from lsam.analysis.ranks import ALPHA
from lsam.analysis.scores import ACCURACY, NLL, Scores, label
from lsam.methods.registry import is_lsam
from lsam.storage import Store
from lsam.study.records import Records
from lsam.study.results import LABELS, Results

DOCS = Path(__file__).parents[1] / "docs"
RESULTS = DOCS / "results"
FAMILIES = ["mfeat-*", "*ipums*"]
# The default's settings were chosen on cases made from these tables.
DEVELOPED_ON = ["MiceProtein", "colleges_usnews", "communities-and-crime-binary", "kr-vs-kp", "mfeat-zernike"]
DEVELOPED_ON += ["first-order-theorem-proving", "ozone-level-8hr", "pc4", "qsar-biodeg", "satimage"]
DEVELOPED_ON += ["spambase", "splice"]
COMPLETE, INCOMPLETE = "Complete tables", "Tables with gaps of their own"
# By the condition, whether the rival is LSAM behind an imputer, and whether the score is accuracy.
CLAIMS = {
    (COMPLETE, False, True): "No gaps: more accurate than LightGBM",
    (COMPLETE, False, False): "No gaps: lower NLL than LightGBM",
    **{(gaps, False, False): f"{gaps}: lower NLL than LightGBM" for gaps in ("MCAR", "MAR", "MNAR")},
    (INCOMPLETE, False, False): "Real gaps: lower NLL than LightGBM",
    (INCOMPLETE, False, True): "Real gaps: more accurate than LightGBM",
    **{(gaps, True, False): f"{gaps}: lower NLL than if imputed" for gaps in ("MCAR", "MAR", "MNAR")},
    (INCOMPLETE, True, False): "Real gaps: lower NLL than if imputed",
}


def store(name: str, folder: str) -> None:
    """Add a run's cells to NAME.csv, in place of any that it repeats, and its settings to NAME.json."""
    run, scores, about = (
        Results.read(Records(Store(folder))),
        RESULTS / f"{name}.csv",
        RESULTS / f"{name}.json",
    )
    earlier = [pd.read_csv(scores)] if scores.exists() else []
    cells = pd.concat([pd.DataFrame(run.columns), *earlier]).drop_duplicates(list(LABELS))
    # A report is about the file's first method, which this makes LSAM.
    cells = cells.sort_values(list(LABELS)).sort_values("method", ascending=False, kind="stable")
    cells.dropna(axis=1, how="all").to_csv(scores, index=False, float_format="%.6g")
    runs = json.loads(about.read_text()) if about.exists() else []
    this = {key: run.outline[key] for key in ("study", "methods", "versions")}
    for key in ("missingness", "imputers"):  # The cells name these, so the slices of a study are one run.
        del this["study"][key]
    if this not in runs:
        about.write_text(json.dumps([*runs, this], indent=1) + "\n")


def read(name: str) -> Scores:
    scores = Scores.read(str(RESULTS / f"{name}.csv"))
    return replace(scores, methods=sorted(scores.methods, key=is_lsam, reverse=True))


def effects(scores: Scores, families: Sequence[str] = ()) -> pd.DataFrame:
    """The planned comparisons, by claim."""
    table = comparisons(scores, families)
    table.index = [
        CLAIMS[gaps, rival == IMPUTED, score == ACCURACY.title] for gaps, rival, score in table.index
    ]
    return table.reindex(list(CLAIMS.values()))


def describe(effect: Any, spec: str = ".2f") -> str:
    """An effect, its interval, the wins and the unadjusted p."""
    interval = f" ({effect.low:{spec}} to {effect.high:{spec}})" * pd.notna(effect.low)
    tally = f"{effect.n_wins:.0f} of {effect.n_tables:.0f}"
    return f"{effect.estimate:{spec}}{interval}<br>{tally}; p {effect.p:.2g}"


def judge(effect: pd.Series) -> str:
    """A claim's cell in the page: the verdict, and the figures behind it."""
    if pd.isna(effect.p):
        return "Not run"
    spec, is_for = (
        ("+z.3f", effect.estimate > 0) if "accurate" in effect.name else (".2f", effect.estimate < 1)
    )
    if effect.holm < ALPHA:
        verdict = "**Holds**" if is_for else "**Reversed**"
    elif effect.p < ALPHA:
        verdict = "Leans for" if is_for else "Leans against"
    else:
        verdict = "Not shown"
    return f"{verdict}<br>{describe(effect, spec)}, {effect.holm:.2g}"


def markdown(table: pd.DataFrame, corner: str) -> str:
    rows = [[corner, *table], ["---"] * (table.shape[1] + 1), *table.itertuples()]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def claims(columns: dict[str, pd.DataFrame]) -> str:
    cells = {title: table.apply(judge, axis=1) for title, table in columns.items()}
    return markdown(pd.DataFrame(cells), "LSAM, without imputation")


def marked(table: pd.DataFrame) -> pd.DataFrame:
    return table.rename(index=lambda name: name + " †" * (name in DEVELOPED_ON))


def by_table(paper: Scores, modern: Scores) -> str:
    """Accuracy and NLL with no added gaps and no imputer."""
    means = pd.concat([paper.untouched, modern.untouched]).groupby(["dataset", "method"], sort=False)
    cells = means[["nll", "accuracy"]].mean().apply(lambda row: "{:.3f} ({:.3f})".format(*row), axis=1)
    table = cells.unstack().reindex(
        index=modern.cells["dataset"].unique(), columns=paper.methods + modern.methods
    )
    return markdown(marked(table.fillna("")), "NLL (accuracy)")


def balancing() -> str:
    """The accuracy of the paper's network under each way of balancing classes."""
    columns = {}
    for title, name in {
        "Rows weighted": "paper",
        "Oversampled before the split": "paper-oversampled",
    }.items():
        folds = (
            read(name).untouched.query("method == 'lsam-paper'").groupby("dataset", sort=False)["accuracy"]
        )
        columns[title] = folds.agg(
            lambda found: f"{found.mean():.3f}" + f", {len(found)} folds" * (len(found) > 1)
        )
    return markdown(pd.DataFrame(columns).dropna(), "Accuracy")


def unseen_gaps(scores: Scores) -> str:
    """LSAM without an imputer against each other contender, in a study whose training rows had no gaps."""
    columns = {}
    for condition in scores.conditions:
        logs = np.log(scores.table(condition.cells, NLL))
        ours = logs.pop((scores.methods[0], "none"))
        columns[condition.title] = {
            label(rival): describe(estimate_effect((ours - theirs).dropna().to_numpy(), NLL))
            for rival, theirs in logs.items()
        }
    return markdown(pd.DataFrame(columns), "LSAM's NLL over that of")


def plot(columns: dict[str, pd.DataFrame], figure: Figure) -> None:
    """Each ratio of losses, with its interval."""
    figure.set_size_inches(8, 4.8)
    axes, names = figure.subplots(), [name for name in CLAIMS.values() if "NLL" in name]
    for at, (title, table) in enumerate(columns.items()):
        rows, places = table.loc[names], pd.RangeIndex(len(names)) + 0.22 * (at - 1)
        colour = (COLOURS[-1], COLOURS[1], COLOURS[0])[at]
        axes.hlines(places, rows["low"], rows["high"], color=colour, linewidth=1.2)
        axes.plot(rows["estimate"], places, "osD"[at], color=colour, label=title, markersize=5)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log")
    ticks = [
        tick
        for tick in (0.1, 0.25, 0.5, 0.7, 1, 1.4, 2, 4)
        if axes.get_xlim()[0] <= tick <= axes.get_xlim()[1]
    ]
    axes.set_xticks(ticks, map(str, ticks))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_yticks(
        range(len(names)), [name.replace("lower NLL than", "against").replace("if ", "") for name in names]
    )
    axes.set_xlabel("LSAM's NLL over its rival's, with a 95% interval; below 1 favours LSAM")
    axes.invert_yaxis()
    figure.legend(loc="outside upper center", ncols=3, frameon=False)


def rebuild(page: str) -> tuple[str, bytes]:
    """The page with its tables filled in, and its figure."""
    paper, modern = read("paper"), read("modern")
    unseen = replace(modern, cells=modern.cells[~modern.cells["dataset"].isin(DEVELOPED_ON)])
    main = {
        "Published": pd.read_csv(RESULTS / "published-effects.csv", index_col=0),
        "The paper's network": effects(paper),
        "Our default": effects(modern),
    }
    checks = {
        "The paper's network, families once": effects(paper, FAMILIES),
        "Our default, families once": effects(modern, FAMILIES),
        "Our default, without the † tables": effects(unseen),
    }
    tables = {"claims": claims(main), "checks": claims(checks), "tables": by_table(paper, modern)}
    tables |= {"balancing": balancing(), "unseen gaps": unseen_gaps(read("modern-test-gaps"))}
    filled = re.sub(
        r"<!-- (.+?) -->\n.*?<!-- end -->",
        lambda block: f"<!-- {block[1]} -->\n\n{tables[block[1]]}\n\n<!-- end -->",
        page,
        flags=re.DOTALL,
    )
    return filled, render_figure(partial(plot, main), "claims")["svg"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", nargs=2, metavar=("NAME", "DIR"), help="add a run to NAME.csv, and stop")
    parser.add_argument("--published", help="the authors' results, to compute their effects again")
    args = parser.parse_args()
    if args.store:
        return store(*args.store)
    if args.published:
        effects(Scores.read(args.published)).to_csv(RESULTS / "published-effects.csv", float_format="%.4g")
    page, figure = rebuild((DOCS / "paper.md").read_text())
    (DOCS / "paper.md").write_text(page)
    (DOCS / "figures" / "claims.svg").write_bytes(figure)


if __name__ == "__main__":
    main()
