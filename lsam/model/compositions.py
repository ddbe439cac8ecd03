"""The ensemble of compositions (paper, section 4): an MLP for each subset of the features, and one head."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from lsam.model.architecture import Architecture
from lsam.model.ops import matmul
from lsam.model.transformer import HE
from lsam.model.weights import Layer, Result

PRESET = "compositions"
D_HIDDEN = 64
NORM_PENALTY = 1e-3


class Compositions(Layer):
    """For two classes. Its size doubles with each feature, so it serves the spiral alone."""

    architecture: Architecture

    @nn.compact
    def __call__(
        self,
        constants: dict[str, Array],
        values: Float[Array, "row feature"],
        observed: Bool[Array, "row feature"],
        *,
        subsets: None = None,  # It cannot tell a hidden cell from a gap, so `observed` says both.
        key: PRNGKeyArray | None = None,
    ) -> Result:
        """With a key it trains each subset that a row has whole. Without, it uses the largest."""
        (n_rows, n_features), d = values.shape, self.architecture.d_model
        bits = 1 << np.arange(n_features)
        holds = (np.arange(2**n_features)[:, None] & bits) > 0  # Subset x feature; the empty set is first.

        x = holds[1:, :, None] * jnp.where(observed, values, 0).T
        for index, d_out in enumerate([D_HIDDEN] * self.architecture.n_layers + [d]):
            n_subsets, d_in = x.shape[:2]
            kernel = self.weight(f"embed{index}", (n_subsets, d_out, d_in), "head", (HE / d_in) ** 0.5)
            x = matmul(kernel, jax.nn.relu(x) if index else x)
            x += self.weight(f"embed{index}_bias", (n_subsets, d_out, 1), "bias")
        empty = jnp.broadcast_to(self.weight("empty", (1, d, 1), "head", 1), (1, d, n_rows))
        latents = jnp.concatenate([empty, x])

        hidden = jax.nn.relu(self.dense("hidden", latents.swapaxes(0, 1).reshape(d, -1), D_HIDDEN, HE))
        outputs = self.sigmoid_head(hidden, HE).T.reshape(len(holds), n_rows, 2)
        shares = jax.nn.softmax(self.weight("subset_logits", (len(holds), 1), "bias"), axis=0)
        weights = jax.tree.leaves(self.variables["params"])
        penalty = NORM_PENALTY * jnp.sqrt(sum((own**2).sum() for own in weights))

        largest, rows = observed @ bits, jnp.arange(n_rows)
        z = latents[largest, :, rows]
        if key is None:
            return Result(outputs[largest, rows], z, penalty)
        is_whole = (~holds[:, None] | observed).all(axis=2)
        return Result(outputs, z, penalty, shares * is_whole)
