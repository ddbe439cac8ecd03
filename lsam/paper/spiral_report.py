"""The paper's tables 1 to 4, from the spiral's repeats. The repeat is the unit of every test."""

import warnings
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pandas as pd
from scipy import stats

from lsam.analysis import plots
from lsam.analysis.section import Rounded, Section, p_value
from lsam.paper.spiral import BASE_SUBSETS
from lsam.study.records import Record

PLOTTED = ("", "3", "1", "12", "123", "4", "124")
FEATURES = ("x1", "x2", "x3 (noise)", "x4 (signal)")
Repeats = Sequence[Record]


def sections(experiments: Sequence[Repeats]) -> Iterator[Section]:
    models = {own[0]["model"]: own for own in experiments if own[0]["model"] in ("LSAM", "Ensemble")}
    rates = {f"{own[0]['gap_rate']:.0%}": own for own in experiments if own[0]["model"] not in models}
    yield _from_the_empty_set(models)
    yield _noise_or_signal(models)
    title = "Table 3: distance moved by adding x4, as more of it is missing"
    text = "As in the paper, rows that lack x4 count, with a distance of 0."
    yield _by_rate(title, text, "table-3", rates, "distances")
    title = "Table 3 over the rows where x4 is observed"
    text = "Whatever falls here is the model's doing, and not the share of zeros."
    yield _by_rate(title, text, "table-3-observed", rates, "observed_distances")
    yield _dropout(rates)

    planes = {m: {_set(s): np.array(own[0]["plane"][s]) for s in PLOTTED} for m, own in models.items()}
    draw = partial(plots.latent_space, planes, np.array(experiments[0][0]["labels"]))
    text = "The first repeat's training rows, on the two main axes of each model's latent space."
    yield Section(
        "The latent space", f"{text} x3 is noise, and x4 is signal.", draw=draw, name="latent-space"
    )
    rows = [
        [
            own[0]["model"],
            f"{own[0]['gap_rate']:.0%}",
            *(Rounded(_frame(own, "scores")[name].mean(), ".4f") for name in ("accuracy", "nll")),
            own[0]["steps"],
        ]
        for own in experiments
    ]
    header = ["model", "x4 missing", "test accuracy", "test NLL", "steps"]
    yield Section("The fits", "", header, rows, name="fits")


def _from_the_empty_set(models: dict[str, Repeats]) -> Section:
    rows = []
    for subset in ("1", "2", "12", "3", "4"):
        row: list[object] = [_set(subset)]
        for distances in (_frame(own, "distances") for own in models.values()):
            own = distances[f"-{subset}"]
            row += [Rounded(own.mean(), ".2f"), _t_test(own), _t_test(own - distances["-3"])]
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
        for distances in (_frame(own, "distances") for own in models.values()):
            noise, signal = (distances[f"{base}-{base}{added}"] for added in "34")
            row += [Rounded(noise.mean(), ".2f"), Rounded(signal.mean(), ".2f"), _t_test(signal - noise)]
        rows.append(row)
    header = ["subset", *(f"{m} {part}" for m in models for part in ("+ noise", "+ signal", "p"))]
    return Section("Table 2: distance moved by adding noise or signal", "", header, rows, name="table-2")


def _by_rate(title: str, text: str, name: str, rates: dict[str, Repeats], field: str) -> Section:
    frames = [_frame(own, field) for own in rates.values()]
    rows = [_trend(_set(base), [own[f"{base}-{base}4"] for own in frames]) for base in BASE_SUBSETS]
    return Section(title, text, ["subset", *rates, "p, first and last"], rows, name=name)


def _dropout(rates: dict[str, Repeats]) -> Section:
    frames = [_frame(own, "drop_probabilities") for own in rates.values()]
    rows = [_trend(feature, [own[at] for own in frames]) for at, feature in enumerate(FEATURES)]
    title = "Table 4: learned drop probabilities, as more of x4 is missing"
    return Section(title, "", ["feature", *rates, "p, first and last"], rows, name="table-4")


def _trend(name: str, by_rate: list[pd.Series]) -> list[object]:
    return [name, *(Rounded(own.mean(), ".2f") for own in by_rate), _t_test(by_rate[-1] - by_rate[0])]


def _frame(repeats: Repeats, field: str) -> pd.DataFrame:
    return pd.DataFrame([repeat[field] for repeat in repeats])


def _t_test(differences: pd.Series) -> Rounded:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # One repeat, or no difference, has no p-value.
        return p_value(stats.ttest_1samp(differences.dropna(), 0).pvalue)


def _set(subset: str) -> str:
    return "{" + ",".join(f"x{number}" for number in subset) + "}"
