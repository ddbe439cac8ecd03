"""Weights that carry their own recipe, so that NumPy can draw them and nothing compiles to start a fit."""

from typing import Any, Literal, NamedTuple, Self, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax import struct
from jaxtyping import Array, Float

from lsam.model.ops import column_sums, divide, matmul

# Each role has its own learning rate and decay.
Role = Literal["embedding", "head", "scale", "query", "bias", "drop"]


class Result(NamedTuple):
    """What a network gives. One that trains many subsets at once has outputs and a share for each."""

    outputs: Float[Array, "*subset row output"]  # As `Outcome` reads them.
    z: Float[Array, "row d"]
    penalty: Float[Array, ""]
    shares: Float[Array, "subset row"] | float = 1.0  # Of the loss.


class Recipe(struct.PyTreeNode, nn.meta.AxisMetadata):
    value: Any
    role: Role = struct.field(pytree_node=False)
    mean: float = struct.field(pytree_node=False)
    std: float = struct.field(pytree_node=False)

    def unbox(self) -> Any:
        return self.value

    def replace_boxed(self, val: Any) -> Self:
        return self.replace(value=val)

    def add_axis(self, index: int, params: dict) -> Self:
        return self

    def remove_axis(self, index: int, params: dict) -> Self:
        return self

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        if not self.std:
            return np.full(self.value.shape, self.mean, np.float32)
        return rng.standard_normal(self.value.shape, np.float32) * np.float32(self.std) + self.mean


def map_recipes(function: Any, recipes: Any) -> Any:
    return jax.tree.map(function, recipes, is_leaf=lambda node: isinstance(node, Recipe))


class Layer(nn.Module):
    """A module whose weights are `Recipe`s. Rows are the last axis, where they fill a CPU's vector lanes."""

    def weight(self, name: str, shape: tuple[int, ...], role: Role, std: float = 0, mean: float = 0) -> Array:
        return cast(Array, self.param(name, lambda _: Recipe(jnp.zeros(shape), role, mean, std)))  # Unboxed.

    def dense(
        self, name: str, x: Float[Array, "d_in row"], d_out: int, gain: float
    ) -> Float[Array, "d_out row"]:
        """A linear layer whose weights start with a variance of `gain` over the fan-in."""
        kernel = self.weight(name, (d_out, len(x)), "head", (gain / len(x)) ** 0.5)
        return matmul(kernel, x) + self.weight(f"{name}_bias", (d_out, 1), "bias")

    def sigmoid_head(self, x: Float[Array, "d row"], gain: float) -> Float[Array, "2 row"]:
        """One logit, as the outputs for two classes."""
        return jnp.pad(self.dense("head", x, 1, gain), ((1, 0), (0, 0)))

    def norm(self, name: str, x: Float[Array, "d row"]) -> Float[Array, "d row"]:
        scale = self.weight(name, (len(x), 1), "bias", mean=1)
        shift = self.weight(f"{name}_bias", (len(x), 1), "bias")
        centred = x - column_sums(x) / len(x)
        return divide(centred, jnp.sqrt(column_sums(centred**2) / len(x) + 1e-5)) * scale + shift
