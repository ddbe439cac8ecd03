"""`lsam tune`: one search on all rows of a table, and then the one fit with the settings that it chose."""

from collections.abc import Sequence
from functools import partial

from lsam.data.sources import Source
from lsam.methods.protocol import Size
from lsam.presets import get_preset, method_name
from lsam.storage import Store
from lsam.study.file import make_study
from lsam.study.folds import Fold, outer_splits
from lsam.study.models import FitModel, column_names
from lsam.study.plan import Plan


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
    plan.add(study, dataset.name, size, fold, fold, method, partial(FitModel, names=column_names(dataset)))
    plan.about |= study.outline()
    return plan
