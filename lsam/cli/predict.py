"""`lsam predict`: one line of CSV for each row of a table."""

from __future__ import annotations

import argparse
import re
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING

from lsam.cli.display import Update, progress_bar
from lsam.cli.options import Commands, add_model_and_data, add_read_options, check_output
from lsam.files.names import find_column

if TYPE_CHECKING:
    import pyarrow as pa

    from lsam.cli.new_data import NewData

# The first line of this command's output, which is all that --out may replace.
HEADER = re.compile(rb'(?:(?:"(?:[^"]|"")*"|[^,\n]*),)?prediction(?:\n|,"?probability_)')


def add_command(commands: Commands) -> None:
    parser = commands.add_parser(
        "predict",
        help="predict each row of a table, as CSV",
        description="Write one line of CSV for each row of DATA, in order: the predicted class and each "
        "class's probability, or the predicted number. Columns are found by name, and gaps are welcome.",
        epilog="example: lsam predict model new.csv --id patient --out risks.csv",
    )
    add_model_and_data(parser)
    parser.add_argument("--out", metavar="FILE", help="default: standard output")
    parser.add_argument("--id", metavar="COLUMN", help="a column to copy to the output")
    add_read_options(parser)
    parser.set_defaults(handler=predict)


def predict(args: argparse.Namespace) -> None:
    out = args.out and check_output(args.out, [args.data, args.model], lambda head: bool(HEADER.match(head)))

    from lsam import storage
    from lsam.cli.new_data import NewData
    from lsam.files.output import write_csv

    data = NewData.open(args)
    if out:
        with progress_bar("Predicting") as update, storage.atomic(out) as new, new.open("wb") as file:
            write_csv(_predictions(data, args.id, update), file)
    elif sys.stdout.isatty():  # The rows show the progress, and a bar would be drawn over them.
        write_csv(_predictions(data, args.id, lambda share_done, text="": None), sys.stdout.buffer)
    else:
        with progress_bar("Predicting") as update:
            write_csv(_predictions(data, args.id, update), sys.stdout.buffer)


def _predictions(data: NewData, id_name: str | None, update: Update) -> Iterator[pa.Table]:
    import numpy as np
    import pyarrow as pa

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
