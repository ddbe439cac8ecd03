"""The published network: an MLP per feature, self-attention, and a decoder with one learned query."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple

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
                nn, drop_logits, nn.draw(nn.ops.uniform, n_features + 1, n_rows)[1:]
            ).T

        x = ((values.T - constants["mean"][:, None]) / constants["std"][:, None])[:, :, None]
        for index in range(self.n_embedding_layers):
            d_in = x.shape[-1]
            kernel = encoder.param(f"embed{index}", (n_features, d_in, d), "head", (HE / d_in) ** 0.5)
            x = (activation(x) if index else x) @ kernel
            x += encoder.param(f"embed{index}_bias", (n_features, 1, d), "bias")
        shifts = encoder.param("shifts", (2, d, 1), "head", 1)

        memory = _norm(encoder, "embed_norm", x.swapaxes(0, 1).reshape(-1, d)) + shifts[0].T
        names = [f"encoder{index}" for index in range(self.n_layers)]
        names += [f"decoder{index}" for index in range(self.n_rounds)]
        blocks = _fold(nn, [_block_params(encoder.child(name), d) for name in names])
        for block in blocks[: self.n_layers]:
            memory = _attend(nn, block, memory, memory, keep)
        query = encoder.param("query", (d, 1), "head", 1).T + xp.zeros_like(keep[:, :1])
        for block in blocks[self.n_layers :]:
            query = _attend(nn, block, query, memory, keep)
        hidden = z = _norm(encoder, "latent_norm", query).T + shifts[1]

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


class _Block(NamedTuple):
    """A layer's matrices, as out x in. The last column of each is a bias, for a 1."""

    key_query: Array
    out_value: Array
    widen: Array
    narrow: Array


def _block_params(nn: Scope, d: int) -> Tree:
    std = (HE / d) ** 0.5
    params = {name: nn.param(name, (N_HEADS, d, d), "head", std) for name in ("q", "k", "v")}
    params["o"] = nn.param("o", (N_HEADS, d, d), "head", std / N_HEADS**0.5)
    for name, shape in (("widen", (4 * d, d)), ("narrow", (d, 4 * d))):
        params[name] = nn.param(name, shape, "head", (HE / shape[1]) ** 0.5, is_kernel=True)
    params |= {name: nn.param(name, (d, 1), "bias", mean=1) for name in ("query_norm", "norm")}
    sizes = {"query_norm": d, "norm": d, "o": d, "widen": 4 * d, "narrow": d}
    return params | {f"{name}_bias": nn.param(f"{name}_bias", (n, 1), "bias") for name, n in sizes.items()}


def _fold(nn: Scope, layers: list[Tree]) -> list[_Block]:
    """Multiply out all that does not depend on the rows, for every layer at once: few kernels on a GPU.

    Each head has the full width, so its four projections fold into two matrices. All heads then read the
    same unprojected memory, and none needs keys or values of its own. A norm folds into the next matrix.
    """
    xp, n_layers, d = nn.xp, len(layers), len(layers[0]["norm"])
    stacked = {name: xp.stack([layer[name] for layer in layers]) for name in layers[0]}

    def after_norm(norm: str, matrix: Array, bias: Array | float) -> tuple[Array, Array]:
        return matrix * stacked[norm].mT, (matrix * stacked[f"{norm}_bias"].mT).sum(
            axis=-1, keepdims=True
        ) + bias

    key_query = (stacked["k"].mT @ stacked["q"]).reshape(n_layers, -1, d) / d**0.5
    out_value = (stacked["o"] @ stacked["v"]).swapaxes(1, 2).reshape(n_layers, d, -1)
    parts = [
        after_norm("query_norm", key_query, 0),
        (out_value, stacked["o_bias"]),
        after_norm("norm", stacked["widen"], stacked["widen_bias"]),
        (stacked["narrow"], stacked["narrow_bias"]),
    ]
    by_layer = zip(*(xp.split(xp.concatenate(part, axis=-1), n_layers) for part in parts), strict=True)
    return [_Block(*(matrix[0] for matrix in matrices)) for matrices in by_layer]


def _attend(
    nn: Scope,
    block: _Block,
    x: Float[Array, "row*query d"],
    memory: Float[Array, "row*feature d"],
    keep: Array,
) -> Float[Array, "row*query d"]:
    """Attention under `keep`, which is row x feature, then a feed-forward layer."""
    xp, ops, n_rows, d = nn.xp, nn.ops, len(keep), x.shape[1]

    def linear(matrix: Array, inputs: Array) -> Array:
        return xp.concatenate([inputs, xp.ones_like(inputs[..., :1])], axis=-1) @ matrix.T

    queries = linear(block.key_query, ops.standardise(x)).reshape(n_rows, -1, d)
    memory = memory.reshape(n_rows, -1, d)
    weights = ops.softplus(queries @ memory.mT) * keep[:, None]
    mixed = (weights / (weights.sum(axis=-1, keepdims=True) + 1e-6)) @ memory
    attended = linear(block.out_value, mixed.reshape(-1, N_HEADS * d))
    return linear(block.narrow, ops.gelu(linear(block.widen, ops.standardise(x + attended))))


def _norm(nn: Scope, name: str, x: Float[Array, "*batch d"]) -> Float[Array, "*batch d"]:
    shape = (x.shape[-1], 1)
    return (
        nn.ops.standardise(x) * nn.param(name, shape, "bias", mean=1).T
        + nn.param(f"{name}_bias", shape, "bias").T
    )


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
