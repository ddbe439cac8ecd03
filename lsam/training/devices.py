"""Where members and rows go, and where compiled programs are kept."""

import math
import os
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from functools import cache, wraps
from pathlib import Path
from typing import Any

import jax
import joblib
import numpy as np
from jax.experimental.compilation_cache import compilation_cache
from jax.sharding import Mesh, NamedSharding, PartitionSpec

MAX_CACHE_BYTES = 2**30
MAX_LOADED_PROGRAMS = 32

_loaded: set[Hashable] = set()


class Layout:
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


def on_gpu() -> bool:
    return jax.default_backend() == "gpu"


def use_every_core() -> None:
    """Make each core a device, unless JAX has started. XLA's own threads gain little on small networks."""
    if jax.config.values["jax_num_cpu_devices"] < 0 and "PJRT_NPROC" not in os.environ:
        with suppress(RuntimeError):
            jax.config.update("jax_num_cpu_devices", joblib.cpu_count(only_physical_cores=True))


def quick_jit(**options: Any) -> Callable[[Callable], Callable]:
    """`jax.jit`, but on a CPU with less of LLVM's work: a quarter off the compile, at the same speed."""

    def decorate(function: Callable) -> Callable:
        @cache
        def compiled() -> Callable:  # On first use, so that an import does not start JAX's backend.
            keep_compiled_programs()
            effort = {"xla_backend_optimization_level": 1} if jax.default_backend() == "cpu" else None
            return jax.jit(function, compiler_options=effort, **options)

        return wraps(function)(lambda *args: compiled()(*args))

    return decorate


@cache
def keep_compiled_programs() -> None:
    """Turn on JAX's persistent cache, unless the user has chosen a place for it."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        jax.config.update("jax_compilation_cache_dir", str(Path(home, "lsam", "jax")))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
        # With a size limit, JAX also locks the folder against other processes.
        jax.config.update("jax_compilation_cache_max_size", MAX_CACHE_BYTES)
        compilation_cache.reset_cache()  # An earlier compilation has settled that there is no cache.


def limit_loaded_programs(program: Hashable) -> None:
    """Each loaded program holds hundreds of memory maps, and Linux ends a process that has 65,530."""
    _loaded.add(program)
    if len(_loaded) > MAX_LOADED_PROGRAMS:
        jax.clear_caches()
        _loaded.clear()
