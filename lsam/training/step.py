"""A training step for one member, and the compiled programs that run it for many."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.flatten_util import ravel_pytree
from jax.sharding import Mesh
from jax.sharding import PartitionSpec as P
from jaxtyping import Array, Bool, Float, UInt32

from lsam.model.jax_scope import JaxScope, initializers
from lsam.model.network import Network, Role, Tree
from lsam.model.scope import apply
from lsam.tasks import Task
from lsam.training.compiling import quick_jit
from lsam.training.devices import DATA, MEMBER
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
    backend: str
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
    """The loss on this device's rows of the batch."""
    n_shards = jax.lax.axis_size(DATA)
    shard = (jax.lax.axis_index(DATA) if n_shards > 1 else 0, n_shards)
    nn = JaxScope(params, key, program.dtype, shard=shard)
    result = apply(program.network, nn, member.constants, batch.values, batch.observed)
    losses = program.task.training_losses(
        result.outputs, batch.targets, member.loss_constants, program.one_vs_rest
    )
    return (losses * result.shares * batch.sample_weight).mean(axis=-1).sum() + result.penalty


def batch_gradients(loss: Callable[..., Array], params: Any, batch: Batch, key: Any, n_parts: int) -> Any:
    """The gradients of `loss(params, batch, key)`, averaged over parts of the batch and over devices."""
    gradients = partial(jax.grad(loss), params)

    def add(total: Any, part: tuple[Batch, Any]) -> tuple[Any, None]:
        return optax.tree.add_scale(total, 1 / n_parts, gradients(*part)), None

    if n_parts == 1:
        local = gradients(batch, key)
    else:
        parts = jax.tree.map(lambda array: array.reshape(-1, n_parts, *array.shape[1:]).swapaxes(0, 1), batch)
        local = jax.lax.scan(add, optax.tree.zeros_like(params), (parts, jax.random.split(key, n_parts)))[0]
    if jax.lax.axis_size(DATA) == 1:
        return local
    flat, unflatten = ravel_pytree(local)  # So that a step has one all-reduce.
    return unflatten(jax.lax.pmean(flat, DATA))


def train_member(
    program: Program, member: Member, state: TrainState, batches: Batch, first: Array
) -> TrainState:
    """Take one step per batch. Randomness comes from the member's key and the step, so a run can resume."""
    declared, (pack, unpack) = initializers(program.network, member.constants), _layout(program, state.params)
    rates, decays = (
        pack(
            jax.tree.map(
                lambda param, by_role=by_role: jnp.full(param.shape, by_role.get(param.role, 0.0)), declared
            )
        )
        for by_role in (member.rates, member.decays)
    )

    def loss(params: Any, batch: Batch, key: Any) -> Array:
        return batch_loss(unpack(params), program, member, batch, key)

    def flip(batch: Batch) -> Batch:
        """The loop gets rows last, as the network reads them, or XLA would transpose once for each slot."""
        return batch._replace(values=batch.values.mT, observed=batch.observed.mT)

    def train_step(state: TrainState, inputs: tuple[Batch, Array]) -> tuple[TrainState, None]:
        batch, step = flip(inputs[0]), inputs[1]
        key = jax.random.fold_in(jax.random.wrap_key_data(member.key, impl="threefry2x32"), step)
        gradients = batch_gradients(loss, state.params, batch, key, program.n_parts)
        directions, opt_state = program.direction(member.constants, step).update(gradients, state.opt_state)
        factor = SCHEDULES[program.schedule]((step + 1) / member.n_steps)

        def move(param: Array, direction: Array, rate: Array, decay: Array) -> Array:
            return param - factor * rate * (direction + decay * param)

        params = jax.tree.map(move, state.params, directions, rates, decays)
        # An average over about the latest `averaging` share of the steps so far.
        pull = 1 / jnp.maximum(member.averaging * (step + 1), 1)
        return TrainState(params, optax.incremental_update(params, state.average, pull), opt_state), None

    def is_params(node: Any) -> bool:
        return isinstance(node, dict) and node.keys() == state.params.keys()

    packed = jax.tree.map(lambda node: pack(node) if is_params(node) else node, state, is_leaf=is_params)
    packed = jax.lax.scan(train_step, packed, (flip(batches), first + jnp.arange(len(batches.values))))[0]
    return jax.tree.map(
        lambda old, new: unpack(new) if is_params(old) else new, state, packed, is_leaf=is_params
    )


