"""`lsam explain`: which features matter over a table, or for one of its rows."""

import argparse
import re
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from lsam.analysis import model_plots as plots
from lsam.analysis.page import is_page, write_page
from lsam.analysis.section import Section
from lsam.cli.display import interval, number, percent, print_sections
from lsam.cli.new_data import NewData
from lsam.cli.options import given_panels
from lsam.cli.output import check_output
from lsam.data.parsing import distinct
from lsam.errors import InputError
from lsam.estimator.explanation import Reliance, explain_row, table_importance
from lsam.files.cells import level_key, text_of
from lsam.files.frames import as_arrow
from lsam.files.names import find_column
from lsam.terminal import progress_bar

REFERENCE_CELLS = 2_000_000


def explain(args: argparse.Namespace) -> None:
    out = args.out and check_output(args.out, [args.data, args.model], is_page)
    sections = (_one_row if args.row or args.id else _overall)(NewData.open(args), args)
    if out:
        write_page(out, f"Explanation of {args.model} on {args.data}", sections, args.notes)
    print_sections(sections)


def _overall(data: NewData, args: argparse.Namespace) -> list[Section]:
    panels = given_panels(args)
    with progress_bar("Hiding features") as update, data.labelled(args) as (table, _):
        result = table_importance(data.predictor, table, panels, args.max_rows, update)
    loss = data.predictor.ensemble.task.loss_name
    show = _like(result.loss)
    sample = f"{result.n_rows:,}" + f" of the {len(table):,}" * (result.n_rows < len(table))
    about_features = (
        f"On {sample} rows, {loss} is {number(result.loss)} with nothing hidden. The rise is that from "
        "losing a value; what it tells that the feature was measured at all stands apart. A feature that "
        "others can stand in for costs little alone; --panel hides several at once. Training learns lower "
        "drop probabilities for the features that it relies on."
    )
    about_panels = " ".join(
        f"{panel.name}: {', '.join(panel.features)}." for panel in result.panels if panel.name in panels
    )

    def row(hidden: Reliance) -> tuple[str, ...]:
        value, low, high = hidden.increase
        rates = f"{hidden.drop_probability:.2f}", f"{hidden.missing_rate:.0%}"
        return hidden.name, show(value), interval(low, high, show), show(hidden.measured.value), *rates

    def section(kind: str, text: str, found: Sequence[Reliance]) -> Section:
        header = [
            kind,
            f"rise in {loss}",
            "95% interval",
            "from being measured",
            "drop probability",
            "missing",
        ]
        draw = partial(plots.reliance, found, loss)
        return Section(f"Loss when a {kind} is hidden", text, header, list(map(row, found)), draw)

    parts = ("feature", about_features, result.features), ("panel", about_panels, result.panels)
    return [section(kind, text, found) for kind, text, found in parts if found]


