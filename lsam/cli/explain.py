"""`lsam explain`: which features matter over a table, or for one of its rows."""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from lsam.analysis.section import Section
from lsam.cli.display import interval, number, percent, print_sections, progress_bar
from lsam.cli.options import (
    Commands,
    add_label_options,
    add_model_and_data,
    add_read_options,
    assignment,
    at_least,
    check_output,
    column_list,
)
from lsam.errors import InputError
from lsam.files.names import find_column

if TYPE_CHECKING:
    import pyarrow as pa

    from lsam.cli.new_data import NewData

REFERENCE_CELLS = 2_000_000


def add_command(commands: Commands) -> None:
    parser = commands.add_parser(
        "explain",
        help="show which features matter, overall or for one row",
        description="Show how much the loss on DATA rises when each feature or panel is hidden. With --row "
        "or --id, which need no labels, show what each of one row's values contributed to its prediction, "
        "and which feature is most worth measuring next.",
        epilog="example: lsam explain model test.csv --panel liver=alb,bili --out importance.html",
    )
    add_model_and_data(parser)
    add, one = parser.add_argument, parser.add_mutually_exclusive_group().add_argument
    one("--row", metavar="N", type=at_least(1), help="explain the Nth row of data, counting from 1")
    one("--id", metavar="COLUMN=VALUE", type=assignment, help="explain the row that has this value")
    one("--panel", metavar="NAME=COL,COL", type=assignment, action="extend", nargs="+", help="hide together")
    add("--max-rows", metavar="N", type=at_least(1), help="rows to sample (default: up to 4,096)")
    add("--out", metavar="PAGE.html", help="also write a page with plots")
    add_label_options(parser)
    add_read_options(parser)
    parser.set_defaults(handler=explain)


def explain(args: argparse.Namespace) -> None:
    from lsam.analysis.page import is_page, write_page

    out = args.out and check_output(args.out, [args.data, args.model], is_page)

    from lsam.cli.new_data import NewData

    sections = (_one_row if args.row or args.id else _overall)(NewData.open(args), args)
    if out:
        write_page(out, f"Explanation of {args.model} on {args.data}", sections, args.notes)
    print_sections(sections)


def _overall(data: NewData, args: argparse.Namespace) -> list[Section]:
    from lsam.analysis import model_plots as plots
    from lsam.estimator.explanation import table_importance

    panels = {name: column_list(columns) for name, columns in args.panel or ()}
    if len(panels) < len(args.panel or ()):
        raise InputError("Two panels have the same name; rename one.")
    with progress_bar("Hiding features") as update, data.labelled(args) as table:
        result = table_importance(data.predictor, table, panels, args.max_rows, update)
    loss = data.predictor.ensemble.task.loss_name
    show = _like(result.loss)
    sample = f"{result.n_rows:,}" + f" of the {len(table):,}" * (result.n_rows < len(table))
    about_features = (
        f"On {sample} rows, {loss} is {number(result.loss)} with nothing hidden. A feature that others can "
        "stand in for costs little alone; --panel hides several at once. Training learns lower drop "
        "probabilities for the features that it relies on."
    )
    about_panels = " ".join(f"{own.name}: {', '.join(own.features)}." for own in result.panels)
    return [
        Section(
            f"Loss when a {kind} is hidden",
            text,
            [kind, f"rise in {loss}", "95% interval", "drop probability", "missing"],
            [
                (
                    own.name,
                    show(own.increase.value),
                    interval(own.increase.low, own.increase.high, show),
                    f"{own.drop_probability:.2f}",
                    f"{own.missing_rate:.0%}",
                )
                for own in found
            ],
            partial(plots.reliance, found, loss),
        )
        for kind, text, found in (
            ("feature", about_features, result.features),
            ("panel", about_panels, result.panels),
        )
        if found
    ]


