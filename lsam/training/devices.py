"""Which devices members and rows go to."""

import math
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import jax
import joblib
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec


class Placement:
    """A `(member, data)` mesh. Members spread first, since they exchange nothing."""

    def __init__(self, n_members: int, batch_size: int, devices: Sequence[Any] | None = None) -> None:
        devices = list(devices or jax.local_devices())
        across = max(size for size in range(1, n_members + 1) if len(devices) % size == 0)
        along = math.gcd(len(devices) // across, batch_size)
        self.mesh = Mesh(np.reshape(devices[: across * along], (across, along)), ("member", "data"))
        self.n_members = n_members
        self.n_padded = -(-n_members // across) * across

    def put(self, tree: Any, *axes: str | None) -> Any:
        return jax.device_put(tree, NamedSharding(self.mesh, PartitionSpec(*axes)))

    def put_members(self, tree: Any, *later_axes: str | None) -> Any:
        """Place arrays that have a leading member axis, repeating members to fill the mesh."""
        if self.n_padded > self.n_members:
            order = np.arange(self.n_padded) % self.n_members
            tree = jax.tree.map(lambda array: np.asarray(array)[order], tree)
        return self.put(tree, "member", *later_axes)


def stack(trees: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *leaves: np.stack(leaves), *trees)


def to_host(tree: Any, members: slice) -> Any:
    """Copy some members out, since the next chunk of steps reuses the device's buffers."""
    return jax.tree.map(lambda array: np.array(np.asarray(array)[members]), tree)


def count_threads() -> int:
    """How many loops a CPU can run at once: its cores, or the number that XLA has been given."""
    return int(os.environ.get("PJRT_NPROC") or joblib.cpu_count())


def use_every_core() -> None:
    """Make each core a device, unless JAX has started. XLA's own threads gain little on small networks."""
    if jax.config.values["jax_num_cpu_devices"] < 0 and "PJRT_NPROC" not in os.environ:
        with suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", joblib.cpu_count(only_physical_cores=True))
