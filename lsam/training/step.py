"""A training step for one member, and the compiled programs that run it for many."""

from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float, UInt32

from lsam.model.jax_scope import JaxScope, initializers
from lsam.model.network import Initializer, Network, Role, Tree
from lsam.model.scope import apply
from lsam.tasks import Task
from lsam.training.compiling import quick_jit
from lsam.training.muon import scale_by_muon

SCHEDULES = {  # The factor on every learning rate, by the share of the budget that is used.
    "cosine": lambda used: jnp.minimum(used / 0.05, 1) * (1 + jnp.cos(jnp.pi * jnp.minimum(used, 1))) / 2,
    "stairs": lambda used: jnp.where(used > 0.8, 0.01, jnp.where(used > 0.5, 0.1, 1.0)),
}


@dataclass(frozen=True, kw_only=True)
class Program:
    """What members must have in common to train together."""

    network: Network
    task: type[Task]
    optimizer: str
    b2: float
    schedule: str
    one_vs_rest: bool
    batch_size: int
    dtype: str
    n_parts: int  # A batch is worked through in this many, and their gradients averaged.

    def direction(self, constants: Tree, step: Array | int = 0) -> optax.GradientTransformation:
        """The optimiser without its learning rate and decay, which are data."""
        if self.optimizer == "muon":
            declared = initializers(self.network, constants)
            labels = jax.tree.map(lambda param: "muon" if param.is_kernel else "adam", declared)
            return optax.partition(
                {"muon": scale_by_muon(step), "adam": optax.flatten(optax.scale_by_adam(b2=self.b2))}, labels
            )
        options = {"adam": optax.scale_by_adam(b2=self.b2), "adabelief": optax.scale_by_belief(b2=self.b2)}
        return options.get(self.optimizer, optax.trace(decay=0.9))

    def initial_state(self, params: Tree, constants: Tree) -> "TrainState":
        """For stacked members. Each optimiser starts from zeros, which NumPy makes without compiling."""
        shapes = jax.eval_shape(jax.vmap(self.direction(constants).init), params)
        return TrainState(params, params, jax.tree.map(lambda like: np.zeros(like.shape, like.dtype), shapes))


class Member(NamedTuple):
    """What stays fixed while a member trains."""

    constants: Tree
    loss_constants: np.ndarray
    rates: dict[Role, np.ndarray]
    decays: dict[Role, np.ndarray]
    averaging: Float[np.ndarray, ""]
    n_steps: Float[np.ndarray, ""]
    key: UInt32[Array, " 2"]


class TrainState(NamedTuple):
    """Parameters, their moving average and the optimiser's state."""

    params: Tree
    average: Tree  # What is validated and kept.
    opt_state: Any


class Batch(NamedTuple):
    values: Float[Array, "*batch feature"]
    observed: Bool[Array, "*batch feature"]
    targets: Float[Array, " *batch"]
    sample_weight: Float[Array, " *batch"]


def batch_loss(params: Tree, program: Program, member: Member, batch: Batch, key: Any) -> Array:
    nn = JaxScope(params, key, program.dtype)
    result = apply(program.network, nn, member.constants, batch.values, batch.observed)
    losses = program.task.training_losses(
        result.outputs, batch.targets, member.loss_constants, program.one_vs_rest
    )
    return (losses * result.shares * batch.sample_weight).mean(axis=-1).sum() + result.penalty


def batch_gradients(params: Tree, program: Program, member: Member, batch: Batch, key: Any) -> Tree:
    n_parts, gradients = program.n_parts, partial(jax.grad(batch_loss), params, program, member)
    if n_parts == 1:
        return gradients(batch, key)

    def add(total: Tree, part: tuple[Batch, Any]) -> tuple[Tree, None]:
        return optax.tree.add_scale(total, 1 / n_parts, gradients(*part)), None

    parts = jax.tree.map(lambda array: array.reshape(-1, n_parts, *array.shape[1:]).swapaxes(0, 1), batch)
    return jax.lax.scan(add, optax.tree.zeros_like(params), (parts, jax.random.split(key, n_parts)))[0]


def train_step(program: Program, member: Member, state: TrainState, batch: Batch, step: Array) -> TrainState:
    """Randomness comes from the member's key and the step alone, so a run can resume anywhere."""
    key = jax.random.fold_in(jax.random.wrap_key_data(member.key, impl="threefry2x32"), step)
    gradients = batch_gradients(state.params, program, member, batch, key)
    directions, opt_state = program.direction(member.constants, step).update(gradients, state.opt_state)
    factor = SCHEDULES[program.schedule]((step + 1) / member.n_steps)

    def move(declared: Initializer, param: Array, direction: Array) -> Array:
        rate, decay = member.rates[declared.role], member.decays.get(declared.role, 0)
        return param - factor * rate * (direction + decay * param)

    params = jax.tree.map(move, initializers(program.network, member.constants), state.params, directions)
    # An average over about the latest `averaging` share of the steps so far.
    pull = 1 / jnp.maximum(member.averaging * (step + 1), 1)
    return TrainState(params, optax.incremental_update(params, state.average, pull), opt_state)


@quick_jit(static_argnames="program", donate_argnames="state")
def train_chunk(
    program: Program, members: Member, state: TrainState, batches: Batch, first: Array
) -> TrainState:
    """Take one step per batch. `batches` is step x member x row, and the rest lead with the member."""
    step_all = jax.vmap(partial(train_step, program), in_axes=(0, 0, 0, None))

    def flip(batch: Batch) -> Batch:
        """The loop gets rows last, as the network reads them, or XLA would transpose once for each slot."""
        return batch._replace(values=batch.values.mT, observed=batch.observed.mT)

    def body(state: TrainState, inputs: tuple[Batch, Array]) -> tuple[TrainState, None]:
        batch, step = flip(inputs[0]), inputs[1]
        if len(members.key) > 1:
            return step_all(members, state, batch, step), None
        # On a CPU, XLA runs a step far slower with an axis of one than with none.
        member, state, batch = jax.tree.map(lambda array: array[0], (members, state, batch))
        return jax.tree.map(lambda array: array[None], train_step(program, member, state, batch, step)), None

    return jax.lax.scan(body, state, (flip(batches), first + jnp.arange(len(batches.values))))[0]


@quick_jit(static_argnames="network")
def validation_outputs(network: Network, reads_gaps: Any, *arrays: Any) -> Float[Array, "member row output"]:
    """Each member's outputs, from its parameters, constants, values and mask."""

    def one(params: Tree, *inputs: Any) -> Array:
        return apply(network, JaxScope(params, reads_gaps=reads_gaps), *inputs).outputs

    return jax.vmap(one)(*arrays)
