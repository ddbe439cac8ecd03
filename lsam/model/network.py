"""The Latent Space Attention Model: drop features, attend over the rest, and predict from the latent z."""

from functools import cache
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from lsam.config import Setting
from lsam.model import compositions, dropout, pooling, transformer
from lsam.model.architecture import Architecture
from lsam.model.weights import Layer, Recipe, Result, map_recipes
from lsam.table import Table

Tree = dict[str, Any]


class Network(Layer):
    architecture: Architecture
    dtype: str = "float32"  # Of the inputs to the largest matrix products.

    @nn.compact
    def __call__(
        self,
        constants: Tree,
        values: Float[Array, "row feature"],
        observed: Bool[Array, "row feature"],
        *,
        subsets: Bool[Array, "subset feature"] | None = None,
        key: PRNGKeyArray | None = None,
    ) -> Result:
        """Dropout is on if there is a key.

        With `subsets` there is one row, and a result for each subset. A cell outside is neither a value
        nor a gap.
        """
        is_paper = self.architecture.is_paper
        encoder = transformer.TransformerEncoder if is_paper else pooling.PoolingEncoder
        drop_logits = self.weight("drop_logits", values.shape[1:], "drop")
        if key is not None:
            keep = dropout.sample_keep(drop_logits, len(values), key, encoder.THINNED)
        else:  # The paper turns dropout off; the default keeps its expectation, since features' differ.
            expected = 1.0 if is_paper else jax.nn.sigmoid(-drop_logits)[:, None]
            keep = jnp.broadcast_to(expected, values.T.shape)
        if subsets is not None and is_paper:
            observed, keep, subsets = observed & subsets, jnp.ones(subsets.T.shape), None
        # A zero attention weight is not enough: 0 * NaN is NaN, and it would reach every gradient.
        values = jnp.where(observed, values, 0)
        shared = () if subsets is None else (subsets.T.astype(float),)
        z, hidden, penalty = encoder(self.architecture, self.dtype, name="encoder")(
            constants, values.T, observed.T, keep, drop_logits, *shared
        )
        if self.architecture.preset.startswith("spiral"):
            return Result(self.sigmoid_head(hidden, transformer.HE).T, z.T, penalty)
        outputs = self.dense("head", hidden, self.architecture.n_outputs, transformer.HE if is_paper else 0.1)
        return Result(outputs.T, z.T, penalty)


def make_network(architecture: Architecture, dtype: str = "float32") -> Layer:
    if architecture.preset == compositions.PRESET:
        return compositions.Compositions(architecture)
    return Network(architecture, dtype)


def fit_constants(table: Table, setting: Setting, architecture: Architecture) -> Tree:
    """What a member needs beside its weights: statistics of the features, and its setting's numbers."""
    if setting.preset == compositions.PRESET:
        return {}
    return (transformer if setting.is_paper else pooling).fit_constants(table, setting, architecture)


@cache
def recipes(architecture: Architecture) -> Tree:
    """The tree of a network's weights, with a `Recipe` for each."""
    n_levels = (0,) * architecture.n_features
    shape = (1, architecture.n_features)
    blank = Table(values=np.zeros(shape, np.float32), observed=np.zeros(shape, bool), n_levels=n_levels)
    constants = fit_constants(blank, Setting(preset=architecture.preset), architecture)

    def init(*inputs: Any) -> Any:
        return make_network(architecture).init(jax.random.key(0), *inputs)

    return jax.eval_shape(init, constants, blank.values, blank.observed)["params"]


def initial_weights(architecture: Architecture, setting: Setting, rng: np.random.Generator) -> Tree:
    def draw(recipe: Recipe) -> np.ndarray:
        if recipe.role == "drop":
            recipe = recipe.replace(mean=float(np.log(setting.drop_prior / (1 - setting.drop_prior))))
        if recipe.role == "embedding":
            recipe = recipe.replace(std=recipe.std * setting.init_scale)
        return recipe.draw(rng)

    return map_recipes(draw, recipes(architecture))
