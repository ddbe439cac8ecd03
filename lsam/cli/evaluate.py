"""`lsam evaluate`: scores with intervals, calibration, decisions, subgroups, and the effect of gaps."""

import argparse
import json
import math
from collections.abc import Callable
from dataclasses import asdict, astuple
from functools import partial
from typing import Any

from lsam.analysis import model_plots as plots
from lsam.analysis.page import is_page, write_page
from lsam.analysis.section import Section
from lsam.cli.display import SCORE_NAMES, interval, number, percent, print_sections
from lsam.cli.new_data import NewData
from lsam.cli.options import given_costs, given_panels
from lsam.cli.output import check_output
from lsam.estimator.acquisition import CURVE_ROWS, list_purchases
from lsam.estimator.evaluation import Evaluation, evaluate_table
from lsam.estimator.subgroups import find_subgroups
from lsam.estimator.uncertainty import Estimate
from lsam.terminal import progress_bar

LISTED_THRESHOLDS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)


def evaluate(args: argparse.Namespace) -> None:
    out = args.out and check_output(args.out, [args.data, args.model], is_page)
    data = NewData.open(args)
    purchases = list_purchases(data.predictor.schema, given_costs(args), given_panels(args))
    with progress_bar("Evaluating"), data.labelled(args) as (table, rows):
        subgroups = {}
        if args.by:
            cells, options = data.table.column(args.by)
            subgroups = find_subgroups(args.by, cells.take(rows), options)
        result = evaluate_table(data.predictor, table, args.positive, purchases, subgroups)
    event = None if result.positive is None else data.event(result.positive)
    is_rate = data.predictor.ensemble.task.has_classes
    sections = [_scores(result, event, is_rate), _calibration(result, event, is_rate)]
    sections += [_decisions(result)] if result.decisions else []
    sections += [_subgroups(result, args.by, is_rate)] if args.by else []
    if result.acquisition:
        sections.append(_acquisition(result, data.predictor.ensemble.task.loss_name, bool(args.cost)))
    sections += _gaps(result)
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
        f"The calibration slope is {_with_interval(result.calibration_slope)}, and the intercept "
        f"{_with_interval(result.calibration_intercept)}. Where the model is calibrated they are 1 and 0, "
        "and a bin's prediction lies in its interval."
    )
    rows = []
    for bin in result.calibration:
        observed, low, high = bin.observed
        rows.append((show(bin.predicted), show(observed), interval(low, high, show), f"{bin.n_rows:,}"))
    draw = partial(plots.calibration, result.calibration, overall.predicted if is_rate else None)
    return Section("Calibration", text, ["predicted", "observed", "95% interval", "rows"], rows, draw)


def _decisions(result: Evaluation) -> Section:
    rate = result.overall.observed.value
    # Far below the event's rate, a threshold flags nearly everyone.
    listed = [at for at in result.decisions if at.threshold in LISTED_THRESHOLDS and at.threshold > rate / 10]
    rows = [
        (
            f"{100 * at.threshold:g}%",
            *map(percent, astuple(at)[1:6]),
            f"{at.net_benefit:z.4f}",
            f"{at.net_benefit_of_all:z.4f}",
        )
        for at in listed
        if at.flagged
    ]
    header = [
        "threshold",
        "flagged",
        "sensitivity",
        "specificity",
        "PPV",
        "NPV",
        "net benefit",
        "of flagging all",
    ]
    text = (
        "A row is flagged if its probability is at least the threshold. Net benefit is true positives a row, "
        "less false ones weighted by the threshold's odds. The model is of use where that beats flagging all "
        "or none."
    )
    return Section(
        "Decisions by threshold", text, header, rows, partial(plots.decision_curve, result.decisions)
    )


def _subgroups(result: Evaluation, column: str, is_rate: bool) -> Section:
    show, names = percent if is_rate else number, ("nll", "auroc") if is_rate else ("rmse", "mae")
    rows = [
        (
            group.name,
            f"{group.calibration.n_rows:,}",
            show(group.calibration.predicted),
            _with_interval(group.calibration.observed, show),
            *(_with_interval(group.scores[name]) for name in names),
        )
        for group in result.subgroups
    ]
    header = [column, "rows", "predicted", "observed", *(SCORE_NAMES[name] for name in names)]
    return Section("Subgroups", "95% intervals are in brackets.", header, rows)


def _acquisition(result: Evaluation, loss_name: str, has_costs: bool) -> Section:
    text = (
        f"Each of up to {CURVE_ROWS} rows starts with nothing known, and takes the measurement with the most "
        "gain for its cost, among those that the file has for it. The model is blind to who was measured, so "
        "the last loss may be above its usual one."
    )
    rows = [(step.n_purchases, number(step.cost), number(step.loss)) for step in result.acquisition]
    draw = partial(plots.acquisition, result.acquisition, loss_name, has_costs)
    return Section("Loss as measurements are taken", text, ["turns", "mean cost", loss_name], rows, draw)


def _with_interval(estimate: Estimate, show: Callable[[float], str] = number) -> str:
    return show(estimate.value) + f" ({interval(*estimate[1:], show)})" * (not math.isnan(estimate.low))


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
