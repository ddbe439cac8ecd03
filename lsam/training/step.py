"""A training step for one member, and the compiled programs that run it for many."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, UInt32

from lsam.config import Setting
from lsam.model.architecture import Architecture, pad
from lsam.model.network import Tree, make_network, recipes
from lsam.model.weights import map_recipes
from lsam.outcome import Outcome
from lsam.training.compiling import quick_jit

NOT_A_CLASS = -1e4  # The base logit of the outputs that only round a shape up.
FAST_RATE = 0.01  # For the queries and drop logits of the default network.
FULL_DECAY_ROWS = 4_000  # On larger tables, weight decay falls as the budget grows.


@dataclass(frozen=True, kw_only=True)
class Program:
    """What members must have in common to train together."""

    architecture: Architecture
    optimizer: str
    batch_size: int
    dtype: str
    n_parts: int  # A batch is worked through in this many, and their gradients averaged.

    @property
    def direction(self) -> optax.GradientTransformation:
        """The optimiser without its learning rate and decay, which are data."""
        b2 = 0.999 if self.architecture.is_paper else 0.99
        options = {
            "adam": optax.scale_by_adam(b2=b2),
            "adabelief": optax.scale_by_belief(b2=b2),
            "sgd": optax.trace(decay=0.9),
        }
        return options[self.optimizer]


class Member(NamedTuple):
    """What stays fixed while a member trains."""

    constants: Tree
    base: Float[np.ndarray, " output"]
    rates: dict[str, np.ndarray]  # By role.
    decays: dict[str, np.ndarray]
    averaging: Float[np.ndarray, ""]
    n_steps: Float[np.ndarray, ""]
    key: UInt32[Array, " 2"]


class Weights(NamedTuple):
    """What changes."""

    current: Tree
    average: Tree  # The weights that are judged and kept.
    optimizer: Any


class Batch(NamedTuple):
    values: Float[Array, "*batch feature"]
    observed: Bool[Array, "*batch feature"]
    targets: Float[Array, " *batch"]
    weights: Float[Array, " *batch"]


def make_member(
    setting: Setting, constants: Tree, outcome: Outcome, n_outputs: int, n_rows: int, n_steps: int, key: Any
) -> Member:
    rate, decay = setting.learning_rate, setting.weight_decay
    fast = rate if setting.is_paper else FAST_RATE
    if not setting.is_paper:
        decay *= min(1, FULL_DECAY_ROWS / n_rows) ** 0.5
    rates = dict(embedding=rate, head=rate, bias=rate, scale=setting.scale_rate, query=fast, drop=fast)
    decays = dict(embedding=decay, head=decay * setting.head_decay, query=decay)
    base = pad(outcome.base - NOT_A_CLASS, n_outputs) + NOT_A_CLASS
    numbers = jax.tree.map(np.float32, (base, rates, decays, setting.averaging, n_steps))
    return Member._make((constants, *numbers, key))


def initial_state(program: Program, weights: Tree) -> Weights:
    """For stacked members. Each optimiser starts from zeros, which NumPy makes without compiling."""
    shapes = jax.eval_shape(jax.vmap(program.direction.init), weights)
    return Weights(weights, weights, jax.tree.map(lambda like: np.zeros(like.shape, like.dtype), shapes))


def batch_loss(weights: Tree, program: Program, member: Member, batch: Batch, key: Any) -> Array:
    result: Any = make_network(program.architecture, program.dtype).apply(
        {"params": weights}, member.constants, batch.values, batch.observed, key=key
    )
    if program.architecture.is_regression:
        losses = (result.outputs[:, 0] - batch.targets) ** 2
    else:
        log_p = jax.nn.log_softmax(result.outputs + member.base)
        is_label = batch.targets[:, None] == jnp.arange(len(member.base))
        # The paper's benchmark sums a binary cross-entropy over the softmax outputs.
        others = jnp.log(1 + 1e-7 - jnp.exp(log_p)) if program.architecture.preset == "paper" else 0
        losses = -jnp.where(is_label, log_p, others).sum(axis=-1)
    return (losses * result.shares * batch.weights).mean(axis=-1).sum() + result.penalty


def batch_gradients(weights: Tree, program: Program, member: Member, batch: Batch, key: Any) -> Tree:
    n_parts = program.n_parts
    if n_parts == 1:
        return jax.grad(batch_loss)(weights, program, member, batch, key)

    def add(total: Tree, part: tuple[Batch, Any]) -> tuple[Tree, None]:
        own = jax.grad(batch_loss)(weights, program, member, *part)
        return optax.tree.add_scale(total, 1 / n_parts, own), None

    parts = jax.tree.map(lambda array: array.reshape(-1, n_parts, *array.shape[1:]).swapaxes(0, 1), batch)
    return jax.lax.scan(add, optax.tree.zeros_like(weights), (parts, jax.random.split(key, n_parts)))[0]


def schedule(program: Program, progress: Array) -> Array:
    if program.architecture.is_paper:
        return jnp.where(progress > 0.8, 0.01, jnp.where(progress > 0.5, 0.1, 1.0))
    return jnp.minimum(progress / 0.05, 1) * (1 + jnp.cos(jnp.pi * jnp.minimum(progress, 1))) / 2


def train_step(program: Program, member: Member, state: Weights, batch: Batch, step: Array) -> Weights:
    """Randomness comes from the member's key and the step alone, so a run can resume anywhere."""
    key = jax.random.fold_in(jax.random.wrap_key_data(member.key, impl="threefry2x32"), step)
    gradients = batch_gradients(state.current, program, member, batch, key)
    directions, optimizer = program.direction.update(gradients, state.optimizer)
    factor = schedule(program, (step + 1) / member.n_steps)

    def move(role: str, weight: Array, direction: Array) -> Array:
        return weight - factor * member.rates[role] * (direction + member.decays.get(role, 0) * weight)

    roles = map_recipes(lambda recipe: recipe.role, recipes(program.architecture))
    current = jax.tree.map(move, roles, state.current, directions)
    # An average over about the latest `averaging` share of the steps so far.
    pull = 1 / jnp.maximum(member.averaging * (step + 1), 1)
    return Weights(current, optax.incremental_update(current, state.average, pull), optimizer)


