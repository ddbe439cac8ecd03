"""What a search and a grid need of a method. A method is given training rows only."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import methodcaller
from typing import Any, NamedTuple, Protocol

import numpy as np

from lsam.config import Choices, Space
from lsam.table import Table
from lsam.tasks.task import Outputs

Predict = Callable[[Table], np.ndarray]


@dataclass(frozen=True, kw_only=True)
class Context:
    seed: int = 0
    n_folds: int | None = None  # Members per setting; None is the method's own number.
    n_threads: int = 1
    run: Callable[[Any], Iterator[Any]] = methodcaller("run")  # Runs a `Trainer`, perhaps with checkpoints.


class Report(NamedTuple):
    progress: float  # The share of the trial's budget that is used; 1 in its last report.
    step: int
    loss: float  # The best so far, on the validation rows.
    validation: np.ndarray  # The positions of those rows, and the outputs for them.
    outputs: Outputs


class Size(NamedTuple):
    n_rows: int
    n_features: int
    n_classes: int


class Method(Protocol):
    accelerated: bool  # Whether it can use a GPU.
    blends: bool  # Whether it blends settings and folds, or uses one model of the best setting.
    trusts_defaults: bool  # Whether its defaults are so good that a search must beat them clearly.
    space: Space
    defaults: Sequence[Choices]  # What it blends with no search; a search begins with them too.

    def complete(self, changes: Mapping[str, Any]) -> Choices:
        """The default setting with `changes` applied. Raises `InputError` if they are invalid."""

    def key(self, setting: Choices) -> Choices:
        """The part of a setting that keys its records. A new option at its default must not change it."""

    def trial(self, table: Table, setting: Choices, context: Context) -> Iterator[Report]:
        """Train one setting. Every setting has the same validation rows."""

    def fit(self, table: Table, settings: Sequence[Choices], context: Context) -> Predict:
        """Train and blend the settings, and return the function that predicts."""

    def seconds(self, size: Size, setting: Choices, n_folds: int | None) -> float:
        """Roughly how long a setting's members take on one CPU core; NaN if there is no telling."""
