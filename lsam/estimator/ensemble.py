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
from lsam.model.architecture import Architecture, pad
from lsam.model.network import Tree, make_network
from lsam.outcome import Outcome
from lsam.table import Table
from lsam.training import devices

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


@devices.quick_jit(static_argnames=("architecture", "field"))
def _apply(
    architecture: Architecture, field: str, settings: tuple[Tree, Tree], values: Array, flags: Array
) -> Float[Array, "setting member row width"]:
    """Settings take turns, which keeps the work in a CPU's cache; their members share the basis."""
    observed, visible = flags

    def one(weights: Tree, constants: Tree) -> Array:
        result = make_network(architecture).apply(
            {"params": weights}, constants, values, observed, visible=visible
        )
        return getattr(result, field)

    return jax.lax.map(lambda own: jax.vmap(one, in_axes=(0, None))(*own), settings)


@dataclass(frozen=True, eq=False)
class Ensemble:
    parts: tuple[Fitted, ...]
    outcome: Outcome
    blend: Blend
    scores: dict[str, float]  # Of the blend, on rows held out from the members that predicted them.

    def predict(self, table: Table, visible: Bool[np.ndarray, "row feature"] | None = None) -> np.ndarray:
        """Probabilities or outcomes. A cell that is not `visible` is hidden as dropout hides it."""
        n_outputs, blocks = len(self.outcome.base), []
        for rows in self._blocks(len(table)):
            outputs: dict[int, np.ndarray] = {}
            for indices, settings in self._stacks:
                own = self._run(indices[0], "outputs", settings, table, visible, rows)
                outputs.update(zip(indices, own[..., :n_outputs], strict=True))
            blocks.append(self.blend.predict(self.outcome, [outputs[index] for index in sorted(outputs)]))
        return np.concatenate(blocks)

    def latent(self, table: Table, visible: np.ndarray | None = None) -> Float[np.ndarray, "row d"]:
        """The z of one member: those of different members lie in unrelated spaces."""
        index = self.leader
        first = jax.tree.map(lambda array: array[:1], self.parts[index].weights)
        settings = jax.device_put(devices.stack([(first, self.parts[index].constants)]))
        blocks = [self._run(index, "z", settings, table, visible, rows) for rows in self._blocks(len(table))]
        return np.concatenate([block[0, 0] for block in blocks])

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

    def _blocks(self, n_rows: int) -> Iterator[slice]:
        """Spans of one of two sizes, so that any number of rows needs at most two compiled programs."""
        size = FEW_ROWS if n_rows <= BLOCK_ROWS // 4 else BLOCK_ROWS
        if size == BLOCK_ROWS and devices.on_gpu() and not any(part.setting.is_paper for part in self.parts):
            size = max(size, GPU_BLOCK_CELLS // self.parts[0].architecture.n_features)
        return (slice(start, start + size) for start in range(0, max(n_rows, 1), size))

    def _run(
        self, index: int, field: str, settings: Any, table: Table, visible: np.ndarray | None, rows: slice
    ) -> np.ndarray:
        architecture, size = self.parts[index].architecture, rows.stop - rows.start
        values, observed = table.values[rows], table.observed[rows]
        flags = np.stack([observed, np.ones_like(observed) if visible is None else visible[rows]])
        padded = (pad(pad(array, architecture.n_features), size, -2) for array in (values, flags))
        return np.asarray(_apply(architecture, field, settings, *padded))[:, :, : len(values)]
