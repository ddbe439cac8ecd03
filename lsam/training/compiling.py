"""How programs are compiled, and where they are kept."""

import os
import re
import warnings
from collections.abc import Callable, Hashable
from functools import cache, wraps
from pathlib import Path
from typing import Any

import jax
from jax.experimental.compilation_cache import compilation_cache

MAX_CACHE_BYTES = 2**30
MAX_LOADED_PROGRAMS = 32
# Less of LLVM's work takes a quarter off the compile, and leaves the speed as it is.
CPU_OPTIONS = {"xla_backend_optimization_level": 1, "xla_cpu_prefer_vector_width": 512}
# Products go to cuBLAS, untuned: on an H100 that takes three quarters off the compile, and adds a fifth to a
# step. Most fits are over before they would gain from XLA's own products.
GPU_OPTIONS = {"xla_gpu_enable_triton_gemm": False, "xla_gpu_autotune_level": 0}
UNREADABLE = "Error reading persistent compilation cache entry for "  # JAX's warning.

_loaded: set[Hashable] = set()


def quick_jit(
    gpu_options: Callable[..., dict[str, Any]] = lambda *args: {}, **options: Any
) -> Callable[[Callable], Callable]:
    """`jax.jit`, with the compiler's options that suit small networks on a CPU or a GPU.

    `gpu_options` gives changes to those for a GPU, from the arguments of a call.
    """

    def decorate(function: Callable) -> Callable:
        @cache
        def with_options(*compiler_options: tuple[str, Any]) -> Any:
            keep_compiled_programs()
            if jax.config.values["jax_compilation_cache_dir"] == str(_folder()):
                warnings.filterwarnings(
                    "error", f"{UNREADABLE}'jit_{function.__name__}': (?!.*(Permission|Timeout|OS))"
                )
            return jax.jit(function, compiler_options=dict(compiler_options), **options)

        def jitted(backend: str, *args: Any) -> Any:
            if backend == "gpu":
                return with_options(*(GPU_OPTIONS | gpu_options(*args)).items())
            return with_options(*CPU_OPTIONS.items()) if backend == "cpu" else with_options()

        @wraps(function)
        def call(*args: Any) -> Any:
            compiled = jitted(jax.default_backend(), *args)
            try:
                return compiled(*args)
            except UserWarning as warning:
                if not re.match(UNREADABLE, str(warning)):
                    raise
            _forget(function.__name__)
            return compiled(*args)

        call.lower_for_gpu = lambda *args: jitted("gpu", *args).lower(*args)  # type: ignore[attr-defined]
        return call

    return decorate


@cache
def keep_compiled_programs() -> None:
    """Turn on JAX's persistent cache, unless the user has chosen a place for it."""
    if "JAX_PERSISTENT_CACHE_ENABLE_XLA_CACHES" not in os.environ:
        # JAX's lock does not cover XLA's own cache of autotuning, on which a node's workers would race.
        jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(_folder()))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
        # With a size limit, JAX also locks the folder against other processes.
        jax.config.update("jax_compilation_cache_max_size", MAX_CACHE_BYTES)
        compilation_cache.reset_cache()  # An earlier compilation has settled that there is no cache.


def _folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "lsam", "jax")


def _forget(name: str) -> None:
    """Delete a function's programs. JAX never replaces an entry that it cannot read, nor says which it is."""
    for path in _folder().glob(f"jit_{name}-*"):
        path.unlink(missing_ok=True)


def limit_loaded_programs(program: Hashable) -> None:
    """Each loaded program holds hundreds of memory maps, and Linux ends a process that has 65,530."""
    _loaded.add(program)
    if len(_loaded) > MAX_LOADED_PROGRAMS:
        jax.clear_caches()
        _loaded.clear()
