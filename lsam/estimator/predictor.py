"""A whole model: how it reads a table, its networks, and what it knows of its own errors."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from lsam.data.schema import Schema
from lsam.errors import InputError
from lsam.estimator.conformal import Conformal, check_share
from lsam.estimator.drift import Drift, MissingShift
from lsam.estimator.ensemble import Ensemble
from lsam.estimator.value_model import ValueModel
from lsam.files.names import find_column
from lsam.table import Table

MIN_ADAPTING_ROWS = 20


@dataclass(frozen=True, eq=False)
class Predictor:
    schema: Schema
    ensemble: Ensemble
    # The names of the target, groups, time and weight columns, where they are known.
    roles: dict[str, str | None] = field(default_factory=dict)
    parameters: dict[str, Any] = field(default_factory=dict)  # Of an estimator that would fit this.
    values: ValueModel | None = None  # A model from lsam 0.2.0 has neither of these.
    conformal: Conformal | None = None
    blind_conformal: Conformal | None = None  # For a copy that reads no gap, if training had any.

    def sets(self, table: Table, probabilities: np.ndarray, coverage: float) -> np.ndarray:
        """Row x class: the classes among which the true one is, in this share of rows."""
        values, n_classes = self.distributions()[0], probabilities.shape[1]
        return probabilities >= self._bounds(
            table, lambda fitted: fitted.thresholds(values, table, n_classes, coverage)
        )

    def quantiles(self, table: Table, predictions: np.ndarray, levels: Sequence[float]) -> np.ndarray:
        """Row x level: quantiles of a numeric outcome."""
        values = self.distributions()[0]
        checked = np.array([check_share("quantiles", level) for level in levels])
        outcomes = self._bounds(table, lambda fitted: fitted.outcomes(values, table, predictions, checked))
        return self.ensemble.task.bounded(outcomes)

    def intervals(self, table: Table, predictions: np.ndarray, coverage: float) -> np.ndarray:
        tail = (1 - check_share("coverage", coverage)) / 2
        return self.quantiles(table, predictions, [tail, 1 - tail])

    def distributions(self) -> tuple[ValueModel, Conformal]:
        if not (self.values and self.conformal):
            raise InputError("This model is from lsam 0.2.0, which kept too little for this; fit it again.")
        return self.values, self.conformal

    def adapt(self, drift: Drift) -> Self:
        """A copy that is blind to the gaps of the features whose rate of gaps has moved, and of no others."""
        if drift.n_rows < MIN_ADAPTING_ROWS:
            raise InputError(
                f"It takes {MIN_ADAPTING_ROWS} rows to tell rates of gaps, and there are {drift.n_rows}."
            )
        return self.blind_to([shift.column for shift in drift.moved_rates()])

    def blind_to(self, names: Sequence[str]) -> Self:
        """A copy for which it does not count whether these features were measured."""
        if not self.ensemble.adapts:
            raise InputError(
                "This model has the paper's network or is from lsam 0.2.0, and cannot adapt; fit it again."
            )
        places = [self.schema.features.index(find_column(self.schema.features, name, "")) for name in names]
        return replace(self, ensemble=replace(self.ensemble, blind=self.schema.owned_by(places)))

    def harmful(self, shifts: list[MissingShift], unavailable: Iterable[int]) -> list[MissingShift]:
        """The shifts in features whose gaps the model may read meaning into."""
        harmless = set(self.schema.names_of([*self.ensemble.blind, *unavailable]))
        return [shift for shift in shifts if self.ensemble.has_flags and shift.column not in harmless]

    def _bounds(self, table: Table, find: Callable[[Conformal], np.ndarray]) -> np.ndarray:
        """Each row's bounds, moved towards a blinded model's by as much as its gaps go unread."""
        bounds = find(self.distributions()[1])
        blindness = self.ensemble.calibration.blindness(~self.ensemble.reads_gaps(table))
        if self.blind_conformal and np.any(blindness):
            bounds += blindness[:, None] * (find(self.blind_conformal) - bounds)
        return bounds
