"""The records in a study's folder. Each is written whole under a key made from all that it depends on."""

import hashlib
import io
import zipfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from lsam import storage
from lsam.config import MODEL_FILE
from lsam.errors import DamagedError
from lsam.storage import Store

FORMAT, VERSION = "lsam-study", 1
PLAN, MODEL = "study", "model"
Record = dict[str, Any]


class Records:
    """A record that is damaged counts as absent, so its work is done again."""

    def __init__(self, store: Store) -> None:
        self.store = store

    def put(self, name: str, record: Record) -> None:
        self.store.write(f"{name}.json", storage.to_json(FORMAT, VERSION, {"record": record}))

    def get(self, name: str) -> Record | None:
        data = self.store.read(f"{name}.json")
        try:
            where = f"{self.store}/{name}.json"
            return None if data is None else storage.from_json(data, FORMAT, VERSION, where)["record"]
        except DamagedError:
            return None

    def get_many(self, names: Iterable[str]) -> dict[str, Record]:
        """Those that exist."""
        names = list(names)
        with ThreadPoolExecutor(16) as pool:
            found = zip(
                names, map(self.get, names) if self.store.local else pool.map(self.get, names), strict=True
            )
            return {name: record for name, record in found if record is not None}

    def sizes(self, folder: str) -> dict[str, int]:
        """The size of each file in a folder, by its full name."""
        return {f"{folder}/{name}": size for name, size in self.store.sizes(folder).items()}

    def get_folder(self, folder: str) -> dict[str, Record]:
        return self.get_many(
            name.removesuffix(".json") for name in self.sizes(folder) if name.endswith(".json")
        )

    def get_cells(self, names: Iterable[str]) -> dict[str, Record]:
        """Those that exist, with their predictions or their model whole."""
        sizes = self.sizes("cells")
        stored = self.get_many(name for name in names if f"{name}.json" in sizes)
        return {name: record for name, record in stored.items() if self.is_whole(record, sizes)}

    def put_arrays(self, name: str, **arrays: Any) -> Record:
        """Returns what a record needs to find them, and to tell from a listing that they are whole."""
        buffer = io.BytesIO()
        np.savez(buffer, **arrays)
        self.store.write(f"{name}.npz", buffer.getvalue())
        return {"arrays": f"{name}.npz", "bytes": buffer.tell()}

    def get_arrays(self, record: Record) -> dict[str, np.ndarray] | None:
        try:
            with np.load(io.BytesIO(self.store.read(record["arrays"]) or b"")) as arrays:
                return dict(arrays)
        except (zipfile.BadZipFile, EOFError, ValueError):
            return None

    def model_marks(self) -> Record:
        """What tells the folder's model from another, which a later search may have left there."""
        description = self.store.read(f"{MODEL}/{MODEL_FILE}") or b""
        return {"files": self.store.sizes(MODEL), "description": hashlib.sha256(description).hexdigest()}

    def is_whole(self, record: Record, sizes: dict[str, int]) -> bool:
        """Whether the arrays or the model that a record vouches for are there, going by `sizes`."""
        if "model" in record:
            return record["model"] == self.model_marks()
        return sizes.get(record["arrays"]) == record["bytes"]
