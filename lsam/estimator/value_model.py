"""What an unmeasured feature is likely to be, given a row's other values and its outcome.

That is all it takes to say what a measurement is worth. By Bayes' rule, each possible result turns the
networks' prediction into another, and those average to the prediction itself. Who was measured in training
is no part of it, and as the outcome is given, it does no harm that tests were ordered for the sick.

The model is a mixture, in each component of which the features' bins are independent. That blurs a tight
bond between two features, as between near-copies, so each feature also has corrections for a few partners.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Float, Int

from lsam.table import Table
from lsam.tasks.classification import softmax

N_BINS = GAP = 8  # A gap is in the bin after the last.
ONE_HOT = np.eye(N_BINS + 1, N_BINS, dtype=np.float32)
N_DRAWS = 16  # Of a panel's results.

Bins = Int[np.ndarray, "row modelled"]
Prior = Float[np.ndarray, "row group"]  # The outcome's groups are its classes, or ranges of a number.


@dataclass(frozen=True, eq=False)
class ValueModel:
    features: Int[np.ndarray, " modelled"]  # The features with the most evidence; the others gain nothing.
    edges: Float[np.ndarray, "modelled bin-1"]
    cuts: Float[np.ndarray, " group-1"]  # Between the ranges of a number. For classes, each class's group.
    means: Float[np.ndarray, " group"]  # Of a numeric outcome in each group; zeros for classes.
    shares: Float[np.ndarray, "group component"]  # They sum to 1.
    rates: Float[np.ndarray, "group component modelled bin"]
    partners: Int[
        np.ndarray, "modelled partner"
    ]  # The first one that is known counts. Itself stands for none.
    lifts: Float[np.ndarray, "modelled partner its_bin group bin"]  # Factors on the mixture's probabilities.
    novelties: Float[np.ndarray, "modelled partner"]  # How much of its effect a feature keeps beside each.
    importances: Float[np.ndarray, " feature"]  # Shares of the gain, averaged over subsets of the others.

    def bins(self, table: Table) -> Bins:
        return to_bins(table.values[:, self.features], table.observed[:, self.features], self.edges)

    def results(self, table: Table) -> Float[np.ndarray, "row group modelled bin"]:
        """The probability of each result of each measurement, for each group that the outcome may be in."""
        bins = self.bins(table)
        return self._results(softmax(self._log_joint(bins)), bins, slice(None))

    def gains(self, table: Table, prior: Prior) -> Float[np.ndarray, "row feature"]:
        """The expected fall in log-loss or squared error from measuring each feature."""
        gains = np.zeros(table.values.shape)
        gains[:, self.features] = self._gains(self.results(table), prior)
        return gains

    def joint_gain(self, table: Table, prior: Prior, panel: Sequence[int]) -> Float[np.ndarray, " row"]:
        """The gain from those of a panel that each row lacks: each one's, given draws of those before."""
        bins = self.bins(table)
        weights = softmax(self._log_joint(bins)).repeat(N_DRAWS, axis=1)
        bins, prior = bins.repeat(N_DRAWS, axis=0), prior.repeat(N_DRAWS, axis=0)
        # Every row gets the same random numbers, so that its gain does not depend on the other rows.
        rng, total, rows = np.random.default_rng(0), np.zeros(len(bins)), np.arange(len(bins))
        for place in np.flatnonzero(np.isin(self.features, panel)):
            results, is_new = self._results(weights, bins, slice(place, place + 1)), bins[:, place] == GAP
            total += is_new * self._gains(results, prior)[:, 0]
            joint, uniform = prior[:, :, None] * results[:, :, 0], (rng.permutation(N_DRAWS) + 0.5) / N_DRAWS
            drawn = (joint.sum(axis=1).cumsum(axis=1)[:, :-1] < np.tile(uniform, len(table))[:, None]).sum(
                axis=1
            )
            prior = np.where(is_new[:, None], normalised(joint[rows, :, drawn] + 1e-30), prior)
            bins[is_new, place] = drawn[is_new]
            likelihoods = np.pad(self._rates[:, :, place].mT, ((0, 0), (0, 1), (0, 0)), constant_values=1)
            weights = normalised(weights * likelihoods[:, np.where(is_new, drawn, GAP)])
        return total.reshape(-1, N_DRAWS).mean(axis=1)

    def by_group(self, predictions: np.ndarray) -> Prior:
        """From each class's probability, or from equally likely values of a numeric outcome."""
        one_hot = np.eye(len(self.shares))
        if self.is_numeric:
            return 0.99 * one_hot[self.cuts.searchsorted(predictions)].mean(axis=1) + 0.01 / len(one_hot)
        return predictions @ one_hot[self.cuts.astype(int)]

    def own_prior(self, table: Table) -> Prior:
        """The outcome's groups as the mixture alone predicts them."""
        joint = softmax(self._log_joint(self.bins(table)).swapaxes(0, 1).reshape(len(table), -1))
        return joint.reshape(len(table), *self.shares.shape).sum(axis=-1)

    @property
    def is_numeric(self) -> bool:
        return len(self.cuts) < len(self.shares)

    @cached_property
    def _rates(self) -> np.ndarray:
        return normalised(self.rates.astype(np.float32) + 1e-7)

    @cached_property
    def _log_rates(self) -> Float[np.ndarray, "group cell component"]:
        return np.log(self._rates).reshape(*self.shares.shape, -1).mT

    def _log_joint(self, bins: Bins) -> Float[np.ndarray, "group row component"]:
        logs = (
            ONE_HOT[bins].reshape(len(bins), -1) @ self._log_rates + np.log(self.shares, dtype="f")[:, None]
        )
        return np.maximum(logs, logs.max(axis=-1, keepdims=True) - 30)  # Products of tiny floats are slow.

    def _results(self, weights: np.ndarray, bins: Bins, places: slice) -> np.ndarray:
        """`weights` is group x row x component, and sums to 1 over the components."""
        found = weights @ self._rates[:, :, places].reshape(*self.shares.shape, -1)
        partners, own = self.partners[places], np.arange(len(self.partners))[places]
        theirs = bins[:, partners]
        first = (theirs != GAP).argmax(axis=2)
        known = np.take_along_axis(theirs, first[..., None], 2)[..., 0]
        found = found.reshape(*weights.shape[:2], -1, N_BINS).swapaxes(0, 1)
        found = normalised(found * self.lifts[own, first, known].swapaxes(1, 2))
        novelties = np.where(known == GAP, 1, self.novelties[own, first])[:, None, :, None]
        return novelties * found + (1 - novelties) * found.mean(axis=1, keepdims=True)

    def _gains(self, results: np.ndarray, prior: Prior) -> Float[np.ndarray, "row feature"]:
        prior = prior.astype(np.float32)[:, :, None, None]
        chances = (prior * results).sum(axis=1, keepdims=True)
        if not self.is_numeric:
            return (prior * results * np.log(results / chances)).sum(axis=(1, 3)).clip(0)
        moves = np.tensordot(self.means - self.means.mean(), prior * (results / chances - 1), (0, 1))
        return (chances[:, 0] * moves**2).sum(axis=-1)


def to_bins(values: np.ndarray, observed: np.ndarray, edges: np.ndarray) -> Bins:
    return np.where(observed, (values[:, :, None] > edges).sum(axis=2), GAP)


def normalised(counts: np.ndarray) -> np.ndarray:
    return (counts / counts.sum(axis=-1, keepdims=True)).astype(np.float32, copy=False)
