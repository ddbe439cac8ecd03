"""Trained networks under JAX: for prediction on a GPU, and for the many subsets that explain a row."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from lsam.estimator.members import Fitted
from lsam.model.jax_scope import JaxScope
from lsam.model.network import Network, Tree
from lsam.model.scope import apply
from lsam.model.shapes import pad
from lsam.training.compiling import quick_jit
from lsam.training.devices import stack


class Compiled:
    """The settings of each network, together on the device."""

    def __init__(self, parts: Sequence[Fitted], backend: str) -> None:
        self.backend, alike = backend, defaultdict(list)
        for index, part in enumerate(parts):
            alike[part.network, part.n_members].append(index)
        self.stacks = [
            (
                network,
                indices,
                jax.device_put(stack([(parts[at].params, parts[at].constants) for at in indices])),
            )
            for (network, _), indices in alike.items()
        ]

    def outputs(self, *arrays: np.ndarray | None) -> list[np.ndarray]:
        """Each setting's, as member x row x output. `arrays` are values, mask, `reads_gaps` and subsets."""
        outputs: dict[int, np.ndarray] = {}
        for network, indices, parts in self.stacks:
            block = [None if array is None else pad(array, network.n_features) for array in arrays]
            outputs.update(
                zip(indices, np.asarray(stacked_outputs(network, self.backend, parts, block)), strict=True)
            )
        return [outputs[at] for at in sorted(outputs)]


@quick_jit(static_argnames=("network", "backend"))
def stacked_outputs(network: Network, backend: str, parts: Any, block: Any) -> Array:
    """The outputs for a block of rows, or of their subsets, as setting x member x row x width."""

    def one(params: Tree, constants: Tree) -> Array:
        def run(rows: Any) -> Array:
            values, observed, reads_gaps, subsets = rows
            nn = JaxScope(params, reads_gaps=reads_gaps)
            return apply(network, nn, constants, values, observed, subsets).outputs

        if block[-1] is None:
            return run(block)
        together = len(block[0]) if backend == "gpu" else None
        return jax.lax.collapse(jax.lax.map(run, block, batch_size=together), 0, 2)

    # Settings take turns, which keeps the work in a CPU's cache.
    with jax.default_matmul_precision("highest"):  # On a GPU, float32 would mean TF32.
        return jax.lax.map(lambda part: jax.vmap(one)(*part), parts)
