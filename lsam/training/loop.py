"""The training loop: a generator over compiled chunks, with no files, logging or Ray in it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from lsam.config import Setting
from lsam.model.architecture import Architecture, pad
from lsam.model.network import Tree, fit_constants, initial_weights
from lsam.outcome import Outcome
from lsam.table import Split, Table, held_rows, pooled
from lsam.training import devices as placing
from lsam.training.compiling import limit_loaded_programs
from lsam.training.feed import CHUNK_STEPS, Feed
from lsam.training.step import Program, Weights, held_out_outputs, initial_state, make_member, train_chunk

CHECK_AT = (0.06, 1 / 9, 0.2, 1 / 3, 0.45, 0.6, 0.75, 0.88, 1.0)  # Shares of the budget.
PAPER_CHECKS = 54
MAX_KEPT_CELLS = 2**25  # More held-out cells than this are read again for each check.
CACHED_CELLS = 1_000  # The paper's network is up to twice as fast on parts that fit a CPU's cache.


@dataclass(frozen=True, eq=False)
class TrainingPlan:
    """One setting, with a member for each split. They stop together, on their pooled held-out rows."""

    setting: Setting
    splits: Sequence[Split]
    seed: int
    stops_early: bool = True  # If not, it keeps its last weights.

    @cached_property
    def held(self) -> np.ndarray:
        return held_rows(self.splits)

    def program(self, table: Table) -> Program:
        setting = self.setting
        automatic = "bfloat16" if placing.on_gpu() else "float32"
        batch_size, n_parts = setting.batch(len(table)), 1
        if setting.is_paper and not placing.on_gpu():
            while batch_size % (2 * n_parts) == 0 and batch_size * table.n_features > CACHED_CELLS * n_parts:
                n_parts *= 2
        return Program(
            architecture=Architecture.of(setting, table.typical),
            optimizer=setting.optimizer,
            batch_size=batch_size,
            n_parts=n_parts,
            dtype=automatic if setting.precision == "auto" else setting.precision,
        )

    def checks(self, table: Table) -> list[int]:
        """The steps after which the held-out rows are scored; the last is the budget."""
        shares = np.arange(1, PAPER_CHECKS + 1) / PAPER_CHECKS if self.setting.is_paper else CHECK_AT
        n_chunks = -(-self.setting.budget(len(table), table.n_features) // CHUNK_STEPS)
        return sorted({int(np.ceil(share * n_chunks - 1e-9)) * CHUNK_STEPS for share in shares})


class Best(NamedTuple):
    """A plan at its best check so far."""

    loss: float
    step: int
    weights: Tree  # Member first.
    outputs: Float[np.ndarray, "held output"]  # For `TrainingPlan.held`.
    progress: float = 0.0  # The share of the budget used; 1 once stopped.
    diverged: bool = False


class State(NamedTuple):
    step: int
    weights: Weights
    best: tuple[Best, ...]


class Trainer:
    """Trains plans that share a `Program`. A plan's result does not depend on its companions."""

    def __init__(
        self, table: Table, plans: Sequence[TrainingPlan], devices: Sequence[Any] | None = None
    ) -> None:
        self.table, self.plans = table, plans
        (self.program,) = {plan.program(table) for plan in plans}
        limit_loaded_programs(self.program)
        self.outcome = Outcome.fit(table)
        self.checks = [plan.checks(table) for plan in plans]
        self.constants = [
            fit_constants(table.typical, plan.setting, self.program.architecture) for plan in plans
        ]

        self.splits = [split for plan in plans for split in plan.splits]
        self.owners = [index for index, plan in enumerate(plans) for _ in plan.splits]
        self.seeds = [(plan.seed, index) for plan in plans for index in range(len(plan.splits))]
        ends = accumulate((len(plan.splits) for plan in plans), initial=0)
        self.slices = [slice(start, end) for start, end in pairwise(ends)]
        self.placement = placing.Placement(len(self.splits), self.program.batch_size, devices)

    def start(self) -> State:
        """The state before the first step, on the host."""
        members = []
        for owner, seed in zip(self.owners, self.seeds, strict=True):
            rng = np.random.default_rng([*seed, 0, 1])
            members.append(initial_weights(self.program.architecture, self.plans[owner].setting, rng))
        stacked = initial_state(self.program, placing.stack(members))
        n_outputs = len(self.outcome.base)
        best = tuple(
            Best(np.inf, 0, placing.to_host(stacked.average, own), np.zeros((len(plan.held), n_outputs), "f"))
            for plan, own in zip(self.plans, self.slices, strict=True)
        )
        return State(0, stacked, best)

    def on_host(self, state: State) -> State:
        """A yielded state that outlives the next step and suits any number of devices."""
        return state._replace(weights=placing.to_host(state.weights, slice(self.placement.n_members)))

    def run(self, state: State | None = None) -> Iterator[State]:
        """Yield the state after each check, until every plan has stopped."""
        step, weights, best = state or self.start()
        weights = self.placement.put_members(weights)
        members = self.placement.put_members(placing.stack([*map(self._member, self.owners, self.seeds)]))
        train_rows = [split.train for split in self.splits]
        feed = Feed(self.table, self.outcome, self.program, self.placement, train_rows, self.seeds)
        n_held_cells = sum(len(split.held) for split in self.splits) * self.table.n_features
        kept = list(self._held_blocks()) if n_held_cells <= MAX_KEPT_CELLS else None

        while running := [index for index, own in enumerate(best) if own.progress < 1]:
            check = min(at for index in running for at in self.checks[index] if at > step)
            for first in range(step, check, CHUNK_STEPS):
                batches = feed.chunk(first)
                # One chunk at a time is queued, or their batches would pile up in memory.
                jax.block_until_ready(weights)
                weights = train_chunk(self.program, members, weights, batches, np.int32(first))
            step = check
            shared = (self.program.architecture, weights.average, members.constants)
            parts = [np.asarray(held_out_outputs(*shared, *block)) for block in kept or self._held_blocks()]
            outputs = np.concatenate(parts, axis=1)
            best = tuple(
                self._judge(index, own, step, weights, outputs)
                if index in running and step in self.checks[index]
                else own
                for index, own in enumerate(best)
            )
            yield State(step, weights, best)

    def _member(self, owner: int, seed: tuple[int, int]) -> Any:
        return make_member(
            self.plans[owner].setting,
            self.constants[owner],
            self.outcome,
            self.program.architecture.n_outputs,
            len(self.table),
            self.checks[owner][-1],
            np.random.SeedSequence(seed).generate_state(2),
        )

    def _held_blocks(self) -> Iterator[tuple[jax.Array, jax.Array]]:
        """Every member's held-out rows, on the device, in blocks of the size of a batch."""
        size, n_features = self.program.batch_size, self.program.architecture.n_features
        for start in range(0, max(len(split.held) for split in self.splits), size):
            parts = [self.table.take(split.held[start : start + size]) for split in self.splits]
            block = placing.stack(
                [(pad(part.values, size, 0), pad(part.observed, size, 0)) for part in parts]
            )
            yield self.placement.put_members(tuple(pad(array, n_features) for array in block), "data")

    def _judge(self, index: int, best: Best, step: int, weights: Weights, all_outputs: np.ndarray) -> Best:
        """Keep the weights if they are the best yet, and decide whether the plan goes on."""
        plan, own, budget = self.plans[index], self.slices[index], self.checks[index][-1]
        parts = zip(all_outputs[own, :, : len(self.outcome.base)], plan.splits, strict=True)
        outputs = pooled(plan.splits, [member[: len(split.held)] for member, split in parts])
        if not np.isfinite(outputs).all():
            return best._replace(progress=1.0, diverged=True)

        if step < budget and not plan.stops_early:
            return best._replace(progress=step / budget)
        labels, row_weights = self.table.y[plan.held], self.table.row_weights[plan.held]
        loss = self.outcome.judge(outputs, labels, row_weights, calibrated=not plan.setting.is_paper)
        if loss < best.loss:
            best = Best(loss, step, placing.to_host(weights.average, own), outputs)
        if plan.setting.is_paper:
            stalled = step - best.step > budget / 6
        else:
            stalled = step >= 2.5 * best.step and loss > 1.02 * best.loss
        return best._replace(progress=1.0 if stalled else step / budget)
