"""What a search and a grid need of a method. A method is given training rows only."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from lsam.methods.checkpoints import Checkpoints
from lsam.outcome import Outputs
from lsam.table import Table

Choices = dict[str, Any]  # One setting of a method, as JSON holds it.
# By name, a list to choose from, or a range: low, high and perhaps log. Whole bounds give whole numbers.
Space = dict[str, list[Any] | dict[str, Any]]


def log_range(low: float, high: float) -> dict[str, Any]:
    return {"low": low, "high": high, "log": True}


@dataclass(frozen=True, kw_only=True)
class Context:
    seed: int = 0
    n_folds: int | None = None  # Members per setting; None is the method's own number.
    n_threads: int = 1
    checkpoints: Checkpoints | None = None


class Report(NamedTuple):
    progress: float  # The share of the trial's budget that is used; 1 in its last report.
    step: int
    loss: float  # The best so far, on held-out rows.
    held: np.ndarray  # The positions of those rows, and the outputs for them.
    outputs: Outputs


class Size(NamedTuple):
    n_rows: int
    n_features: int
    n_classes: int


class Method(Protocol):
    accelerated: bool  # Whether it can use a GPU.
    blends: bool  # Whether it blends settings and folds, or uses one model of the best setting.
    trusts_defaults: bool  # Whether they are so good that a search must beat them clearly.
    space: Space
    defaults: Sequence[Choices]  # What it blends with no search; a search begins with them too.

    def complete(self, changes: Mapping[str, Any]) -> Choices:
        """A whole setting, or an `InputError`."""

    def trial(self, table: Table, setting: Choices, context: Context) -> Iterator[Report]:
        """Train one setting. Every setting is judged on the same held-out rows."""

    def fit(
        self, table: Table, settings: Sequence[Choices], context: Context
    ) -> Callable[[Table], np.ndarray]:
        """Train and blend the settings, and return the function that predicts."""

    def seconds(self, size: Size, setting: Choices) -> float:
        """Roughly how long one member takes on one CPU core; NaN if there is no telling."""
