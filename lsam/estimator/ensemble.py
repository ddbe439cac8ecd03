"""Trained networks and their blend: predictions for an encoded table."""

import math
import os
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, fields
from functools import cache, cached_property
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from lsam.estimator.calibration import Calibration
from lsam.estimator.members import Fitted
from lsam.model.scope import Scope
from lsam.model.shapes import pad, round_up
from lsam.table import Table
from lsam.tasks import Task

SUBSETS_A_ROW = 128
# BLAS rounds by a row's place, which shows in float32's last digit. A small table can afford float64.
EXACT_ROWS, EXACT_FEATURES = 32, 32
GPU_DEVICES = Path("/dev/nvidiactl"), Path("/dev/dxg"), Path("/dev/kfd")  # NVIDIA's, under WSL, and AMD's.
GPU_ROWS = 2048  # For fewer, a GPU's start and its compile would take longer than NumPy does.


class Query(NamedTuple):
    """Subsets of one row's cells to predict from. The other cells are hidden, as by dropout."""

    row: int
    shown: Bool[np.ndarray, "subset feature"]
    reads_gaps: Bool[np.ndarray, "*subset feature"] | bool = True  # Whether being measured counts.


@dataclass(frozen=True, eq=False)
class Ensemble:
    parts: tuple[Fitted, ...]
    task: Task
    calibration: Calibration
    scores: dict[str, float]  # Of the blend, on rows held out from the members that predicted them.
    blind: tuple[int, ...] = ()  # The features for which it must not count whether they were measured.
    backend: str = ""  # "cpu" or "gpu"; by default, the better that this machine has.

    def predict(self, table: Table) -> np.ndarray:
        """Probabilities or outcomes. On a CPU this needs only NumPy."""
        if len(table) < GPU_ROWS or (self.backend or find_backend()) != "gpu":
            return np.concatenate([self.forward(*block) for block in self._blocks(table, "cpu")])[
                : len(table)
            ]
        blocks = (self._predict_compiled(*block) for block in self._blocks(table, "gpu"))
        return np.concatenate(list(blocks))[: len(table)]

    def forward(self, values: Any, observed: Any, reads_gaps: Any, *, scope: type[Scope] = Scope) -> Any:
        """Predictions for one block of rows. The arrays, of row x feature, are NumPy's or being traced."""
        outputs = [part.run("outputs", values, observed, reads_gaps, scope=scope) for part in self.parts]
        return self._calibrated(outputs, observed, reads_gaps)

    def predict_subsets(
        self, table: Table, queries: Iterable[Query], n_subsets: int = SUBSETS_A_ROW
    ) -> Iterator[np.ndarray]:
        """For each query in turn, the prediction from each of its subsets.

        Queries are cut into pieces of one size. If each has `n_subsets`, little of a piece is padding.
        """
        at_once = min(part.network.block_rows(self._compiled.backend, of_subsets=True) for part in self.parts)
        n_pieces = math.ceil(n_subsets / SUBSETS_A_ROW)
        size, sizes = min(at_once, round_up(math.ceil(n_subsets / n_pieces), 16)), deque[int]()

        def pieces() -> Iterator[list[np.ndarray]]:
            for row, shown, reads_gaps in queries:
                sizes.append(len(shown))
                one = table.take(slice(row, row + 1))
                reads = np.broadcast_to(self.reads_gaps(one) & reads_gaps, shown.shape)
                for start in range(0, len(shown), size):
                    masks = [pad(mask[start : start + size], size, 0) for mask in (reads, shown)]
                    yield [one.values, one.observed, *masks]

        waiting, found = pieces(), list[np.ndarray]()
        while some := list(islice(waiting, at_once // size)):
            block = [pad(np.stack(arrays), at_once // size, 0) for arrays in zip(*some, strict=True)]
            found += np.split(self._predict_compiled(*block), at_once // size)[: len(some)]
            while sizes and (n_pieces := -(-sizes[0] // size)) <= len(found):
                yield np.concatenate(found[:n_pieces])[: sizes.popleft()]
                del found[:n_pieces]

    def latent(self, table: Table) -> Float[np.ndarray, "row d"]:
        """The z of one member: those of different members lie in unrelated spaces."""
        blocks = [self.leader.run("z", *block)[0] for block in self._blocks(table, "cpu")]
        return np.concatenate(blocks, dtype=np.float32)[: len(table)]

    @property
    def leader(self) -> Fitted:
        """The setting with the largest share."""
        return self.parts[self.calibration.blends[0].shares.argmax()]

    @property
    def adapts(self) -> bool:
        return all(part.network.adapts for part in self.parts)

    @property
    def has_flags(self) -> bool:
        """Whether any network may read meaning into who was measured."""
        return any(part.setting.get("missing_flags", True) for part in self.parts)

    def drop_probabilities(self, n_features: int) -> Float[np.ndarray, " feature"]:
        never = np.full((1, n_features), -np.inf)  # For a network without dropout.
        logits = [part.params.get("drop_logits", never)[:, :n_features] for part in self.parts]
        return self.calibration.blends[0].shares @ [
            (1 / (1 + np.exp(-members))).mean(axis=0) for members in logits
        ]

    @cached_property
    def _compiled(self) -> Any:
        from lsam.estimator.compiled import Compiled

        return Compiled(self.parts, self.backend or find_backend())

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def _blocks(self, table: Table, backend: str) -> Iterator[list[np.ndarray]]:
        """Values, masks and `reads_gaps`, padded. A GPU's all have one size, to compile once."""
        size = min(part.network.block_rows(backend) for part in self.parts)
        is_small = len(table) <= EXACT_ROWS and table.n_features <= EXACT_FEATURES
        for start in range(0, max(len(table), 1), size):
            rows = table.take(slice(start, start + size))
            n_rows = size if backend == "gpu" else max(len(rows), 1)
            values = rows.values.astype(float) if is_small else rows.values
            yield [pad(array, n_rows, 0) for array in (values, rows.observed, self.reads_gaps(rows))]

    def _predict_compiled(
        self,
        values: np.ndarray,
        observed: np.ndarray,
        reads_gaps: np.ndarray,
        shown: np.ndarray | None = None,
    ) -> np.ndarray:
        outputs = self._compiled.outputs(values, observed, reads_gaps, shown)
        if shown is not None:
            observed, reads_gaps = (
                (mask & shown).reshape(-1, shown.shape[-1]) for mask in (observed, reads_gaps)
            )
        return self._calibrated(outputs, observed, reads_gaps)

    def _calibrated(self, outputs: list[Any], observed: Any, reads_gaps: Any) -> Any:
        outputs, missing = [found[..., : len(self.task.base)] for found in outputs], 1 - observed.mean(axis=1)
        return self.task.bounded(self.calibration.predict(self.task, outputs, missing, ~reads_gaps))

    def reads_gaps(self, table: Table) -> Bool[np.ndarray, "row feature"]:
        """Whether it counts that each cell was, or was not, measured."""
        reads_gaps = np.ones(table.observed.shape, bool) if table.blind is None else ~table.blind
        reads_gaps &= self.has_flags
        reads_gaps[:, [*self.blind, *table.unavailable]] = False
        return reads_gaps


@cache
def find_backend() -> str:
    """The kind of device that JAX has.

    JAX is asked only where it might, so that a CPU's process never starts it.
    """
    is_allowed = os.environ.get("JAX_PLATFORMS") != "cpu" and os.environ.get("CUDA_VISIBLE_DEVICES") != ""
    if not (is_allowed and any(map(Path.exists, GPU_DEVICES)) and find_spec("jax_plugins")):
        return "cpu"
    import jax

    return jax.default_backend()
