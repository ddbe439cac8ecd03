"""Weigh several models, and calibrate their mixture, on predictions for rows that they did not see."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from jaxtyping import Float, Int

from lsam.estimator.uncertainty import Z, bootstrap, group_codes
from lsam.table import Table
from lsam.tasks.metrics import as_loss
from lsam.tasks.task import Outputs, Task

PICKS_PER_MODEL = 4
MAX_SHARPENING = 1.3


@dataclass(frozen=True, eq=False)
class Blend:
    inverse_temperatures: Float[np.ndarray, " model"]
    shares: Float[np.ndarray, " model"]
    slope: float  # The mixture's inverse temperature.
    intercept: Float[np.ndarray, " output"]

    @classmethod
    def plain(cls, task: Task, n_models: int) -> Self:
        return cls(np.ones(n_models), np.full(n_models, 1 / n_models), 1.0, np.zeros(len(task.base)))

    @classmethod
    def fit(cls, task: Task, outputs: Sequence[Outputs], validation: Table) -> Self:
        """`outputs` are each model's for the rows of `validation`. Every model keeps a share."""
        factors, predictions = _temper(task, outputs, validation)
        counts = _pick(task, predictions, validation, np.ones(len(outputs), int), len(outputs))
        mixture = task.outputs(np.tensordot(shares := counts / counts.sum(), predictions, 1))
        return cls(factors, shares, *task.calibrate(mixture, validation))

    def for_all_members(self, task: Task, outputs: Sequence[Float[np.ndarray, "member row output"]]) -> Self:
        """Sharpen the blend by as much as averaging over members narrows its outputs.

        A validation row is predicted by one member of each model, and a new row by all. Both have the same
        covariance with the outcome, so their best slopes are in the inverse ratio of their variances.
        `outputs` are for training rows, on which members disagree more than on new ones; hence the root.
        """

        def variance(models: Sequence[np.ndarray]) -> float:
            found = task.outputs(self.predict(task, models))
            return float((found - task.has_classes * found.mean(axis=1, keepdims=True)).var(axis=0).sum())

        alone = np.mean(
            [variance([model[None] for model in members]) for members in zip(*outputs, strict=True)]
        )
        ratio = float(np.clip(np.sqrt(alone / max(variance(outputs), 1e-12)), 1, MAX_SHARPENING))
        return replace(self, slope=self.slope * ratio, intercept=self.intercept * ratio)

    def predict(self, task: Task, outputs: Sequence[Float[np.ndarray, "member row output"]]) -> np.ndarray:
        """Average each model's members, mix the models, and calibrate."""
        parts = zip(self.shares.tolist(), self.inverse_temperatures.tolist(), outputs, strict=True)
        weighted = [share * task.predictions(factor * model).mean(axis=0) for share, factor, model in parts]
        mixture = sum(weighted[1:], weighted[0])
        return task.predictions(self.slope * task.outputs(mixture) + self.intercept)


def choose(task: Task, outputs: Sequence[Outputs], validation: Table, at_most: int) -> list[int]:
    """The models whose mixture has the least loss, the weightiest first."""
    predictions = _temper(task, outputs, validation)[1]
    counts = _pick(task, predictions, validation, np.zeros(len(outputs), int), at_most)
    return np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)].tolist()


def count_best(task: Task, outputs: Sequence[Outputs], validation: Table, metric: str) -> int:
    """How many of the models, from the first on, make the blend that is best by this metric."""
    blends = (_blended(task, outputs[: last + 1], validation) for last in range(len(outputs)))
    return 1 + int(
        np.argmin([as_loss(metric, task, blend, validation)(validation.row_weights) for blend in blends])
    )


def lead(
    task: Task,
    outputs: Sequence[Outputs],
    rivals: Sequence[Outputs],
    validation: Table,
    metric: str | None = None,
) -> float:
    """By how many standard errors the blend of `outputs` beats the rivals', by loss or by `metric`."""
    blends = [_blended(task, models, validation) for models in (outputs, rivals)]
    if metric:
        ours, theirs = (as_loss(metric, task, blend, validation) for blend in blends)
        (gain,) = bootstrap(lambda weights: np.array([theirs(weights) - ours(weights)]), validation)
        return gain.value * 2 * Z / (gain.high - gain.low) if gain.high > gain.low else 0.0
    losses, rival_losses = (task.row_losses(blend, validation.y) for blend in blends)
    gains = np.bincount(group_codes(validation), validation.row_weights * (rival_losses - losses))
    return float(gains.mean() * len(gains) ** 0.5 / gains.std()) if gains.std() else 0.0


def _blended(task: Task, outputs: Sequence[Outputs], validation: Table) -> np.ndarray:
    return Blend.fit(task, outputs, validation).predict(task, [model[None] for model in outputs])


def _temper(task: Task, outputs: Sequence[Outputs], validation: Table) -> tuple[np.ndarray, np.ndarray]:
    """Each model's inverse temperature, and its predictions under it."""
    factors = np.array([task.inverse_temperature(model, validation) for model in outputs])
    return factors, np.stack([task.predictions(f * model) for f, model in zip(factors, outputs, strict=True)])


def _pick(
    task: Task, predictions: np.ndarray, validation: Table, counts: Int[np.ndarray, " model"], at_most: int
) -> Int[np.ndarray, " model"]:
    """Add whichever model helps most, with replacement (Caruana et al., 2004), up to `at_most` models."""
    parts = task.against_labels(predictions, validation.y)
    for _ in range(PICKS_PER_MODEL * at_most):
        losses = task.losses_of((counts @ parts + parts) / (counts.sum() + 1)) @ validation.row_weights
        if np.count_nonzero(counts) == at_most:
            losses[counts == 0] = np.inf
        counts[losses.argmin()] += 1
    return counts
