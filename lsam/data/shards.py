"""A `Table` on disk: Arrow IPC shards that processes map into memory and so share."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from lsam import storage
from lsam.errors import InputError
from lsam.table import ROW_FIELDS, Table

FORMAT, VERSION = "lsam-shards", 1
MANIFEST = "manifest.json"


def write_shards(table: Table, folder: Path, rows_per_shard: int = 1_000_000) -> None:
    """Write a folder of shards, which replaces an earlier one only once it is whole."""
    if folder.exists() and not (folder / MANIFEST).exists() and (folder.is_file() or any(folder.iterdir())):
        raise InputError(f"{folder} exists and holds no shards; choose another folder.")
    with storage.atomic(folder) as new:
        new.mkdir()
        digests = {}
        for index, start in enumerate(range(0, max(len(table), 1), rows_per_shard)):
            part = table.take(slice(start, start + rows_per_shard))
            arrays = {name: getattr(part, name) for name in ROW_FIELDS}
            batch = pa.record_batch(
                {name: _to_arrow(array) for name, array in arrays.items() if array is not None}
            )
            path = new / f"shard-{index:05d}.arrow"
            with pa.ipc.new_file(str(path), batch.schema) as writer:
                writer.write_batch(batch)
            digests[path.name] = storage.file_digest(path)
        manifest = {"n_levels": list(table.n_levels), "n_classes": table.n_classes, "shards": digests}
        storage.write_json(new / MANIFEST, FORMAT, VERSION, manifest)


def read_shards(folder: Path) -> Table:
    """Check every shard's digest. The arrays of a single shard are read-only views of its file."""
    if not (folder / MANIFEST).is_file():
        raise InputError(f"{folder} has no {MANIFEST}; write its shards again.")
    manifest = storage.read_json(folder / MANIFEST, FORMAT, VERSION)
    batches = []
    for name, digest in manifest["shards"].items():
        path = folder / name
        if not path.is_file() or storage.file_digest(path) != digest:
            raise InputError(f"{path} is missing, truncated or altered; delete {folder} and write it again.")
        batches.append(pa.ipc.open_file(pa.memory_map(str(path))).get_batch(0))
    arrays = {}
    for name in batches[0].schema.names:
        parts = [_to_numpy(batch[name]) for batch in batches]
        arrays[name] = parts[0] if len(parts) == 1 else np.concatenate(parts)
    arrays["observed"] = arrays["observed"].view(bool)
    return Table(n_levels=tuple(manifest["n_levels"]), n_classes=manifest["n_classes"], **arrays)


def _to_arrow(array: np.ndarray) -> pa.Array:
    # Arrow packs booleans into bits, which NumPy could not view without a copy.
    flat = pa.array((array.view(np.uint8) if array.dtype == bool else array).ravel())
    return pa.FixedSizeListArray.from_arrays(flat, array.shape[1]) if array.ndim == 2 else flat


def _to_numpy(array: pa.Array) -> np.ndarray:
    if pa.types.is_fixed_size_list(array.type):
        return array.flatten().to_numpy().reshape(len(array), array.type.list_size)
    return array.to_numpy()
