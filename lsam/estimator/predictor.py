"""A whole model: how it reads a table, its networks, and what it knows of its own errors."""

from collections.abc import Iterable, Sequence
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

    def sets(self, table: Table, probabilities: np.ndarray, coverage: float) -> np.ndarray:
        """Row x class: the classes among which the true one is, in this share of rows."""
        values, conformal = self.distributions()
        return conformal.sets(values, table, probabilities, coverage)

    def quantiles(self, table: Table, predictions: np.ndarray, levels: Sequence[float]) -> np.ndarray:
        """Row x level: quantiles of a numeric outcome."""
        values, conformal = self.distributions()
        checked = np.array([check_share("quantiles", level) for level in levels])
        return self.ensemble.task.bounded(conformal.outcomes(values, table, predictions, checked))

    def intervals(self, table: Table, predictions: np.ndarray, coverage: float) -> np.ndarray:
        tail = (1 - check_share("coverage", coverage)) / 2
        return self.quantiles(table, predictions, [tail, 1 - tail])

    def distributions(self) -> tuple[ValueModel, Conformal]:
        if not (self.values and self.conformal):
            raise InputError("This model is from lsam 0.2.0, which kept too little for this; fit it again.")
        return self.values, self.conformal

    def adapt(self, drift: Drift) -> Self:
        """A copy for which it does not count whether the features with a moved rate of gaps were measured."""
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
