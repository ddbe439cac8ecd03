"""The schema: all that is learned from training rows about how to turn a user's table into a `Table`."""

import logging
from dataclasses import asdict, dataclass, field
from functools import cached_property
from itertools import compress, islice, product
from typing import Any, Self

import numpy as np

from lsam.data import labels as labelling
from lsam.data import parsing
from lsam.data.columns import IN_ORDER, LEFT_OUT, Column, Rows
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
        """The columns that are features, in the order of a Table's."""
        return tuple(column for column in self.columns if column.kind not in LEFT_OUT)

    @cached_property
    def features(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.used)

    @cached_property
    def n_levels(self) -> tuple[int, ...]:
        return tuple(len(column.levels) for column in self.used)

    def encode(self, X: Any, *, rows: Rows = IN_ORDER) -> Table:
        """Encode rows without labels. Messages name a row as `rows` does. Absent columns are unavailable."""
        positions = self._positions(frame := Frame(X))
        raw = self._read(frame, positions, rows)
        is_absent = np.array([position is None for position in positions])
        values, observed = np.empty(raw.shape, np.float32), np.empty(raw.shape, bool)
        step = max(BLOCK_CELLS // len(self.used), 1)
        for start in range(0, len(raw), step):
            block = slice(start, start + step)
            values[block], observed[block] = self._scale(raw[block], rows[block], is_absent)
        about: dict[str, Any] = {"n_levels": self.n_levels, "task": self.task, "n_classes": len(self.classes)}
        return Table(
            values=values, observed=observed, unavailable=tuple(is_absent.nonzero()[0].tolist()), **about
        )

    def encode_labels(self, y: Any) -> tuple[np.ndarray, np.ndarray]:
        """Class codes or outcomes for every row (0 where there is no label), and which rows have one."""
        present, labelled = labelling.present_labels(y)
        has_classes = get_task(self.task).has_classes
        known = labelling.class_codes(present, self.classes) if has_classes else labelling.outcomes(present)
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
        columns = [Column(**column | {"levels": tuple(column["levels"])}) for column in saved["columns"]]
        return cls(
            columns=tuple(columns),
            named=saved["named"],
            task=saved["task"],
            classes=np.array(saved["classes"], saved["classes_dtype"]),
            options=ReadOptions(**saved["options"]),
            n_rows=saved.get("n_rows", 0),
            other_names=tuple(saved.get("other_names", ())),
        )

    def _positions(self, frame: Frame) -> list[int | None]:
        """Where each feature is in the frame; None if it is absent."""
        if self.named and (frame.names or not frame.n_columns):
            found = match_columns(names := frame.names or [], self.features)
            if None in found:
                self._check_absent(names, found)
            return found
        if frame.n_columns != len(self.columns):
            raise InputError(
                f"X has {frame.n_columns} features, but LSAM is expecting "
                f"{len(self.columns)} features as input."
            )
        return [position for position, column in enumerate(self.columns) if column.kind not in LEFT_OUT]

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

    def _read(self, frame: Frame, positions: list[int | None], rows: Rows) -> np.ndarray:
        """Unscaled numbers and level codes, row x feature, with NaN for gaps."""
        if frame.is_matrix and self._takes_matrix:
            return frame.data
        found = iter(frame.columns([position for position in positions if position is not None]))
        cells = [() if position is None else next(found) for position in positions]
        numbers = [
            texts if column.kind == "number" else () for column, texts in zip(self.used, cells, strict=True)
        ]
        marks = parsing.decimal_marks(numbers, self.options)
        raw = np.full((len(cells), frame.n_rows), np.nan)
        for index, column in enumerate(self.used):
            if positions[index] is not None:
                raw[index] = column.read(cells[index], self.options, marks[index], rows)
        return raw.T

    @cached_property
    def _takes_matrix(self) -> bool:
        """Whether a numeric array can be scaled as it is, without parsing each column."""
        plain = all(column.kind == "number" and column.missing_rate < 1 for column in self.columns)
        return plain and not self.options.missing

    @cached_property
    def _vectors(self) -> tuple[np.ndarray, ...]:
        """Per feature: centre, scale, the end of the linear range, and whether training saw no gap."""
        rows = [
            (c.center, c.scale, np.inf if c.levels else LINEAR_RANGE, c.missing_rate == 0) for c in self.used
        ]
        return tuple(np.array(vector) for vector in zip(*rows, strict=True))

    def _scale(self, raw: np.ndarray, rows: Rows, is_absent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        center, scale, limit, complete = self._vectors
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
            excess = np.minimum(np.abs(tails), np.finfo(float).max) - LINEAR_RANGE
            values.ravel()[far] = np.copysign(LINEAR_RANGE + np.log1p(excess), tails)
        if any(self.n_levels):
            unseen = (values == parsing.UNSEEN) & np.isinf(limit)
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


def _detail(column: Column) -> str:
    if column.kind in LEFT_OUT:
        return f"left out as {LEFT_OUT[column.kind]}"
    if column.missing_rate == 1:
        return "empty"
    if column.kind == "category":
        return f"{len(column.levels):,} level{'s' * (len(column.levels) > 1)}: {listing(column.levels, 3)}"
    if column.kind == "time":
        return f"median {np.datetime64(round(column.center), 's')}"
    return f"median {column.center:.6g}"
