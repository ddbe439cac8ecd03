"""The published network: an MLP per feature, self-attention, and a decoder with one learned query."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from lsam.config import fixed, limited
from lsam.model import dropout
from lsam.model.network import MAX_DEPTH, Network, Result, Tree, register_network
from lsam.table import Table

if TYPE_CHECKING:
    from jaxtyping import Array, Float

    from lsam.model.scope import Scope

N_HEADS = 3
HE = 2.0  # The gain of He's initialiser.
CACHED_CELLS = 1_000  # A step is up to twice as fast on parts of a batch that fit a CPU's cache.


@register_network
@dataclass(frozen=True, kw_only=True)
class Transformer(Network):
    """The defaults are those of the paper's benchmark; its spiral has others."""

    name = "transformer"

    n_layers: int = 0
    n_rounds: int = 0
    n_embedding_layers: int = 4
    n_head_layers: int = 3
    activation: str = "selu"
    embedding_penalty: float = 1e-3
    entropy_reward: float = 1e-5
    standardises: bool = True
    sigmoid_head: bool = False

    def __call__(self, nn: Scope, constants: Tree, values: Array, observed: Array) -> Result:
        xp, activation = nn.xp, getattr(nn.ops, self.activation)
        (n_rows, n_features), d = values.shape, self.d_model
        drop_logits, encoder = nn.param("drop_logits", (n_features,), "drop"), nn.child("encoder")
        keep = observed.astype("float32")
        if nn.key is not None:
            keep *= dropout.sample_keep(
                nn, drop_logits, nn.ops.uniform(nn.key, (n_features + 1, n_rows))[1:]
            ).T

        x = ((values.T - constants["mean"][:, None]) / constants["std"][:, None])[:, :, None]
        for index in range(self.n_embedding_layers):
            d_in = x.shape[-1]
            kernel = encoder.param(f"embed{index}", (n_features, d_in, d), "head", (HE / d_in) ** 0.5)
            x = (activation(x) if index else x) @ kernel
            x += encoder.param(f"embed{index}_bias", (n_features, 1, d), "bias")
        shifts = encoder.param("shifts", (2, d, 1), "head", 1)

        memory = encoder.norm("embed_norm", x.T.reshape(d, -1)) + shifts[0]
        for index in range(self.n_layers):
            memory = _block(encoder.child(f"encoder{index}"), memory, memory, keep)
        query = encoder.param("query", (d, 1), "head", 1) + xp.zeros_like(keep.T[:1])
        for index in range(self.n_rounds):
            query = _block(encoder.child(f"decoder{index}"), query, memory, keep)
        hidden = z = encoder.norm("latent_norm", query) + shifts[1]

        for index in range(self.n_head_layers):
            hidden = encoder.dense(f"hidden{index}", activation(hidden) if index else hidden, d, HE)
        outputs = (
            nn.sigmoid_head(hidden, HE) if self.sigmoid_head else nn.dense("head", hidden, self.n_outputs, HE)
        )
        if nn.key is None:
            return Result(outputs.T, z.T)
        squares = xp.where(observed.T[:, :, None], x**2, 0).mean() + (shifts**2).mean(axis=1).sum()
        entropy = dropout.cross_entropy(nn, nn.ops.sigmoid(drop_logits), drop_logits).mean()
        return Result(outputs.T, z.T, self.embedding_penalty * squares - self.entropy_reward * entropy)

    def count_parts(self, batch_size: int, backend: str) -> int:
        n_parts, n_cells = 1, batch_size * self.n_features
        while backend != "gpu" and batch_size % (2 * n_parts) == 0 and n_cells > CACHED_CELLS * n_parts:
            n_parts *= 2
        return n_parts


def _block(
    nn: Scope, x: Float[Array, "d row*query"], memory: Float[Array, "d row*feature"], keep: Array
) -> Float[Array, "d row*query"]:
    """Attention under `keep`, which is row x feature, then a feed-forward layer.

    Each head has the full width, so its four projections fold into two matrices, formed once per step.
    All heads then read the same unprojected memory: none needs keys or values of its own.
    """
    xp, ops, d, n_rows = nn.xp, nn.ops, len(x), len(keep)
    std = (HE / d) ** 0.5
    w_q, w_k, w_v = (nn.param(name, (N_HEADS, d, d), "head", std) for name in ("q", "k", "v"))
    w_o = nn.param("o", (N_HEADS, d, d), "head", std / N_HEADS**0.5)
    key_query = (w_k.mT @ w_q).reshape(-1, d) / d**0.5
    out_value = (w_o @ w_v).transpose(1, 2, 0).reshape(d, -1)

    queries = ops.matmul(key_query, nn.norm("query_norm", x)).reshape(N_HEADS, d, n_rows, -1)
    queries = queries.transpose(2, 1, 0, 3).reshape(n_rows, d, -1)
    rows = memory.reshape(d, n_rows, -1).swapaxes(0, 1)
    # The keep weights, and the ones that sum the weights, ride on the small side of the product.
    kept = xp.concatenate([rows, xp.ones_like(rows[:, :1])], axis=1) * keep[:, None]
    sums = ops.matmul(kept, ops.softplus(ops.matmul(ops.transposed(rows), queries)))
    sums = sums.reshape(n_rows, d + 1, N_HEADS, -1).transpose(1, 2, 0, 3).reshape(d + 1, -1)
    mixed = ops.divide(sums[:d], sums[d:] + 1e-6).reshape(d * N_HEADS, -1)
    attended = ops.matmul(out_value, mixed) + nn.param("o_bias", (d, 1), "bias")
    return nn.dense("narrow", ops.gelu(nn.dense("widen", nn.norm("norm", x + attended), 4 * d, HE)), d, HE)


@dataclass(frozen=True, kw_only=True)
class TransformerConfig(dropout.DropoutConfig):
    n_layers: int = limited(2, most=MAX_DEPTH)
    n_rounds: int = limited(3, above=0, most=MAX_DEPTH)
    design: Transformer = fixed(Transformer())  # noqa: RUF009

    def build(self, table: Table, n_outputs: int) -> Transformer:
        """No shape is rounded up: this network's cost grows too fast for padding."""
        sizes: dict = {name: getattr(self, name) for name in ("d_model", "n_layers", "n_rounds")}
        return replace(self.design, n_features=table.n_features, n_outputs=n_outputs, **sizes)

    def constants(self, table: Table, network: Transformer) -> Tree:
        """Numbers are standardised; a category's code is taken as it is."""
        values = np.ma.masked_array(table.values, ~table.observed, dtype=float)
        is_scaled = (np.array(table.n_levels) == 0) & network.standardises
        mean, std = values.mean(axis=0).filled(0), values.std(axis=0).filled(0)
        return {
            "mean": np.where(is_scaled, mean, 0).astype(np.float32),
            "std": np.where(is_scaled & (std > 0), std, 1).astype(np.float32),
        }

    def count_products(self, n_features: int) -> float:
        d = self.d_model
        return n_features * d * (3 * d + self.n_layers * (14 * d + 6 * n_features))
