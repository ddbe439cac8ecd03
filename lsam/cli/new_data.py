"""A saved model together with the table that it is to be run on."""

import argparse
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from lsam.cli.options import given_options
from lsam.data.encoding import encoded
from lsam.data.new_table import NewTable
from lsam.data.sources import is_named_table
from lsam.errors import InputError
from lsam.estimator.labelled import known_rows
from lsam.estimator.predictor import Predictor
from lsam.estimator.saving import load_predictor
from lsam.files.names import match_columns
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
        dataset = self.table.labelled(
            target, chosen["groups"] or schema.find_subjects(names), chosen["weight"]
        )
        with encoded(dataset, schema, rows := known_rows(schema, dataset.target)) as table:
            yield table, dataset.file_rows[rows]

    def event(self, label: object) -> str:
        """A class with the target's name, as in "died = 1", since the bare label says little."""
        return f"{self.predictor.roles.get('target') or 'class'} = {label}"
