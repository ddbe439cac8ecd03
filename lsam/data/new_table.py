"""A table to run a fitted model on, read as training's was unless options or its bytes say otherwise."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any, Self

import pyarrow as pa

from lsam.data.columns import IN_ORDER, column_options
from lsam.data.conventions import Conventions
from lsam.data.dataset import Dataset
from lsam.data.options import ReadOptions
from lsam.data.schema import Schema
from lsam.data.sources import Source, is_named_table, load_dataset, open_source
from lsam.errors import InputError
from lsam.files.cells import text_of
from lsam.files.formats import inapplicable, read_batches
from lsam.files.frames import as_arrow
from lsam.files.names import find_column, match_columns
from lsam.storage import localize
from lsam.table import Table


@dataclass(frozen=True, eq=False)
class NewTable:
    schema: Schema  # With the codes for a gap that were given for this table.
    location: str  # A local path, `sklearn:NAME` or `openml:ID`.
    options: ReadOptions  # Its `decimal` and `day_first` are set only if they were given for this table.

    @classmethod
    def open(cls, schema: Schema, location: str | Path, **given: Any) -> Self:
        """`given` holds fields of `ReadOptions`. Its `missing` adds to training's codes."""
        location, saved = str(localize(location)), schema.options
        wrong = [] if is_named_table(location) else inapplicable(Path(location).expanduser(), saved)
        changes: dict = dict.fromkeys([*wrong, "decimal", "day_first"])
        changes |= given
        changes["missing"] = (*saved.missing, *changes.get("missing", ()))
        schema = replace(schema, options=replace(saved, missing=changes["missing"]))
        return cls(schema, location, replace(saved, **changes))

    def batches(self) -> Iterator[pa.Table]:
        """Every row as the file has it, whether labelled or not."""
        if is_named_table(self.location):
            return open_source(Source(self.location), ())[1]
        return map(self._renumbered, read_batches(self.location, self.options, expect=self._expected))

    def features(self, batch: pa.Table, id_column: str | None) -> pa.Table:
        """The batch, less an id column that is no feature."""
        is_feature = self.schema.named and match_columns(self.schema.features, [id_column or ""]) != [None]
        if is_feature and not self.schema.options.header and not self.options.header:
            raise InputError(f"With no header, column {id_column} is a feature; put the id after the others.")
        return batch if is_feature or not id_column else batch.drop_columns(id_column)

    def encoded_batches(self, id_name: str | None = None) -> Iterator[tuple[pa.Table, pa.Table, Table]]:
        """Each batch's id column, if one is named, its other columns, and those encoded."""
        conventions, n_rows = Conventions(self.options), 0
        for batch in self.batches():
            id_column = find_column(batch.column_names, id_name) if id_name else None
            features, rows = self.features(batch, id_column), IN_ORDER[n_rows:]
            n_rows += len(batch)
            table = self.schema.encode(features, rows=rows, conventions=conventions)
            yield batch.select([id_column] if id_column else []), features, table

    def labelled(self, target: str | None, groups: str | None, weight: str | None) -> Dataset:
        source = Source(self.location, target, self.schema.task, groups, weight=weight, options=self.options)
        return load_dataset(source, expect=self._expected, decimal=self.schema.decimal)

    def column(self, name: str) -> tuple[pa.Array, ReadOptions]:
        """All the cells of one column, and the options with which to read them."""
        first = next(batches := self.batches())
        name = find_column(first.column_names, name)
        cells = as_arrow(pa.chunked_array([as_arrow(batch[name]) for batch in chain([first], batches)]))
        return cells, column_options(cells, first, self.options, self.schema.decimal)

    @property
    def _expected(self) -> Sequence[str]:
        return self.schema.features if self.schema.named else ()

    def _renumbered(self, batch: pa.Table) -> pa.Table:
        """Without a header, a column that is left out moves all later ones. They get training's numbers."""
        own = [column.name for column in self.schema.columns]
        trained = [*own, *self.schema.other_names]
        is_numbered = batch.column_names == [str(at + 1) for at in range(batch.num_columns)]
        if self.schema.options.header or not is_numbered or not all(map(str.isdecimal, trained)):
            return batch
        every = sorted(set(trained), key=int)
        without_target = [name for name in every if name != self.schema.other_names[0]]
        last = self.schema.columns[-1]
        is_always_filled = (
            batch.num_columns == len(every) and last.name == every[-1] and not last.missing_rate
        )
        if is_always_filled and not any(text_of(cell).strip() for cell in batch[last.name].to_pylist()):
            raise InputError(
                f"{self.location} has no header and an empty last column, so it may or may not hold the "
                "target's. Remove trailing separators, or write NA for a gap."
            )
        if batch.num_columns >= len(every):
            return batch
        for names in (without_target, own):
            if len(names) == batch.num_columns:
                return batch.rename_columns(names)
        if batch.column_names[: len(own)] == own:
            return batch
        raise InputError(
            f"{self.location} has {batch.num_columns} columns and no header, where training had {len(every)} "
            "with its target, so there is no telling which are left out. Keep them as empty columns."
        )
