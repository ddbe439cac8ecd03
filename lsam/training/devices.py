"""Which devices members and rows go to."""

import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import jax
import joblib
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

AXES = MEMBER, DATA = "member", "data"
# Sharing a batch wastes too: each device repeats the optimiser's work, and waits for the rest.
MAX_PADDING = 1 / 8


class Placement:
    """A `(member, data)` mesh over the devices of every process."""

    def __init__(self, n_members: int, n_rows: int, devices: Sequence[Any] | None = None) -> None:
        """`n_rows` is how many rows of a batch one member trains on at once."""
        devices = list(devices or jax.devices())
        across, along = mesh_shape(n_members, n_rows, len(devices))
        self.mesh = Mesh(np.reshape(devices, (across, along)), AXES)
        self.n_members = n_members
        self.n_padded = -(-n_members // across) * across

    def sharding(self, *axes: str | None) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec(*axes))

    def put(self, tree: Any, *axes: str | None) -> Any:
        sharding = self.sharding(*axes)
        if sharding.is_fully_addressable:
            return jax.device_put(tree, sharding)
        # `device_put` would send each array to the other processes, to check that they have the same.
        return jax.tree.map(
            lambda array: jax.make_array_from_callback(array.shape, sharding, array.__getitem__), tree
        )

    def put_members(self, tree: Any, *later_axes: str | None) -> Any:
        """Place arrays that have a leading member axis, repeating members to fill the mesh."""
        if self.n_padded > self.n_members:
            order = np.arange(self.n_padded) % self.n_members
            tree = jax.tree.map(lambda array: np.asarray(array)[order], tree)
        return self.put(tree, MEMBER, *later_axes)


def mesh_shape(n_members: int, n_rows: int, n_devices: int) -> tuple[int, int]:
    """How many devices the members spread across, and along how many each member's rows then do.

    Members exchange nothing, so of the meshes that leave a device about the least work, the one that shares
    rows least wins.
    """
    widths = [across for across in range(1, n_devices + 1) if n_devices % across == 0]
    shapes = [(across, n_devices // across) for across in widths if n_rows % (n_devices // across) == 0]
    work = {(across, along): -(-n_members // across) / along for across, along in shapes}
    return max(shape for shape in shapes if work[shape] * (1 - MAX_PADDING) <= min(work.values()))


def stack(trees: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def to_host(tree: Any, members: slice) -> Any:
    """Copy some members out, since the next chunk of steps reuses the device's buffers."""
    return jax.tree.map(lambda array: np.array(fetch(array)[members]), tree)


def fetch(array: Any) -> np.ndarray:
    """The whole of an array. If it spans several processes, all of them must ask for it together."""
    if getattr(array, "is_fully_addressable", True):
        return np.asarray(array)
    return multihost_utils.process_allgather(array, tiled=True)


def agreed(value: int) -> int:
    """The first process's value. All processes must ask together."""
    return value if jax.process_count() == 1 else int(multihost_utils.broadcast_one_to_all(np.int32(value)))


def is_out_of_memory(error: Exception) -> bool:
    """JAX raises its own error from a program's first call, and a plain ValueError from later ones."""
    return isinstance(error, jax.errors.JaxRuntimeError | ValueError) and "RESOURCE_EXHAUSTED" in str(error)


def count_threads() -> int:
    """How many loops a CPU can run at once: its cores, or the number that XLA has been given."""
    return int(os.environ.get("PJRT_NPROC") or joblib.cpu_count())


def use_every_core() -> None:
    """Make each core a device, unless JAX has started. XLA's own threads gain little on small networks."""
    if jax.config.values["jax_num_cpu_devices"] < 0 and "PJRT_NPROC" not in os.environ:
        with suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", joblib.cpu_count(only_physical_cores=True))
