"""Expand a study into its searches and cells, checking every table before any work starts."""

import logging
import platform
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from importlib.metadata import version
from itertools import islice, product
from pathlib import Path
from typing import Any

from lsam.config import MAX_CELLS, MAX_TRIALS
from lsam.data.dataset import Dataset
from lsam.data.gaps import needs_driver
from lsam.data.schema import Schema
from lsam.errors import InputError
from lsam.methods.protocol import Size
from lsam.methods.registry import is_lsam
from lsam.plugin_code import code_beside
from lsam.plugins import is_plugin
from lsam.storage import Store
from lsam.study.file import Study
from lsam.study.folds import Fold, outer_splits
from lsam.study.jobs import Cell
from lsam.study.models import KeptCell, column_names
from lsam.study.plan import Plan
from lsam.study.records import Record

logger = logging.getLogger(__name__)

LIBRARIES = ("lsam", "jax", "lightgbm", "miceforest", "scikit-learn", "optuna", "numpy", "pyarrow", "ray")


def plan_grid(study: Study, folder: Path, absent: Sequence[str] = (), store: Store | None = None) -> Plan:
    """Plan a study whose relative paths start at `folder`. `absent` names tables that were left out.

    `store` is where it will run, which may hold the folds of an earlier version.
    """
    tables: dict[str, Record] = {}
    plan = Plan(about={"tables": tables}, code=code_beside(folder, study.plugin_names))
    for entry in study.datasets:
        dataset, schema = plan.load(entry.source(folder))
        if (name := entry.name or dataset.name) in tables:
            raise InputError(f'Two tables are called {name!r}; give one a name of its own with name = "...".')
        tables[name] = _traits(schema, len(dataset))
        n_folds = len(outer_splits(dataset, study.folds, study.seed))
        if n_folds < study.folds:
            raise InputError(f"{name} has rows, groups or times for {n_folds} folds only, not {study.folds}.")
        size = Size(len(dataset) * (n_folds - 1) // n_folds, len(schema.n_levels), len(schema.classes))
        # Each repeat has a seed of its own, and so other folds and other gaps.
        seeds = range(study.seed, study.seed + study.repeats)
        places = list(islice(product(seeds, range(n_folds)), study.max_folds))
        conditions = list(islice(_conditions(study, name, schema), MAX_CELLS + 1))
        _check_size("cells", len(plan.refits) + len(conditions) * len(places) * len(study.methods), MAX_CELLS)
        plain = [
            Fold(table=dataset.digest, seed=seed, n_folds=n_folds, index=index, balanced=study.balance)
            for seed, index in places
        ]

        @cache
        def under(dataset: Dataset = dataset, plain: list[Fold] = plain, **condition: Any) -> Sequence[Fold]:
            return plan.folds(dataset, [replace(fold, **condition) for fold in plain], store)

        for condition, at, method in product(conditions, range(len(plain)), study.methods):
            searched = condition
            if not study.search_each_condition:
                # A plug-in may refuse the table's own gaps.
                is_imputed = (
                    is_plugin(method) and condition["imputer"] != "none" and tables[name]["share missing"]
                )
                searched = {"imputer": "simple" if is_imputed else "none"}
            is_kept = study.keep_models and is_lsam(method) and condition["imputer"] == "none"
            make_job = partial(KeptCell, names=column_names(dataset)) if is_kept else Cell
            plan.add(
                study, name, size, under(**condition)[at], under(**searched)[at], method, make_job, is_kept
            )
        _check_size("trials", plan.n_trials, MAX_TRIALS)
    plan.about |= study.outline() | {
        "absent": list(absent),
        "versions": {"python": platform.python_version()} | {name: version(name) for name in LIBRARIES},
    }
    return plan


def _check_size(what: str, count: int, limit: int) -> None:
    if count > limit:
        raise InputError(f"The study has {count:,} {what} or more; the limit is {limit:,}, so split it up.")


def _conditions(study: Study, name: str, schema: Schema) -> Iterator[Record]:
    """A table's gaps and imputers. As in the paper, one with gaps gets no more; one without, no imputer."""
    is_complete = not any(column.missing_rate for column in schema.used)
    mechanisms = study.missingness
    if not is_complete and study.gaps_in == "complete" and mechanisms != ["none"]:
        logger.warning(f'{name} has gaps of its own, so it gets no more; gaps_in = "all" would add them.')
        mechanisms = ["none"]
    if any(map(needs_driver, mechanisms)) and len(schema.features) < 2:
        raise InputError(f"{name} has one feature, and MAR gaps need another to depend on.")
    for mechanism in mechanisms:
        if mechanism == "none":
            yield from ({"imputer": imputer} for imputer in (["none"] if is_complete else study.imputers))
            continue
        for rate, share, imputer in product(study.gap_rate, study.column_share, study.imputers):
            gaps = {"missingness": mechanism, "gap_rate": rate, "column_share": share}
            yield gaps | {"corrupt": study.corrupt, "imputer": imputer}


def _traits(schema: Schema, n_rows: int) -> Record:
    return {
        "rows": n_rows,
        "features": len(schema.features),
        "categorical features": sum(map(bool, schema.n_levels)),
        "classes": len(schema.classes),
        "share missing": sum(column.missing_rate for column in schema.used) / len(schema.used),
    }
