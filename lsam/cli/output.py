"""The file that a command may write."""

from collections.abc import Callable, Sequence
from pathlib import Path

from lsam.errors import InputError
from lsam.storage import local_output


def check_output(out: str, inputs: Sequence[str], is_ours: Callable[[Path], bool]) -> Path:
    """The path of `--out`, which must be no input, and be new, empty or a file that `is_ours`."""
    path = local_output(out)
    for given in inputs:
        if path.resolve().is_relative_to(Path(given).expanduser().resolve()):
            raise InputError(f"--out {out} would change the input {given}; choose another path.")
    if path.exists():
        if not path.is_file():
            raise InputError(f"--out {out} is a folder or a device; name a file.")
        if path.stat().st_size and not is_ours(path):
            raise InputError(f"{out} holds something else; choose another path, or remove it first.")
    return path
