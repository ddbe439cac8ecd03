"""The interface of a task: a network's outputs, their link to predictions, loss, metrics and calibration."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from jaxtyping import Float

from lsam.table import Table

Outputs = Float[np.ndarray, "*batch row output"]
Scorer = Callable[[np.ndarray | None], dict[str, float]]  # Takes the rows' weights.
TEMPERATURE_PRIOR = 1.0  # In rows: the pull against making outputs sharper than they are.
CALIBRATION_PRIOR = 5.0  # In nats, on the squared change: small tables are calibrated less.


@dataclass(frozen=True, eq=False)
class Task(ABC):
    """An output of zero predicts the base rate or the mean, so shrinking outputs is always safe.

    The static methods need no fit, and so can be called on the class.
    """

    has_classes: ClassVar[bool]  # Labels are then class codes, and predictions row x class.
    loss_name: ClassVar[str]

    base: Float[np.ndarray, " output"]  # The log of each class's rate, or the mean outcome.
    spread: float = 1.0  # The unit of a regression's output: about the outcome's standard deviation.

    @classmethod
    @abstractmethod
    def fit(cls, table: Table) -> Self: ...

    def for_networks(self, table: Table, may_log: bool) -> Self:
        """The task with the bounds, and if `may_log` the link, that suit a network on this table."""
        return self

    def loss_constants(self, n_outputs: int) -> np.ndarray:
        """What `training_losses` needs to know of the task, for a network with this many outputs."""
        return self.base

    def bounded(self, predictions: np.ndarray) -> np.ndarray:
        """Final predictions, within what the outcome can be."""
        return predictions

    def targets(self, labels: np.ndarray) -> np.ndarray:
        """The labels as `training_losses` takes them."""
        return labels

    @abstractmethod
    def predictions(self, outputs: Outputs) -> np.ndarray:
        """The link: probabilities or outcomes."""

    @abstractmethod
    def outputs(self, predictions: np.ndarray) -> Outputs:
        """The inverse of `predictions`."""

    @staticmethod
    @abstractmethod
    def training_losses(outputs: Any, targets: Any, constants: Any, one_vs_rest: bool) -> Any:
        """Each row's loss, in JAX."""

    @abstractmethod
    def output_gradients(self, outputs: Outputs, labels: np.ndarray) -> Outputs:
        """The gradient of each row's `loss` by its outputs."""

    @staticmethod
    @abstractmethod
    def against_labels(predictions: np.ndarray, labels: np.ndarray) -> Float[np.ndarray, "*batch row"]:
        """The one number of a prediction that decides its loss. It is linear, so mixtures can be tried."""

    @staticmethod
    @abstractmethod
    def losses_of(against_labels: np.ndarray) -> np.ndarray: ...

    @classmethod
    @abstractmethod
    def scorer(cls, predictions: np.ndarray, labels: np.ndarray) -> Scorer:
        """Every metric that needs no ranking, as a function of the rows' weights, for a bootstrap."""

    @classmethod
    def row_losses(cls, predictions: np.ndarray, labels: np.ndarray) -> Float[np.ndarray, " row"]:
        return cls.losses_of(cls.against_labels(predictions, labels))

    def loss(self, outputs: Outputs, rows: Table) -> float:
        """The mean loss on `rows`; for a number, as a share of its variance."""
        losses = self.row_losses(self.predictions(outputs), rows.y)
        return float(np.average(losses, weights=rows.weights)) / self.spread**2

    def inverse_temperature(self, outputs: Outputs, rows: Table) -> float:
        """The factor on the outputs under which their loss is least."""
        from scipy.optimize import minimize_scalar

        def objective(factor: float) -> float:
            return self.loss(factor * outputs, rows) + TEMPERATURE_PRIOR * max(factor - 1, 0) ** 2 / len(rows)

        return float(minimize_scalar(objective, bounds=(0.02, 3), options={"xatol": 0.005}).x)

    def validation_loss(self, outputs: Outputs, rows: Table, calibrated: bool) -> float:
        """The loss that stops and ranks models. Overconfidence is no fault in one that will be calibrated."""
        return self.loss(outputs * (self.inverse_temperature(outputs, rows) if calibrated else 1.0), rows)

    def calibration_loss(self, change: np.ndarray, outputs: Outputs, rows: Table) -> tuple[float, np.ndarray]:
        """The penalised loss and its gradient, where `change` is the slope less 1, then the intercepts."""
        changed, prior = (1 + change[0]) * outputs + change[1:], CALIBRATION_PRIOR / len(rows)
        errors = self.output_gradients(changed, rows.y)
        shares = rows.row_weights / rows.row_weights.sum(dtype=float)
        gradient = np.append(shares @ (errors * outputs).sum(axis=1), shares @ errors)
        return self.loss(changed, rows) + prior * change @ change, gradient + 2 * prior * change

    def calibrate(self, outputs: Outputs, rows: Table) -> tuple[float, np.ndarray]:
        """A slope and an intercept for each output."""
        from scipy.optimize import minimize

        # A model that is worse than chance falls back to the base rate; it is not turned round.
        bounds = [(-1, None), *[(None, None)] * len(self.base)]
        start = np.zeros(len(bounds))
        change = minimize(self.calibration_loss, start, (outputs, rows), "L-BFGS-B", True, bounds=bounds).x
        return float(1 + change[0]), change[1:]


def weighted_means(per_row: Float[np.ndarray, "figure row"], weights: np.ndarray | None) -> list[float]:
    means = per_row.mean(axis=1) if weights is None else per_row @ weights / weights.sum(dtype=float)
    return means.tolist()
