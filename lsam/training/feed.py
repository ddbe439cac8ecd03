"""Batches for every member, cut on the device from a window of the table that lives there.

A table that fits is one window, placed once. A larger one passes through in windows of shuffled
blocks, each read while the one before trains. The rows of a step depend only on the seed and the step.
"""

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import jax
import numpy as np
from jaxtyping import Array, Int

from lsam.model.shapes import pad
from lsam.table import Table
from lsam.tasks import Task
from lsam.training.compiling import quick_jit
from lsam.training.devices import AXES, Placement
from lsam.training.step import Batch, Program

CHUNK_STEPS = 16
MAX_RESIDENT_BYTES = 2**29
WINDOW_BYTES = 2**26
WINDOW_BLOCKS = 128
MIN_PERIOD_STEPS = 256


@quick_jit()
def _gather(window: Batch, rows: Int[Array, "step member row"]) -> Batch:
    return jax.tree.map(lambda array: array.at[rows].get(mode="promise_in_bounds"), window)


class Feed:
    def __init__(
        self,
        table: Table,
        task: Task,
        program: Program,
        placement: Placement,
        train_rows: Sequence[np.ndarray],
        seeds: Sequence[tuple[int, int]],
    ) -> None:
        self.table, self.task, self.program, self.placement = table, task, program, placement
        self.train_rows, self.seeds = train_rows, seeds
        self.mean_weight = table.row_weights.mean(dtype=float)

        row_bytes = 5 * program.network.n_features
        self.streams = len(table) * row_bytes > MAX_RESIDENT_BYTES
        self.block_rows = max(WINDOW_BYTES // WINDOW_BLOCKS // row_bytes, 1)
        self.window_rows = self.block_rows * WINDOW_BLOCKS if self.streams else len(table)
        # A period is the steps that one shuffle of one window serves.
        n_steps = max(self.window_rows // program.batch_size, 1 if self.streams else MIN_PERIOD_STEPS)
        self.period_steps = -(-n_steps // CHUNK_STEPS) * CHUNK_STEPS

        self.resident = None if self.streams else self._place(table)
        self.periods: dict[int, Future] = {}
        self.reader = ThreadPoolExecutor(1)

    def chunk(self, step: int) -> Batch:
        """The batches of `CHUNK_STEPS` steps, as step x member x row."""
        period, offset = divmod(step, self.period_steps)
        wanted = (period, period + 1) if self.streams else (period,)
        self.periods = {key: self.periods.get(key) or self.reader.submit(self._read, key) for key in wanted}
        window, order = self.periods[period].result()
        rows = self.placement.put(order[offset : offset + CHUNK_STEPS], None, *AXES)
        return _gather(window, rows)

    def _read(self, period: int) -> tuple[Batch, Int[np.ndarray, "step member row"]]:
        window, member_rows = self.resident, self.train_rows
        if window is None:
            rows = self._window(period)
            window = self._place(self.table.take(rows))
            member_rows = [_positions_of(train, rows) for train in self.train_rows]
        orders = [
            self._shuffle(rows, np.random.default_rng([*seed, period]))
            for rows, seed in zip(member_rows, self.seeds, strict=True)
        ]
        return window, np.stack([orders[index % len(orders)] for index in range(self.placement.n_padded)], 1)

    def _window(self, period: int) -> np.ndarray:
        """Sorted rows of the next blocks, in an order that visits each once per epoch."""
        n_blocks = -(-len(self.table) // self.block_rows)
        epoch, part = divmod(period, -(-n_blocks // WINDOW_BLOCKS))
        order = np.random.default_rng(epoch).permutation(n_blocks)
        blocks = np.unique(order.take(part * WINDOW_BLOCKS + np.arange(WINDOW_BLOCKS), mode="wrap"))
        rows = (blocks[:, None] * self.block_rows + np.arange(self.block_rows)).ravel()
        return rows[rows < len(self.table)]

    def _shuffle(self, rows: np.ndarray, rng: np.random.Generator) -> Int[np.ndarray, "step row"]:
        size = self.period_steps * self.program.batch_size
        epochs = rng.permuted(np.tile(rows.astype(np.int32), (-(-size // len(rows)), 1)), axis=1)
        return epochs.ravel()[:size].reshape(self.period_steps, -1)

    def _place(self, table: Table) -> Batch:
        n_features = self.program.network.n_features
        # Rounded up where that is cheap, so that tables of about one size share the compiled gather.
        rounded = 4 ** -(-self.window_rows.bit_length() // 2)
        n_rows = rounded if 5 * rounded * n_features <= WINDOW_BYTES else self.window_rows
        arrays = (
            pad(table.values, n_features),
            pad(table.observed, n_features),
            self.task.targets(table.y).astype(np.float32),
            (table.row_weights / self.mean_weight).astype(np.float32),
        )
        return Batch(*self.placement.put([pad(array, n_rows, axis=0) for array in arrays]))


def _positions_of(train: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Which of `rows` are in the sorted `train`."""
    found = np.searchsorted(train, rows.astype(train.dtype))
    return np.flatnonzero(train.take(found, mode="clip") == rows)
