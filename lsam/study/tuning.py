"""`lsam tune`: one search on all rows of a table, and then the one fit with the settings that it chose."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from lsam import storage
from lsam.config import MODEL_FILE
from lsam.data.sources import Source
from lsam.methods.protocol import Size
from lsam.presets import SETTINGS_FILE, SETTINGS_FORMAT, SETTINGS_VERSION, get_preset, method_name
from lsam.storage import Store
from lsam.study.events import Event, Finished
from lsam.study.file import make_study
from lsam.study.folds import Fold, outer_splits
from lsam.study.jobs import Training, Workspace
from lsam.study.plan import Plan
from lsam.study.records import MODEL


@dataclass(frozen=True, kw_only=True)
class FitModel(Training):
    """Store the model that `lsam fit` would give with these settings, and the settings beside it."""

    preset: str
    names: dict[str, Any] = field(repr=False)  # The fields of the dataset that its stored copy lacks.

    def run(self, space: Workspace) -> Iterator[Event]:
        from lsam.estimator.fitting import fit_predictor
        from lsam.estimator.saving import save_predictor

        store, settings = space.records.store, list(self.settings)
        dataset = replace(space.folds.dataset(self.fold.table), **self.names)
        seed, run = self.fold.seed, space.checkpoints.run
        predictor = fit_predictor(
            dataset, self.preset, settings, n_folds=self.inner_folds, seed=seed, run=run
        )
        if store.local:
            save_predictor(predictor, store.local / MODEL)
        else:
            with tempfile.TemporaryDirectory() as scratch:
                save_predictor(predictor, scratch)
                store.upload(Path(scratch), MODEL, last=MODEL_FILE)
        store.write(
            SETTINGS_FILE,
            storage.to_json(SETTINGS_FORMAT, SETTINGS_VERSION, {"settings": settings}, editable=True),
        )
        marks = space.records.model_marks()
        yield Finished({"settings": settings, "values": predictor.ensemble.scores, "model": marks})


def plan_tune(
    source: Source,
    preset: str,
    n_trials: int,
    seed: int = 0,
    store: Store | None = None,
    *,
    metric: str | None = None,
    space: Sequence[str] = (),
) -> Plan:
    """`space` holds lines of TOML, such as `d_model=[64, 128]`."""
    get_preset(preset)
    plan, method = Plan(product="models"), method_name(preset)
    keys = {"datasets": [source.location], "methods": [method], "trials": n_trials, "seed": seed}
    study = make_study(
        keys | {"metric": metric}, [f'space."{method}".{line}' for line in space], "The search"
    )
    dataset, schema = plan.load(source)
    outer_splits(dataset, 2, seed)  # Refuses groups and times that cannot be split.
    size = Size(len(dataset), len(schema.n_levels), len(schema.classes))
    (fold,) = plan.folds(dataset, [Fold(table=dataset.digest, seed=seed)], store)
    plan.add(
        study,
        dataset.name,
        size,
        fold,
        fold,
        method,
        partial(
            FitModel,
            preset=preset,
            names={"roles": dataset.roles, "dropped": dataset.dropped, "finds_groups": False},
        ),
    )
    return plan
