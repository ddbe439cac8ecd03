"""A saved model together with the table that it is to be run on."""

import argparse
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa

from lsam.cli.options import given_options
from lsam.data.encoding import encoded
from lsam.data.new_table import NewTable
from lsam.data.sources import is_named_table
from lsam.errors import InputError
from lsam.estimator.labelled import known_rows
from lsam.estimator.predictor import Predictor
from lsam.estimator.saving import load_predictor
from lsam.files.frames import as_arrow
from lsam.files.names import find_column, match_columns
from lsam.storage import local_output
from lsam.table import Table

logger = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class NewData:
    predictor: Predictor
    table: NewTable

    @classmethod
    def open(cls, args: argparse.Namespace) -> Self:
        predictor = load_predictor(args.model)
        if getattr(args, "blind", False):
            predictor = predictor.blind_to(predictor.schema.features)
        table = NewTable.open(predictor.schema, args.data, **given_options(args))
        return cls(replace(predictor, schema=table.schema), table)

    @contextmanager
    def labelled(self, args: argparse.Namespace) -> Iterator[tuple[Table, np.ndarray]]:
        """The rows that can be scored, and their places in the file.

        Columns have the roles they had in training, unless flags differ.
        """
        schema, roles = self.predictor.schema, self.predictor.roles
        names = next(self.table.batches()).column_names
        chosen = {}
        for role in ("groups", "weight"):
            chosen[role], saved = getattr(args, role), roles.get(role)
            if saved and chosen[role] is None:
                if match_columns(names, [saved]) == [None]:
                    logger.warning(f"There is no column {saved!r} as in training; --{role} names another.")
                else:
                    chosen[role] = saved
        target = args.target or roles.get("target")
        if target and not is_named_table(self.table.location) and match_columns(names, [target]) == [None]:
            raise InputError(
                f"{args.data} has no column {target!r} to compare predictions with; name one with --target."
            )
        dataset = self.table.labelled(target, chosen["groups"], chosen["weight"])
        with encoded(dataset, schema, rows := known_rows(schema, dataset.target)) as table:
            yield table, dataset.file_rows[rows]

    def column(self, name: str) -> pa.Array:
        batches = self.table.batches()
        return as_arrow(
            pa.chunked_array([as_arrow(batch[find_column(batch.column_names, name)]) for batch in batches])
        )

    def event(self, label: object) -> str:
        """A class with the target's name, as in "died = 1", since the bare label says little."""
        return f"{self.predictor.roles.get('target') or 'class'} = {label}"


def check_output(out: str, inputs: Sequence[str], is_ours: Callable[[Path], bool]) -> Path:
    """The path of `--out`, which must be no input, and be new, empty or a file that `is_ours`."""
    path = local_output(out)
    for given in inputs:
        if path.resolve().is_relative_to(Path(given).expanduser().resolve()):
            raise InputError(f"--out {out} would change the input {given}; choose another path.")
    if path.exists():
        if not path.is_file():
            raise InputError(f"--out {out} is a folder or a device; name a file.")
        if path.stat().st_size and not is_ours(path):
            raise InputError(f"{out} holds something else; choose another path, or remove it first.")
    return path
