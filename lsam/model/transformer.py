"""The published encoder: an MLP per feature, self-attention, and a decoder with one learned query."""

from collections.abc import Callable
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from lsam.config import Setting
from lsam.model import dropout
from lsam.model.architecture import Architecture
from lsam.model.ops import divide, matmul, softplus, transposed
from lsam.model.weights import Layer
from lsam.table import Table

N_HEADS = 3
HE = 2.0


class Design(NamedTuple):
    """What differs between the networks of the paper's experiments, beside their `Setting`."""

    n_embedding_layers: int
    n_head_layers: int
    activation: Callable[[Array], Array]
    embedding_penalty: float
    entropy_reward: float
    standardises: bool


DESIGNS = {
    "paper": Design(4, 3, jax.nn.selu, 1e-3, 1e-5, standardises=True),
    "spiral": Design(5, 3, jax.nn.gelu, 1e-3, 1e-8, standardises=False),
    "spiral-gaps": Design(3, 2, jax.nn.gelu, 1e-8, 1e-8, standardises=False),
}


def fit_constants(table: Table, setting: Setting, architecture: Architecture) -> dict[str, np.ndarray]:
    """Numbers are standardised; a category's code is taken as it is."""
    values = np.ma.masked_array(table.values, ~table.observed, dtype=float)
    is_scaled = (np.array(table.n_levels) == 0) & DESIGNS[setting.preset].standardises
    mean, std = values.mean(axis=0).filled(0), values.std(axis=0).filled(0)
    return {
        "mean": np.where(is_scaled, mean, 0).astype(np.float32),
        "std": np.where(is_scaled & (std > 0), std, 1).astype(np.float32),
    }


class Block(Layer):
    """Attention, then a feed-forward layer.

    Each head has the full width, so its four projections fold into two matrices, formed once per step.
    All heads then read the same unprojected memory: none needs keys or values of its own.
    """

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "d row*query"],
        memory: Float[Array, "d row*feature"],
        keep: Float[Array, "row feature"],
    ) -> Float[Array, "d row*query"]:
        d, n_rows = len(x), len(keep)
        std = (HE / d) ** 0.5
        w_q, w_k, w_v = (self.weight(name, (N_HEADS, d, d), "head", std) for name in ("q", "k", "v"))
        w_o = self.weight("o", (N_HEADS, d, d), "head", std / N_HEADS**0.5)
        key_query = (w_k.mT @ w_q).reshape(-1, d) / d**0.5
        out_value = (w_o @ w_v).transpose(1, 2, 0).reshape(d, -1)

        queries = matmul(key_query, self.norm("query_norm", x)).reshape(N_HEADS, d, n_rows, -1)
        queries = queries.transpose(2, 1, 0, 3).reshape(n_rows, d, -1)
        rows = memory.reshape(d, n_rows, -1).swapaxes(0, 1)
        # The keep weights, and the ones that sum the weights, ride on the small side of the product.
        kept = jnp.concatenate([rows, jnp.ones_like(rows[:, :1])], axis=1) * keep[:, None]
        sums = matmul(kept, softplus(matmul(transposed(rows), queries)))
        sums = sums.reshape(n_rows, d + 1, N_HEADS, -1).transpose(1, 2, 0, 3).reshape(d + 1, -1)
        mixed = divide(sums[:d], sums[d:] + 1e-6).reshape(d * N_HEADS, -1)
        attended = matmul(out_value, mixed) + self.weight("o_bias", (d, 1), "bias")

        hidden = jax.nn.gelu(self.dense("widen", self.norm("norm", x + attended), 4 * d, HE))
        return self.dense("narrow", hidden, d, HE)


class TransformerEncoder(Layer):
    architecture: Architecture
    dtype: str

    THINNED = 0.0

    @nn.compact
    def __call__(
        self,
        constants: dict[str, Array],
        values: Float[Array, "feature row"],
        observed: Bool[Array, "feature row"],
        keep: Float[Array, "feature row"],
        drop_logits: Float[Array, " feature"],
    ) -> tuple[Float[Array, "d row"], Float[Array, "d row"], Float[Array, ""]]:
        """The latent z, the head's last hidden layer, and the penalty to add to the loss."""
        (n_features, n_rows), d = values.shape, self.architecture.d_model
        design = DESIGNS[self.architecture.preset]
        x = ((values - constants["mean"][:, None]) / constants["std"][:, None])[:, :, None]
        for index in range(design.n_embedding_layers):
            d_in = x.shape[-1]
            kernel = self.weight(f"embed{index}", (n_features, d_in, d), "head", (HE / d_in) ** 0.5)
            x = (design.activation(x) if index else x) @ kernel
            x += self.weight(f"embed{index}_bias", (n_features, 1, d), "bias")
        squares = jnp.where(observed[:, :, None], x**2, 0).mean()
        shifts = self.weight("shifts", (2, d, 1), "head", 1)

        memory = self.norm("embed_norm", x.T.reshape(d, -1)) + shifts[0]
        keep = jnp.where(observed, keep, 0).T
        for index in range(self.architecture.n_layers):
            memory = Block(name=f"encoder{index}")(memory, memory, keep)
        query = jnp.broadcast_to(self.weight("query", (d, 1), "head", 1), (d, n_rows))
        for index in range(self.architecture.n_rounds):
            query = Block(name=f"decoder{index}")(query, memory, keep)
        hidden = z = self.norm("latent_norm", query) + shifts[1]

        for index in range(design.n_head_layers):
            hidden = self.dense(f"hidden{index}", design.activation(hidden) if index else hidden, d, HE)
        entropy = dropout.cross_entropy(jax.nn.sigmoid(drop_logits), drop_logits).mean()
        squares += (shifts**2).mean(axis=1).sum()
        return z, hidden, design.embedding_penalty * squares - design.entropy_reward * entropy
