"""The jobs that leave a saved model: that of `lsam tune`, and the cells of a study that keeps its own."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from lsam import storage
from lsam.config import MODEL_FILE
from lsam.data.dataset import Dataset
from lsam.data.schema import Schema
from lsam.methods.protocol import Predict
from lsam.presets import SETTINGS_FILE, SETTINGS_FORMAT, SETTINGS_VERSION
from lsam.study.events import Event, Finished
from lsam.study.jobs import Cell, Training, Workspace
from lsam.study.records import MODEL, MODELS, Record
from lsam.table import Table


@dataclass(frozen=True, kw_only=True)
class Saving(Training):
    names: dict[str, Any] = field(repr=False)  # From `column_names`.

    def dataset(self, space: Workspace) -> Dataset:
        return replace(space.folds.dataset(self.fold.table), **self.names)

    def fit_options(self, space: Workspace) -> dict[str, Any]:
        options = {"preset": self.settings[0]["preset"], "settings": list(self.settings)}
        return options | {"n_folds": self.inner_folds, "seed": self.fold.seed, "run": space.checkpoints.run}

    def save(self, space: Workspace, predictor: Any, folder: str) -> None:
        from lsam.estimator.saving import save_predictor

        with space.records.store.staged(folder, last=MODEL_FILE) as path:
            save_predictor(predictor, path)


def column_names(dataset: Dataset) -> dict[str, Any]:
    """The fields of a dataset that a model needs, and that the study's stored copy lacks."""
    return {"roles": dataset.roles, "dropped": dataset.dropped, "finds_groups": False}


class FitModel(Saving):
    """Store the model that `lsam fit` would give with these settings, and the settings beside it."""

    def run(self, space: Workspace) -> Iterator[Event]:
        from lsam.estimator.fitting import fit_predictor

        self.save(space, predictor := fit_predictor(self.dataset(space), **self.fit_options(space)), MODEL)
        settings = {"settings": list(self.settings)}
        contents = storage.to_json(SETTINGS_FORMAT, SETTINGS_VERSION, settings, editable=True)
        space.records.store.write(SETTINGS_FILE, contents)
        yield Finished(settings | {"values": predictor.ensemble.scores, "model": space.records.model_marks()})


class KeptCell(Saving, Cell):
    """A cell of LSAM's that stores the model which made its predictions."""

    def fit(self, space: Workspace, train: Table) -> tuple[Predict, Record]:
        from lsam.estimator.fitting import fit_encoded

        schema = Schema.from_json(space.folds.record(self.fold)["schema"])
        predictor = fit_encoded(self.dataset(space), schema, train, **self.fit_options(space))
        self.save(space, predictor, folder := f"{MODELS}/{self.arrays.partition('/')[2]}")
        return predictor.ensemble.predict, {"kept": {"folder": folder, "files": space.records.sizes(folder)}}
