"""The paper's tables 1 to 4, from the spiral's repeats. The repeat is the unit of every test."""

import warnings
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

from lsam.analysis.plots import COLOURS
from lsam.analysis.section import Rounded, Section, p_value
from lsam.paper.spiral import BASE_SUBSETS
from lsam.study.records import Record

PLOTTED = ("", "3", "1", "12", "123", "4", "124")
FEATURES = ("x1", "x2", "x3 (noise)", "x4 (signal)")
Repeats = Sequence[Record]


def sections(experiments: Sequence[Repeats]) -> Iterator[Section]:
    by_model = {repeats[0]["model"]: repeats for repeats in experiments}
    models = {model: repeats for model, repeats in by_model.items() if model in ("LSAM", "Ensemble")}
    with_gaps = [repeats for repeats in experiments if repeats[0]["model"] not in models]
    rates = {f"{repeats[0]['gap_rate']:.0%}": repeats for repeats in with_gaps}
    yield _from_the_empty_set(models)
    yield _noise_or_signal(models)
    title = "Table 3: distance moved by adding x4, as more of it is missing"
    text = "As in the paper, rows that lack x4 count, with a distance of 0."
    yield _by_rate(title, text, "table-3", rates, "distances")
    title = "Table 3 over the rows where x4 is observed"
    text = "Whatever falls here is the model's doing, and not the share of zeros."
    yield _by_rate(title, text, "table-3-observed", rates, "observed_distances")
    yield _dropout(rates)
    text = "The first repeat's training rows, on the two main axes of each model's latent space. "
    text += "x3 is noise, and x4 is signal."
    draw = partial(_latent_space, models, np.array(experiments[0][0]["labels"]))
    yield Section("The latent space", text, draw=draw, name="latent-space")
    yield _fits(experiments)


def _latent_space(models: dict[str, Repeats], labels: np.ndarray, figure: Figure) -> None:
    """Plot the first repeat's latent space: a row of panes for each model, and a column for each subset."""
    figure.set_size_inches(8.5, 1.6 * len(models) + 0.5)
    grid = figure.subplots(len(models), len(PLOTTED), sharex="row", sharey="row", squeeze=False)
    for panes, (model, repeats) in zip(grid, models.items(), strict=True):
        for axes, subset in zip(panes, PLOTTED, strict=True):
            for code, marker in enumerate("o^"):
                x, y = np.array(repeats[0]["plane"][subset])[labels == code].T
                axes.plot(x, y, marker, color=COLOURS[code], markersize=3, alpha=0.6, label=f"class {code}")
            axes.set(xticks=[], yticks=[])
            axes.set_title(_set(subset), size=9)
        panes[0].set_ylabel(model)
    figure.legend(handles=panes[0].lines, loc="outside lower center", ncols=2, frameon=False, markerscale=2)


def _fits(experiments: Sequence[Repeats]) -> Section:
    rows = []
    for repeats in experiments:
        first, scores = repeats[0], _frame(repeats, "scores")
        means = [Rounded(scores[name].mean(), ".4f") for name in ("accuracy", "nll")]
        rows.append([first["model"], f"{first['gap_rate']:.0%}", *means, first["steps"]])
    header = ["model", "x4 missing", "test accuracy", "test NLL", "steps"]
    return Section("The fits", "", header, rows, name="fits")


def _from_the_empty_set(models: dict[str, Repeats]) -> Section:
    rows = []
    for subset in ("1", "2", "12", "3", "4"):
        row: list[object] = [_set(subset)]
        for distances in (_frame(repeats, "distances") for repeats in models.values()):
            distance = distances[f"-{subset}"]
            row += [Rounded(distance.mean(), ".2f"), _t_test(distance), _t_test(distance - distances["-3"])]
        rows.append(row)
    header = ["subset", *(f"{m}{part}" for m in models for part in ("", " p, from 0", " p, from noise"))]
    text = (
        "The first t-test asks whether a distance is 0, and the second whether it is that of x3, the noise."
    )
    return Section("Table 1: distance from the empty set", text, header, rows, name="table-1")


def _noise_or_signal(models: dict[str, Repeats]) -> Section:
    rows = []
    for base in BASE_SUBSETS:
        row: list[object] = [_set(base)]
        for distances in (_frame(repeats, "distances") for repeats in models.values()):
            noise, signal = (distances[f"{base}-{base}{added}"] for added in "34")
            row += [Rounded(noise.mean(), ".2f"), Rounded(signal.mean(), ".2f"), _t_test(signal - noise)]
        rows.append(row)
    header = ["subset", *(f"{m} {part}" for m in models for part in ("+ noise", "+ signal", "p"))]
    return Section("Table 2: distance moved by adding noise or signal", "", header, rows, name="table-2")


def _by_rate(title: str, text: str, name: str, rates: dict[str, Repeats], field: str) -> Section:
    frames = [_frame(repeats, field) for repeats in rates.values()]
    rows = [_trend(_set(base), [frame[f"{base}-{base}4"] for frame in frames]) for base in BASE_SUBSETS]
    return Section(title, text, ["subset", *rates, "p, first and last"], rows, name=name)


def _dropout(rates: dict[str, Repeats]) -> Section:
    frames = [_frame(repeats, "drop_probabilities") for repeats in rates.values()]
    rows = [_trend(feature, [frame[at] for frame in frames]) for at, feature in enumerate(FEATURES)]
    title = "Table 4: learned drop probabilities, as more of x4 is missing"
    return Section(title, "", ["feature", *rates, "p, first and last"], rows, name="table-4")


def _trend(name: str, by_rate: list[pd.Series]) -> list[object]:
    return [name, *(Rounded(values.mean(), ".2f") for values in by_rate), _t_test(by_rate[-1] - by_rate[0])]


def _frame(repeats: Repeats, field: str) -> pd.DataFrame:
    return pd.DataFrame([repeat[field] for repeat in repeats])


def _t_test(differences: pd.Series) -> Rounded:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # One repeat, or no difference, has no p-value.
        return p_value(stats.ttest_1samp(differences.dropna(), 0).pvalue)


def _set(subset: str) -> str:
    return "{" + ",".join(f"x{number}" for number in subset) + "}"