def _one_row(data: NewData, args: argparse.Namespace) -> list[Section]:
    with progress_bar("Explaining"):
        position, row, reference = _find_row(data, args)
        data.predictor.schema.encode(row, rows=range(position, position + 1))  # Names a bad cell's row.
        result = explain_row(data.predictor, row, reference=reference, positive=args.positive)
    schema, is_rate = data.predictor.schema, data.predictor.ensemble.task.has_classes
    names = row.column_names if schema.named else [column.name for column in schema.columns]
    cells = dict(zip(names, (text_of(column[0].as_py()).strip() for column in row.columns), strict=True))
    values = {name: _short(cells[find_column(names, name)]) for name in result.contributions}
    shares = [(name, values[name], share) for name, share in result.contributions.items()]
    for name, share in result.measured.items():
        shares.append((f"{name} ({'measured' if name in values else 'not measured'})", "", share))
    shares.sort(key=lambda entry: -abs(entry[2]))

    show = percent if is_rate else number
    signed = (lambda share: f"{100 * share:+z.2f}") if is_rate else _like(result.prediction, "+")
    what = f"the probability of {data.event(result.label)}" if is_rate else "the prediction"
    title = f"Row {position + 1:,}: {what} is {show(result.prediction)}"
    text = f"With nothing known it would be {show(result.baseline)}. "
    text += "Contributions add up to the difference; they describe the model, not causes."
    header = ["feature", "value", "contribution" + " (points)" * is_rate]
    rows = [(name, value, signed(share)) for name, value, share in shares]
    bars = [(f"{name} = {value}" if value else name, share) for name, value, share in shares]
    contributions = Section(title, text, header, rows, partial(plots.contributions, bars, is_rate))

    found = result.measure_next
    text = (
        f"Gain is the expected fall in {data.predictor.ensemble.task.loss_name}. The range runs from a "
        "typical low result to a typical high one, and leaves out what it may mean that the test was ordered."
    )
    if not found:
        is_complete = len(values) == len(schema.features) or data.predictor.values
        text = (
            "Every feature has been measured." if is_complete else "A model from lsam 0.2.0 needs more rows."
        )
    gain = _like(max(found[0].gain, 1e-6) if found else 1, digits=2)
    header = ["feature", "gain", "prediction afterwards"]
    rows = [(option.name, gain(option.gain), interval(option.low, option.high, show)) for option in found]
    draw = partial(plots.measurements, found, result.prediction, is_rate) if found else None
    return [contributions, Section("What to measure next", text, header, rows, draw)]


def _find_row(data: NewData, args: argparse.Namespace) -> tuple[int, pa.Table, pa.Table]:
    """The requested row's position, the row itself, and a random sample of all rows, read in one pass."""
    rng, n_rows, positions = np.random.default_rng(0), 0, list[int]()
    row, sample, sort_keys = None, list[pa.Table](), np.empty(0)
    for batch in data.table.batches():
        id_column = find_column(batch.column_names, args.id[0]) if args.id else None
        if id_column:
            texts, codes = distinct(as_arrow(batch[id_column]))
            key = str.strip if args.id[1].strip() in map(str.strip, texts) else level_key
            chosen = np.array([key(text) == key(args.id[1]) for text in texts])[codes]
        else:
            chosen = n_rows + np.arange(len(batch)) == args.row - 1
        batch = data.table.features(batch, id_column)
        if chosen.any():
            row = batch.slice(chosen.argmax(), 1)
            positions += (n_rows + np.flatnonzero(chosen)).tolist()
        sort_keys = np.append(sort_keys, rng.random(len(batch)))
        kept = np.sort(np.argsort(sort_keys)[: REFERENCE_CELLS // batch.num_columns])
        sample, sort_keys = [pa.concat_tables([*sample, batch]).take(kept)], sort_keys[kept]
        n_rows += len(batch)
    if row is None:
        wanted = f"whose {args.id[0]!r} is {args.id[1]!r}" if args.id else f"{args.row:,}"
        raise InputError(f"{args.data} has no row {wanted} among its {n_rows:,}.")
    if len(positions) > 1:
        numbers = ", ".join(str(at + 1) for at in positions[:12]) + ", ..." * (len(positions) > 12)
        raise InputError(f"{args.id[0]!r} is {args.id[1]!r} in rows {numbers}; choose one with --row.")
    return positions[0], row, sample[0]


def _short(cell: str) -> str:
    """The value without the stray digits that an export leaves, as in 3.7998047 or 32.0."""
    return f"{float(cell):.6g}" if re.fullmatch(r"-?\d{1,6}\.\d+", cell) else cell


def _like(scale: float, sign: str = "", digits: int = 4) -> Callable[[float], str]:
    """A format with as many decimal places as give `scale` this many digits, so that a column lines up."""
    places = max(digits - 1 - int(f"{scale:e}".partition("e")[2]), 0)
    return lambda value: f"{value:{sign}z,.{places}f}"
