"""Connect to the user's cluster, or start a private Ray that talks to nothing outside this machine."""

import logging
import os
import re
import secrets
import site
import socket
import sys
import tempfile
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from lsam.cli.signals import signals_as_interrupts
from lsam.errors import InputError
from lsam.storage import Store

CONNECT_SECONDS = 20

# Ray reads these as it is imported, which is why this module imports it late.
ALWAYS = {
    "RAY_DISABLE_FAILURE_SIGNAL_HANDLER": "1",  # It would answer SIGTERM with a native stack dump.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}
PRIVATE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Keeps it on loopback, on Linux too.
    "RAY_AUTH_MODE": "token",
}


def is_connected() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


@contextmanager
def connect(address: str | None) -> Iterator[None]:
    """Join the cluster at `address` or RAY_ADDRESS (set by `ray job submit`), or else start a private Ray.

    A Ray that the caller has started is used as it is.
    """
    if is_connected():
        if address:
            raise InputError(f"This process has joined a Ray cluster already, so it cannot join {address}.")
        yield
        return
    address = address or os.environ.get("RAY_ADDRESS")
    # A cluster that runs on this machine is joined only if it is named.
    is_private = address in (None, "", "local")
    os.environ.update(ALWAYS | (PRIVATE | {"RAY_AUTH_TOKEN": secrets.token_hex(32)} if is_private else {}))
    import ray

    if paths := os.environ.get("PYTHONPATH"):  # Workers start in another folder.
        absolute = [str(Path(path).absolute()) for path in paths.split(os.pathsep)]
        os.environ["PYTHONPATH"] = os.pathsep.join(absolute)
    quiet: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
    # The driver leaves its working directory: a second node on this machine would unpack a job's anew.
    with tempfile.TemporaryDirectory() as home, chdir(home):
        if is_private:
            # Unless this file is in its home, Ray asks the clouds' metadata addresses where it runs.
            Path(home, "ray_bootstrap_config.yaml").write_text("{}")
            # Ray's metrics exporter would send its loopback traffic through a proxy.
            bypass = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
            os.environ["no_proxy"] = ",".join(filter(None, [bypass, "127.0.0.1", "localhost", "::1"]))
            # Workers get the real home back, but not for the folder that LightGBM has Matplotlib make.
            workers = {"env_vars": {"HOME": str(Path.home()), "MPLCONFIGDIR": home}}
            workers["env_vars"]["TMPDIR"] = home  # They are killed at the end, and leave their files.
            with patch.dict(os.environ, HOME=home, PYTHONUSERBASE=site.getuserbase()):
                ray.init("local", include_dashboard=False, runtime_env=workers, **quiet)
        else:
            try:
                if port := re.fullmatch(r"([\w.-]+):(\d+)", str(address)):  # Ray would retry for minutes.
                    socket.create_connection((port[1], int(port[2])), CONNECT_SECONDS).close()
                ray.init(address, **quiet)
            except (OSError, ValueError, ray.exceptions.AuthenticationError) as error:
                raise InputError(f"Cannot join the Ray cluster at {address}: {error}") from None
        try:
            with signals_as_interrupts():  # Ray has put handlers of its own in their place.
                yield
        finally:
            ray.shutdown()


def check_outlives_job(out: Store) -> None:
    if "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ and out.local and "runtime_resources" in out.local.parts:
        raise InputError(
            f"--out {out} is in the job's working directory, which Ray deletes; give a full path."
        )
