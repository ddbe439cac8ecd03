"""Meta-learning (paper, appendix D): which traits of a table go with a win."""

import warnings
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.ensemble import RandomForestClassifier

from lsam.analysis.ranks import TIE_DECIMALS
from lsam.analysis.scores import Condition, Metric, Scores, label
from lsam.analysis.section import Rounded, Section, p_value
from lsam.study.records import Record

CHAPTER = "Meta-learning"
MIN_TABLES = 4
FAVOURING_TRAITS = ("features", "rows", "share numeric")  # The paper says that these favour LSAM.


def sections(scores: Scores, tables: Record) -> Iterator[Section]:
    traits = pd.DataFrame.from_dict(tables, orient="index")
    traits["numeric features"] = traits["features"] - traits["categorical features"]
    traits["share numeric"] = traits["numeric features"] / traits["features"]
    traits["features per row"] = traits["features"] / traits["rows"]
    added = [condition for condition in scores.conditions if condition.has_added_gaps]
    incomplete = [condition for condition in scores.conditions if condition.name == "incomplete"]
    for name, title, conditions in (
        ("added", "added gaps (paper's table 15)", added),
        ("incomplete", "tables with gaps of their own (paper's table 16)", incomplete),
    ):
        leads = {metric: _leads(scores, conditions, metric) for metric in scores.metrics if conditions}
        columns = {
            f"{versus}: {metric.title}": lead.dropna()
            for metric, by_rival in leads.items()
            for versus, lead in by_rival.items()
            if lead.dropna().index.get_level_values("dataset").nunique() >= MIN_TABLES
        }
        if columns:
            varying = traits.drop(columns="share missing") if name == "added" else traits
            yield _importances(f"What predicts a win: {title}", f"meta-{name}", columns, varying, scores)
            yield _directions(f"Which way it points: {title}", f"meta-{name}-direction", columns, varying)


def _leads(scores: Scores, conditions: Sequence[Condition], metric: Metric) -> pd.DataFrame:
    """By how much the first method leads each other one, and each of its own imputers."""
    first, parts = scores.methods[0], {}
    for condition in conditions:
        merits = metric.sign * scores.table(condition.cells, metric)
        methods = merits.columns.unique("method")
        if first not in methods:
            continue
        ours = merits[first]
        leads = {f"over {other}": (ours - merits[other]).mean(axis=1) for other in methods.drop(first)}
        if "none" in ours:
            leads |= {f"over {label((first, i))}": ours["none"] - ours[i] for i in ours.columns.drop("none")}
        parts[condition.title] = pd.DataFrame(leads, index=merits.index)
    return pd.concat(parts, names=["gaps", "dataset"]).round(TIE_DECIMALS) if parts else pd.DataFrame()


def _importances(
    title: str, name: str, leads: dict[str, pd.Series], traits: pd.DataFrame, scores: Scores
) -> Section:
    found = {}
    for versus, lead in leads.items():
        inputs = traits.loc[lead.index.get_level_values("dataset")].reset_index(drop=True)
        if (gaps := lead.index.get_level_values("gaps")).nunique() > 1:
            inputs = inputs.join(pd.get_dummies(gaps))
        won = lead.to_numpy() > 0
        forest = RandomForestClassifier(random_state=0).fit(inputs.to_numpy(float), won)
        importances = forest.feature_importances_ if 0 < won.mean() < 1 else np.nan
        found[versus] = pd.Series(importances, inputs.columns)
    table = pd.concat(found, axis=1)
    rows: list[list[object]] = [[trait, *(Rounded(v, ".2f") for v in row)] for trait, row in table.iterrows()]
    rows.append(["wins", *(f"{(lead > 0).sum()} of {len(lead)}" for lead in leads.values())])
    text = (
        f"Impurity importances of a default random forest that predicts a win of {scores.methods[0]} from a "
        "table's traits; against another method, the lead is the mean over imputers. They are blank where "
        "it always or never wins. They have no sign, and a forest finds some even in noise."
    )
    return Section(title, text, ["trait", *leads], rows, name=name, chapter=CHAPTER)


def _directions(title: str, name: str, leads: dict[str, pd.Series], traits: pd.DataFrame) -> Section:
    rows = []
    for versus, lead in leads.items():
        by_table = lead.groupby("dataset").mean()
        cells: list[object] = [versus]
        for trait in FAVOURING_TRAITS:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", stats.ConstantInputWarning)
                test = stats.spearmanr(traits[trait][by_table.index], by_table)
            cells += [Rounded(test.statistic, "+.2f"), p_value(test.pvalue)]
        rows.append(cells)
    header = ["lead", *(part for trait in FAVOURING_TRAITS for part in (trait, f"p, {trait}"))]
    text = "Spearman's correlation, across tables, of the lead with the traits that the paper says "
    text += "favour LSAM. No p-value is adjusted."
    return Section(title, text, header, rows, name=name, chapter=CHAPTER)
