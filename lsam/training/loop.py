"""The training loop: a generator over compiled chunks, with no files, logging or Ray in it."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import accumulate, pairwise
from threading import Event
from typing import Any, NamedTuple, Self, get_args

import jax
import numpy as np
from jaxtyping import Bool, Float

from lsam.model.jax_scope import initial_params
from lsam.model.network import NetworkConfig, Role, Tree
from lsam.model.shapes import pad
from lsam.table import Split, Table, pooled, validation_rows
from lsam.tasks import Task, fit_task
from lsam.tasks.task import Outputs
from lsam.training.compiling import limit_loaded_programs
from lsam.training.config import TrainConfig
from lsam.training.devices import DATA, Placement, fetch, stack, to_host
from lsam.training.feed import CHUNK_STEPS, Feed
from lsam.training.step import Member, Program, TrainState, train_chunk, validation_outputs

MAX_KEPT_CELLS = 2**25  # More validation cells than this are read again for each check.
PROBE_ROWS = 512
GPU_VALIDATION_CELLS = 2**16  # In one block, for each member.
GPU_QUEUED_CHUNKS = 4


@dataclass(frozen=True, eq=False)
class TrainingPlan:
    """One setting, with a member for each split. They stop together, on their pooled validation rows."""

    network: NetworkConfig
    training: TrainConfig
    splits: Sequence[Split]
    seed: int
    key: Any = None  # Names the setting, for checkpoints.
    last_step: int = 0  # If set, the members stop at this check, whatever their validation rows say.

    @cached_property
    def validation(self) -> np.ndarray:
        return validation_rows(self.splits)

    def on_all_rows(self, table: Table, last_step: int) -> Self:
        """The same members, trained on every row for as long as validation has found best."""
        # One row is still predicted at each check, to reveal divergence.
        splits = [Split(np.arange(len(table), dtype=np.int32), split.validation[:1]) for split in self.splits]
        return replace(self, splits=splits, key=(self.key, last_step), last_step=last_step)

    def task(self, table: Table) -> Task:
        return fit_task(table).for_networks(table, may_log=self.training.calibrated)

    def program(self, table: Table, backend: str) -> Program:
        task, batch_size = fit_task(table.typical), self.training.batch(len(table), table.n_features)
        network = self.network.build(table.typical, len(task.base))
        return Program(
            network=network,
            task=type(task),
            batch_size=batch_size,
            n_parts=network.count_parts(batch_size, backend),
            backend=backend,
            dtype=self.network.training_dtype(backend),
            **{name: getattr(self.training, name) for name in ("optimizer", "b2", "schedule", "one_vs_rest")},
        )

    def checks(self, table: Table) -> list[int]:
        """The steps after which the validation rows are scored; the last is the budget."""
        n_chunks = -(-self.training.budget(len(table), table.n_features) // CHUNK_STEPS)
        return sorted({int(np.ceil(share * n_chunks - 1e-9)) * CHUNK_STEPS for share in self.training.checks})


class Best(NamedTuple):
    """A plan at its best check so far."""

    loss: float
    step: int
    params: Tree  # Member first.
    outputs: Float[np.ndarray, "validation output"]  # For `TrainingPlan.validation`.
    progress: float = 0.0  # The share of the budget used; 1 once stopped.
    diverged: bool = False


class Probe(NamedTuple):
    """What calibration needs of a trained plan."""

    validation: Float[np.ndarray, "validation output"]  # Each row's from the member that did not train on it.
    members: Float[np.ndarray, "member row output"]  # For a sample of the rows, the same for every plan.


class State(NamedTuple):
    step: int
    members: TrainState
    best: tuple[Best, ...]


class Trainer:
    """Trains plans that share a `Program`. A plan's result does not depend on its companions."""

    def __init__(self, table: Table, plans: Sequence[TrainingPlan], devices: Any = None, backend: str = ""):
        """`backend` is the kind of device to shape the program for; by default, JAX's."""
        self.table, self.plans, self.task = table, plans, plans[0].task(table)
        (self.program,) = {plan.program(table, backend or jax.default_backend()) for plan in plans}
        limit_loaded_programs(self.program)
        self.checks = [plan.checks(table) for plan in plans]
        shared = {plan: plan.network.constants(table.typical, self.program.network) for plan in plans}
        self.constants = [
            plan.network.member_constants(shared[plan], table, split.train)
            for plan in plans
            for split in plan.splits
        ]

        self.splits = [split for plan in plans for split in plan.splits]
        self.validation = [split.validation for split in self.splits]
        self.owners = [index for index, plan in enumerate(plans) for _ in plan.splits]
        self.seeds = [(plan.seed, index) for plan in plans for index in range(len(plan.splits))]
        ends = accumulate((len(plan.splits) for plan in plans), initial=0)
        self.slices = [slice(start, end) for start, end in pairwise(ends)]
        self.cancelled = Event()  # Another thread may set this to end `run`.
        self.placement = Placement(len(self.splits), self.program.batch_size // self.program.n_parts, devices)

    def start(self) -> State:
        """The state before the first step, on the host."""
        params, network = [], self.program.network
        for owner, seed, constants in zip(self.owners, self.seeds, self.constants, strict=True):
            rng = np.random.default_rng([*seed, 0, 1])
            params.append(initial_params(self.plans[owner].network, network, constants, rng))
        members, n_outputs = self.program.initial_state(stack(params), constants), len(self.task.base)
        best = tuple(
            Best(np.inf, 0, to_host(members.average, span), np.zeros((len(plan.validation), n_outputs), "f"))
            for plan, span in zip(self.plans, self.slices, strict=True)
        )
        return State(0, members, best)

    def members(self) -> Member:
        """What stays fixed for each member, stacked on the host."""
        return stack(list(map(self._member, self.owners, self.seeds, self.constants)))

    def on_host(self, state: State) -> State:
        """A yielded state that outlives the next step and suits any number of devices."""
        return state._replace(members=to_host(state.members, slice(self.placement.n_members)))

    def run(self, state: State | None = None) -> Iterator[State]:
        """Yield the state after each check, until every plan has stopped."""
        step, members, bests = state or self.start()
        members = self.placement.put_members(members)
        fixed = self.placement.put_members(self.members())
        train_rows = [split.train for split in self.splits]
        feed = Feed(self.table, self.task, self.program, self.placement, train_rows, self.seeds)
        n_cells = sum(map(len, self.validation)) * self.table.n_features
        kept = list(self._blocks(self.validation)) if n_cells <= MAX_KEPT_CELLS else None
        n_queued = GPU_QUEUED_CHUNKS if self.program.backend == "gpu" else 1

        while running := [index for index, best in enumerate(bests) if best.progress < 1]:
            check = min(at for index in running for at in self.checks[index] if at > step)
            for first in range(step, check, CHUNK_STEPS):
                if self.cancelled.is_set():
                    raise CancelledError
                batches = feed.chunk(first)
                if first // CHUNK_STEPS % n_queued == 0:  # Or the queued batches would pile up in memory.
                    jax.block_until_ready(members)
                members = train_chunk(
                    self.program, self.placement.mesh, fixed, members, batches, np.int32(first)
                )
            blocks = kept or self._blocks(self.validation)
            step, outputs = check, self._pooled(self._outputs(members.average, fixed.constants, blocks))
            bests = tuple(
                self._validate(index, best, step, members, outputs[index])
                if index in running and step in self.checks[index]
                else best
                for index, best in enumerate(bests)
            )
            yield State(step, members, bests)

    def probe(
        self, bests: Sequence[Best], spared: Bool[np.ndarray, "pattern feature"], reads_gaps: bool
    ) -> list[Probe]:
        """The outputs of each plan's best parameters, when rows keep only the `spared` cells, in turn."""
        params = jax.tree.map(lambda *arrays: np.concatenate(arrays), *(best.params for best in bests))
        params, constants = self.placement.put_members((params, stack(self.constants)))
        sample = np.linspace(0, len(self.table) - 1, min(len(self.table), PROBE_ROWS), dtype=int)
        members, validation = (
            self._outputs(params, constants, self._blocks(rows, spared), reads_gaps)
            for rows in ([sample] * len(self.splits), self.validation)
        )
        by_plan = zip(self._pooled(validation), self.slices, strict=True)
        return [Probe(outputs, members[span, : len(sample)]) for outputs, span in by_plan]

    def _outputs(
        self, params: Tree, constants: Tree, blocks: Iterable[Any], reads_gaps: bool = True
    ) -> Outputs:
        static = self.program.network, self.program.backend, self.placement.mesh
        run = partial(validation_outputs, *static, reads_gaps, params, constants)
        queued = [run(*rows) for rows in blocks]  # A wait for each would cost a turn on a shared card.
        return np.concatenate([fetch(found)[..., : len(self.task.base)] for found in queued], axis=1)

    def _pooled(self, members: Outputs) -> list[Outputs]:
        """For each plan, its members' outputs for their validation rows, in the order of the table."""
        parts = [member[: len(rows)] for member, rows in zip(members, self.validation, strict=False)]
        return [pooled(plan.splits, parts[span]) for plan, span in zip(self.plans, self.slices, strict=True)]

    def _member(self, owner: int, seed: tuple[int, int], constants: Tree) -> Member:
        plan, n_outputs = self.plans[owner], self.program.network.n_outputs
        rates = dict.fromkeys(get_args(Role), plan.training.learning_rate) | plan.network.learning_rates()
        for_loss = self.task.loss_constants(n_outputs)
        numbers = for_loss, rates, plan.training.decays(len(self.table)), plan.training.averaging
        key = np.random.SeedSequence(seed).generate_state(2)
        n_steps = np.float32(self.checks[owner][-1])
        return Member._make((constants, *jax.tree.map(np.float32, numbers), n_steps, key))

    def _blocks(self, member_rows: Sequence[np.ndarray], spared: np.ndarray | None = None) -> Iterator[Any]:
        """The values and mask of each member's rows, on the device, in blocks of whole batches."""
        size, n_features = self.program.batch_size, self.program.network.n_features
        if self.program.backend == "gpu":  # It takes about as long over several batches as over one.
            size *= max(min(PROBE_ROWS, GPU_VALIDATION_CELLS // n_features) // size, 1)
        kept = np.ones((1, 1), bool) if spared is None else spared

        def padded(rows: np.ndarray) -> list[np.ndarray]:
            arrays = self.table.values[rows], self.table.observed[rows] & kept[rows % len(kept)]
            return [pad(pad(array, size, 0), n_features) for array in arrays]

        for start in range(0, max(map(len, member_rows)), size):
            block = stack([padded(rows[start : start + size]) for rows in member_rows])
            yield self.placement.put_members(block, DATA)

    def _validate(self, index: int, best: Best, step: int, members: TrainState, outputs: np.ndarray) -> Best:
        """Keep the parameters if they are the best yet, and decide whether the plan goes on."""
        plan, span, budget = self.plans[index], self.slices[index], self.checks[index][-1]
        if not np.isfinite(outputs).all():
            return best._replace(progress=1.0, diverged=True)
        if plan.last_step:
            if step < plan.last_step:
                return best._replace(progress=step / plan.last_step)
            return Best(0.0, step, to_host(members.average, span), outputs, progress=1.0)
        if step < budget and plan.training.stopping == "never":
            return best._replace(progress=step / budget)
        rows = self.table.without_features().take(plan.validation)
        loss = self.task.validation_loss(outputs, rows, plan.training.calibrated)
        stalled = plan.training.has_stalled(
            step / budget, loss, best.step / budget, best.loss, len(self.table)
        )
        if loss < best.loss:
            best = Best(loss, step, to_host(members.average, span), outputs)
        return best._replace(progress=1.0 if stalled else step / budget)
