"""The study file: which tables, gaps, imputers and methods to compare."""

import difflib
import re
import tomllib
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from lsam.config import (
    COLUMN_SHARE,
    GAP_RATE,
    MAX_FOLDS,
    MAX_MEMBERS,
    MAX_REPEATS,
    MAX_TRIALS,
    Choices,
    Space,
)
from lsam.data.gaps import check_mechanism
from lsam.data.options import ReadOptions
from lsam.data.sources import Source
from lsam.errors import InputError
from lsam.methods.imputers import check_imputer
from lsam.methods.registry import get_method, is_lsam
from lsam.plugins import is_plugin
from lsam.study.proposals import DEFAULT_SAMPLER, check_sampler
from lsam.tasks import TaskName
from lsam.tasks.metrics import MetricName

DEFAULT_SCHEDULER = {"name": "asha"}
Share = Annotated[float, Field(gt=0, le=1)]


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True)


class TableEntry(_Section):
    path: str
    name: str | None = None
    target: str | None = None
    task: TaskName | None = None
    groups: str | Literal[False] | None = None
    time: str | None = None
    weight: str | None = None
    drop: list[str] = []
    categorical: list[str] = []
    encoding: str | None = None
    separator: str | None = None
    header: bool = True
    missing: list[str | int | float] = []
    sheet: str | None = None
    decimal: str | None = None
    day_first: bool | None = None
    keep_extremes: bool = False

    @property
    def known_as(self) -> str:
        """The table's name, as far as that can be told without reading the table."""
        return self.name or Path(self.path.rpartition(":")[2].removesuffix(".gz")).stem

    def source(self, folder: Path) -> Source:
        """A relative path starts from the study file's folder, or failing that from the current one."""
        given = self.model_dump(exclude={"path", "name"})
        given = {name: tuple(value) if isinstance(value, list) else value for name, value in given.items()}
        names = [field.name for field in fields(ReadOptions) if field.name in given]
        options = ReadOptions(**{name: given.pop(name) for name in names})
        beside = folder / self.path
        return Source(str(beside) if beside.exists() else self.path, options=options, **given)


class Study(_Section):
    """The contents of a study file; docs/studies.md explains each key."""

    datasets: list[TableEntry] = Field(min_length=1)
    missingness: list[str] = Field(["none"], min_length=1)
    imputers: list[str] = Field(["none"], min_length=1)
    methods: list[str] = Field(["lsam", "lightgbm"], min_length=1)
    gpu_methods: list[str] = []
    folds: int = Field(4, ge=2, le=MAX_FOLDS)
    repeats: int = Field(1, ge=1, le=MAX_REPEATS)
    max_folds: int | None = Field(None, ge=1)
    trials: int = Field(20, ge=0, le=MAX_TRIALS)
    inner_folds: int | None = Field(None, ge=1, le=MAX_MEMBERS)
    seed: int = Field(0, ge=0)
    gap_rate: list[Share] = Field([GAP_RATE], min_length=1)
    column_share: list[Share] = Field([COLUMN_SHARE], min_length=1)
    corrupt: Literal["all", "train", "test"] = "all"
    gaps_in: Literal["complete", "all"] = "complete"
    balance: bool | Literal["oversample"] = False
    search_each_condition: bool = False
    asha: bool = True
    scheduler: Choices = DEFAULT_SCHEDULER
    sampler: Choices = DEFAULT_SAMPLER
    keep_models: bool = False
    metric: MetricName | None = None
    settings: dict[str, Choices] = {}
    space: dict[str, Space] = {}

    @field_validator("datasets", mode="before")
    @classmethod
    def _paths_alone(cls, entries: Any) -> Any:
        if not isinstance(entries, list):
            return entries
        return [{"path": entry} if isinstance(entry, str) else entry for entry in entries]

    @field_validator("gap_rate", "column_share", mode="before")
    @classmethod
    def _one_or_a_sweep(cls, shares: Any) -> Any:
        return shares if isinstance(shares, list) else [shares]

    @field_validator("scheduler", "sampler", mode="before")
    @classmethod
    def _name_alone(cls, choice: Any, info: ValidationInfo) -> Any:
        choice = {"name": choice} if isinstance(choice, str) else choice
        if not isinstance(choice, dict) or not isinstance(choice.get("name", ""), str):
            raise InputError(f'{info.field_name} must be a name, or a table of name = "..." and options.')
        return cls.model_fields[str(info.field_name)].default | choice

    @field_validator("metric", mode="before")
    @classmethod
    def _any_spelling(cls, name: Any) -> Any:
        return re.sub("^log.?loss$", "nll", name.lower()) if isinstance(name, str) else name

    @model_validator(mode="after")
    def _check_names(self) -> Self:
        for key in ("missingness", "imputers", "methods", "gap_rate", "column_share"):
            if len(set(names := getattr(self, key))) < len(names):
                raise InputError(f"{key} names something twice.")
        for name in self.missingness:
            check_mechanism(name)
        for name in self.imputers:
            check_imputer(name)
        if unused := [name for name in (*self.settings, *self.space) if name not in self.methods]:
            raise InputError(f"There are settings or a space for {unused[0]!r}, which is not in methods.")
        if unused := [name for name in self.gpu_methods if name not in self.methods or not is_plugin(name)]:
            raise InputError(f"gpu_methods names {unused[0]!r}, which is not a plug-in in methods.")
        for name in self.methods:
            for key, options in self.space.get(name, {}).items():
                for value in _extremes(f"space.{name}.{key}", options):
                    get_method(name).complete({**self.settings.get(name, {}), key: value})
            self.defaults(name)
            if self.sampler != DEFAULT_SAMPLER:
                check_sampler(self.sampler, self.search_space(name))
        if not self.asha and self.scheduler != DEFAULT_SCHEDULER:
            raise InputError("asha = false stops no trial, so it cannot go with a scheduler; remove one.")
        if self.keep_models and not ("none" in self.imputers and any(map(is_lsam, self.methods))):
            raise InputError("keep_models keeps LSAM's models that have no imputer, and the study has none.")
        return self

    def outline(self) -> dict[str, Any]:
        """The study's keys, and each method's defaults and space, for a report."""
        methods = {m: {"defaults": self.defaults(m), "space": self.search_space(m)} for m in self.methods}
        return {"study": self.model_dump(mode="json", exclude={"datasets"}), "methods": methods}

    @property
    def plugin_names(self) -> list[str]:
        return [name for name in (*self.methods, *self.imputers, *self.missingness) if is_plugin(name)]

    def defaults(self, method: str) -> list[Choices]:
        """The method's default settings, with the study's fixed values in them, and moved into its ranges."""
        found, fixed = get_method(method), self.settings.get(method, {})
        whole = [found.complete(setting | fixed) for setting in found.defaults]
        ranges = self.space.get(method, {}).items()
        whole = [
            found.complete(setting | {name: _nearest(setting.get(name), options) for name, options in ranges})
            for setting in whole
        ]
        return [setting for index, setting in enumerate(whole) if setting not in whole[:index]]

    def search_space(self, method: str) -> Space:
        """The method's search space without the settings that the study fixes, plus the study's ranges."""
        fixed = self.settings.get(method, {})
        free = {name: options for name, options in get_method(method).space.items() if name not in fixed}
        return free | self.space.get(method, {})


