"""The ensemble of compositions (paper, section 4): an MLP for each subset of the features, and one head."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Array

from lsam.model.network import Network, NetworkConfig, Result, Tree
from lsam.model.scope import Scope
from lsam.model.transformer import HE
from lsam.table import Table

D_HIDDEN = 64
NORM_PENALTY = 1e-3


@dataclass(frozen=True, kw_only=True)
class CompositionsConfig(NetworkConfig):
    n_layers: int = 1

    def build(self, table: Table, n_outputs: int) -> Network:
        return Compositions(n_features=table.n_features, n_outputs=2, **self.flat())


@dataclass(frozen=True, kw_only=True)
class Compositions(Network):
    """A two-class network whose size doubles with each feature, so that it serves the spiral alone."""

    n_layers: int

    def __call__(self, nn: Scope, constants: Tree, values: Array, observed: Array) -> Result:
        """Training uses every subset of a row's observed features, and prediction only the largest."""
        xp, ops, (n_rows, n_features), d = nn.xp, nn.ops, values.shape, self.d_model
        bits = 1 << np.arange(n_features)
        holds = (np.arange(2**n_features)[:, None] & bits) > 0  # Subset x feature; the empty set is first.

        x = holds[1:, :, None] * values.T
        for index, d_out in enumerate([D_HIDDEN] * self.n_layers + [d]):
            n_subsets, d_in = x.shape[:2]
            kernel = nn.param(f"embed{index}", (n_subsets, d_out, d_in), "head", (HE / d_in) ** 0.5)
            x = ops.matmul(kernel, ops.relu(x) if index else x)
            x += nn.param(f"embed{index}_bias", (n_subsets, d_out, 1), "bias")
        empty = xp.broadcast_to(nn.param("empty", (1, d, 1), "head", 1), (1, d, n_rows))
        latents = xp.concatenate([empty, x])

        hidden = ops.relu(nn.dense("hidden", latents.swapaxes(0, 1).reshape(d, -1), D_HIDDEN, HE))
        outputs = nn.sigmoid_head(hidden, HE).T.reshape(len(holds), n_rows, 2)
        subset_logits = nn.param("subset_logits", (len(holds), 1), "bias")
        largest, rows = observed @ bits, xp.arange(n_rows)
        z = latents[largest, :, rows]
        if nn.key is None:
            return Result(outputs[largest, rows], z)
        shares = ops.softmax(subset_logits, axis=0)
        penalty = NORM_PENALTY * xp.sqrt(sum((param**2).sum() for param in nn.params.values()))
        return Result(outputs, z, penalty, shares * (~holds[:, None] | observed).all(axis=2))
