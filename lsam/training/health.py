"""Whether JAX works in this process, and which devices it has."""

import logging
from logging.handlers import BufferingHandler


def device_problem() -> str | None:
    """Why JAX cannot compute on the platform that the environment names, in its own words."""
    # When a CUDA plugin fails to start, JAX only logs the reason, and then raises an error without it.
    logger, logged = logging.getLogger("jax"), BufferingHandler(100)
    logger.addHandler(logged)
    try:
        import jax

        for device in jax.local_devices():
            float(-jax.device_put(1.0, device))
    except Exception as error:
        causes = [record.exc_info[1] for record in logged.buffer if record.exc_info]
        return " ".join(str([*causes, error][0]).split())[:400] or "it finds no NVIDIA GPU."
    finally:
        logger.removeHandler(logged)
    return None


def describe_devices() -> str:
    import jax

    count, kind = jax.device_count(), jax.devices()[0].device_kind
    return kind if count == 1 else f"{count} x {kind}"
