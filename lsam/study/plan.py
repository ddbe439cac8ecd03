"""Expand a study into its searches and cells, checking every table before any work starts."""

import logging
import platform
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from importlib.metadata import version
from itertools import product
from pathlib import Path
from typing import Any

from lsam import storage
from lsam.config import REVISION, Choices, Space
from lsam.data.dataset import Dataset
from lsam.data.encoding import fit_schema
from lsam.data.gaps import needs_driver
from lsam.data.schema import Schema
from lsam.data.sources import Source, load_dataset
from lsam.data.splits import count_members
from lsam.errors import InputError
from lsam.methods.protocol import Size
from lsam.methods.registry import get_method
from lsam.plugins import fingerprints, is_plugin
from lsam.study.file import Study
from lsam.study.folds import Fold, outer_splits, publish
from lsam.study.jobs import Cell, Job
from lsam.study.records import PLAN, Record, Records

logger = logging.getLogger(__name__)

ASHA_SHARE = 0.4  # Of the cost of running every trial to its end.
SEARCHED_COST = 2.5  # A searched setting's cost over a default one's, and a winner's over the defaults'.
LIBRARIES = ("lsam", "jax", "lightgbm", "miceforest", "scikit-learn", "optuna", "numpy", "pyarrow", "ray")
MakeJob = Callable[..., Job]


@dataclass(frozen=True, kw_only=True)
class Learner:
    """A method on a fold."""

    labels: dict[str, Any]  # Its table, condition, method and fold, for reports; no part of any key.
    fold: Fold
    method: str
    defaults: list[Choices]
    inner_folds: int | None
    size: Size

    @property
    def key(self) -> tuple[Any, ...]:
        extras = ["balanced"] * self.fold.balanced + fingerprints(self.method)
        defaults = list(map(get_method(self.method).key, self.defaults))
        return REVISION, self.fold.name, self.method, defaults, self.inner_folds, *extras

    @property
    def job_fields(self) -> Record:
        return {"fold": self.fold, "method": self.method, "inner_folds": self.inner_folds}

    @property
    def seconds(self) -> float:
        """A rough cost of the defaults on one core."""
        method = get_method(self.method)
        n_members = count_members(self.size.n_rows, self.inner_folds, method.blends)
        return n_members * sum(method.seconds(self.size, setting) for setting in self.defaults)


@dataclass(frozen=True, kw_only=True)
class SearchPlan(Learner):
    space: Space
    fixed: Choices
    asha: bool
    n_trials: int

    @cached_property
    def name(self) -> str:
        """The folder of the trials. It omits their number, so a longer search continues a shorter one."""
        return f"trials/{storage.digest(self.key, self.space, self.fixed, self.asha)}"

    @cached_property
    def winner(self) -> str:
        return f"winners/{storage.digest(self.name, self.n_trials)}"

    def outline(self) -> Record:
        return {"labels": self.labels, "name": self.name, "winner": self.winner, "n_trials": self.n_trials}


@dataclass(frozen=True, kw_only=True)
class Refit(Learner):
    """A fit with the settings that a search chose, or with the defaults."""

    search: SearchPlan | None
    make_job: MakeJob = Cell

    @cached_property
    def name(self) -> str:
        return f"cells/{storage.digest(self.key, self.search and self.search.winner)}"

    def job(self, settings: tuple[Choices, ...]) -> Job:
        return self.make_job(name=self.name, settings=settings, **self.job_fields)

    def outline(self) -> Record:
        winner = self.search and self.search.winner
        return {"labels": self.labels, "name": self.name, "winner": winner, "fold": self.fold.name}