@quick_jit(static_argnames="program", donate_argnames="state")
def train_chunk(program: Program, members: Member, state: Weights, batches: Batch, first: Array) -> Weights:
    """Take one step per batch. `batches` is step x member x row, and the rest lead with the member."""
    step_all = jax.vmap(partial(train_step, program), in_axes=(0, 0, 0, None))

    def flip(batch: Batch) -> Batch:
        """The loop gets rows last, as the network reads them, or XLA would transpose once for each slot."""
        return batch._replace(values=batch.values.mT, observed=batch.observed.mT)

    def body(state: Weights, inputs: tuple[Batch, Array]) -> tuple[Weights, None]:
        batch, step = flip(inputs[0]), inputs[1]
        if len(members.base) > 1:
            return step_all(members, state, batch, step), None
        # On a CPU, XLA runs a step far slower with an axis of one than with none.
        member, state, batch = jax.tree.map(lambda array: array[0], (members, state, batch))
        return jax.tree.map(lambda array: array[None], train_step(program, member, state, batch, step)), None

    return jax.lax.scan(body, state, (flip(batches), first + jnp.arange(len(batches.values))))[0]


@quick_jit(static_argnames="architecture")
def held_out_outputs(
    architecture: Architecture, weights: Tree, constants: Tree, values: Array, observed: Array
) -> Float[Array, "member row output"]:
    """Each member's outputs on rows of its own."""

    def outputs(weights: Tree, *inputs: Any) -> Array:
        result: Any = make_network(architecture).apply({"params": weights}, *inputs)
        return result.outputs

    return jax.vmap(outputs)(weights, constants, values, observed)
