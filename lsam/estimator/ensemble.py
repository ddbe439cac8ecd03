"""Trained networks and their blend: predictions for an encoded table."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Bool, Float

from lsam.config import Setting
from lsam.estimator.blend import Blend
from lsam.model.architecture import Architecture, pad, round_up
from lsam.model.network import Tree, make_network
from lsam.outcome import Outcome
from lsam.table import Table
from lsam.training import devices
from lsam.training.compiling import quick_jit

FEW_ROWS = 4
BLOCK_ROWS = 256
GPU_BLOCK_CELLS = 2**18


@dataclass(frozen=True, eq=False)
class Fitted:
    """The members of one setting."""

    setting: Setting
    architecture: Architecture
    weights: Tree  # Member first.
    constants: Tree

    @property
    def n_members(self) -> int:
        return len(self.weights["head"])


@quick_jit(static_argnames=("architecture", "field"))
def _apply(
    architecture: Architecture,
    field: str,
    settings: tuple[Tree, Tree],
    values: Array,
    observed: Array,
    subsets: Array | None,
) -> Float[Array, "setting member row width"]:
    """Settings take turns, which keeps the work in a CPU's cache; their members share the basis."""

    def one(weights: Tree, constants: Tree) -> Array:
        def apply(values: Array, observed: Array) -> Array:
            inputs = {"params": weights}, constants, values, observed
            return getattr(make_network(architecture).apply(*inputs, subsets=subsets), field)

        if subsets is None:
            return apply(values, observed)
        rows, together = (values[:, None], observed[:, None]), len(values) if devices.on_gpu() else None
        return jax.lax.collapse(jax.lax.map(lambda row: apply(*row), rows, batch_size=together), 0, 2)

    return jax.lax.map(lambda own: jax.vmap(one, in_axes=(0, None))(*own), settings)


@dataclass(frozen=True, eq=False)
class Ensemble:
    parts: tuple[Fitted, ...]
    outcome: Outcome
    blend: Blend
    scores: dict[str, float]  # Of the blend, on rows held out from the members that predicted them.

    def predict(self, table: Table) -> np.ndarray:
        """Probabilities or outcomes."""
        return np.concatenate([self._predict(table, rows) for rows in self._blocks(len(table))])[: len(table)]

    def predict_subsets(
        self, table: Table, subsets: Bool[np.ndarray, "subset feature"]
    ) -> Iterator[np.ndarray]:
        """For each row in turn, its prediction from each subset. The other cells are hidden as by dropout."""
        # A subset of the default's costs a fraction of a row, and each block embeds its rows anew.
        at_once = self._block_rows * (1 if any(part.setting.is_paper for part in self.parts) else 4)
        n_parts = -(-len(subsets) // at_once)
        size = round_up(-(-len(subsets) // n_parts), 8)
        parts, n_rows = np.split(pad(subsets, n_parts * size, 0), n_parts), max(at_once // size, 1)
        for start in range(0, len(table), n_rows):
            found = [self._predict(table, slice(start, start + n_rows), part) for part in parts]
            by_row = np.concatenate([own.reshape(n_rows, size, *own.shape[1:]) for own in found], axis=1)
            yield from by_row[: len(table) - start, : len(subsets)]

    def latent(self, table: Table) -> Float[np.ndarray, "row d"]:
        """The z of one member: those of different members lie in unrelated spaces."""
        part = self.parts[self.leader]
        first = jax.tree.map(lambda array: array[:1], part.weights)
        settings = jax.device_put(devices.stack([(first, part.constants)]))
        blocks = [_run(part.architecture, "z", settings, table, rows) for rows in self._blocks(len(table))]
        return np.concatenate([block[0, 0] for block in blocks])[: len(table)]

    @property
    def leader(self) -> int:
        return int(self.blend.shares.argmax())

    def drop_probabilities(self, n_features: int) -> Float[np.ndarray, " feature"]:
        logits = [part.weights["drop_logits"][:, :n_features] for part in self.parts]
        return self.blend.shares @ [(1 / (1 + np.exp(-own))).mean(axis=0) for own in logits]

    @cached_property
    def _stacks(self) -> list[tuple[list[int], tuple[Tree, Tree]]]:
        """Settings of one shape, together on the device."""
        alike = defaultdict(list)
        for index, part in enumerate(self.parts):
            alike[part.architecture, part.n_members].append(index)
        trees = [(part.weights, part.constants) for part in self.parts]
        return [(own, jax.device_put(devices.stack([trees[i] for i in own]))) for own in alike.values()]

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @property
    def _block_rows(self) -> int:
        if devices.on_gpu() and not any(part.setting.is_paper for part in self.parts):
            return max(BLOCK_ROWS, GPU_BLOCK_CELLS // self.parts[0].architecture.n_features)
        return BLOCK_ROWS

    def _blocks(self, n_rows: int) -> Iterator[slice]:
        """Spans of one of two sizes, so that any number of rows needs at most two compiled programs."""
        size = FEW_ROWS if n_rows <= BLOCK_ROWS // 4 else self._block_rows
        return (slice(start, start + size) for start in range(0, max(n_rows, 1), size))

    def _predict(self, table: Table, rows: slice, subsets: np.ndarray | None = None) -> np.ndarray:
        outputs: dict[int, np.ndarray] = {}
        for indices, settings in self._stacks:
            own = _run(self.parts[indices[0]].architecture, "outputs", settings, table, rows, subsets)
            outputs.update(zip(indices, own[..., : len(self.outcome.base)], strict=True))
        return self.blend.predict(self.outcome, [outputs[index] for index in sorted(outputs)])


def _run(
    architecture: Architecture,
    field: str,
    settings: Any,
    table: Table,
    rows: slice,
    subsets: np.ndarray | None = None,
) -> np.ndarray:
    """Rows past the table's end are blank."""
    n_features, size = architecture.n_features, rows.stop - rows.start
    padded = (pad(pad(array[rows], n_features), size, 0) for array in (table.values, table.observed))
    subsets = None if subsets is None else pad(subsets, n_features)
    return np.asarray(_apply(architecture, field, settings, *padded, subsets))
