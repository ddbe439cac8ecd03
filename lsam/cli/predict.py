"""`lsam predict`: one line of CSV for each row of a table."""

import argparse
import re
import sys
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from lsam import storage
from lsam.cli.display import Update, progress_bar
from lsam.cli.new_data import NewData, check_output
from lsam.files.names import find_column
from lsam.files.output import write_csv

# The header of this command's output: --out replaces only a file that starts with it.
HEADER = re.compile(rb'(?:(?:"(?:[^"]|"")*"|[^,\n]*),)?prediction(?:\n|,"?probability_)')


def predict(args: argparse.Namespace) -> None:
    out = args.out and check_output(args.out, [args.data, args.model], lambda head: bool(HEADER.match(head)))
    data = NewData.open(args)
    if out:
        with progress_bar("Predicting") as update, storage.atomic(out) as new, new.open("wb") as file:
            write_csv(_predictions(data, args.id, update), file)
    else:  # On a terminal the rows show the progress, and a bar would be drawn over them.
        with progress_bar("Predicting", hidden=sys.stdout.isatty()) as update:
            write_csv(_predictions(data, args.id, update), sys.stdout.buffer)


def _predictions(data: NewData, id_name: str | None, update: Update) -> Iterator[pa.Table]:
    classes, n_rows = data.predictor.schema.classes, 0
    for batch in data.batches():
        id_column = find_column(batch.column_names, id_name) if id_name else None
        predictions = data.predictor.predict(data.features(batch, id_column), first_row=n_rows)
        columns = [(id_column, batch[id_column])] if id_column else []
        if data.predictor.ensemble.task.has_classes:
            columns.append(("prediction", pa.array(list(map(str, classes))).take(predictions.argmax(axis=1))))
            # The networks compute in float32, so further digits would be noise.
            probabilities = np.ascontiguousarray(predictions.T, np.float32)
            columns += zip((f"probability_{label}" for label in classes), probabilities, strict=True)
        else:
            columns.append(("prediction", predictions))
        n_rows += len(batch)
        update(0, f"{n_rows:,} rows")
        yield pa.table([cells for _, cells in columns], [name for name, _ in columns])
