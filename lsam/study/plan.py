"""The searches and refits that a run consists of, and the names of their records."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from lsam import storage
from lsam.config import REVISION, Choices, Space
from lsam.data.copies import find_groups
from lsam.data.dataset import Dataset
from lsam.data.encoding import encoded, fit_schema
from lsam.data.schema import Schema
from lsam.data.screening import tame_rows
from lsam.data.sources import Source, load_dataset
from lsam.errors import InputError
from lsam.methods.imputers import imputer_code
from lsam.methods.protocol import Size
from lsam.methods.registry import get_method
from lsam.plugin_code import NO_CODE, Code, fingerprints
from lsam.storage import Store
from lsam.study.file import DEFAULT_SCHEDULER, Study
from lsam.study.folds import Fold, publish
from lsam.study.jobs import Cell, Job, Trial
from lsam.study.migration import under_stored_names
from lsam.study.outline import put_outline, title
from lsam.study.proposals import DEFAULT_SAMPLER
from lsam.study.records import Record, Records
from lsam.tasks.metrics import FOR_NUMBERS

ASHA_SHARE = 0.4  # Of the cost of running every trial to its end.
SEARCHED_COST = 2.5  # A searched setting's cost over a default one's, and a winner's over the defaults'.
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
    accelerated: bool

    @property
    def key(self) -> tuple[Any, ...]:
        balancing = {False: [], True: ["balanced"], "oversample": ["oversampled"]}[self.fold.balanced]
        extras = balancing + fingerprints(self.method)
        defaults = list(map(get_method(self.method).key, self.defaults))
        return REVISION, self.fold.name, self.method, defaults, self.inner_folds, *extras

    @property
    def job_fields(self) -> Record:
        return {
            "fold": self.fold,
            "method": self.method,
            "inner_folds": self.inner_folds,
            "accelerated": self.accelerated,
        }

    @property
    def seconds(self) -> float:
        """A rough cost of the defaults on one core."""
        method = get_method(self.method)
        return sum(method.seconds(self.size, setting, self.inner_folds) for setting in self.defaults)


@dataclass(frozen=True, kw_only=True)
class SearchPlan(Learner):
    space: Space
    fixed: Choices
    asha: bool
    scheduler: Choices
    sampler: Choices
    limits_cost: bool  # Whether to pass over the dearest corners of the space.
    n_trials: int
    metric: str | None  # None is the log-loss or the squared error.

    @cached_property
    def name(self) -> str:
        """The folder of the trials. It omits their number, so a longer search continues a shorter one."""
        options = self.metric, self.scheduler, self.sampler
        changed = [option for option in options if option not in (None, DEFAULT_SCHEDULER, DEFAULT_SAMPLER)]
        return f"trials/{storage.digest(self.key, self.space, self.fixed, self.asha, *changed)}"

    @cached_property
    def winner(self) -> str:
        return f"winners/{storage.digest(self.name, self.n_trials)}"

    def trial(self, number: int, setting: Choices) -> Trial:
        names: Record = {"name": f"{self.name}/{number}", "title": f"{title(self.labels)} trial {number}"}
        return Trial(**names, settings=(setting,), metric=self.metric, **self.job_fields)

    def outline(self) -> Record:
        return {"labels": self.labels, "name": self.name, "winner": self.winner, "n_trials": self.n_trials}


@dataclass(frozen=True, kw_only=True)
class Refit(Learner):
    """A fit with the settings that a search chose, or with the defaults."""

    search: SearchPlan | None
    make_job: MakeJob = Cell
    keeps_model: bool = False

    @cached_property
    def name(self) -> str:
        return f"cells/{storage.digest(self.key, self.search and self.search.winner)}"

    def fit_key(self, settings: Sequence[Choices]) -> str:
        """What decides the result, whichever search chose these settings."""
        return storage.digest(self.key, settings)

    def job(self, settings: tuple[Choices, ...]) -> Job:
        return self.make_job(name=self.name, title=title(self.labels), settings=settings, **self.job_fields)

    def outline(self) -> Record:
        winner = self.search and self.search.winner
        return {"labels": self.labels, "name": self.name, "winner": winner, "fold": self.fold.name}


@dataclass
class Plan:
    datasets: dict[str, Dataset] = field(default_factory=dict)  # By digest.
    readings: dict[str, str] = field(default_factory=dict)  # A digest of each dataset's encoded rows.
    searches: dict[str, SearchPlan] = field(default_factory=dict)
    refits: list[Refit] = field(default_factory=list)
    product: str = "cells"  # What the refits are to a user.
    about: Record = field(default_factory=dict)  # For the report: the study's keys, its tables and versions.
    code: Code = NO_CODE  # The plug-ins beside the study file, which workers are sent.

    @property
    def n_trials(self) -> int:
        return sum(search.n_trials for search in self.searches.values())

    def outline(self) -> Record:
        """All that `status` and `report` need to find this study's records, with no table at hand."""
        searches = [search.outline() for search in self.searches.values()]
        return {"searches": searches, "cells": [refit.outline() for refit in self.refits], **self.about}

    def publish(self, records: Records) -> None:
        """Store the outline, and put the tables where workers can read them."""
        put_outline(records, self.outline())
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
        self,
        study: Study,
        name: str,
        size: Size,
        fold: Fold,
        searched: Fold,
        method: str,
        make_job: MakeJob = Cell,
        keeps_model: bool = False,
    ) -> None:
        """Add a refit of `method` on `fold`, and a search for its settings on `searched`, once."""
        if study.metric and (study.metric in FOR_NUMBERS) == bool(size.n_classes):
            outcome = "classes" if size.n_classes else "a number"
            raise InputError(f"The metric {study.metric} does not suit {name}, whose target is {outcome}.")
        shared: Record = {"method": method, "defaults": study.defaults(method), "size": size}
        shared["inner_folds"] = study.inner_folds
        shared["accelerated"] = get_method(method).accelerated or method in study.gpu_methods

        def learner(fold: Fold) -> Record:
            labels: Record = {"dataset": name, "missingness": fold.missingness, "imputer": fold.imputer}
            labels |= {"gap_rate": fold.gap_rate, "column_share": fold.column_share, "method": method}
            labels["fold"] = (fold.seed - study.seed) * fold.n_folds + fold.index
            return shared | {"labels": labels, "fold": fold}

        search = None
        if study.trials and (space := study.search_space(method)):
            search = SearchPlan(
                **learner(searched),
                space=space,
                fixed=study.settings.get(method, {}),
                asha=study.asha,
                scheduler=study.scheduler,
                sampler=study.sampler,
                limits_cost=get_method(method).trusts_defaults and method not in study.space,
                n_trials=max(study.trials, len(shared["defaults"])),
                metric=None if study.metric in ("nll", "rmse") else study.metric,
            )
            search = self.searches.setdefault(search.name, search)
        self.refits.append(Refit(**learner(fold), search=search, make_job=make_job, keeps_model=keeps_model))

    def load(self, source: Source) -> tuple[Dataset, Schema]:
        """Load a table and encode all its rows, to find bad cells, shapes and groups. No method sees that."""
        dataset = load_dataset(source)
        tame, schema = tame_rows(dataset), fit_schema(dataset)
        with encoded(dataset, schema) as table:
            reading = storage.digest(
                table.digest, tame is None or np.delete(dataset.file_rows, tame).tolist()
            )
            dataset = replace(dataset, groups=find_groups(dataset, schema, table, None))
        self.datasets[dataset.digest], self.readings[dataset.digest] = dataset, reading
        return dataset, schema

    def folds(self, dataset: Dataset, folds: Sequence[Fold], store: Store | None) -> Sequence[Fold]:
        """The folds of one condition, named also by how the table is read and by the code that changes it."""
        first = folds[0]
        code = self.readings[dataset.digest], *fingerprints(first.missingness), *imputer_code(first.imputer)
        named = [replace(fold, code=code) for fold in folds]
        return under_stored_names(named, dataset, store) if store else named
