"""`lsam predict`: one line of CSV for each row of a table."""

import argparse
import logging
import shlex
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path, PurePath

import numpy as np
import pyarrow as pa

from lsam import storage
from lsam.cli.adapt import note_far_columns
from lsam.cli.display import Update, progress_bar
from lsam.cli.new_data import NewData, check_output
from lsam.cli.options import read_flags
from lsam.estimator.drift import Drift
from lsam.estimator.predictor import MIN_ADAPTING_ROWS, Predictor
from lsam.files.names import listing, name_key
from lsam.files.output import csv_columns, write_csv

logger = logging.getLogger(__name__)


def predict(args: argparse.Namespace) -> None:
    data = NewData.open(args)
    out = args.out and check_output(
        args.out, [args.data, args.model], partial(_holds_only_predictions, data, args.id)
    )
    drift = Drift(data.predictor.schema)
    if out:
        with progress_bar("Predicting") as update, storage.atomic(out) as new, new.open("wb") as file:
            write_csv(_predictions(data, args.id, drift, update), file)
    else:  # On a terminal the rows show the progress, and a bar would be drawn over them.
        with progress_bar("Predicting", hidden=sys.stdout.isatty()) as update:
            write_csv(_predictions(data, args.id, drift, update), sys.stdout.buffer)
    _note_drift(data.predictor, drift, args)


def _predictions(data: NewData, id_name: str | None, drift: Drift, update: Update) -> Iterator[pa.Table]:
    classes = data.predictor.schema.classes
    for ids, table in data.table.encoded_batches(id_name):
        drift.add(table)
        predictions = data.predictor.ensemble.predict(table)
        columns = list(zip(ids.column_names, ids.columns, strict=True))
        if data.predictor.ensemble.task.has_classes:
            columns.append(("prediction", pa.array(list(map(str, classes))).take(predictions.argmax(axis=1))))
            # The networks compute in float32, so further digits would be noise.
            probabilities = np.ascontiguousarray(predictions.T, np.float32)
            columns += zip((f"probability_{label}" for label in classes), probabilities, strict=True)
        else:
            columns.append(("prediction", predictions))
        update(0, f"{drift.n_rows:,} rows")
        yield pa.table([cells for _, cells in columns], [name for name, _ in columns])


def _holds_only_predictions(data: NewData, id_name: str | None, path: Path) -> bool:
    """Whether a file has the columns that this model's predictions have, and at most this run's id."""
    own = ["prediction", *(f"probability_{label}" for label in data.predictor.schema.classes)]
    with path.open(encoding="utf-8", newline="") as file:
        names = csv_columns(file) or []
    if id_name and names[1:] == own:  # A name that looks like a formula was written after an apostrophe.
        return name_key(id_name) in map(name_key, (names[0], names[0].removeprefix("'")))
    return names == own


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
