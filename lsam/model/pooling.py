"""The default encoder: learned queries attend over the observed features.

A feature's key and value are both linear in its basis functions. So embedding and pooling are one
matrix product, and no row x feature x width array ever exists.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from lsam.config import Setting
from lsam.model import dropout
from lsam.model.architecture import Architecture, pad
from lsam.model.basis import N_SLOTS, expand, fit_basis
from lsam.model.levels import fit_lookup, look_up
from lsam.model.ops import matmul, softplus
from lsam.model.weights import Layer
from lsam.table import Table

PRIOR_STRENGTH = 0.003
UNIT_WEIGHT = float(np.log(np.e - 1))  # The score at which softplus is 1.


def fit_constants(table: Table, setting: Setting, architecture: Architecture) -> dict[str, np.ndarray]:
    n_empty = np.count_nonzero(~table.observed.any(axis=1))
    numbers = {
        "gain": setting.gain / np.sqrt(table.n_features),
        "attention": setting.attention,
        "drop_prior": setting.drop_prior,
        "reconstruction": setting.reconstruction,
        "sparsity": setting.sparsity,
        "flags": setting.missing_flags,
        "flags_alone": n_empty >= 5,  # With no such rows to learn from, an empty row says nothing.
        "is_feature": pad(np.ones(table.n_features), architecture.n_features),
    }
    constants = {name: np.asarray(value, np.float32) for name, value in numbers.items()}
    if architecture.n_wide:
        constants |= fit_lookup(table, architecture.n_wide, architecture.n_features)
    return constants | fit_basis(table, setting, architecture.n_features)


class PoolingEncoder(Layer):
    architecture: Architecture
    dtype: str

    THINNED = 0.06

    @nn.compact
    def __call__(
        self,
        constants: dict[str, Array],
        values: Float[Array, "feature row"],
        observed: Bool[Array, "feature row"],
        keep: Float[Array, "feature row"],
        drop_logits: Float[Array, " feature"],
        subsets: Float[Array, "feature subset"] | None = None,
    ) -> tuple[Float[Array, "d row"], Float[Array, "d row"], Float[Array, ""]]:
        """The latent z, the head's last hidden layer, and the penalty to add to the loss."""
        n_features, n_rows = values.shape
        d_model, n_real = self.architecture.d_model, constants["is_feature"].sum()
        slots = (n_features, N_SLOTS)

        basis = expand(constants, values)
        target = basis[:, 0]
        if self.architecture.n_wide:
            levels = self.weight("levels", (self.architecture.n_wide_levels, N_SLOTS), "embedding")
            basis += look_up(levels, constants, values)
        # Learned at a high rate beside decaying weights, this picks the functions that matter.
        scale = self.weight("scale", slots, "scale", mean=1)

        # One query for all rows: its product with the key projection is learned as one vector.
        scores = jnp.einsum("fs,fsr->fr", scale * self.weight("query", slots, "query"), basis)
        scores = constants["attention"] * scores + self.weight("score", (n_features, 1), "query")
        weights = jnp.where(observed, keep, 0) * softplus(scores + UNIT_WEIGHT)
        absent = jnp.where(observed, 0, keep) * constants["flags"] * constants["is_feature"][:, None]
        presence = self.weight("presence", (d_model, 2 * n_features), "embedding")
        states = jnp.concatenate([weights, absent])
        if subsets is None:
            total, has_values = weights.sum(axis=0), observed.any(axis=0)
            pooled = self._pool(0, basis, scale, weights) + matmul(presence, states)
        else:  # Each feature adds a term of its own, so all subsets of the row take one product.
            total, has_values = weights[:, 0] @ subsets, observed[:, 0] @ subsets > 0
            terms = (presence * states.T).reshape(d_model, 2, -1).sum(axis=1)
            pooled = matmul(terms + self._embed(0, basis, scale) * weights.T, subsets)
            weights *= subsets
        # The 1 is attention paid to nothing, which lets a row with few features stay near the empty one.
        share = constants["gain"] * (n_real + 1) / (total + 1)
        share *= jnp.maximum(has_values, constants["flags_alone"])
        z = share * pooled + self.weight("empty", (d_model, 1), "bias")

        for index in range(1, self.architecture.n_rounds):
            # Now the query is the row's own z, and each feature has a learned key.
            keys = self.weight(f"keys{index}", (n_features, d_model), "embedding", d_model**-0.5)
            focused = weights * 2 * jax.nn.sigmoid(matmul(keys, jax.nn.silu(z)))
            if subsets is None:
                z += share * self._pool(index, basis, scale, focused)
            else:
                z += share * matmul(self._embed(index, basis, scale), focused)

        hidden = jax.nn.silu(z)
        for index in range(self.architecture.n_layers):
            hidden = jax.nn.silu(self.dense(f"hidden{index}", hidden, d_model, 1))

        # A side task: recover the values that dropout hid. They never become inputs.
        errors = matmul(self.weight("decoder", (n_features, d_model), "embedding"), hidden) - target
        dropped = jnp.where(observed, jax.lax.stop_gradient(1 - keep), 0)
        penalty = constants["reconstruction"] * 5 * (dropped * errors**2).sum() / (n_rows * n_real)
        penalty += PRIOR_STRENGTH * dropout.cross_entropy(constants["drop_prior"], drop_logits).sum()
        return z, hidden, penalty + constants["sparsity"] * jnp.abs(scale).sum()

    def _pool(
        self,
        index: int,
        basis: Float[Array, "feature slot row"],
        scale: Float[Array, "feature slot"],
        weights: Float[Array, "feature row"],
    ) -> Float[Array, "d row"]:
        weighted = (basis * weights[:, None]).reshape(scale.size, -1)
        return matmul(self._kernel(index, scale).astype(self.dtype), weighted.astype(self.dtype))

    def _embed(
        self, index: int, basis: Float[Array, "feature slot 1"], scale: Float[Array, "feature slot"]
    ) -> Float[Array, "d feature"]:
        return (self._kernel(index, scale) * basis.ravel()).reshape(-1, *scale.shape).sum(axis=2)

    def _kernel(self, index: int, scale: Float[Array, "feature slot"]) -> Float[Array, "d feature*slot"]:
        shape = self.architecture.d_model, scale.size
        return self.weight(f"values{index}", shape, "embedding", 0.3) * scale.ravel()
