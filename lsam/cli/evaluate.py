"""`lsam evaluate`: scores with intervals, calibration, and the effect of gaps."""

import argparse
import json
import math
from dataclasses import asdict
from functools import partial
from typing import Any

from lsam.analysis import model_plots as plots
from lsam.analysis.page import is_page, write_page
from lsam.analysis.section import Section
from lsam.cli.display import SCORE_NAMES, interval, number, percent, print_sections, progress_bar
from lsam.cli.new_data import NewData, check_output
from lsam.estimator.evaluation import Evaluation, evaluate_table


def evaluate(args: argparse.Namespace) -> None:
    out = args.out and check_output(args.out, [args.data, args.model], is_page)
    data = NewData.open(args)
    with progress_bar("Evaluating"), data.labelled(args) as table:
        result = evaluate_table(data.predictor, table, args.positive)
    event = None if result.positive is None else data.event(result.positive)
    is_rate = data.predictor.ensemble.task.has_classes
    sections = [_scores(result, event, is_rate), _calibration(result, event, is_rate), *_gaps(result)]
    if out:
        write_page(out, f"Evaluation of {args.model} on {args.data}", sections, args.notes)
    if args.json:
        print(json.dumps(_plain(asdict(result)), indent=1))
    else:
        print_sections(sections)


def _scores(result: Evaluation, event: str | None, is_rate: bool) -> Section:
    grouped = result.n_groups < result.n_rows
    text = f"{result.n_rows:,} rows" + f" in {result.n_groups:,} groups" * grouped
    text += f"; intervals come from resampling {'whole groups' if grouped else 'rows'}."
    if is_rate:
        ranked = f"for {event}" if event else "averages over the classes"
        text += f" AUROC and AUPRC are {ranked}."
    text += f" The baseline gives every row training's {'class rates' if is_rate else 'mean'}."
    rows = [
        (SCORE_NAMES[name], number(value), interval(low, high), number(result.baseline[name]))
        for name, (value, low, high) in result.scores.items()
    ]
    return Section("Scores", text, ["score", "value", "95% interval", "baseline"], rows)


def _calibration(result: Evaluation, event: str | None, is_rate: bool) -> Section:
    show, overall = percent if is_rate else number, result.overall
    what = f"The probability of {event or 'the likeliest class'}" if is_rate else "The prediction"
    text = (
        f"{what} averages {show(overall.predicted)}; observed is {show(overall.observed.value)} "
        f"({interval(*overall.observed[1:], show)}). "
        "Where the model is calibrated, a bin's prediction lies in its interval."
    )
    rows = []
    for bin in result.calibration:
        observed, low, high = bin.observed
        rows.append((show(bin.predicted), show(observed), interval(low, high, show), f"{bin.n_rows:,}"))
    draw = partial(plots.calibration, result.calibration, overall.predicted if is_rate else None)
    return Section("Calibration", text, ["predicted", "observed", "95% interval", "rows"], rows, draw)


def _gaps(result: Evaluation) -> list[Section]:
    bands = [
        (_span(band.least, band.most), f"{band.n_rows:,}", *map(number, band.scores.values()))
        for band in result.by_missing
    ]
    header = ["cells missing", "rows", *(SCORE_NAMES[name] for name in result.scores)]
    shifts = [(shift.column, f"{shift.in_training:.0%}", f"{shift.now:.0%}") for shift in result.shifts]
    warning = "'lsam adapt' stops a model reading meaning into these gaps. An unseen level counts as a gap."
    title, text = "Missing rates that have moved since training", warning if shifts else "None has."
    return [
        Section("Scores by share of missing cells", "", header, bands),
        Section(title, text, ["column", "in training", "now"], shifts),
    ]


def _span(least: float, most: float) -> str:
    return f"{least:.0%}" if least == most else f"{least:.0%} to {most:.0%}"


def _plain(value: Any) -> Any:
    """The value in a form for strict JSON: named tuples become objects, and NaN and infinity null."""
    value = value._asdict() if hasattr(value, "_asdict") else value
    if isinstance(value, dict):
        return {name: _plain(entry) for name, entry in value.items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
