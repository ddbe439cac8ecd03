"""The published network in plain form, on our parameters: each head projects queries, keys and values."""

import jax
import jax.numpy as jnp

from lsam.model.dropout import sample_keep
from lsam.model.jax_ops import uniform
from lsam.model.jax_scope import JaxScope


def dense(p, name, x):
    return x @ p[name].T + p[f"{name}_bias"][:, 0]


def norm(p, name, x):
    return (x - x.mean(-1, keepdims=True)) / jnp.sqrt(x.var(-1, keepdims=True) + 1e-5) * p[name][:, 0] + p[
        f"{name}_bias"
    ][:, 0]


def block(p, x, memory, keep):
    q = jnp.einsum("hed,rqd->rhqe", p["q"], norm(p, "query_norm", x))
    k, v = (jnp.einsum("hed,rfd->rhfe", p[name], memory) for name in "kv")
    weights = jax.nn.softplus(q @ k.mT / x.shape[-1] ** 0.5) * keep[:, None, None, :]
    weights /= weights.sum(-1, keepdims=True) + 1e-6
    attended = jnp.einsum("hde,rhqe->rqd", p["o"], weights @ v) + p["o_bias"][:, 0]
    return dense(p, "narrow", jax.nn.gelu(dense(p, "widen", norm(p, "norm", x + attended))))


def outputs(params, constants, values, observed, key=None):
    p, keep = params["encoder"], observed * 1.0
    if key is not None:
        keep *= sample_keep(
            JaxScope({}), params["drop_logits"], uniform(key, (keep.shape[1] + 1, len(keep)))[1:]
        ).T
    x = ((jnp.where(observed, values, 0) - constants["mean"]) / constants["std"])[..., None]
    for index in range(4):
        x = jnp.einsum("rfa,fab->rfb", jax.nn.selu(x) if index else x, p[f"embed{index}"])
        x += p[f"embed{index}_bias"][:, 0]
    memory = norm(p, "embed_norm", x) + p["shifts"][0, :, 0]
    query = jnp.broadcast_to(p["query"].T, (len(x), 1, x.shape[-1]))
    for name in sorted(name for name in p if name.startswith("encoder")):
        memory = block(p[name], memory, memory, keep)
    for name in sorted(name for name in p if name.startswith("decoder")):
        query = block(p[name], query, memory, keep)
    hidden = norm(p, "latent_norm", query[:, 0]) + p["shifts"][1, :, 0]
    for index in range(3):
        hidden = dense(p, f"hidden{index}", jax.nn.selu(hidden) if index else hidden)
    return dense(params, "head", hidden)