def _layout(program: Program, params: Tree) -> tuple[Callable[[Tree], Any], Callable[[Any], Tree]]:
    """How to pack a tree like `params` for the loop, and to unpack it.

    A GPU launches a kernel for each array that is updated, so an elementwise optimiser gets just one.
    """
    if program.backend != "gpu" or program.optimizer == "muon":
        return (lambda tree: tree), (lambda tree: tree)
    return (lambda tree: ravel_pytree(tree)[0]), ravel_pytree(params)[1]


def _gpu_options(program: Program, *_: Any) -> dict[str, Any]:
    """In float32, the kernels that cuBLAS picks untried make the paper's step nearly twice as long."""
    return {"xla_gpu_autotune_level": 4} if program.dtype == "float32" else {}


@quick_jit(_gpu_options, static_argnames=("program", "mesh"), donate_argnames="state")
def train_chunk(
    program: Program, mesh: Mesh, members: Member, state: TrainState, batches: Batch, first: Array
) -> TrainState:
    """Take one step per batch. `batches` is step x member x row, and the rest lead with the member."""
    specs = P(MEMBER), P(MEMBER), P(None, MEMBER, DATA), P()
    on_mesh = jax.shard_map(
        partial(_train_shard, program), mesh=mesh, in_specs=specs, out_specs=P(MEMBER), check_vma=False
    )
    # On a GPU, float32 would mean TF32. Beside bfloat16 products that loses nothing.
    with jax.default_matmul_precision("highest" if program.dtype == "float32" else "default"):
        return on_mesh(members, state, batches, first)


def _train_shard(
    program: Program, members: Member, state: TrainState, batches: Batch, first: Array
) -> TrainState:
    """`train_chunk` for one device's members and rows."""
    train = partial(train_member, program, first=first)
    if program.backend != "cpu" and len(members.key) > 1:
        return jax.vmap(train, in_axes=(0, 0, 1))(members, state, batches)

    def take_turn(index: Array, state: TrainState) -> TrainState:
        member, own = jax.tree.map(lambda array: array[index], (members, state))
        own = train(member, own, jax.tree.map(lambda array: array[:, index], batches))
        return jax.tree.map(lambda array, new: array.at[index].set(new), state, own)

    # On a CPU members take turns, which keeps each one's arrays in the cache. `lax.map` would copy the state.
    return jax.lax.fori_loop(0, len(members.key), take_turn, state)


@quick_jit(static_argnames=("network", "backend", "mesh"))
def validation_outputs(
    network: Network, backend: str, mesh: Mesh, reads_gaps: Any, *arrays: Any
) -> Float[Array, "member row output"]:
    """Each member's outputs, from its parameters, constants, values and mask."""

    def on_shard(reads_gaps: Any, *arrays: Any) -> Array:
        def one(member: tuple[Any, ...]) -> Array:
            params, *inputs = member
            return apply(network, JaxScope(params, reads_gaps=reads_gaps), *inputs).outputs

        # In turn, a CPU holds only one member's intermediate arrays.
        return jax.lax.map(one, arrays) if backend == "cpu" else jax.vmap(one)(arrays)

    rows = P(MEMBER, DATA)
    on_mesh = jax.shard_map(
        on_shard,
        mesh=mesh,
        in_specs=(P(), P(MEMBER), P(MEMBER), rows, rows),
        out_specs=rows,
        check_vma=False,
    )
    with jax.default_matmul_precision("highest"):
        return on_mesh(reads_gaps, *arrays)
