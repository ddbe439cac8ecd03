"""Trained networks and their blend: predictions for an encoded table."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from lsam.config import Choices
from lsam.estimator.calibration import Calibration
from lsam.model.network import BLOCK_ROWS, Network, Tree
from lsam.model.scope import Scope, apply
from lsam.model.shapes import pad, round_up
from lsam.table import Table
from lsam.tasks import Task
from lsam.training.compiling import quick_jit
from lsam.training.devices import stack

FEW_ROWS = 4


@dataclass(frozen=True, eq=False)
class Fitted:
    """The members of one setting."""

    setting: Choices  # For the record: predictions depend on the other fields alone.
    network: Network
    params: Tree  # Member first, as the constants are.
    constants: Tree


@quick_jit(static_argnames=("network", "backend", "wanted"))
def _apply(network: Network, backend: str, wanted: str, parts: Any, block: Any, subsets: Any) -> Array:
    """One field of `Result` for a block of rows, as setting x member x row x width."""
    values, observed, reads_gaps = block

    def one(params: Tree, constants: Tree) -> Array:
        def run(rows: tuple[Array, Array]) -> Array:
            return getattr(
                apply(network, Scope(params, reads_gaps=reads_gaps), constants, *rows, subsets), wanted
            )

        if subsets is None:
            return run((values, observed))
        rows, together = (values[:, None], observed[:, None]), len(values) if backend == "gpu" else None
        return jax.lax.collapse(jax.lax.map(run, rows, batch_size=together), 0, 2)

    # Settings take turns, which keeps the work in a CPU's cache.
    return jax.lax.map(lambda part: jax.vmap(one)(*part), parts)


@dataclass(frozen=True, eq=False)
class Ensemble:
    parts: tuple[Fitted, ...]
    task: Task
    calibration: Calibration
    scores: dict[str, float]  # Of the blend, on rows held out from the members that predicted them.
    blind: tuple[int, ...] = ()  # The features for which it must not count whether they were measured.
    backend: str = field(default_factory=jax.default_backend)  # The kind of device that blocks are sized for.

    def predict(self, table: Table) -> np.ndarray:
        """Probabilities or outcomes."""
        return np.concatenate([self._predict(table, rows) for rows in self._blocks(len(table))])[: len(table)]

    def predict_subsets(self, table: Table, subsets: np.ndarray) -> Iterator[np.ndarray]:
        """Each row's predictions from a mask of subset x feature. Other cells are hidden as by dropout."""
        at_once = min(part.network.block_rows(self.backend, of_subsets=True) for part in self.parts)
        n_parts = -(-len(subsets) // at_once)
        size = round_up(-(-len(subsets) // n_parts), 8)
        parts, n_rows = np.split(pad(subsets, n_parts * size, 0), n_parts), max(at_once // size, 1)
        for start in range(0, len(table), n_rows):
            found = [self._predict(table, slice(start, start + n_rows), part) for part in parts]
            by_row = np.concatenate([part.reshape(n_rows, size, *part.shape[1:]) for part in found], axis=1)
            yield from by_row[: len(table) - start, : len(subsets)]

    def latent(self, table: Table) -> Float[np.ndarray, "row d"]:
        """The z of one member: those of different members lie in unrelated spaces."""
        part = self.leader
        first = jax.device_put(stack([jax.tree.map(lambda array: array[:1], (part.params, part.constants))]))
        blocks = [self._run(part.network, "z", first, table, rows, None) for rows in self._blocks(len(table))]
        return np.concatenate(blocks, axis=2)[0, 0, : len(table)]

    @property
    def leader(self) -> Fitted:
        """The setting with the largest share."""
        return self.parts[self.calibration.blends[0].shares.argmax()]

    @property
    def adapts(self) -> bool:
        return all(part.network.adapts for part in self.parts)

    def drop_probabilities(self, n_features: int) -> Float[np.ndarray, " feature"]:
        never = np.full((1, n_features), -np.inf)  # For a network without dropout.
        logits = [part.params.get("drop_logits", never)[:, :n_features] for part in self.parts]
        return self.calibration.blends[0].shares @ [
            (1 / (1 + np.exp(-members))).mean(axis=0) for members in logits
        ]

    @cached_property
    def _stacks(self) -> list[tuple[list[int], tuple[Tree, Tree]]]:
        """The settings of each network, together on the device."""
        alike = defaultdict(list)
        for index, part in enumerate(self.parts):
            alike[part.network, len(jax.tree.leaves(part.params)[0])].append(index)
        trees = [(part.params, part.constants) for part in self.parts]
        return [(indices, jax.device_put(stack([trees[i] for i in indices]))) for indices in alike.values()]

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def _blocks(self, n_rows: int) -> Iterator[slice]:
        """Spans of one of two sizes, so that any number of rows needs at most two compiled programs."""
        size = min(part.network.block_rows(self.backend) for part in self.parts)
        size = FEW_ROWS if n_rows <= BLOCK_ROWS // 4 else size
        return (slice(start, start + size) for start in range(0, max(n_rows, 1), size))

    def _predict(self, table: Table, rows: slice, subsets: np.ndarray | None = None) -> np.ndarray:
        outputs: dict[int, np.ndarray] = {}
        for indices, parts in self._stacks:
            found = self._run(self.parts[indices[0]].network, "outputs", parts, table, rows, subsets)
            outputs.update(zip(indices, found[..., : len(self.task.base)], strict=True))
        observed = pad(table.observed[rows], rows.stop - rows.start, 0).astype(np.float32)
        shown = np.ones((1, table.n_features), bool) if subsets is None else subsets
        missing = 1 - (observed @ shown.T).ravel() / table.n_features
        blind = np.tile(~(shown & self._reads_gaps(table, table.n_features)), (len(observed), 1))
        return self.calibration.predict(self.task, [outputs[at] for at in sorted(outputs)], missing, blind)

    def _reads_gaps(self, table: Table, n_features: int) -> np.ndarray:
        reads_gaps = np.ones(n_features, bool)
        reads_gaps[[*self.blind, *table.unavailable]] = False
        return reads_gaps

    def _run(self, network: Network, wanted: str, parts: Any, table: Table, rows: slice, subsets: Any) -> Any:
        """One field of the networks' `Result`. Rows past the table's end are blank."""
        n_features, size = network.n_features, rows.stop - rows.start
        block = [pad(pad(array[rows], n_features), size, 0) for array in (table.values, table.observed)]
        subsets = None if subsets is None else pad(subsets, n_features)
        block.append(self._reads_gaps(table, n_features))
        return np.asarray(_apply(network, self.backend, wanted, parts, block, subsets))
