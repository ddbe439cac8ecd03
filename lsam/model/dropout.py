"""Concrete dropout of whole features (paper, section 5)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

TEMPERATURE = 0.1
MAX_THINNING = 10.0  # Added to every drop logit, this empties a row.


def sample_keep(
    drop_logits: Float[Array, " feature"], n_rows: int, key: PRNGKeyArray, thinned: float = 0.0
) -> Float[Array, "feature row"]:
    """Draw a soft subset of the features for each row.

    Independent draws almost never leave a row with few features or none. So, unlike the paper, a
    `thinned` share of the rows loses more, up to all, and the head learns those subsets too.
    """
    uniform = jax.random.uniform(key, (len(drop_logits) + 1, n_rows), minval=1e-6, maxval=1 - 1e-6)
    noise = jnp.log(uniform[1:] / (1 - uniform[1:]))
    if thinned:
        noise -= MAX_THINNING * jnp.maximum(1 - uniform[0] / thinned, 0)
    return jax.nn.sigmoid((noise - drop_logits[:, None]) / TEMPERATURE)


def cross_entropy(probability: Array, drop_logits: Float[Array, " feature"]) -> Float[Array, " feature"]:
    """Least where the drop probabilities equal `probability`; their entropy if it is themselves."""
    return jax.nn.softplus(drop_logits) - probability * drop_logits
