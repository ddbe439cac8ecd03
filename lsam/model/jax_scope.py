"""Run a network under JAX, and find and draw its parameters."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from lsam.model import jax_ops
from lsam.model.network import Initializer, Network, NetworkConfig, Tree
from lsam.model.scope import Scope, apply

_initializers: dict[Network, Tree] = {}


class JaxScope(Scope):
    xp: ClassVar[Any] = jnp
    ops: ClassVar[Any] = jax_ops


def initializers(network: Network, constants: Tree) -> Tree:
    """The tree of a network's parameters, with an `Initializer` for each."""
    if network not in _initializers:
        nn, row = JaxScope({}, is_declaring=True), np.zeros((1, network.n_features), np.float32)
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
