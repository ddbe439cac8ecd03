"""The schema: all that is learned from training rows about how to turn a user's table into a `Table`."""

import logging
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property, partial
from itertools import compress, islice, product
from typing import Any, Self

import numpy as np

from lsam.data import labels as labelling
from lsam.data import parsing
from lsam.data.columns import IN_ORDER, LEFT_OUT, Column, Rows, read_columns
from lsam.data.conventions import Conventions
from lsam.data.cycles import phases
from lsam.data.ids import names_subjects
from lsam.data.levels import UNSEEN, Codes
from lsam.data.options import ReadOptions
from lsam.errors import InputError
from lsam.files.frames import Frame
from lsam.files.names import is_nearly, listing, match_columns
from lsam.table import Table
from lsam.tasks import TaskName, get_task

logger = logging.getLogger(__name__)

LINEAR_RANGE = 3.0  # In units of a column's scale; beyond it, values grow with the logarithm.
UNSEEN_NOTE = "held levels never seen in training; those cells count as unobserved"
MAX_COMPARED_NAMES = 100_000  # Pairs of an absent feature and an unused column.
BLOCK_CELLS = 2**16  # Scaled at a time, so that the float64 work stays in the cache.


@dataclass(frozen=True, kw_only=True, eq=False)
class Schema:
    columns: tuple[Column, ...]  # Every column given at fit, those left out too.
    named: bool
    task: TaskName
    classes: np.ndarray  # Empty for regression.
    options: ReadOptions
    n_rows: int = 0  # Of training; 0 if that is not known.
    other_names: tuple[str, ...] = ()  # Of training's columns that had another role, or were dropped.
    _noted: set[tuple[str, int]] = field(default_factory=set, init=False, repr=False)

    @cached_property
    def used(self) -> tuple[Column, ...]:
        """The columns that are features, in the order of a Table's first ones."""
        return tuple(column for column in self.columns if column.kind not in LEFT_OUT)

    @cached_property
    def features(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.used)

    @cached_property
    def owners(self) -> np.ndarray:
        """For each feature of a Table, its place in `used`. Times' cycles follow all the columns."""
        cycles = [index for index, column in enumerate(self.used) for _ in column.cycles]
        return np.array([*range(len(self.used)), *cycles], int)

    @cached_property
    def n_levels(self) -> tuple[int, ...]:
        return tuple(len(self.used[index].levels) for index in self.owners)

    @property
    def decimal(self) -> str | None:
        """Training's decimal mark: as it was stated, or as all its columns of numbers showed."""
        marks = {column.decimal for column in self.columns} - {None}
        return self.options.decimal or (marks.pop() if len(marks) == 1 else None)

    def find_subjects(self, names: Sequence[str]) -> str | None:
        """The column among `names` that tells whom each row is about, if training left out such an id."""
        ids = [column.name for column in self.columns if column.kind == "id"] + list(self.other_names[1:])
        places = match_columns(names, list(filter(names_subjects, ids)))
        return next((names[at] for at in places if at is not None), None)

    def owned_by(self, indices: Sequence[int] | np.ndarray) -> tuple[int, ...]:
        """The features of a Table that come from the columns at these places in `used`."""
        return tuple(np.flatnonzero(np.isin(self.owners, indices)).tolist()) if len(indices) else ()

    def names_of(self, features: Sequence[int]) -> list[str]:
        """The names of the columns that these features of a Table come from, each once."""
        return [self.features[index] for index in np.unique(self.owners[list(features)])]

    def encode(self, X: Any, *, rows: Rows = IN_ORDER, conventions: Conventions | None = None) -> Table:
        """Encode rows without labels. Messages name a row as `rows` does. Absent columns are unavailable.

        The batches of one table share their `conventions`.
        """
        positions = self.positions(frame := Frame(X))
        raw = self._read(frame, positions, rows, conventions or Conventions())
        is_absent, shape = (
            np.array([position is None for position in positions]),
            (len(raw), len(self.owners)),
        )
        values, observed = np.empty(shape, np.float32), np.empty(shape, bool)
        step = max(BLOCK_CELLS // len(self.used), 1)
        for start in range(0, len(raw), step):
            span = slice(start, start + step)
            block = span, slice(len(self.used))
            values[block], observed[block] = self._scale(raw[span], rows[span], is_absent)
        for at, cycle in enumerate(self._cycles, len(self.used)):
            found = phases(cycle, raw[:, self.owners[at]])
            values[:, at], observed[:, at] = np.nan_to_num(found), ~np.isnan(found)
        about: dict[str, Any] = {"n_levels": self.n_levels, "task": self.task, "n_classes": len(self.classes)}
        if frame.lacks_key is not None:  # A key that one dict lacks is as an absent column, for that row.
            about["blind"] = frame.lacks_key[:, [position or 0 for position in positions]][:, self.owners]
        return Table(
            values=values, observed=observed, unavailable=self.owned_by(is_absent.nonzero()[0]), **about
        )

    def known(self, X: Any, table: Table) -> np.ndarray:
        """Row x column: whether X, which `table` encodes, has a value there, even one that is not used."""
        known, frame = table.observed[:, : len(self.used)].copy(), Frame(X)
        for index, (column, position) in enumerate(zip(self.used, self.positions(frame), strict=True)):
            if position is not None and (column.levels or column.missing_rate == 1):
                is_level = partial(Codes(column.levels), self.options.missing)
                known[:, index] = ~np.isnan(parsing.read_each(frame.columns([position])[0], is_level))
        return known

    def encode_labels(self, y: Any) -> tuple[np.ndarray, np.ndarray]:
        """Class codes or outcomes for every row (0 where there is no label), and which rows have one."""
        known, labelled = labelling.present_labels(y, self.task, self.options)
        if get_task(self.task).has_classes:
            known = labelling.class_codes(known, self.classes)
        labels = np.zeros(len(labelled), known.dtype)
        labels[labelled] = known
        return labels, labelled

    def with_unseen_levels(self) -> set[str]:
        """The features in which the rows encoded so far held a level that training never saw."""
        return {self.features[index] for note, index in self._noted if note == UNSEEN_NOTE}

    def describe(self) -> list[tuple[str, str, str, float]]:
        """Name, kind, detail and missing rate of every column given at fit."""
        return [(column.name, column.kind, _detail(column), column.missing_rate) for column in self.columns]

    def to_json(self) -> dict[str, Any]:
        return {
            "columns": [asdict(column) for column in self.columns],
            "named": self.named,
            "task": self.task,
            "classes": self.classes.tolist(),
            "classes_dtype": self.classes.dtype.str,
            "options": asdict(self.options),
            "n_rows": self.n_rows,
            "other_names": self.other_names,
        }

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        columns = [
            Column(**column | {name: tuple(column.get(name, ())) for name in ("levels", "cycles")})
            for column in saved["columns"]
        ]
        return cls(
            columns=tuple(columns),
            named=saved["named"],
            task=saved["task"],
            classes=np.array(saved["classes"], saved["classes_dtype"]),
            options=ReadOptions(**saved["options"]),
            n_rows=saved.get("n_rows", 0),
            other_names=tuple(saved.get("other_names", ())),
        )

    def positions(self, frame: Frame) -> list[int | None]:
        """Where each feature is in the frame; None if it is absent."""
        if self.named and (frame.is_named or (frame.names and self._names.issuperset(frame.names))):
            found = match_columns(names := frame.names or [], self.features)
            if None in found:
                self._check_absent(names, found)
            return found
        if frame.n_columns != len(self.columns):
            raise InputError(
                f"X has {frame.n_columns} features, but LSAM is expecting "
                f"{len(self.columns)} features as input."
            )
        places: Sequence[int] = range(frame.n_columns)
        if not self.named and set(frame.names or ()) == set(
            map(str, places)
        ):  # Positions, perhaps reordered.
            places = np.argsort(list(map(int, frame.names or ()))).tolist()
        return [at for at, column in zip(places, self.columns, strict=True) if column.kind not in LEFT_OUT]

    @cached_property
    def _names(self) -> set[str]:
        return {column.name for column in self.columns}

    @cached_property
    def _cycles(self) -> list[str]:
        return [cycle for column in self.used for cycle in column.cycles]

    def _check_absent(self, names: list[str], positions: list[int | None]) -> None:
        """A column may be absent, unless it seems to be there under another name, or all are absent."""
        is_absent = np.array([position is None for position in positions])
        absent = list(compress(self.features, is_absent))
        if is_absent.all():
            raise InputError(
                f"The table has none of the model's features ({listing(absent)}); it has {listing(names)}."
            )
        known = match_columns(names, [*(column.name for column in self.columns), *self.other_names])
        unused = [names[position] for position in sorted(set(range(len(names))).difference(known))]
        for feature, name in islice(product(absent, unused), MAX_COMPARED_NAMES):
            if is_nearly(feature, name):
                raise InputError(
                    f"The table lacks the feature {feature!r} but has {name!r}; rename or remove that."
                )
        self._note("absent from the table, and taken as not available", is_absent)

    def _read(
        self, frame: Frame, positions: list[int | None], rows: Rows, conventions: Conventions
    ) -> np.ndarray:
        """Unscaled numbers and level codes, row x feature, with NaN for gaps."""
        if frame.is_matrix and self._takes_matrix:
            return frame.data
        present = {index: position for index, position in enumerate(positions) if position is not None}
        columns, cells = [self.used[index] for index in present], frame.columns(list(present.values()))
        raw = np.full((len(positions), frame.n_rows), np.nan)
        for index, numbers in zip(
            present, read_columns(columns, cells, self.options, conventions, rows), strict=True
        ):
            raw[index] = numbers
        return raw.T

    @cached_property
    def _takes_matrix(self) -> bool:
        """Whether a numeric array can be scaled as it is, without parsing each column."""
        plain = all(column.kind == "number" and column.missing_rate < 1 for column in self.columns)
        return plain and not self.options.missing

    @cached_property
    def scaling(self) -> tuple[np.ndarray, ...]:
        """Per feature: centre, scale, the end of the linear range, and whether training saw no gap."""
        rows = [
            (c.center, c.scale, np.inf if c.levels else LINEAR_RANGE, c.missing_rate == 0) for c in self.used
        ]
        return tuple(np.array(vector) for vector in zip(*rows, strict=True))

    def _scale(self, raw: np.ndarray, rows: Rows, is_absent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        center, scale, limit, complete = self.scaling
        with np.errstate(over="ignore"):
            values = np.subtract(raw, center, order="C")
            values /= scale
        gaps = np.isnan(values)
        self._note(
            "had no gaps in training; the new gaps count as unobserved",
            gaps.any(axis=0) & complete & ~is_absent,
        )
        if (far := np.flatnonzero(np.abs(values) > limit)).size:
            tails = values.ravel()[far]
            if np.isinf(tails).any():
                for column, numbers in zip(self.used, raw.T, strict=True):
                    column.refuse_infinity(numbers, rows)
            values.ravel()[far] = compress_tails(tails)
        if any(self.n_levels):
            unseen = (values == UNSEEN) & np.isinf(limit)
            concerned = unseen.any(axis=0)
            self._note(UNSEEN_NOTE, concerned)
            gaps |= unseen
        np.putmask(values, gaps, 0.0)
        return values, ~gaps

    def _note(self, what: str, concerned: np.ndarray) -> None:
        """Warn `what` about the `concerned` features, once for each."""
        if new := [index for index in concerned.nonzero()[0].tolist() if (what, index) not in self._noted]:
            self._noted.update((what, index) for index in new)
            logger.warning(f"{listing([self.features[index] for index in new])} {what}.")


def compress_tails(tails: np.ndarray) -> np.ndarray:
    """Scaled values that lie beyond the linear range, growing with their logarithm."""
    excess = np.minimum(np.abs(tails), np.finfo(float).max) - LINEAR_RANGE
    return np.sign(tails) * (LINEAR_RANGE + np.log1p(excess))


def _detail(column: Column) -> str:
    if column.kind in LEFT_OUT:
        return f"left out as {LEFT_OUT[column.kind]}"
    if column.missing_rate == 1:
        return "empty"
    if column.kind == "category":
        return f"{len(column.levels):,} level{'s' * (len(column.levels) > 1)}: {listing(column.levels, 3)}"
    if column.kind == "time":
        return ", ".join([f"median {np.datetime64(round(column.center), 's')}", *column.cycles])
    return f"median {column.center:.6g}"
