"""A whole model, from a user's table to predictions, and its folder on disk. No scikit-learn is needed."""

import hashlib
import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from lsam import storage
from lsam.config import MODEL_FILE
from lsam.data.schema import Schema
from lsam.errors import DamagedError, InputError
from lsam.estimator.blend import Blend
from lsam.estimator.calibration import Calibration
from lsam.estimator.drift import Drift, MissingShift
from lsam.estimator.ensemble import Ensemble, Fitted
from lsam.estimator.migration import from_version_1
from lsam.model.network import get_network
from lsam.storage import local_output, localize
from lsam.tasks import get_task
from lsam.training import archive

FORMAT, VERSION = "lsam-model", 3
WEIGHTS = "weights.zip"
MIN_ADAPTING_ROWS = 20


@dataclass(frozen=True, eq=False)
class Predictor:
    schema: Schema
    ensemble: Ensemble
    # The names of the target, groups, time and weight columns, where they are known.
    roles: dict[str, str | None] = field(default_factory=dict)
    parameters: dict[str, Any] = field(default_factory=dict)  # Of an estimator that would fit this.

    def predict(self, X: Any) -> np.ndarray:
        """Probabilities in the order of `schema.classes`, or outcomes."""
        return self.ensemble.predict(self.schema.encode(X))

    def adapt(self, drift: Drift) -> Self:
        """A copy for which it does not count whether the features with a moved rate of gaps were measured."""
        if not self.ensemble.adapts:
            raise InputError(
                "This model has the paper's network or is from lsam 0.2.0, and cannot adapt; fit it again."
            )
        if drift.n_rows < MIN_ADAPTING_ROWS:
            raise InputError(
                f"It takes {MIN_ADAPTING_ROWS} rows to tell rates of gaps, and there are {drift.n_rows}."
            )
        moved = sorted(self.schema.features.index(shift.column) for shift in drift.moved_rates())
        return replace(self, ensemble=replace(self.ensemble, blind=self.schema.owned_by(moved)))

    def harmful(self, shifts: list[MissingShift], unavailable: Iterable[int]) -> list[MissingShift]:
        """The shifts in features whose gaps the model may read meaning into."""
        reads_any = any(part.setting.get("missing_flags", True) for part in self.ensemble.parts)
        harmless = set(self.schema.names_of([*self.ensemble.blind, *unavailable]))
        return [shift for shift in shifts if reads_any and shift.column not in harmless]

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
            "missing_shares": ensemble.calibration.missing_shares,
            "evidence": ensemble.calibration.evidence,
            "blends": list(map(_listed, ensemble.calibration.blends)),
            "blind": ensemble.blind,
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
        try:
            return cls._from_saved(saved, weights, path)
        except (KeyError, TypeError, IndexError) as error:  # Format 1 has no checksum that would show it.
            raise DamagedError(f"{path / MODEL_FILE} is damaged: {type(error).__name__}: {error}.") from None

    @classmethod
    def _from_saved(cls, saved: dict[str, Any], weights: bytes, path: Path) -> Self:
        if saved["version"] > 2 and "checksum" not in saved:
            raise KeyError("checksum")
        if hashlib.sha256(weights).hexdigest() != saved["weights_sha256"]:
            raise InputError(f"{path / WEIGHTS} is truncated, altered or another model's; copy it again.")
        arrays = archive.from_bytes(weights, str(path / WEIGHTS))
        if saved["version"] == 1:
            from_version_1(saved, arrays)
        parts = tuple(_fitted(part, arrays[str(index)]) for index, part in enumerate(saved["parts"]))
        schema = Schema.from_json(saved["schema"])
        task = get_task(schema.task)(**_arrays(saved["link"]))
        blends = [Blend(**_arrays(blend)) for blend in saved["blends"]]
        calibration = Calibration(saved["missing_shares"], blends, saved["evidence"])
        ensemble = Ensemble(parts, task, calibration, saved["scores"], tuple(saved["blind"]))
        return cls(schema, ensemble, saved["roles"], saved["parameters"])


def _fitted(part: dict[str, Any], arrays: dict[str, Any]) -> Fitted:
    network = get_network(part["network"])(**part["fields"])
    return Fitted(part["setting"], network, arrays["weights"], arrays["constants"])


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
