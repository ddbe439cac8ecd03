"""Weigh several models, and calibrate their mixture, on predictions for rows that they did not see."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from jaxtyping import Float, Int

from lsam.estimator.uncertainty import group_codes
from lsam.metrics import row_losses
from lsam.outcome import Outcome, Outputs
from lsam.table import Table

PICKS_PER_MODEL = 4
CALIBRATION_PRIOR = 5.0  # In nats, on the squared change: small tables are calibrated less.


@dataclass(frozen=True, eq=False)
class Blend:
    sharpness: Float[np.ndarray, " model"]  # Each model's own inverse temperature.
    shares: Float[np.ndarray, " model"]
    slope: float  # The mixture's inverse temperature.
    intercept: Float[np.ndarray, " output"]

    @classmethod
    def plain(cls, outcome: Outcome, n_models: int) -> Self:
        return cls(np.ones(n_models), np.full(n_models, 1 / n_models), 1.0, np.zeros(len(outcome.base)))

    @classmethod
    def fit(cls, outcome: Outcome, outputs: Sequence[Outputs], held: Table) -> Self:
        """`outputs` are each model's for the rows of `held`. Every model keeps a share."""
        sharpness, predictions = _sharpen(outcome, outputs, held)
        counts = _pick(predictions, held, np.ones(len(outputs), int), PICKS_PER_MODEL * len(outputs))
        shares = counts / counts.sum()
        mixture = outcome.outputs(np.tensordot(shares, predictions, 1))
        return cls(sharpness, shares, *_calibrate(outcome, mixture, held))

    def predict(
        self, outcome: Outcome, outputs: Sequence[Float[np.ndarray, "member row output"]]
    ) -> np.ndarray:
        """Average each model's members, mix the models, and calibrate."""
        parts = zip(self.shares.tolist(), self.sharpness.tolist(), outputs, strict=True)
        mixture = np.sum([share * outcome.predictions(sharp * own).mean(0) for share, sharp, own in parts], 0)
        return outcome.predictions(self.slope * outcome.outputs(mixture) + self.intercept)


def choose(outcome: Outcome, outputs: Sequence[Outputs], held: Table, at_most: int) -> list[int]:
    """The models whose mixture has the least loss, the weightiest first."""
    predictions = _sharpen(outcome, outputs, held)[1]
    counts = _pick(predictions, held, np.zeros(len(outputs), int), PICKS_PER_MODEL * at_most, at_most)
    return np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)].tolist()


def lead(outcome: Outcome, outputs: Sequence[Outputs], rivals: Sequence[Outputs], held: Table) -> float:
    """By how many standard errors the blend of `outputs` has less loss than that of `rivals`."""

    def losses(own: Sequence[Outputs]) -> np.ndarray:
        return row_losses(
            Blend.fit(outcome, own, held).predict(outcome, [each[None] for each in own]), held.y
        )

    gains = np.bincount(group_codes(held), held.row_weights * (losses(rivals) - losses(outputs)))
    return float(gains.mean() * len(gains) ** 0.5 / gains.std()) if gains.std() else 0.0


def _sharpen(outcome: Outcome, outputs: Sequence[Outputs], held: Table) -> tuple[np.ndarray, np.ndarray]:
    sharpness = np.array([outcome.sharpness(own, held.y, held.weights) for own in outputs])
    return sharpness, np.stack(
        [outcome.predictions(s * own) for s, own in zip(sharpness, outputs, strict=True)]
    )


def _pick(
    predictions: np.ndarray, held: Table, counts: Int[np.ndarray, " model"], n_picks: int, at_most: int = 0
) -> Int[np.ndarray, " model"]:
    """Add whichever model helps most, with replacement (Caruana et al., 2004)."""
    # Only the probability of the true class, or the error, enters the loss; both mix linearly.
    own = predictions[:, np.arange(len(held)), held.y] + 1e-15 if held.n_classes else predictions - held.y
    for _ in range(n_picks):
        mixtures = (counts @ own + own) / (counts.sum() + 1)
        losses = (-np.log(mixtures) if held.n_classes else mixtures**2) @ held.row_weights
        if np.count_nonzero(counts) == at_most > 0:
            losses[counts == 0] = np.inf
        counts[losses.argmin()] += 1
    return counts


def _calibrate(outcome: Outcome, outputs: Outputs, held: Table) -> tuple[float, np.ndarray]:
    from scipy.optimize import minimize

    weights = held.row_weights / held.row_weights.mean(dtype=float)
    truth = outcome.targets(held.y)[:, None] if outcome.is_regression else np.eye(held.n_classes)[held.y]

    def objective(change: np.ndarray) -> tuple[float, np.ndarray]:
        changed = (1 + change[0]) * outputs + change[1:]
        errors = 2 * (changed - truth) if outcome.is_regression else outcome.predictions(changed) - truth
        gradient = np.append(weights @ (errors * outputs).sum(axis=1), weights @ errors)
        prior = CALIBRATION_PRIOR / len(held)
        loss = outcome.loss(changed, held.y, weights) + prior * change @ change
        return loss, gradient / len(held) + 2 * prior * change

    # A model that is worse than chance falls back to the base rate; it is not turned round.
    bounds = [(-1, None), *[(None, None)] * len(outcome.base)]
    change = minimize(objective, np.zeros(len(bounds)), jac=True, method="L-BFGS-B", bounds=bounds).x
    return float(1 + change[0]), change[1:]
