import os
from pathlib import Path

# Tests need no GPU, though `make gpu-check` gives some one. They keep their programs out of the user's cache.
os.environ["JAX_PLATFORMS"] = os.environ.get("LSAM_TEST_DEVICE", "cpu")
os.environ["XDG_CACHE_HOME"] = str(Path(__file__).parent.parent / ".pytest_cache" / "xdg")
# Two test processes share two cores, where more threads would only wait for each other.
os.environ |= dict.fromkeys(("PJRT_NPROC", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
if os.environ["JAX_PLATFORMS"] == "cpu":
    # For the programs that tests write, which run once. lsam's own programs set their level themselves.
    os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"
os.environ["RAY_worker_niceness"] = "0"  # noqa: SIM112  # Or the other process would starve Ray's workers.
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


def pytest_collection_modifyitems(items):
    """The quick tests of files and manifests go last, so that two test processes end together."""
    items.sort(key=lambda item: item.path.parent.name in ("cluster", "data"))
