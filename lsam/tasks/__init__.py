"""What a model predicts: classes or a number. Each task is one module, and is known by its name."""

from typing import Literal

from lsam.errors import InputError
from lsam.table import Table
from lsam.tasks.classification import Classification
from lsam.tasks.regression import Regression
from lsam.tasks.task import Task

TaskName = Literal["classification", "regression"]
TASKS: dict[str, type[Task]] = {"classification": Classification, "regression": Regression}


def get_task(name: str) -> type[Task]:
    if name not in TASKS:
        raise InputError(f"`task` must be one of {', '.join(TASKS)}, not {name!r}.")
    return TASKS[name]


def fit_task(table: Table) -> Task:
    """The table's task, with its link centred on the table's labels."""
    return get_task(table.task).fit(table)
