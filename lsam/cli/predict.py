"""`lsam predict`: one line of CSV for each row of a table."""

import argparse
import logging
import shlex
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path, PurePath

import pyarrow as pa

from lsam import storage
from lsam.cli.adapt import note_far_columns
from lsam.cli.new_data import NewData
from lsam.cli.options import read_flags
from lsam.cli.output import check_output
from lsam.cli.predicted_columns import PredictedColumns
from lsam.estimator.drift import Drift
from lsam.estimator.predictor import MIN_ADAPTING_ROWS, Predictor
from lsam.files.names import listing, name_key
from lsam.files.output import csv_columns, write_csv
from lsam.terminal import Update, progress_bar

logger = logging.getLogger(__name__)


def predict(args: argparse.Namespace) -> None:
    data = NewData.open(args)
    columns, drift = PredictedColumns(data.predictor, args), Drift(data.predictor.schema)
    out = args.out and check_output(args.out, [args.data, args.model], partial(_holds_only, columns, args.id))

    def batches(update: Update) -> Iterator[pa.Table]:
        for ids, features, table in data.table.encoded_batches(args.id):
            drift.add(table)
            named = [*zip(ids.column_names, ids.columns, strict=True), *columns(features, table)]
            update(0, f"{drift.n_rows:,} rows")
            yield pa.table([cells for _, cells in named], [name for name, _ in named])

    if out:
        with progress_bar("Predicting") as update, storage.atomic(out) as new, new.open("wb") as file:
            write_csv(batches(update), file)
    else:  # On a terminal the rows show the progress, and a bar would be drawn over them.
        with progress_bar("Predicting", shown=False if sys.stdout.isatty() else None) as update:
            write_csv(batches(update), sys.stdout.buffer)
    _note_drift(data.predictor, drift, args)


def _holds_only(columns: PredictedColumns, id_name: str | None, path: Path) -> bool:
    """Whether a file has the columns that this model's predictions have, and at most this run's id."""
    with path.open(encoding="utf-8", newline="") as file:
        names = csv_columns(file) or [""]
    # A name that looks like a formula was written after an apostrophe.
    has_id = id_name and name_key(id_name) in map(name_key, (names[0], names[0].removeprefix("'")))
    return columns.are_ours(names[1:] if has_id else names)


def _note_drift(predictor: Predictor, drift: Drift, args: argparse.Namespace) -> None:
    note_far_columns(drift)
    if not (moved := predictor.harmful(drift.moved_rates(), drift.unavailable)):
        return
    rates = ", ".join(f"{shift.column!r} {shift.in_training:.0%} to {shift.now:.0%}" for shift in moved[:8])
    rates += f" and {len(moved) - 8:,} more" * (len(moved) > 8)
    words = ["lsam", "adapt", args.model, args.data, *read_flags(args), *["--id", args.id] * bool(args.id)]
    command = shlex.join([*words, "--out", f"{PurePath(args.model).name or 'model'}-adapted"])
    remedy = f"So that they mean nothing, run: {command}"
    if recoded := sorted(predictor.schema.with_unseen_levels() & {shift.column for shift in moved}):
        remedy = f"Unseen levels count as gaps, so first check how {listing(recoded)} are coded. {remedy}"
    if not predictor.ensemble.adapts:
        remedy = "A model fitted again with the default preset could adapt to them."
    elif drift.n_rows < MIN_ADAPTING_ROWS:
        remedy = (
            f"With {MIN_ADAPTING_ROWS} rows or more from this site, 'lsam adapt' makes them mean nothing."
        )
    logger.warning(f"Rates of gaps have moved since training: {rates}. {remedy}")
