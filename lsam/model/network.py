"""The interface of a network and of its config, and the registry by which a saved model finds its network.

A network gets its arrays' functions from a `Scope`, so its module imports no JAX, and nor does a driver.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

import numpy as np

from lsam.config import Config, limited
from lsam.errors import InputError
from lsam.table import Table

if TYPE_CHECKING:
    from jaxtyping import Array, Float

    from lsam.model.scope import Scope

Tree = dict[str, Any]
Role = Literal["embedding", "head", "scale", "query", "bias", "drop"]  # Each has a learning rate and a decay.
BLOCK_ROWS = 256
MAX_WIDTH, MAX_DEPTH = 2048, 32
NETWORKS: dict[str, type[Network]] = {}


@dataclass(frozen=True)
class Initializer:
    """A parameter as a normal distribution, so that NumPy can draw it and nothing compiles to start a fit."""

    shape: tuple[int, ...]
    role: Role
    std: float
    mean: float
    is_kernel: bool  # Of a hidden layer or an embedding, as out x in: what Muon trains.


class Result(NamedTuple):
    """What a network gives. One that trains many subsets at once has outputs and a share for each."""

    outputs: Float[Array, "*subset row output"]  # As the task reads them.
    z: Float[Array, "row d"]
    penalty: Float[Array, ""] | float = 0.0
    shares: Float[Array, "subset row"] | float = 1.0  # Of the loss.


@dataclass(frozen=True, kw_only=True)
class Network(ABC):
    """The forward pass of one member. Its fields fix the compiled program, and are saved as JSON."""

    name: ClassVar[str]
    # Whether, outside JAX, it can run all members at once: its parameters then have a leading axis of them.
    takes_members: ClassVar[bool] = False

    n_features: int = 0  # Rows are padded to this many features, and outputs cut down to the task's.
    n_outputs: int = 0
    d_model: int = 0
    adapts: bool = False  # Whether `Scope.reads_gaps` makes it blind to whether a feature was measured.

    @abstractmethod
    def __call__(self, nn: Scope, constants: Tree, values: Array, observed: Array) -> Result:
        """From arrays of row x feature; `values` is 0 in a gap. It is training if `nn.key` is not None."""

    def subsets(self, nn: Scope, constants: Tree, values: Array, observed: Array, subsets: Array) -> Result:
        """One row's result from each of subset x feature. By default, a hidden value is the same as a gap."""
        return self(nn, constants, values * subsets, observed & subsets)

    def count_parts(self, batch_size: int, backend: str) -> int:
        """Into how many parts training cuts a batch, to average their gradients."""
        return 1

    def block_rows(self, backend: str, of_subsets: bool = False) -> int:
        """How many rows, or subsets of rows, to predict in one call."""
        return BLOCK_ROWS


@dataclass(frozen=True, kw_only=True)
class NetworkConfig(Config, ABC):
    """A network's settings. Those that reach it as constants can differ within one compiled program."""

    # Raise it when a setting comes to train another model, to rename its records.
    revision: ClassVar[int] = 1

    d_model: int = limited(64, above=0, most=MAX_WIDTH)

    @abstractmethod
    def build(self, table: Table, n_outputs: int) -> Network: ...

    def constants(self, table: Table, network: Any) -> Tree:
        """The arrays that the network needs beside its parameters, such as statistics of the features."""
        return {}

    def member_constants(self, constants: Tree, table: Table, rows: np.ndarray) -> Tree:
        """The constants of a member that trains on `rows`. Only here may they depend on the labels."""
        return constants

    def initializer(self, default: Initializer) -> Initializer:
        return default

    def learning_rates(self) -> dict[Role, float]:
        """For the roles that do not take training's `learning_rate`."""
        return {}

    def training_dtype(self, backend: str) -> str:
        return "float32"

    def count_products(self, n_features: int) -> float:
        """Roughly the multiplications for one row, to estimate a study's cost."""
        return float("nan")


def register_network(network: type[Network]) -> Any:
    """A class decorator, which lets saved models with this network be loaded."""
    NETWORKS[network.name] = network
    return network


def get_network(name: str) -> type[Network]:
    if name not in NETWORKS:
        raise InputError(f"The network {name!r} is not registered; first import the module that defines it.")
    return NETWORKS[name]