@dataclass
class Plan:
    datasets: dict[str, Dataset] = field(default_factory=dict)  # By digest.
    searches: dict[str, SearchPlan] = field(default_factory=dict)
    refits: list[Refit] = field(default_factory=list)
    product: str = "cells"  # What the refits are to a user.
    about: Record = field(default_factory=dict)  # For the report: the study's keys, its tables and versions.

    @property
    def n_trials(self) -> int:
        return sum(search.n_trials for search in self.searches.values())

    def outline(self) -> Record:
        """All that `status` and `report` need to find this study's records, with no table at hand."""
        searches = [search.outline() for search in self.searches.values()]
        return {"searches": searches, "cells": [refit.outline() for refit in self.refits], **self.about}

    def publish(self, records: Records) -> None:
        """Store the outline, and put the tables where workers can read them."""
        records.put(PLAN, self.outline())
        for dataset in self.datasets.values():
            publish(dataset, records.store)

    def seconds(self, method: str) -> float:
        """A rough cost of all this method's work on one core."""
        searches = sum(
            s.seconds / len(s.defaults) * s.n_trials * SEARCHED_COST * (ASHA_SHARE if s.asha else 1)
            for s in self.searches.values()
            if s.method == method
        )
        refits = [refit for refit in self.refits if refit.method == method]
        return searches + sum(refit.seconds * (SEARCHED_COST if refit.search else 1) for refit in refits)

    def add(
        self, study: Study, name: str, size: Size, fold: Fold, method: str, make_job: MakeJob = Cell
    ) -> None:
        """Add a refit of `method` on `fold`, and the search for its settings if that is not yet planned."""
        shared: Record = {"method": method, "defaults": study.defaults(method), "size": size}
        shared["inner_folds"] = study.inner_folds

        def learner(fold: Fold) -> Record:
            labels: Record = {"dataset": name, "missingness": fold.missingness, "imputer": fold.imputer}
            labels |= {"gap_rate": fold.gap_rate, "column_share": fold.column_share, "method": method}
            labels["fold"] = (fold.seed - study.seed) * fold.n_folds + fold.index
            return shared | {"labels": labels, "fold": fold}

        search = None
        if study.trials and (space := study.search_space(method)):
            split_fields = ("table", "seed", "n_folds", "index", "balanced")
            plain = Fold(**{key: getattr(fold, key) for key in split_fields})
            if is_plugin(method) and fold.imputer != "none" and self.about["tables"][name]["share missing"]:
                plain = replace(plain, imputer="simple")  # It may refuse the table's own gaps.
            search = SearchPlan(
                **learner(fold if study.search_each_condition else plain),
                space=space,
                fixed=study.settings.get(method, {}),
                asha=study.asha,
                n_trials=study.trials,
            )
            search = self.searches.setdefault(search.name, search)
        self.refits.append(Refit(**learner(fold), search=search, make_job=make_job))

    def load(self, source: Source) -> tuple[Dataset, Schema]:
        """Load a table, and fit a schema on all rows to find bad cells and shapes. No method sees that."""
        dataset = load_dataset(source)
        self.datasets[dataset.digest] = dataset
        return dataset, fit_schema(dataset)


def plan_grid(study: Study, folder: Path, absent: Sequence[str] = ()) -> Plan:
    """Plan a study whose relative paths start at `folder`. `absent` names tables that were left out."""
    tables: dict[str, Record] = {}
    plan = Plan(about={"tables": tables})
    for entry in study.datasets:
        dataset, schema = plan.load(entry.source(folder))
        if (name := entry.name or dataset.name) in tables:
            raise InputError(f'Two tables are called {name!r}; give one a name of its own with name = "...".')
        tables[name] = _traits(schema, len(dataset))
        n_folds = len(outer_splits(dataset, study.folds, study.seed))
        if n_folds < study.folds:
            raise InputError(f"{name} has rows, groups or times for {n_folds} folds only, not {study.folds}.")
        size = Size(len(dataset) * (n_folds - 1) // n_folds, len(schema.features), len(schema.classes))
        # Each repeat has a seed of its own, and so other folds and other gaps.
        folds = [
            Fold(table=dataset.digest, seed=seed, n_folds=n_folds, index=index, balanced=study.balance)
            for seed, index in product(range(study.seed, study.seed + study.repeats), range(n_folds))
        ]
        for condition, fold in product(_conditions(study, name, schema), folds[: study.max_folds]):
            for method in study.methods:
                plan.add(study, name, size, replace(fold, **condition), method)
    methods = {m: {"defaults": study.defaults(m), "space": study.search_space(m)} for m in study.methods}
    plan.about |= {
        "study": study.model_dump(mode="json", exclude={"datasets"}),
        "methods": methods,
        "absent": list(absent),
        "versions": {"python": platform.python_version()} | {name: version(name) for name in LIBRARIES},
    }
    return plan


def _conditions(study: Study, name: str, schema: Schema) -> list[Record]:
    """A table's gaps and imputers. As in the paper, one with gaps gets no more; one without, no imputer."""
    is_complete = not any(column.missing_rate for column in schema.used)
    mechanisms = study.missingness
    if not is_complete and study.gaps_in == "complete" and mechanisms != ["none"]:
        logger.warning(f'{name} has gaps of its own, so it gets no more; gaps_in = "all" would add them.')
        mechanisms = ["none"]
    if any(map(needs_driver, mechanisms)) and len(schema.features) < 2:
        raise InputError(f"{name} has one feature, and MAR gaps need another to depend on.")
    conditions: list[Record] = []
    for mechanism in mechanisms:
        if mechanism == "none":
            conditions += [{"imputer": imputer} for imputer in (["none"] if is_complete else study.imputers)]
            continue
        for rate, share, imputer in product(study.gap_rate, study.column_share, study.imputers):
            gaps = {"missingness": mechanism, "gap_rate": rate, "column_share": share}
            conditions.append(gaps | {"corrupt": study.corrupt, "imputer": imputer})
    return [
        fields | {"code": tuple(fingerprints(fields.get("missingness", ""), fields["imputer"]))}
        for fields in conditions
    ]


def _traits(schema: Schema, n_rows: int) -> Record:
    return {
        "rows": n_rows,
        "features": len(schema.features),
        "categorical features": sum(map(bool, schema.n_levels)),
        "classes": len(schema.classes),
        "share missing": sum(column.missing_rate for column in schema.used) / len(schema.used),
    }
