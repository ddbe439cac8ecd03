"""The default network: learned queries attend over the observed features.

A feature's key and value are both linear in its basis functions. So embedding and pooling are one
matrix product, and no row x feature x width array ever exists.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from lsam.config import limited
from lsam.model import dropout
from lsam.model.basis import N_SLOTS, expand, fit_basis
from lsam.model.levels import find_levels, fit_lookup, look_up
from lsam.model.network import BLOCK_ROWS, Initializer, Network, Result, Role, Tree, register_network
from lsam.model.shapes import pad, round_up
from lsam.table import Table

if TYPE_CHECKING:
    from jaxtyping import Array, Float

    from lsam.model.scope import Scope

PRIOR_STRENGTH = 0.003
UNIT_WEIGHT = float(np.log(np.e - 1))  # The score at which softplus is 1.
THINNED = 0.06
FAST_RATE = 0.01  # For the queries and the drop logits.
LONG_FIT_ROWS = 10_000  # Past this, padding costs a fit more than a compile of its own.
GPU_BLOCK_CELLS = 2**18


@dataclass(frozen=True, kw_only=True)
class PoolingConfig(dropout.DropoutConfig):
    """docs/model.md explains each setting."""

    n_layers: int = 1
    n_rounds: int = limited(1, above=0)
    precision: str = limited("auto", choices=("auto", "float32", "bfloat16"))
    scale_rate: float = 0.1
    gain: float = limited(6.0, above=0)
    init_scale: float = 0.3
    attention: float = 1.0
    reconstruction: float = 1.0
    sparsity: float = 0.0
    missing_flags: bool = True
    ramp_height: float = 0.9
    ramp_overlap: int = 0

    def build(self, table: Table, n_outputs: int) -> Pooling:
        wide = [len(levels) for levels in find_levels(table).values()]
        return Pooling(
            n_features=round_up(table.n_features, 16 if len(table) <= LONG_FIT_ROWS else 4),
            n_outputs=round_up(n_outputs, 16) if n_outputs > 1 else 1,
            d_model=self.d_model,
            n_layers=self.n_layers,
            n_rounds=self.n_rounds,
            n_wide=round_up(len(wide), 4),
            n_wide_levels=round_up(sum(wide), 256),
        )

    def constants(self, table: Table, network: Pooling) -> Tree:
        n_empty = np.count_nonzero(~table.observed.any(axis=1))
        settings = ("attention", "drop_prior", "reconstruction", "sparsity")
        numbers = {name: getattr(self, name) for name in settings}
        numbers |= {
            "gain": self.gain / np.sqrt(table.n_features),
            "flags": self.missing_flags,
            "flags_alone": n_empty >= 5,  # With no such rows to learn from, an empty row says nothing.
            "is_feature": pad(np.ones(table.n_features), network.n_features),
        }
        constants = {name: np.asarray(value, np.float32) for name, value in numbers.items()}
        if network.n_wide:
            constants |= fit_lookup(table, network.n_wide, network.n_features)
        return constants | fit_basis(table, network.n_features, self.ramp_height, self.ramp_overlap)

    def initializer(self, default: Initializer) -> Initializer:
        scale = self.init_scale if default.role == "embedding" else 1
        return super().initializer(replace(default, std=default.std * scale))

    def learning_rates(self) -> dict[Role, float]:
        return {"scale": self.scale_rate, "query": FAST_RATE, "drop": FAST_RATE}

    def training_dtype(self, backend: str) -> str:
        return self.precision.replace("auto", "bfloat16" if backend == "gpu" else "float32")

    def count_products(self, n_features: int) -> float:
        return self.d_model * (self.n_rounds * N_SLOTS * (n_features + 8) + self.n_layers * self.d_model)


@register_network
@dataclass(frozen=True, kw_only=True)
class Pooling(Network):
    name = "pooling"

    n_layers: int
    n_rounds: int
    n_wide: int  # Features that have a learned row for each level.
    n_wide_levels: int

    def __call__(self, nn: Scope, constants: Tree, values: Array, observed: Array) -> Result:
        return self.subsets(nn, constants, values, observed, None)

    def subsets(
        self, nn: Scope, constants: Tree, values: Array, observed: Array, subsets: Array | None
    ) -> Result:
        """A value outside a subset is hidden as by dropout: it is neither a value nor a gap."""
        drop_logits = nn.param("drop_logits", (self.n_features,), "drop")
        if nn.key is not None:
            keep = dropout.sample_keep(nn, drop_logits, len(values), THINNED)
        else:  # The paper turns dropout off. We keep its expectation, since that differs between features.
            keep = nn.xp.broadcast_to(nn.ops.sigmoid(-drop_logits)[:, None], values.T.shape)
        shown = None if subsets is None else subsets.T.astype(float)
        z, hidden, penalty = self._encode(nn.child("encoder"), constants, values.T, observed.T, keep, shown)
        penalty += PRIOR_STRENGTH * dropout.cross_entropy(nn, constants["drop_prior"], drop_logits).sum()
        return Result(nn.dense("head", hidden, self.n_outputs, 0.1).T, z.T, penalty)

    def block_rows(self, backend: str, of_subsets: bool = False) -> int:
        """A subset costs a fraction of a row, and each block embeds its rows anew."""
        n_rows = max(BLOCK_ROWS, GPU_BLOCK_CELLS // self.n_features) if backend == "gpu" else BLOCK_ROWS
        return 4 * n_rows if of_subsets else n_rows

    def _encode(
        self, nn: Scope, constants: Tree, values: Array, observed: Array, keep: Array, subsets: Array | None
    ) -> tuple[Float[Array, "d row"], Float[Array, "d row"], Float[Array, ""]]:
        """From arrays of feature x row: the latent z, the last hidden layer, and the penalty on the loss."""
        xp, ops, (n_features, n_rows) = nn.xp, nn.ops, values.shape
        d_model, n_real, slots = self.d_model, constants["is_feature"].sum(), (n_features, N_SLOTS)

        basis = expand(xp, constants, values)
        target = basis[:, 0]
        if self.n_wide:
            slots_by_level = nn.param("levels", (self.n_wide_levels, N_SLOTS), "embedding")
            basis += look_up(xp, slots_by_level, constants, values)
        # Learned at a high rate beside decaying kernels, this picks the functions that matter.
        scale = nn.param("scale", slots, "scale", mean=1)

        def pool(index: int, weights: Array) -> Float[Array, "d row"]:
            kernel = nn.param(f"values{index}", (d_model, scale.size), "embedding", 0.3) * scale.ravel()
            if subsets is not None:  # Each feature adds a term, so all subsets of the row take one product.
                return ops.matmul((kernel * basis.ravel()).reshape(-1, *slots).sum(axis=2), weights)
            weighted = (basis * weights[:, None]).reshape(scale.size, -1)
            return ops.matmul(kernel.astype(nn.dtype), weighted.astype(nn.dtype))

        # One query for all rows: its product with the key projection is learned as one vector.
        scores = xp.einsum("fs,fsr->fr", scale * nn.param("query", slots, "query"), basis)
        scores = constants["attention"] * scores + nn.param("score", (n_features, 1), "query")
        weights = xp.where(observed, keep, 0) * ops.softplus(scores + UNIT_WEIGHT)
        absent = xp.where(observed, 0, keep) * constants["flags"] * constants["is_feature"][:, None]
        has_values = observed.any(axis=0)
        if subsets is not None:
            weights, absent, has_values = weights * subsets, absent * subsets, observed[:, 0] @ subsets > 0
        presence = nn.param("presence", (d_model, 2 * n_features), "embedding")
        pooled = pool(0, weights) + ops.matmul(presence, xp.concatenate([weights, absent]))
        # The 1 is attention paid to nothing, which lets a row with few features stay near the empty one.
        share = constants["gain"] * (n_real + 1) / (weights.sum(axis=0) + 1)
        share *= xp.maximum(has_values, constants["flags_alone"])
        z = share * pooled + nn.param("empty", (d_model, 1), "bias")

        for index in range(1, self.n_rounds):
            # Now the query is the row's z, and each feature has a learned key.
            keys = nn.param(f"keys{index}", (n_features, d_model), "embedding", d_model**-0.5)
            z += share * pool(index, weights * 2 * ops.sigmoid(ops.matmul(keys, ops.silu(z))))

        hidden = ops.silu(z)
        for index in range(self.n_layers):
            hidden = ops.silu(nn.dense(f"hidden{index}", hidden, d_model, 1))

        # A side task: recover the values that dropout hid. They never become inputs.
        errors = ops.matmul(nn.param("decoder", (n_features, d_model), "embedding"), hidden) - target
        dropped = xp.where(observed, ops.stop_gradient(1 - keep), 0)
        penalty = constants["reconstruction"] * 5 * (dropped * errors**2).sum() / (n_rows * n_real)
        return z, hidden, penalty + constants["sparsity"] * xp.abs(scale).sum()
