"""The commands that run on Ray, the `lsam` entry point, `run_study`, and a Trainable for any Tuner."""

from importlib import import_module
from typing import Any

__all__ = ["LSAMTrainable", "run_study", "write_training_shards"]
_MODULES = {
    "run_study": "ray_jobs.studies",
    "LSAMTrainable": "ray_jobs.trainable",
    "write_training_shards": "lsam.data.training_shards",
}


def __getattr__(name: str) -> Any:
    """Import Ray on first use, so that the command line starts at once."""
    if name not in _MODULES:
        raise AttributeError(f"module 'ray_jobs' has no attribute {name!r}")
    return getattr(import_module(_MODULES[name]), name)
