"""Train all the plans of a fit: together on a GPU or several devices, or side by side on a CPU's cores."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from threading import Event
from typing import Any, NamedTuple

import jax
import numpy as np

from lsam.model.network import Network, Tree
from lsam.table import Table
from lsam.training.devices import count_threads, is_out_of_memory, stack
from lsam.training.loop import Probe, State, Trainer, TrainingPlan

THREAD_FEATURES = 8_000  # For memory: the most features that the members in training have between them.


class Trained(NamedTuple):
    plan: TrainingPlan
    network: Network
    params: Tree  # Member first, as the constants are.
    constants: Tree
    step: int  # Of the best check.
    probes: list[Probe]  # For each pattern.


@dataclass
class Pool:
    table: Table
    plans: Sequence[TrainingPlan]
    backend: str
    run: Callable[[Trainer], Iterator[State]]
    on_progress: Callable[[float], Any]
    patterns: Sequence[tuple[np.ndarray, bool]]  # The arguments of each `Trainer.probe` after training.
    _progress: dict[TrainingPlan, float] = field(default_factory=dict)
    _cancelled: Event = field(default_factory=Event)

    def train(self) -> list[Trained]:
        """The plans that did not diverge at once, in order. The number of threads changes no result."""
        is_packed, packs = self.backend == "gpu" or jax.device_count() > 1, defaultdict(list)
        for plan in self.plans:  # One CPU is no faster on a pack, and would idle on its stopped plans.
            packs[plan.program(self.table, self.backend) if is_packed else plan].append(plan)
        # Programs that span several devices could deadlock, were they started from two threads.
        n_threads = 1 if is_packed else count_threads()
        n_features = self.table.n_features * len(self.plans[0].splits)
        n_threads = min(n_threads, max(THREAD_FEATURES // n_features, 1))
        with ThreadPoolExecutor(n_threads) as threads:
            try:
                futures = [threads.submit(self._train_or_split, pack) for pack in packs.values()]
                found = {one.plan: one for future in as_completed(futures) for one in future.result()}
            finally:  # After an error or Ctrl-C, the other threads stop at their next chunk of steps.
                self._cancelled.set()
                threads.shutdown(cancel_futures=True)
        return [found[plan] for plan in self.plans if plan in found]

    def _train_or_split(self, pack: list[TrainingPlan]) -> list[Trained]:
        try:
            return list(self._train(pack))
        except Exception as error:
            # Other processes would not know to split theirs.
            if not is_out_of_memory(error) or len(pack) == 1 or jax.process_count() > 1:
                raise
        return self._train_or_split(pack[: len(pack) // 2]) + self._train_or_split(pack[len(pack) // 2 :])

    def _train(self, pack: list[TrainingPlan]) -> Iterator[Trained]:
        trainer = Trainer(self.table, pack, backend=self.backend)
        trainer.cancelled = self._cancelled
        for state in self.run(trainer):
            self._progress.update({plan: best.progress for plan, best in zip(pack, state.best, strict=True)})
            self.on_progress(sum(self._progress.values()) / len(self.plans))
        by_pattern = [trainer.probe(state.best, *pattern) for pattern in self.patterns]
        for plan, best, span, *probes in zip(pack, state.best, trainer.slices, *by_pattern, strict=True):
            if np.isfinite(best.loss):
                constants = stack(trainer.constants[span])
                yield Trained(plan, trainer.program.network, best.params, constants, best.step, probes)
