"""`lsam adapt`: a copy of a model for a site that measures other things than training did."""

import argparse
import logging

from lsam.cli.display import print_table
from lsam.cli.new_data import NewData
from lsam.estimator.drift import Drift
from lsam.estimator.saving import check_destination, save_predictor
from lsam.files.names import listing
from lsam.terminal import printable, progress_bar

logger = logging.getLogger(__name__)


def adapt(args: argparse.Namespace) -> None:
    out, data = check_destination(args.out), NewData.open(args)
    drift = Drift(data.predictor.schema)
    with progress_bar("Reading") as update:
        for *_, table in data.table.encoded_batches(args.id):
            drift.add(table)
            update(0, f"{drift.n_rows:,} rows")
    save_predictor(data.predictor.adapt(drift), out)
    note_far_columns(drift)
    rows = [(shift.column, f"{shift.in_training:.0%}", f"{shift.now:.0%}") for shift in drift.moved_rates()]
    text = "The new model reads no meaning into whether these were measured. It still uses their values."
    title, header = (
        f"Rates of gaps that have moved, in {drift.n_rows:,} rows",
        ["column", "in training", "now"],
    )
    print_table(title, header, rows, text=text if rows else "None has, so it predicts as training left it.")
    print(f"Saved the model in {printable(out)}.")


def note_far_columns(drift: Drift) -> None:
    if far := drift.far_columns():
        logger.warning(
            f"The values of {listing(far)} are far from training's in size or spread; check the units."
        )
