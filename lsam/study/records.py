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
PLAN, MODEL, MODELS = "study", "model", "models"
CLUSTER = "probes/cluster"  # The unfit nodes of the latest run, and what waits for a node.
Record = dict[str, Any]


class Records:
    """A study's JSON records and arrays. A damaged record counts as absent, so its work is done again."""

    def __init__(self, store: Store) -> None:
        self.store = store

    def put(self, name: str, record: Record) -> None:
        self.store.write(f"{name}.json", storage.to_json(FORMAT, VERSION, {"record": record}))

    def get(self, name: str) -> Record | None:
        data = self.store.read(f"{name}.json")
        try:
            where = f"{self.store}/{name}.json"
            return None if data is None else storage.from_json(data, FORMAT, VERSION, where)["record"]
        except (DamagedError, KeyError):
            return None

    def get_many(self, names: Iterable[str]) -> dict[str, Record]:
        """The records that exist among `names`, by name."""
        names = list(names)
        with ThreadPoolExecutor(16) as pool:
            found = map(self.get, names) if self.store.local else pool.map(self.get, names)
            return {name: record for name, record in zip(names, found, strict=True) if record is not None}

    def sizes(self, folder: str) -> dict[str, int]:
        """The size of each file in a folder, by its full name."""
        return {f"{folder}/{name}": size for name, size in self.store.sizes(folder).items()}

    def get_folder(self, folder: str) -> dict[str, Record]:
        return self.get_listed(self.sizes(folder))

    def get_listed(self, files: Iterable[str]) -> dict[str, Record]:
        """The records among the files of a listing."""
        return self.get_many(name.removesuffix(".json") for name in files if name.endswith(".json"))

    def get_cells(self, names: Iterable[str]) -> dict[str, Record]:
        """The cells among `names` that exist and whose predictions or model are intact."""
        sizes = self.sizes("cells")
        stored = self.get_many(name for name in names if f"{name}.json" in sizes)
        return {name: record for name, record in stored.items() if self.is_whole(record, sizes)}

    def put_arrays(self, name: str, **arrays: Any) -> Record:
        """Store arrays, and return their name and size, by which a record finds and checks them."""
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
        """The stored model's file sizes and digest, which show if a later search has replaced it."""
        description = self.store.read(f"{MODEL}/{MODEL_FILE}") or b""
        return {"files": self.store.sizes(MODEL), "description": hashlib.sha256(description).hexdigest()}

    def is_whole(self, record: Record, sizes: dict[str, int]) -> bool:
        """Whether the arrays or the model that a record refers to are intact, going by `sizes`."""
        if "model" in record:
            return record["model"] == self.model_marks()
        return sizes.get(record["arrays"]) == record["bytes"]
