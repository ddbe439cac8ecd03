"""The operations of `NumpyOps` and those that only training needs, in the forms that XLA runs fastest."""

from collections.abc import Callable
from functools import partial, reduce

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from lsam.model.numpy_ops import NORM_EPSILON

sigmoid, silu, selu, gelu, relu = jax.nn.sigmoid, jax.nn.silu, jax.nn.selu, jax.nn.gelu, jax.nn.relu
softmax, stop_gradient = jax.nn.softmax, jax.lax.stop_gradient
uniform = partial(jax.random.uniform, minval=1e-6, maxval=1 - 1e-6)


def hashed_uniform(key: Array, shape: tuple[int, int]) -> Array:
    """Draws in (0, 1), from MurmurHash3's finaliser over a counter. On a CPU, Threefry is far slower."""
    start, salt = jax.random.key_data(key)
    bits = (jnp.arange(shape[0] * shape[1], dtype=jnp.uint32) + start).reshape(shape)
    bits = (bits ^ (bits >> 16)) * jnp.uint32(0x85EBCA6B) ^ salt
    bits = (bits ^ (bits >> 13)) * jnp.uint32(0xC2B2AE35)
    return (((bits ^ (bits >> 16)) >> 9) + 0.5) * 2.0**-23


def _transposed(x: Array) -> Array:
    """A real copy: XLA would otherwise fold the transpose into the product that reads it."""
    return jax.lax.optimization_barrier(x.mT)


def _product(left: Array, right: Array) -> Array:
    return jnp.matmul(left, right, preferred_element_type=jnp.float32)


@jax.custom_vjp
def matmul(left: Float[Array, "*batch m k"], right: Float[Array, "*batch k n"]) -> Float[Array, "*batch m n"]:
    """A product, summed in float32, whose backward pass has no transposed left operand.

    On a CPU those take nearly three times as long. `left` is copied instead, so it should be the smaller.
    """
    return _product(left, right)


def _backward(operands: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    left, right = operands
    gradient = jax.lax.optimization_barrier(gradient.astype(left.dtype))
    by_left, by_right = _product(gradient, right.mT), _product(_transposed(left), gradient)
    return by_left.astype(left.dtype), by_right.astype(right.dtype)


matmul.defvjp(lambda left, right: (_product(left, right), (left, right)), _backward)


@jax.custom_jvp
def softplus(x: Array) -> Array:
    """As `jax.nn.softplus` for finite input, without the NaN handling that dominates its cost."""
    return jnp.maximum(x, 0) + jnp.log(1 + jnp.exp(-jnp.abs(x)))


softplus.defjvps(lambda tangent, _, x: tangent * jax.nn.sigmoid(x))


@jax.custom_vjp
def standardise(x: Float[Array, "*batch d"]) -> Float[Array, "*batch d"]:
    """LayerNorm without its scale and shift. Each direction takes its two means in one pass."""
    return _standardise_forward(x)[0]


def _standardise_forward(x: Array) -> tuple[Array, tuple[Array, Array]]:
    mean, square = x.mean(axis=-1, keepdims=True), (x * x).mean(axis=-1, keepdims=True)
    scale = jax.lax.rsqrt(jnp.maximum(square - mean * mean, 0) + NORM_EPSILON)
    return (found := (x - mean) * scale), (found, scale)


def _standardise_backward(saved: tuple[Array, Array], gradient: Array) -> tuple[Array]:
    found, scale = saved
    along = (gradient * found).mean(axis=-1, keepdims=True)
    return (scale * (gradient - gradient.mean(axis=-1, keepdims=True) - found * along),)


standardise.defvjp(_standardise_forward, _standardise_backward)


@jax.custom_vjp
def weigh(basis: Float[Array, "feature slot row"], weights: Float[Array, "feature row"]) -> Array:
    """A product whose backward pass adds up the slots one by one, which a CPU does faster than a sum."""
    return basis * weights[:, None]


def _weigh_backward(saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    (basis, weights), gradient = saved, jax.lax.optimization_barrier(gradient)
    by_slot = map(jnp.multiply, jnp.unstack(gradient, axis=1), jnp.unstack(basis, axis=1))
    return gradient * weights[:, None], reduce(jnp.add, by_slot)


weigh.defvjp(lambda basis, weights: (basis * weights[:, None], (basis, weights)), _weigh_backward)


def pool(kernel: Array, basis: Array, weights: Array, dtype: str) -> Float[Array, "d row"]:
    return matmul(kernel.astype(dtype), weigh(basis, weights).reshape(kernel.shape[1], -1).astype(dtype))


def sum_slots(coefficients: Array, basis: Array) -> Float[Array, "feature row"]:
    """As a product of matrices, the backward pass would be a slow loop on a CPU."""
    return (coefficients[:, :, None] * basis).sum(axis=1)


def add_term(
    basis: Array, coefficients: Array, term: Callable[[Array, Array], Array], values: Array
) -> Array:
    slots = jnp.arange(basis.shape[1], dtype=values.dtype)[:, None]
    return basis + coefficients[:, :, None] * term(values[:, None], slots)


def count_below(cuts: Array, values: Array) -> Array:
    ranks = jnp.zeros(values.shape, jnp.int32)
    for half in reversed([2**bit for bit in range(cuts.shape[1].bit_length() - 1)]):  # A binary search.
        ranks += half * (values > jnp.take_along_axis(cuts, ranks + half - 1, 1, mode="promise_in_bounds"))
    return ranks


def take_rows(table: Array, rows: Array) -> Array:
    return table.at[rows].get(mode="clip")


def add_to_features(basis: Array, features: Array, added: Array) -> Array:
    return basis.at[features].add(added, mode="promise_in_bounds")


def ramps(x: Array, low: Array, slope: Array, height: Array, offset: Array) -> Array:
    return offset + height * jnp.clip((x - low) * slope, 0, 1)
