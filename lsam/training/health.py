"""Whether JAX works in this process, and which devices it has."""

import logging
import subprocess
import sys
from logging.handlers import BufferingHandler

import numpy as np

from lsam.errors import one_line


def device_problem() -> str | None:
    """Why JAX cannot compute on the platform that the environment names, in its own words."""
    # When a CUDA plugin fails to start, JAX only logs the reason, and then raises an error without it.
    logger, logged = logging.getLogger("jax"), BufferingHandler(100)
    logger.addHandler(logged)
    try:
        import jax

        from lsam.training.compiling import quick_jit

        square = quick_jit()(jax.numpy.matmul)
        for device in jax.local_devices():
            eye = jax.device_put(np.eye(64, dtype=np.float32), device)
            square(eye, eye).block_until_ready()
    except Exception as error:
        causes = [record.exc_info[1] for record in logged.buffer if record.exc_info]
        return one_line([*causes, error][0]) or "it finds no NVIDIA GPU."
    finally:
        logger.removeHandler(logged)
    return None


def card_problem() -> str | None:
    """`device_problem` in a new process, since a card that is broken may abort the one that opens it."""
    code = f"from {__name__} import device_problem; print(device_problem() or '')"
    check = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    if check.returncode:
        return f"it ends with status {check.returncode}. {' '.join(check.stderr.split())[-300:]}"
    return check.stdout.strip() or None


def describe_devices() -> str:
    import jax

    count, kind = jax.device_count(), jax.devices()[0].device_kind
    return kind if count == 1 else f"{count} x {kind}"
