"""Muon (Jordan et al., 2024): momentum, made orthogonal so that a kernel moves as far in every direction.

Optax's iterates on the whole kernel at every step, which costs more than our forward and backward passes.
Here the iteration runs on the small Gram matrix, and the factor that it gives serves several steps.
"""

from typing import Any

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

QUINTIC, N_ITERATIONS = (3.4445, -4.7750, 2.0315), 4  # Of Newton and Schulz's iteration.
MOMENTUM = 0.9
UPDATE_RMS = 0.25  # About Adam's, so that both take one learning rate.
REFRESH_STEPS = 4


def orthogonaliser(matrix: Float[Array, "d n"]) -> Float[Array, "d d"]:
    """The factor, on its shorter side, that makes the singular values of `matrix` about equal."""
    matrix = matrix.T if len(matrix) > matrix.shape[1] else matrix
    eye, (linear, cubic, quintic) = jnp.eye(len(matrix)), QUINTIC

    def iterate(_: int, state: tuple[Array, Array]) -> tuple[Array, Array]:
        product, gram = state
        factor = linear * eye + cubic * gram + quintic * (gram @ gram)
        return factor @ product, factor @ gram @ factor

    with jax.default_matmul_precision("highest"):  # The Gram matrix has the square of the condition number.
        gram = matrix @ matrix.T
        return jax.lax.fori_loop(0, N_ITERATIONS, iterate, (eye, gram / (jnp.trace(gram) + 1e-30)))[0]


def scale_by_muon(step: Array | int) -> optax.GradientTransformation:
    """For kernels of out x in. `step` is not in the state, so that members share a branch under vmap."""

    def init(params: Any) -> Any:
        return optax.tree.zeros_like(params), jax.tree.map(
            lambda kernel: jnp.zeros([min(kernel.shape)] * 2), params
        )

    def direction(factor: Array, momentum: Array) -> Array:
        update = jax.lax.optimization_barrier(
            factor @ momentum if len(factor) == len(momentum) else momentum @ factor.T
        )
        return update * UPDATE_RMS * jax.lax.rsqrt(jnp.vdot(update, update) / update.size + 1e-30)

    def update(gradients: Any, state: Any, params: Any = None) -> tuple[Any, Any]:
        momenta = optax.tree.add_scale(gradients, MOMENTUM, state[0])
        ahead = optax.tree.add_scale(gradients, MOMENTUM, momenta)  # Nesterov's.
        is_due = (step % REFRESH_STEPS == 0) | (step < REFRESH_STEPS)
        factors = jax.lax.cond(is_due, lambda: jax.tree.map(orthogonaliser, ahead), lambda: state[1])
        return jax.tree.map(direction, factors, ahead), (momenta, factors)

    return optax.GradientTransformation(init, update)
