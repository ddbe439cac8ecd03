"""The JAX operations that networks use beside `jax.numpy`, in the forms that XLA runs fastest."""

from functools import partial

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

sigmoid, silu, selu, gelu, relu = jax.nn.sigmoid, jax.nn.silu, jax.nn.selu, jax.nn.gelu, jax.nn.relu
softmax, stop_gradient = jax.nn.softmax, jax.lax.stop_gradient
uniform = partial(jax.random.uniform, minval=1e-6, maxval=1 - 1e-6)


def transposed(x: Array) -> Array:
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
    by_left, by_right = _product(gradient, right.mT), _product(transposed(left), gradient)
    return by_left.astype(left.dtype), by_right.astype(right.dtype)


matmul.defvjp(lambda left, right: (_product(left, right), (left, right)), _backward)


@jax.custom_jvp
def softplus(x: Array) -> Array:
    """As `jax.nn.softplus` for finite input, without the NaN handling that dominates its cost."""
    return jnp.maximum(x, 0) + jnp.log(1 + jnp.exp(-jnp.abs(x)))


softplus.defjvps(lambda tangent, _, x: tangent * jax.nn.sigmoid(x))


def column_sums(x: Float[Array, "d row"]) -> Float[Array, "1 row"]:
    """As a product that XLA cannot simplify: on a CPU, its own sum over this axis is far slower."""
    return _product(jax.lax.optimization_barrier(jnp.ones((2, len(x)))), x)[:1]


@jax.custom_vjp
def divide(x: Float[Array, "d row"], by: Float[Array, "1 row"]) -> Float[Array, "d row"]:
    """A quotient whose backward pass uses `column_sums`."""
    return x * (1 / by)


def _divide_backward(saved: tuple[Array, Array], gradient: Array) -> tuple[Array, Array]:
    quotient, by = saved
    return gradient * (1 / by), -column_sums(gradient * quotient) / by


divide.defvjp(lambda x, by: (quotient := x * (1 / by), (quotient, by)), _divide_backward)
