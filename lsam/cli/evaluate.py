"""`lsam evaluate`: scores with intervals, calibration, and the effect of gaps."""

from __future__ import annotations

import argparse
import json
import math
from dataclasses import asdict
from functools import partial
from typing import TYPE_CHECKING, Any

from lsam.analysis.section import Section
from lsam.cli.display import SCORE_NAMES, interval, number, percent, print_sections, progress_bar
from lsam.cli.options import Commands, add_label_options, add_model_and_data, add_read_options, check_output

if TYPE_CHECKING:
    from lsam.estimator.evaluation import Evaluation


def add_command(commands: Commands) -> None:
    parser = commands.add_parser(
        "evaluate",
        help="score a model on labelled rows that it has not seen",
        description="Score a model on new labelled rows, with 95% intervals, its calibration, its scores by "
        "share of missing cells, and the columns whose missing rate has moved since training.",
        epilog="example: lsam evaluate model test.csv --out evaluation.html",
    )
    add_model_and_data(parser)
    parser.add_argument("--out", metavar="PAGE.html", help="also write a page with the calibration plot")
    parser.add_argument("--json", action="store_true", help="print JSON in place of tables")
    add_label_options(parser)
    add_read_options(parser)
    parser.set_defaults(handler=evaluate)


def evaluate(args: argparse.Namespace) -> None:
    from lsam.analysis.page import is_page, write_page

    out = args.out and check_output(args.out, [args.data, args.model], is_page)

    from lsam.cli.new_data import NewData
    from lsam.estimator.evaluation import evaluate_table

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
        (SCORE_NAMES[name], number(own.value), interval(own.low, own.high), number(result.baseline[name]))
        for name, own in result.scores.items()
    ]
    return Section("Scores", text, ["score", "value", "95% interval", "baseline"], rows)


def _calibration(result: Evaluation, event: str | None, is_rate: bool) -> Section:
    from lsam.analysis import model_plots as plots

    show, overall = percent if is_rate else number, result.overall
    what = f"The probability of {event or 'the likeliest class'}" if is_rate else "The prediction"
    text = (
        f"{what} averages {show(overall.predicted)}; observed is {show(overall.observed.value)} "
        f"({interval(*overall.observed[1:], show)}). "
        "Where the model is calibrated, a bin's prediction lies in its interval."
    )
    rows = [
        (show(own.predicted), show(own.observed.value), interval(*own.observed[1:], show), f"{own.n_rows:,}")
        for own in result.calibration
    ]
    draw = partial(plots.calibration, result.calibration, overall.predicted if is_rate else None)
    return Section("Calibration", text, ["predicted", "observed", "95% interval", "rows"], rows, draw)


def _gaps(result: Evaluation) -> list[Section]:
    bands = [
        (_span(own.least, own.most), f"{own.n_rows:,}", *map(number, own.scores.values()))
        for own in result.by_missing
    ]
    header = ["cells missing", "rows", *(SCORE_NAMES[name] for name in result.scores)]
    shifts = [(own.column, f"{own.in_training:.0%}", f"{own.now:.0%}") for own in result.shifts]
    warning = "The model may have learned from which cells are missing. A level it never saw counts as a gap."
    return [
        Section("Scores by share of missing cells", "", header, bands),
        Section(
            "Missing rates that have moved since training",
            warning if shifts else "None has.",
            ["column", "in training", "now"],
            shifts,
        ),
    ]


def _span(least: float, most: float) -> str:
    return f"{least:.0%}" if least == most else f"{least:.0%} to {most:.0%}"


def _plain(value: Any) -> Any:
    """As strict JSON has it: estimates with their fields' names, and null for NaN."""
    value = value._asdict() if hasattr(value, "_asdict") else value
    if isinstance(value, dict):
        return {name: _plain(own) for name, own in value.items()}
    if isinstance(value, list):
        return list(map(_plain, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