def _one_row(data: NewData, args: argparse.Namespace) -> list[Section]:
    from lsam.analysis import model_plots as plots
    from lsam.estimator.explanation import explain_row
    from lsam.files.cells import text_of

    with progress_bar("Explaining"):
        position, row, reference = _find_row(data, args)
        data.predictor.schema.encode(row, rows=range(position, position + 1))  # Names a bad cell's row.
        result = explain_row(data.predictor, row, reference=reference, positive=args.positive)
    schema, is_rate = data.predictor.schema, data.predictor.ensemble.task.has_classes
    names = row.column_names if schema.named else [column.name for column in schema.columns]
    cells = dict(zip(names, (text_of(column[0].as_py()).strip() for column in row.columns), strict=True))
    shares = [
        (name, _short(cells[find_column(names, name)]), own) for name, own in result.contributions.items()
    ]
    if n_gaps := len(schema.features) - len(shares):
        shares.append((f"({n_gaps:,} not measured)", "", result.gaps))
    shares.sort(key=lambda own: -abs(own[2]))

    show = percent if is_rate else number
    signed = (lambda share: f"{100 * share:+z.2f}") if is_rate else _like(result.prediction, "+")
    what = f"the probability of {data.event(result.label)}" if is_rate else "the prediction"
    contributions = Section(
        f"Row {position + 1:,}: {what} is {show(result.prediction)}",
        f"With nothing known it would be {show(result.baseline)}. Contributions add up to the difference; "
        "they describe the model, not causes.",
        ["feature", "value", "contribution" + " (points)" * is_rate],
        [(name, value, signed(share)) for name, value, share in shares],
        partial(plots.contributions, [(f"{n} = {v}" if v else n, share) for n, v, share in shares], is_rate),
    )
    found = result.measure_next
    text = (
        f"Gain is the expected fall in {data.predictor.ensemble.task.loss_name}, over the values found "
        "in similar rows. Nine in ten of those values would give a prediction in the range shown."
    ) * bool(found)
    if n_gaps > len(found):
        text += f" {n_gaps - len(found):,} unmeasured features are too rare in {args.data} to be judged."
    gain = _like(max(found[0].gain, 1e-6) if found else 1, digits=2)
    measure_next = Section(
        "What to measure next",
        text.strip() or "Every feature has been measured.",
        ["feature", "gain", "prediction afterwards"],
        [(own.name, gain(own.gain), interval(own.low, own.high, show)) for own in found],
        partial(plots.measurements, found, result.prediction, is_rate) if found else None,
    )
    return [contributions, measure_next]


def _find_row(data: NewData, args: argparse.Namespace) -> tuple[int, pa.Table, pa.Table]:
    """In one pass: the position of the row asked for, the row, and a random sample of all rows."""
    import numpy as np
    import pyarrow as pa

    from lsam.data.parsing import distinct
    from lsam.files.cells import level_key
    from lsam.files.frames import as_arrow

    rng, n_rows, positions = np.random.default_rng(0), 0, list[int]()
    row, sample, lots = None, list[pa.Table](), np.empty(0)
    for batch in data.batches():
        id_column = find_column(batch.column_names, args.id[0]) if args.id else None
        if id_column:
            texts, codes = distinct(as_arrow(batch[id_column]))
            chosen = np.array([level_key(text) == level_key(args.id[1]) for text in texts])[codes]
        else:
            chosen = n_rows + np.arange(len(batch)) == args.row - 1
        batch = data.features(batch, id_column)
        if chosen.any():
            row = batch.slice(chosen.argmax(), 1)
            positions += (n_rows + np.flatnonzero(chosen)).tolist()
        lots = np.append(lots, rng.random(len(batch)))
        kept = np.sort(np.argsort(lots)[: REFERENCE_CELLS // batch.num_columns])
        sample, lots = [pa.concat_tables([*sample, batch]).take(kept)], lots[kept]
        n_rows += len(batch)
    if row is None:
        wanted = f"whose {args.id[0]!r} is {args.id[1]!r}" if args.id else f"{args.row:,}"
        raise InputError(f"{args.data} has no row {wanted} among its {n_rows:,}.")
    if len(positions) > 1:
        numbers = ", ".join(str(at + 1) for at in positions[:12]) + ", ..." * (len(positions) > 12)
        raise InputError(f"{args.id[0]!r} is {args.id[1]!r} in rows {numbers}; choose one with --row.")
    return positions[0], row, sample[0]


def _short(cell: str) -> str:
    """Without the stray digits of an export, as in 3.7998047 or 32.0."""
    return f"{float(cell):.6g}" if re.fullmatch(r"-?\d{1,6}\.\d+", cell) else cell


def _like(scale: float, sign: str = "", digits: int = 4) -> Callable[[float], str]:
    """A format with as many decimal places as give `scale` this many digits, so that a column lines up."""
    places = max(digits - 1 - int(f"{scale:e}".partition("e")[2]), 0)
    return lambda value: f"{value:{sign}z,.{places}f}"
