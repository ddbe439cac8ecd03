"""A whole model, from a user's table to predictions, and its folder on disk. No scikit-learn is needed."""

import hashlib
import os
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, Self

import numpy as np

from lsam import storage
from lsam.config import MODEL_FILE
from lsam.data.columns import IN_ORDER
from lsam.data.schema import Schema
from lsam.errors import InputError
from lsam.estimator.blend import Blend
from lsam.estimator.ensemble import Ensemble, Fitted
from lsam.model import pooling, transformer
from lsam.model.network import get_network
from lsam.storage import local_output, localize
from lsam.tasks import get_task
from lsam.training import archive

FORMAT, VERSION = "lsam-model", 2
WEIGHTS = "weights.zip"
VERSION_1_NETWORKS: dict[str, Any] = {"default": pooling.Pooling, "paper": transformer.Transformer}


@dataclass(frozen=True, eq=False)
class Predictor:
    schema: Schema
    ensemble: Ensemble
    # The names of the target, groups, time and weight columns, where they are known.
    roles: dict[str, str | None] = field(default_factory=dict)
    parameters: dict[str, Any] = field(default_factory=dict)  # Of an estimator that would fit this.

    def predict(self, X: Any, *, first_row: int = 0) -> np.ndarray:
        """Probabilities in the order of `schema.classes`, or outcomes."""
        return self.ensemble.predict(self.schema.encode(X, rows=IN_ORDER[first_row:]))

    def save(self, path: str | Path) -> None:
        path, ensemble = check_destination(path), self.ensemble
        arrays = [{"weights": part.params, "constants": part.constants} for part in ensemble.parts]
        weights = archive.to_bytes({str(index): trees for index, trees in enumerate(arrays)})
        description = {
            "roles": self.roles,
            "parameters": self.parameters,
            "scores": ensemble.scores,
            "parts": [
                {"setting": part.setting, "network": part.network.name, "fields": asdict(part.network)}
                for part in ensemble.parts
            ],
            "link": _listed(ensemble.task),
            "blend": _listed(ensemble.blend),
            "weights_sha256": hashlib.sha256(weights).hexdigest(),
            "schema": self.schema.to_json(),
        }
        with storage.atomic(path) as new:
            new.mkdir()
            (new / WEIGHTS).write_bytes(weights)
            storage.write_json(new / MODEL_FILE, FORMAT, VERSION, description)

    @classmethod
    def load(cls, path: str | Path) -> Self:
        path = localize(str(path)).expanduser()
        for name in (MODEL_FILE, WEIGHTS):
            if not (path / name).is_file():
                raise InputError(f"{path} is not a saved model: there is no {path / name}.")
        saved, weights = storage.read_json(path / MODEL_FILE, FORMAT, VERSION), (path / WEIGHTS).read_bytes()
        if hashlib.sha256(weights).hexdigest() != saved["weights_sha256"]:
            raise InputError(f"{path / WEIGHTS} is truncated, altered or another model's; copy it again.")
        arrays = archive.from_bytes(weights, str(path / WEIGHTS))
        if saved["version"] == 1:
            saved = _from_version_1(saved)
        parts = tuple(_fitted(part, arrays[str(index)]) for index, part in enumerate(saved["parts"]))
        schema = Schema.from_json(saved["schema"])
        task, blend = get_task(schema.task)(**_arrays(saved["link"])), Blend(**_arrays(saved["blend"]))
        return cls(schema, Ensemble(parts, task, blend, saved["scores"]), saved["roles"], saved["parameters"])


def _fitted(part: dict[str, Any], arrays: dict[str, Any]) -> Fitted:
    network = get_network(part["network"])(**part["fields"])
    return Fitted(part["setting"], network, arrays["weights"], arrays["constants"])


def _from_version_1(saved: dict[str, Any]) -> dict[str, Any]:
    """Version 1 named a part's preset in place of its network, and gave all networks the same fields."""
    for part in saved["parts"]:
        sizes, network = part["architecture"], VERSION_1_NETWORKS[part["architecture"]["preset"]]
        part["network"] = network.name
        part["fields"] = {field.name: sizes[field.name] for field in fields(network) if field.name in sizes}
    saved["blend"]["inverse_temperatures"] = saved["blend"].pop("sharpness")
    return saved | {"link": saved["outcome"]}


def check_destination(path: str | Path) -> Path:
    """A model may take the place of nothing, of an empty folder, or of a model with nothing else in it."""
    path = local_output(path)
    if path.exists():
        names = {entry.name for entry in path.iterdir()} if path.is_dir() else {path.name}
        if names - {MODEL_FILE, WEIGHTS} or not path.is_dir() or (names and not _is_description(path)):
            raise InputError(f"{path} exists and is not just a saved model; choose another path.")
    parent = next(parent for parent in path.resolve().parents if parent.exists())
    if not (parent.is_dir() and os.access(parent, os.W_OK)):
        raise InputError(f"{path} cannot be written: {parent} is not a folder that you may write to.")
    return path


def _is_description(folder: Path) -> bool:
    file = folder / MODEL_FILE
    return file.is_file() and FORMAT.encode() in file.read_bytes()[:100]


def _listed(numbers: Any) -> dict[str, Any]:
    return {name: np.asarray(value).tolist() for name, value in asdict(numbers).items()}


def _arrays(saved: dict[str, Any]) -> dict[str, Any]:
    return {name: np.array(value) if isinstance(value, list) else value for name, value in saved.items()}
