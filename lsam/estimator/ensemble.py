"""Trained networks and their blend: predictions for an encoded table."""

from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, fields
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Bool, Float

from lsam.config import Choices
from lsam.estimator.calibration import Calibration
from lsam.model.network import BLOCK_ROWS, Network, Tree
from lsam.model.scope import Scope, apply
from lsam.model.shapes import pad
from lsam.table import Table
from lsam.tasks import Task
from lsam.training.compiling import quick_jit
from lsam.training.devices import stack

FEW_ROWS, SUBSETS_A_ROW = 4, 128


@dataclass(frozen=True, eq=False)
class Fitted:
    """The members of one setting."""

    setting: Choices  # For the record: predictions depend on the other fields alone.
    network: Network
    params: Tree  # Member first, as the constants are.
    constants: Tree


class Query(NamedTuple):
    """Subsets of one row's cells to predict from. The other cells are hidden, as by dropout."""

    row: int
    shown: Bool[np.ndarray, "subset feature"]
    reads_gaps: Bool[np.ndarray, "*subset feature"] | bool = True  # Whether being measured counts.


@quick_jit(static_argnames=("network", "backend", "wanted"))
def _apply(network: Network, backend: str, wanted: str, parts: Any, block: Any) -> Array:
    """One field of `Result` for a block of rows, or of their subsets, as setting x member x row x width."""

    def one(params: Tree, constants: Tree) -> Array:
        def run(rows: Any) -> Array:
            values, observed, reads_gaps, subsets = rows
            nn = Scope(params, reads_gaps=reads_gaps)
            return getattr(apply(network, nn, constants, values, observed, subsets), wanted)

        if block[-1] is None:
            return run(block)
        together = len(block[0]) if backend == "gpu" else None
        return jax.lax.collapse(jax.lax.map(run, block, batch_size=together), 0, 2)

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
        found = [self._predict(*block) for block in self._blocks(table)]
        return np.concatenate(found)[: len(table)]

    def predict_subsets(self, table: Table, queries: Iterable[Query]) -> Iterator[np.ndarray]:
        """For each query in turn, the prediction from each of its subsets."""
        at_once = min(part.network.block_rows(self.backend, of_subsets=True) for part in self.parts)
        size, sizes = min(at_once, SUBSETS_A_ROW), deque[int]()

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
            found += np.split(self._predict(*block), at_once // size)[: len(some)]
            while sizes and (n_pieces := -(-sizes[0] // size)) <= len(found):
                yield np.concatenate(found[:n_pieces])[: sizes.popleft()]
                del found[:n_pieces]

    def latent(self, table: Table) -> Float[np.ndarray, "row d"]:
        """The z of one member: those of different members lie in unrelated spaces."""
        part = self.leader
        first = jax.device_put(stack([jax.tree.map(lambda array: array[:1], (part.params, part.constants))]))
        blocks = [self._run(part.network, "z", first, *block, None) for block in self._blocks(table)]
        return np.concatenate(blocks, axis=2)[0, 0, : len(table)]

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
    def _stacks(self) -> list[tuple[list[int], tuple[Tree, Tree]]]:
        """The settings of each network, together on the device."""
        alike = defaultdict(list)
        for index, part in enumerate(self.parts):
            alike[part.network, len(jax.tree.leaves(part.params)[0])].append(index)
        trees = [(part.params, part.constants) for part in self.parts]
        return [(indices, jax.device_put(stack([trees[i] for i in indices]))) for indices in alike.values()]

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def _blocks(self, table: Table) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Values, masks and `reads_gaps`, in one of two sizes, so that at most two programs are compiled."""
        size = min(part.network.block_rows(self.backend) for part in self.parts)
        size = FEW_ROWS if len(table) <= BLOCK_ROWS // 4 else size
        for start in range(0, max(len(table), 1), size):
            rows = table.take(slice(start, start + size))
            yield pad(rows.values, size, 0), pad(rows.observed, size, 0), pad(self.reads_gaps(rows), size, 0)

    def _predict(
        self,
        values: np.ndarray,
        observed: np.ndarray,
        reads_gaps: np.ndarray,
        shown: np.ndarray | None = None,
    ) -> np.ndarray:
        outputs: dict[int, np.ndarray] = {}
        for indices, parts in self._stacks:
            found = self._run(
                self.parts[indices[0]].network, "outputs", parts, values, observed, reads_gaps, shown
            )
            outputs.update(zip(indices, found[..., : len(self.task.base)], strict=True))
        if shown is not None:
            observed, reads_gaps = (
                (mask & shown).reshape(-1, shown.shape[-1]) for mask in (observed, reads_gaps)
            )
        by_setting, missing = [outputs[at] for at in sorted(outputs)], 1 - observed.mean(axis=1)
        return self.task.bounded(self.calibration.predict(self.task, by_setting, missing, ~reads_gaps))

    def reads_gaps(self, table: Table) -> Bool[np.ndarray, "row feature"]:
        """Whether it counts that each cell was, or was not, measured."""
        reads_gaps = np.ones(table.observed.shape, bool) if table.blind is None else ~table.blind
        reads_gaps &= self.has_flags
        reads_gaps[:, [*self.blind, *table.unavailable]] = False
        return reads_gaps

    def _run(self, network: Network, wanted: str, parts: Any, *arrays: np.ndarray | None) -> np.ndarray:
        """One field of the networks' `Result`."""
        block = [None if array is None else pad(array, network.n_features) for array in arrays]
        return np.asarray(_apply(network, self.backend, wanted, parts, block))
