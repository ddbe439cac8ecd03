"""A model's folder: a description in JSON, and its arrays in one NumPy archive. Neither needs JAX to read."""

import hashlib
import io
import os
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from lsam import storage
from lsam.config import MODEL_FILE
from lsam.data.schema import Schema
from lsam.errors import DamagedError, InputError
from lsam.estimator.blend import Blend
from lsam.estimator.calibration import Calibration
from lsam.estimator.conformal import Conformal
from lsam.estimator.ensemble import Ensemble
from lsam.estimator.members import Fitted
from lsam.estimator.migration import migrate, read_orbax
from lsam.estimator.predictor import Predictor
from lsam.estimator.value_model import ValueModel
from lsam.model.network import Tree, get_network
from lsam.storage import local_output, localize
from lsam.tasks import get_task

FORMAT, VERSION = "lsam-model", 5
WEIGHTS = "weights.zip"
# The parts of a `Predictor` that are arrays alone. A model may lack any of them.
DISTRIBUTIONS = {"values": ValueModel, "conformal": Conformal, "blind_conformal": Conformal}


def save_predictor(predictor: Predictor, path: str | Path) -> None:
    path, ensemble = check_destination(path), predictor.ensemble
    arrays: Tree = {
        str(at): {"weights": part.params, "constants": part.constants}
        for at, part in enumerate(ensemble.parts)
    }
    arrays |= {name: asdict(part) for name in DISTRIBUTIONS if (part := getattr(predictor, name))}
    np.savez(weights := io.BytesIO(), **dict(_flattened(arrays)))
    description = {
        "roles": predictor.roles,
        "parameters": predictor.parameters,
        "scores": ensemble.scores,
        "parts": [
            {"setting": part.setting, "network": part.network.name, "fields": asdict(part.network)}
            for part in ensemble.parts
        ],
        "link": _listed(ensemble.task),
        "missing_shares": ensemble.calibration.missing_shares,
        "evidence": ensemble.calibration.evidence,
        "blends": list(map(_listed, ensemble.calibration.blends)),
        "blind": ensemble.blind,
        "weights_sha256": hashlib.sha256(weights.getbuffer()).hexdigest(),
        "schema": predictor.schema.to_json(),
    }
    with storage.atomic(path) as new:
        new.mkdir()
        (new / WEIGHTS).write_bytes(weights.getbuffer())
        storage.write_json(new / MODEL_FILE, FORMAT, VERSION, description)


def load_predictor(path: str | Path) -> Predictor:
    path = localize(str(path)).expanduser()
    for name in (MODEL_FILE, WEIGHTS):
        if not (path / name).is_file():
            raise InputError(f"{path} is not a saved model: there is no {path / name}.")
    saved = storage.read_json(path / MODEL_FILE, FORMAT, VERSION)
    try:
        return _from_saved(saved, _read_arrays(saved, path / WEIGHTS))
    except (KeyError, TypeError, IndexError) as error:  # Format 1 has no checksum that would show it.
        raise DamagedError(f"{path / MODEL_FILE} is damaged: {type(error).__name__}: {error}.") from None


def _read_arrays(saved: dict[str, Any], path: Path) -> Tree:
    if hashlib.sha256(weights := path.read_bytes()).hexdigest() != saved["weights_sha256"]:
        raise InputError(f"{path} is truncated, altered or another model's; copy it again.")
    if saved["version"] < 3:
        return read_orbax(weights, path)
    if "checksum" not in saved:
        raise KeyError("checksum")
    arrays: Tree = {}
    for name, array in np.load(io.BytesIO(weights)).items():
        *parents, leaf = name.split("/")
        branch = arrays
        for parent in parents:
            branch = branch.setdefault(parent, {})
        branch[leaf] = array
    return arrays


def _from_saved(saved: dict[str, Any], arrays: Tree) -> Predictor:
    migrate(saved, arrays)
    parts = []
    for index, part in enumerate(saved["parts"]):
        network, trees = get_network(part["network"])(**part["fields"]), arrays[str(index)]
        parts.append(Fitted(part["setting"], network, trees["weights"], trees.get("constants", {})))
    schema = Schema.from_json(saved["schema"])
    task = get_task(schema.task)(**_arrays(saved["link"]))
    blends = [Blend(**_arrays(blend)) for blend in saved["blends"]]
    calibration = Calibration(saved["missing_shares"], blends, saved["evidence"])
    ensemble = Ensemble(tuple(parts), task, calibration, saved["scores"], tuple(saved["blind"]))
    found = {name: kind(**arrays[name]) for name, kind in DISTRIBUTIONS.items() if name in arrays}
    return Predictor(schema, ensemble, saved["roles"], saved["parameters"], **found)


def _flattened(tree: Tree, prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, branch in tree.items():
        yield from (
            _flattened(branch, f"{prefix}{name}/") if isinstance(branch, dict) else [(prefix + name, branch)]
        )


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
