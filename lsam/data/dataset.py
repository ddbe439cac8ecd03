"""A labelled table before any encoding, and the folder in which it travels between machines."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from lsam import storage
from lsam.config import key_fields
from lsam.data.options import ReadOptions
from lsam.data.parts import Parts, read_batch, read_manifest, sealed, write_batch
from lsam.data.spool import Spool, content_digest
from lsam.tasks import TaskName

FORMAT, VERSION = "lsam-dataset", 1
ROWS_FILE = "rows.arrow"
KEYED = ("encoding", "separator", "header", "missing", "sheet", "decimal", "day_first")
ROLES = ("target", "groups", "times", "weights")


@dataclass(frozen=True, kw_only=True, eq=False)
class Dataset:
    """The rows that have a label and a weight above 0. Features stay as the source gave them."""

    name: str
    features: Spool
    target: np.ndarray
    target_name: str
    task: TaskName
    categorical: tuple[str, ...]
    options: ReadOptions
    file_rows: np.ndarray  # Each row's position in the source, where unlabelled rows count too.
    groups: np.ndarray | None = None
    times: np.ndarray | None = None
    weights: np.ndarray | None = None
    named: bool = True  # If not, the features are x0, x1, ..., and a model finds them by position.
    roles: dict[str, str | None] = field(default_factory=dict)  # The non-feature columns' names, by role.
    dropped: tuple[str, ...] = ()
    dropped_ids: dict[str, np.ndarray] = field(default_factory=dict)  # Groups that dropped columns show.
    # Whether, with no `groups`, copies and rows that share an id are kept together.
    finds_groups: bool = True

    def __len__(self) -> int:
        return len(self.target)

    @property
    def parameters(self) -> dict[str, Any]:
        """What an estimator needs to read these columns in the same way."""
        cells = {name: getattr(self.options, name) for name in ("missing", "decimal", "day_first")}
        given = {name: value for name, value in cells.items() if value not in (None, ())}
        given |= {"keep_extremes": True} if self.options.keep_extremes else {}
        return {"categorical": list(self.categorical) or None, "read_options": given or None}

    @cached_property
    def digest(self) -> str:
        """A digest of everything that affects a model, which excludes the table's name and location."""
        roles = content_digest([_columns(self, ROLES)])
        settings = self.target_name, self.task, sorted(self.categorical), key_fields(self.options, KEYED)
        return storage.digest(self.features.digest, roles, settings)


def write_dataset(dataset: Dataset, folder: Path) -> None:
    with sealed(folder, FORMAT, VERSION) as (new, about):
        parts = Parts.write((batch for _, batch in dataset.features.batches()), new)
        write_batch(_columns(dataset, (*ROLES, "file_rows")), new / ROWS_FILE)
        about.update({key: getattr(dataset, key) for key in ("name", "target_name", "task", "categorical")})
        about.update(options=asdict(dataset.options), sizes=parts.sizes, features=dataset.features.digest)


def read_dataset(folder: Path) -> Dataset:
    """Open a dataset, checking every file's digest. Its features stay in `folder` and are read there."""
    about = read_manifest(folder, FORMAT, VERSION)
    rows = read_batch(folder / ROWS_FILE)
    return Dataset(
        name=about["name"],
        features=Spool(Parts(folder, about["sizes"]), about["features"]),
        target_name=about["target_name"],
        task=about["task"],
        categorical=tuple(about["categorical"]),
        options=ReadOptions(**about["options"]),
        **{name: rows[name].to_numpy(zero_copy_only=False, writable=True) for name in rows.schema.names},
    )


def _columns(dataset: Dataset, names: tuple[str, ...]) -> pa.RecordBatch:
    arrays = {name: array for name in names if (array := getattr(dataset, name)) is not None}
    if dataset.target.dtype == object:  # Read back as one string a class, not one a row.
        arrays["target"] = pa.array(dataset.target, pa.large_string()).dictionary_encode()
    return pa.record_batch(arrays)
