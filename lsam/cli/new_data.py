"""A saved model together with the table that it is to be run on."""

import argparse
import codecs
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import Any, Self

import pyarrow as pa

from lsam.cli.options import read_options_from
from lsam.data.columns import IN_ORDER
from lsam.data.encoding import encoded
from lsam.data.options import ReadOptions
from lsam.data.sources import Source, load_dataset, open_source
from lsam.errors import InputError
from lsam.estimator.drift import Drift
from lsam.estimator.labelled import known_rows
from lsam.estimator.predictor import Predictor
from lsam.files.formats import read_batches
from lsam.files.names import find_column, match_columns
from lsam.storage import local_output, localize
from lsam.table import Table

logger = logging.getLogger(__name__)

HEAD_BYTES = 2**20


@dataclass(frozen=True, eq=False)
class NewData:
    predictor: Predictor  # Its schema holds the options with which to read this table.
    location: str  # A local path, `sklearn:NAME` or `openml:ID`.

    @classmethod
    def open(cls, args: argparse.Namespace) -> Self:
        predictor, location = Predictor.load(args.model), str(localize(args.data))
        options = read_options_from(args, predictor.schema.options)
        forms = [options] if _is_named_table(location) else _forms(options, args, Path(location))
        schemas = [replace(predictor.schema, options=form) for form in forms]
        choices = [cls(replace(predictor, schema=schema), location) for schema in schemas]
        return max(choices, key=cls._n_features_found) if len(choices) > 1 else choices[0]

    def batches(self) -> Iterator[pa.Table]:
        """Every row as the file has it, whether labelled or not."""
        if _is_named_table(self.location):
            return open_source(Source(self.location), ())[1]
        return read_batches(self.location, self.predictor.schema.options, expect=self._expected)

    def features(self, batch: pa.Table, id_column: str | None) -> pa.Table:
        """The batch, less an id column that is no feature."""
        schema = self.predictor.schema
        is_feature = schema.named and match_columns(schema.features, [id_column or ""]) != [None]
        return batch if is_feature or not id_column else batch.drop_columns(id_column)

    def encoded_batches(self, id_name: str | None, drift: Drift) -> Iterator[tuple[pa.Table, Table]]:
        """Each batch's id column, if one is named, and its encoded rows, which are also added to `drift`."""
        for batch in self.batches():
            id_column = find_column(batch.column_names, id_name) if id_name else None
            features = self.features(batch, id_column)
            drift.add(table := self.predictor.schema.encode(features, rows=IN_ORDER[drift.n_rows :]))
            yield batch.select([id_column] if id_column else []), table

    @contextmanager
    def labelled(self, args: argparse.Namespace) -> Iterator[Table]:
        """The rows that can be scored. Columns have the roles they had in training, unless flags differ."""
        schema, roles = self.predictor.schema, self.predictor.roles
        names = next(self.batches()).column_names
        chosen = {}
        for role in ("groups", "weight"):
            chosen[role], saved = getattr(args, role), roles.get(role)
            if saved and chosen[role] is None:
                if match_columns(names, [saved]) == [None]:
                    logger.warning(f"There is no column {saved!r} as in training; --{role} names another.")
                else:
                    chosen[role] = saved
        target = args.target or roles.get("target")
        if target and not _is_named_table(self.location) and match_columns(names, [target]) == [None]:
            raise InputError(
                f"{args.data} has no column {target!r} to compare predictions with; name one with --target."
            )
        source = Source(self.location, target, schema.task, chosen["groups"], options=schema.options)
        dataset = load_dataset(replace(source, weight=chosen["weight"]), expect=self._expected)
        with encoded(dataset, schema, known_rows(schema, dataset.target)) as table:
            yield table

    def event(self, label: object) -> str:
        """A class with the target's name, as in "died = 1", since the bare label says little."""
        return f"{self.predictor.roles.get('target') or 'class'} = {label}"

    @property
    def _expected(self) -> Sequence[str]:
        return self.predictor.schema.features if self.predictor.schema.named else ()

    def _n_features_found(self) -> int:
        try:
            found = match_columns(next(self.batches()).column_names, self._expected)
        except InputError:
            return -1
        return sum(at is not None for at in found)


def check_output(out: str, inputs: Sequence[str], is_ours: Callable[[bytes], bool]) -> Path:
    """The path of `--out`, which must be no input, and be new or have first bytes that pass `is_ours`."""
    path = local_output(out)
    for given in inputs:
        if path.resolve().is_relative_to(Path(given).expanduser().resolve()):
            raise InputError(f"--out {out} would change the input {given}; choose another path.")
    if path.exists():
        if not path.is_file():
            raise InputError(f"--out {out} is a folder or a device; name a file.")
        with path.open("rb") as file:
            if (head := file.read(2**16)) and not is_ours(head):
                raise InputError(f"{out} holds something else; choose another path, or remove it first.")
    return path


def _is_named_table(location: str) -> bool:
    return location.startswith(("sklearn:", "openml:"))


def _forms(options: ReadOptions, args: argparse.Namespace, path: Path) -> list[ReadOptions]:
    """Read options to try on the file, likeliest first: its format may differ from the training file's."""
    choices: dict[str, list[Any]] = {
        "encoding": [None] if options.encoding and _shows_encoding(path) else [options.encoding, None],
        "separator": [None, options.separator],
        "sheet": [options.sheet, None],
        "header": [True, options.header],
    }
    choices |= {name: [getattr(options, name)] for name in choices if getattr(args, name) is not None}
    forms = (replace(options, **dict(zip(choices, form, strict=True))) for form in product(*choices.values()))
    return list(dict.fromkeys(forms))


def _shows_encoding(path: Path) -> bool:
    """Whether the file is plainly Unicode, which a one-byte encoding would garble without complaint."""
    with suppress(OSError, UnicodeError), pa.input_stream(path) as file:
        head = file.read(HEAD_BYTES)
        marked = head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        return marked or not codecs.getincrementaldecoder("utf-8")().decode(head).isascii()
    return False
