"""Run a network under JAX: its parameters by name, its random key, and the layers that networks share."""

from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from lsam.model import ops
from lsam.model.network import Initializer, Network, NetworkConfig, Result, Role, Tree

_initializers: dict[Network, Tree] = {}


@dataclass(frozen=True)
class Scope:
    """Rows are the last axis of every layer, where they fill a CPU's vector lanes."""

    params: Tree
    key: PRNGKeyArray | None = None  # In training.
    dtype: str = "float32"  # Of the inputs to the largest matrix products.
    reads_gaps: Any = True  # Row x feature: whether it means anything that a value is there or is not.
    is_declaring: bool = False  # Then `params` is filled with an `Initializer` for each one asked for.

    xp, ops = jnp, ops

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
        return jnp.zeros(shape)

    def dense(
        self, name: str, x: Float[Array, "d row"], d_out: int, gain: float
    ) -> Float[Array, "d_out row"]:
        """A linear layer whose kernel starts with a variance of `gain` over the fan-in."""
        kernel = self.param(name, (d_out, len(x)), "head", (gain / len(x)) ** 0.5, is_kernel=name != "head")
        return ops.matmul(kernel, x) + self.param(f"{name}_bias", (d_out, 1), "bias")

    def sigmoid_head(self, x: Float[Array, "d row"], gain: float) -> Float[Array, "2 row"]:
        """One logit, as the outputs for two classes."""
        return jnp.pad(self.dense("head", x, 1, gain), ((1, 0), (0, 0)))

    def norm(self, name: str, x: Float[Array, "d row"]) -> Float[Array, "d row"]:
        scale = self.param(name, (len(x), 1), "bias", mean=1)
        shift = self.param(f"{name}_bias", (len(x), 1), "bias")
        centred = x - ops.column_sums(x) / len(x)
        return ops.divide(centred, jnp.sqrt(ops.column_sums(centred**2) / len(x) + 1e-5)) * scale + shift


def apply(
    network: Network, nn: Scope, constants: Tree, values: Any, observed: Any, subsets: Array | None = None
) -> Result:
    # A zero attention weight is not enough: 0 * NaN is NaN, and it would reach every gradient.
    inputs = nn, constants, jnp.where(observed, values, 0), observed
    return network(*inputs) if subsets is None else network.subsets(*inputs, subsets)


def initializers(network: Network, constants: Tree) -> Tree:
    """The tree of a network's parameters, with an `Initializer` for each."""
    if network not in _initializers:
        nn, row = Scope({}, is_declaring=True), np.zeros((1, network.n_features), np.float32)
        jax.eval_shape(lambda *arrays: apply(network, nn, *arrays), constants, row, row > 0)
        _initializers[network] = nn.params
    return _initializers[network]


def initial_params(
    config: NetworkConfig, network: Network, constants: Tree, rng: np.random.Generator
) -> Tree:
    def draw(default: Initializer) -> np.ndarray:
        normal = config.initializer(default)
        noise = rng.standard_normal(normal.shape, np.float32) if normal.std else np.zeros(normal.shape, "f")
        return noise * np.float32(normal.std) + np.float32(normal.mean)

    return jax.tree.map(draw, initializers(network, constants))
