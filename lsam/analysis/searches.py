"""The sections of a report on its searches: progress, which settings matter, and the winners."""

import warnings
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import numpy as np
import optuna
import pandas as pd

from lsam.analysis import plots
from lsam.analysis.section import Rounded, Section
from lsam.config import Space
from lsam.study.outline import title
from lsam.study.proposals import distributions, rank
from lsam.study.records import Record
from lsam.study.results import Results, Searches

CHAPTER = "Searches"
MIN_TRIALS = 8  # Fewer proposed trials say nothing of what matters.


def sections(results: Results, searches: Searches) -> Iterator[Section]:
    by_method = defaultdict(list)
    for search, trials in searches:
        by_method[search["labels"]["method"]].append((search, trials))
    yield from _progress(searches)
    for method, found in by_method.items():
        space = results.outline.get("methods", {}).get(method, {}).get("space", {})
        yield from _importances(method, space, found)
        yield from _winners(method, space, searches, results.winners)


def _progress(searches: Searches) -> Iterator[Section]:
    rows, curves = [], defaultdict(list)
    for number, (search, trials) in enumerate(searches):
        seconds = np.cumsum([trial.get("seconds", 0) for trial in trials])
        losses = [trial["loss"] if trial["state"] == "finished" else np.nan for trial in trials]
        best = pd.Series(np.fmin.accumulate(losses), seconds, float).dropna()
        if len(best):
            curves[search["labels"]["method"]].append(
                (search["labels"]["dataset"], best / max(best.iloc[0], 1e-12))
            )
            figures = Rounded(best.iloc[0], ".4f"), Rounded(best.iloc[-1], ".4f")
            times = (Rounded(time, ",.1f") for time in (best.idxmin(), seconds[-1]))
            rows.append([number, title(search["labels"]), len(trials), *figures, *times])
    if rows:
        text = (
            "The best validation loss among a search's finished trials, against the time that its trials "
            "have taken between them. The first trial is a default setting. These losses chose the winner, "
            "so they flatter it."
        )
        header = [
            "no.",
            "search",
            "trials",
            "first loss",
            "best loss",
            "seconds to the best",
            "seconds in all",
        ]
        draw = partial(plots.best_loss_by_time, curves)
        yield Section("Best loss against time", text, header, rows, draw, "search-progress", CHAPTER)


def _importances(method: str, space: Space, searches: Searches) -> Iterator[Section]:
    found = pd.DataFrame(filter(None, (_importance(space, trials) for _, trials in searches)))
    if not found.empty:
        means = found.mean().sort_values(ascending=False)
        rows = [
            [name, *map(Rounded, (mean, found[name].min(), found[name].max()))]
            for name, mean in means.items()
        ]
        text = (
            f"Optuna's importances (PED-ANOVA), which sum to 1, over {len(found):,} searches. They measure "
            "how much a setting's values among the best trials differ from those among all. A stopped trial "
            "ranks below every trial that went further."
        )
        header, draw = ["setting", "mean", "least", "most"], partial(plots.importances, found[means.index])
        yield Section(
            f"Which settings of {method} matter", text, header, rows, draw, f"importance-{method}", CHAPTER
        )


def _importance(space: Space, trials: list[Record]) -> dict[str, float]:
    ended = [trial for trial in trials if trial["proposal"] and trial["state"] in ("finished", "stopped")]
    # Optuna needs hashable choices, so it gets their positions.
    numbered = {name: list(range(len(o))) if isinstance(o, list) else o for name, o in space.items()}
    ranges = {name: found for name, found in distributions(numbered).items() if not found.single()}
    if len(ended) < MIN_TRIALS or not ranges:
        return {}
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study()
    for place, trial in enumerate(sorted(ended, key=rank)):
        try:
            params = {name: trial["proposal"][name] for name in ranges}
            params |= {
                name: o.index(params[name])
                for name, o in space.items()
                if isinstance(o, list) and name in ranges
            }
            study.add_trial(optuna.trial.create_trial(value=place, params=params, distributions=ranges))
        except (KeyError, ValueError):  # An earlier run, of other tables, searched another space.
            return {}
    with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
        return optuna.importance.get_param_importances(
            study, evaluator=optuna.importance.PedAnovaImportanceEvaluator()
        )


def _winners(method: str, space: Space, searches: Searches, winners: dict[str, Record]) -> Iterator[Section]:
    rows = []
    for number, (search, trials) in enumerate(searches):
        chosen = (
            winners.get(search["winner"], {}).get("trials", ())
            if search["labels"]["method"] == method
            else ()
        )
        for trial in (trial for trial in trials if trial["number"] in chosen and "loss" in trial):
            values = (trial["setting"].get(name, "") for name in space)
            shown = (Rounded(value, ".3g") if isinstance(value, float) else value for value in values)
            which = f"{trial['number']}" + " (default)" * (trial["proposal"] is None)
            rows.append([number, title(search["labels"]), which, Rounded(trial["loss"], ".4f"), *shown])
    if rows:
        text = "A winner is a blend of the trials listed for its search."
        header = ["no.", "search", "trial", "validation loss", *space]
        yield Section(f"Winners of {method}", text, header, rows, name=f"winners-{method}", chapter=CHAPTER)
