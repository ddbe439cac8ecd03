"""What a network runs in: its parameters by name, its array library, and the layers that networks share.

The library is NumPy here, JAX in `JaxScope`, and a tracer that writes ONNX for export.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from lsam.model.network import Initializer, Network, Result, Role, Tree
from lsam.model.numpy_ops import NumpyOps

if TYPE_CHECKING:
    from jaxtyping import Array, Float, PRNGKeyArray


@dataclass(frozen=True)
class Scope:
    """Rows are the last axis of every layer, where they fill a CPU's vector lanes."""

    params: Tree
    key: PRNGKeyArray | None = None  # In training.
    dtype: str = "float32"  # Of the inputs to the largest matrix products.
    reads_gaps: Any = True  # Row x feature: whether it means anything that a value is there or is not.
    shard: tuple[Any, int] = (0, 1)  # Which of how many devices has these rows of the batch.
    is_declaring: bool = False  # Then `params` is filled with an `Initializer` for each one asked for.

    xp: ClassVar[Any] = np
    ops: ClassVar[Any] = NumpyOps()

    def child(self, name: str) -> Self:
        return replace(self, params=self.params.setdefault(name, {}))

    def param(
        self,
        name: str,
        shape: tuple[int, ...],
        role: Role,
        std: float = 0,
        mean: float = 0,
        is_kernel: bool = False,
    ) -> Array:
        if not self.is_declaring:
            return self.params[name]
        self.params[name] = Initializer(shape, role, std, mean, is_kernel)
        return self.xp.zeros(shape)

    def draw(self, generator: Callable[..., Array], n_draws: int, n_rows: int) -> Float[Array, "draw row"]:
        """Random numbers for each row, which do not depend on how many devices share the batch."""
        index, n_shards = self.shard
        return generator(self.key, (n_draws, n_shards * n_rows)).reshape(n_draws, n_shards, n_rows)[:, index]

    def dense(
        self, name: str, x: Float[Array, "d row"], d_out: int, gain: float
    ) -> Float[Array, "d_out row"]:
        """A linear layer whose kernel starts with a variance of `gain` over the fan-in."""
        d_in = x.shape[-2]
        kernel = self.param(name, (d_out, d_in), "head", (gain / d_in) ** 0.5, is_kernel=name != "head")
        return self.ops.matmul(kernel, x) + self.param(f"{name}_bias", (d_out, 1), "bias")

    def sigmoid_head(self, x: Float[Array, "d row"], gain: float) -> Float[Array, "2 row"]:
        """One logit, as the outputs for two classes."""
        return self.xp.pad(self.dense("head", x, 1, gain), ((1, 0), (0, 0)))


def apply(
    network: Network, nn: Scope, constants: Tree, values: Any, observed: Any, subsets: Array | None = None
) -> Result:
    # A zero attention weight is not enough: 0 * NaN is NaN, and it would reach every gradient.
    inputs = nn, constants, nn.xp.where(observed, values, 0), observed
    return network(*inputs) if subsets is None else network.subsets(*inputs, subsets)
