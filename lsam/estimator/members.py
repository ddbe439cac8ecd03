"""The trained members of one setting, and their forward pass without JAX."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from operator import itemgetter
from typing import Any

import numpy as np

from lsam.config import Choices
from lsam.model.network import Network, Tree
from lsam.model.scope import Scope, apply


@dataclass(frozen=True, eq=False)
class Fitted:
    setting: Choices  # Of these, only `missing_flags` bears on predictions.
    network: Network
    params: Tree  # Member first, as the constants are.
    constants: Tree

    @property
    def n_members(self) -> int:
        branch = self.params
        while isinstance(branch, dict):
            branch = next(iter(branch.values()))
        return len(branch)

    def run(
        self, wanted: str, values: Any, observed: Any, reads_gaps: Any, *, scope: type[Scope] = Scope
    ) -> Any:
        """One field of `Result`, as member x row x width. The arrays are NumPy's, or are being traced."""
        n_padding = self.network.n_features - values.shape[1]
        if n_padding:
            values, observed, reads_gaps = (
                np.pad(array, ((0, 0), (0, n_padding))) for array in (values, observed, reads_gaps)
            )

        def run(params: Tree, constants: Tree) -> Any:
            return getattr(
                apply(self.network, scope(params, reads_gaps=reads_gaps), constants, values, observed), wanted
            )

        if self.network.takes_members:
            return run(self.params, self._shared_constants)
        trees = self.params, self.constants
        return np.stack(
            [run(*(_map(itemgetter(at), tree) for tree in trees)) for at in range(self.n_members)]
        )

    @cached_property
    def _shared_constants(self) -> Tree:
        """Without the axis of members wherever they agree, so that what follows is computed once."""
        return _map(lambda array: array[0] if (array == array[0]).all() else array, self.constants)


def _map(function: Callable[[Any], Any], tree: Any) -> Any:
    return (
        {name: _map(function, branch) for name, branch in tree.items()}
        if isinstance(tree, dict)
        else function(tree)
    )
