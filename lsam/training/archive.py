"""Trees of arrays through Orbax, as one archive whose checksums reveal damage."""

import io
import logging
import tempfile
import threading
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np

from lsam.errors import InputError, StorageError

_lock = threading.Lock()  # Loops in several threads save their checkpoints in turn.


@contextmanager
def _orbax() -> Iterator[Any]:
    """Orbax logs through absl, which would configure a root logger that has no handler."""
    logging.root.addHandler(handler := logging.NullHandler())
    try:
        import orbax.checkpoint

        with _lock:
            yield orbax.checkpoint
    finally:
        logging.root.removeHandler(handler)


def _alone(ocp: Any) -> Any:
    """Under `jax.distributed`, Orbax would wait for every process to join in."""
    return ocp.options.MultiprocessingOptions(
        primary_host=(own := jax.process_index()), active_processes={own}
    )


@contextmanager
def packed(tree: Any) -> Iterator[Path]:
    """A temporary archive. Orbax writes only to a file system, so its folder is packed to travel anywhere."""
    with tempfile.TemporaryDirectory(prefix="lsam-") as scratch:
        folder, archive = Path(scratch, "tree"), Path(scratch, "tree.zip")
        try:
            with (
                _orbax() as ocp,
                ocp.StandardCheckpointer(multiprocessing_options=_alone(ocp)) as checkpointer,
            ):
                checkpointer.save(folder, jax.tree.map(np.asarray, tree))
            (folder / "commit_success.txt").write_text("")  # It names the temporary folder.
            with zipfile.ZipFile(archive, "w") as zipped:
                for path in sorted(folder.rglob("*")):
                    zipped.write(path, path.relative_to(folder))
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError.
            raise StorageError(f"Parameters cannot be written in {scratch}: {str(error)[:200]}") from error
        yield archive


def from_bytes(data: bytes, name: str, like: Any = None) -> Any:
    """NumPy arrays, whatever devices wrote them; in the structure and types of `like`, if given."""
    target = jax.tree.map(np.asarray, like)
    with tempfile.TemporaryDirectory() as folder:
        try:
            zipfile.ZipFile(io.BytesIO(data)).extractall(folder)
            with _orbax() as ocp:
                handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=_alone(ocp))
                with ocp.Checkpointer(handler, multiprocessing_options=_alone(ocp)) as checkpointer:
                    tree = checkpointer.restore(folder, target)
        except (zipfile.BadZipFile, ValueError) as error:
            raise InputError(f"{name} is damaged or incomplete: {str(error).splitlines()[0]}") from error
    if like is None:
        return tree
    # Orbax accepts a NumPy target of the wrong shape without a word.
    if jax.tree.map(np.shape, tree) != jax.tree.map(np.shape, target):
        raise InputError(f"{name} was written for another network or table.")
    return jax.tree.map(lambda old, new: new if isinstance(old, np.ndarray) else new.item(), like, tree)