def _nearest(value: Any, options: list[Any] | dict[str, Any]) -> Any:
    """The value that the options allow which is most like this one."""
    is_number = type(value) in (int, float)
    if isinstance(options, list):
        numbers = [option for option in options if is_number and type(option) in (int, float)]
        return value if value in options else min(numbers, key=lambda n: abs(n - value), default=options[0])
    nearest = min(max(value, options["low"]), options["high"]) if is_number else options["low"]
    return round(nearest) if type(options["low"]) is type(options["high"]) is int else nearest


def _extremes(where: str, options: list[Any] | dict[str, Any]) -> list[Any]:
    if isinstance(options, list) and options:
        return options
    if isinstance(options, dict) and set(options) - {"log"} == {"low", "high"}:
        low, high = bounds = [options["low"], options["high"]]
        numbers = all(isinstance(bound, int | float) for bound in bounds)
        if numbers and low <= high and (low > 0 or not options.get("log")):
            return bounds
    raise InputError(f"{where} must be a list of choices, or low <= high with an optional log (and low > 0).")


def read_study(path: Path, changes: Sequence[str] = ()) -> Study:
    """Read and check a study file. `changes` are lines of TOML, whose keys replace the file's."""
    if not path.is_file():
        raise InputError(f"The study file {path} does not exist.")
    try:
        keys = tomllib.loads(path.read_text("utf-8-sig"))
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML in UTF-8: {error}.") from None
    return make_study(keys, changes, str(path))


def make_study(keys: dict[str, Any], changes: Sequence[str], where: str) -> Study:
    for change in changes:
        try:
            changed = tomllib.loads(change)
        except ValueError:
            raise InputError(
                f"The change {change} is not TOML, as folds=2 and 'methods=[\"lsam\"]' are."
            ) from None
        for section in ("settings", "space"):  # Drop the entries of methods that the change removes.
            if isinstance(kept := changed.get("methods"), list) and isinstance(keys.get(section), dict):
                keys[section] = {name: value for name, value in keys[section].items() if name in kept}
        keys = _merged(keys, changed)
    try:
        return Study.model_validate(keys)
    except ValidationError as error:
        raise InputError(f"{where}: {_explain(error)}") from None


def _merged(old: Any, new: Any) -> Any:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return old | {key: _merged(old.get(key), value) for key, value in new.items()}


def _explain(error: ValidationError) -> str:
    # A misspelled key also shows as a missing one, and the spelling is the better clue.
    first = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
    where = ".".join(map(str, first["loc"]))
    if first["type"] == "extra_forbidden":
        known = (Study if len(first["loc"]) == 1 else TableEntry).model_fields
        close = difflib.get_close_matches(str(first["loc"][-1]), known, n=1)
        hint = f"did you mean {close[0]!r}?" if close else f"use {', '.join(known)}."
        return f"unknown key {where!r}; {hint}"
    if first["type"] == "value_error":
        return str(first["ctx"]["error"])
    if first["type"] == "missing":
        return f"the key {where!r} is missing."
    return f"{where}: {first['msg']}, not {first['input']!r}."
