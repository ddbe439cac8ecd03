"""The operations that a forward pass uses beside NumPy's own, for prediction on a CPU.

An array may have a leading axis of members, or lack it where all the members share it.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

Array = np.ndarray
Term = Callable[[Array, Array], Array]
CACHED_FEATURES = 16  # Weighted at a time, so that the product reads them from a core's cache.

NORM_EPSILON = 1e-5


class Basis(NamedTuple):
    """All members' basis functions. They differ in only a few slots, so the rest are computed once."""

    common: Float[Array, "feature slot row"]
    places: Int[Array, "member difference"]  # Each is feature * slots + slot.
    differences: Float[Array, "member difference row"] | None = None


class NumpyOps:
    def matmul(self, left: Array, right: Array) -> Array:
        return left @ right

    def standardise(self, x: Array) -> Array:
        centred = x - x.sum(axis=-1, keepdims=True) / x.shape[-1]
        return centred / np.sqrt((centred * centred).sum(axis=-1, keepdims=True) / x.shape[-1] + NORM_EPSILON)

    def relu(self, x: Array) -> Array:
        return np.maximum(x, 0)

    def sigmoid(self, x: Array) -> Array:
        return 0.5 + 0.5 * np.tanh(0.5 * x)

    def silu(self, x: Array) -> Array:
        found = np.tanh(half := 0.5 * x)
        found += 1
        found *= half
        return found

    def selu(self, x: Array) -> Array:
        return 1.0507009873554805 * (np.maximum(x, 0) + 1.6732632423543772 * (np.exp(np.minimum(x, 0)) - 1))

    def gelu(self, x: Array) -> Array:
        return 0.5 * x * (1 + np.tanh(0.7978845608028654 * (x + 0.044715 * x * x * x)))

    def softplus(self, x: Array) -> Array:
        x = x.astype(np.float32, copy=False)  # The paper's network has learned how small weights round.
        found = np.minimum(x, 30)
        found = np.exp(found, out=found)
        found += 1
        found = np.log(found, out=found)
        return np.maximum(found, x, out=found)

    def ramps(self, x: Float[Array, "feature 1 row"], *coefficients: Array) -> Basis:
        """`coefficients` are the low end, slope, height and offset of each ramp, as feature x slot x 1."""
        stacked = np.stack(np.broadcast_arrays(*coefficients))
        n_features, n_slots = stacked.shape[-3:-1]
        stacked = stacked.reshape(len(stacked), -1, n_features * n_slots, 1)
        common = self.ramp(x, *stacked[:, 0].reshape(-1, n_features, n_slots, 1))
        differs = (stacked != stacked[:, :1]).any(axis=0)[..., 0]
        places = np.argsort(~differs, axis=1, kind="stable")[:, : differs.sum(axis=1).max()]
        if not places.size:
            return Basis(common, places)
        own = stacked[:, np.arange(len(places))[:, None], places]
        values = x.reshape(n_features, -1)[places // n_slots]
        return Basis(
            common, places, self.ramp(values, *own) - common.reshape(n_features * n_slots, -1)[places]
        )

    def ramp(self, x: Array, low: Array, slope: Array, height: Array, offset: Array) -> Array:
        found = x - low
        found *= slope
        found = np.clip(found, 0, 1, out=found)
        found *= height
        found += offset
        return found

    def add_term(
        self, basis: Basis, coefficients: Float[Array, "feature slot"], term: Term, values: Array
    ) -> Basis:
        """Add a multiple of `term(values, slot)` to each slot. Most coefficients are 0."""
        features, slots = np.nonzero(coefficients)
        found = term(values[features], slots.astype(np.float32)[:, None])
        basis.common[features, slots] += coefficients[features, slots, None] * found
        return basis

    def add_to_features(
        self, basis: Basis, features: Array, added: Float[Array, "member added slot row"]
    ) -> Basis:
        n_members, n_added, n_slots, _ = added.shape
        places = np.tile((features[:, None] * n_slots + np.arange(n_slots)).ravel(), (n_members, 1))
        differences = added.reshape(n_members, n_added * n_slots, -1)
        if basis.differences is None:
            return Basis(basis.common, places, differences)
        return Basis(
            basis.common,
            np.hstack([basis.places, places]),
            np.concatenate([basis.differences, differences], axis=1),
        )

    def sum_slots(self, coefficients: Float[Array, "member feature slot"], basis: Basis) -> Array:
        sums = (coefficients.swapaxes(0, 1) @ basis.common).swapaxes(0, 1)
        if basis.differences is None:
            return sums
        n_members, n_features, n_slots = coefficients.shape
        own = np.take_along_axis(coefficients.reshape(n_members, -1), basis.places, axis=1)
        is_its = np.arange(n_features)[:, None] == basis.places[:, None] // n_slots
        return (is_its * own[:, None]) @ basis.differences + sums

    def pool(
        self, kernel: Float[Array, "member d feature*slot"], basis: Basis, weights: Array, dtype: str
    ) -> Array:
        """The kernel's product with the basis, each feature of which is weighted row by row."""
        pooled = self.pool_common(kernel, basis.common, weights)
        if basis.differences is None:
            return pooled
        n_members, n_features, _ = weights.shape
        features = np.arange(n_members)[:, None] * n_features + basis.places // basis.common.shape[1]
        weighted = basis.differences * weights.reshape(n_members * n_features, -1)[features]
        return pooled + np.take_along_axis(kernel, basis.places[:, None], axis=2) @ weighted

    def pool_common(self, kernel: Array, common: Array, weights: Float[Array, "member feature row"]) -> Array:
        n_features, n_slots, n_rows = common.shape
        pooled = np.zeros((*kernel.shape[:2], n_rows), common.dtype)
        step = CACHED_FEATURES
        for start in range(0, n_features, step):
            some, columns = slice(start, start + step), slice(start * n_slots, (start + step) * n_slots)
            for member, total in enumerate(pooled):
                total += kernel[member, :, columns] @ (common[some] * weights[member, some, None]).reshape(
                    -1, n_rows
                )
        return pooled

    def count_below(self, cuts: Float[Array, "feature cut"], values: Float[Array, "feature row"]) -> Array:
        return np.stack([ordered.searchsorted(row) for ordered, row in zip(cuts, values, strict=True)])

    def take_rows(self, table: Float[Array, "member level slot"], rows: Int[Array, "feature row"]) -> Array:
        return np.take(table, np.minimum(rows, table.shape[1] - 1), axis=1)
