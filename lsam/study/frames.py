"""A study's cells and trials as tables for pandas."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lsam.config import Choices
from lsam.storage import Store
from lsam.study.records import Records
from lsam.study.results import HARDWARE, LABELS, SWEPT, TIMES, Results, read_trials
from lsam.study.winners import find_settings

if TYPE_CHECKING:
    import pandas as pd

TRIAL_COLUMNS = (
    *LABELS,
    *SWEPT,
    "search",
    "trial",
    "state",
    "loss",
    "is_default",
    "is_chosen",
    *TIMES,
    *HARDWARE,
    "error",
)


@dataclass(frozen=True, eq=False)
class StudyFrames:
    cells: "pd.DataFrame"  # The rows of results.csv.
    trials: "pd.DataFrame"  # Those of trials.csv, with a column for each setting.
    folder: str

    def settings(self, search: int | None = None, trial: int | None = None) -> list[Choices]:
        """The settings that a search chose, or those of one of its trials, for an estimator's `settings`.

        Both numbers are columns of `trials`. `search` may be left out if only one search is LSAM's.
        """
        return find_settings(Records(Store(self.folder, patience=0)), search, trial)


def load_study(folder: str | Path) -> StudyFrames:
    """What a study has stored so far, from the folder or address of `lsam grid` or `lsam tune`."""
    import pandas as pd

    results = Results.read(records := Records(Store(str(folder), patience=0)))
    return StudyFrames(
        pd.DataFrame(results.columns), pd.DataFrame(trial_columns(records, results)), records.store.location
    )


def trial_columns(records: Records, results: Results) -> dict[str, list[Any]]:
    rows = []
    for index, (search, trials) in enumerate(read_trials(records, results.outline)):
        chosen = results.winners.get(search["winner"], {}).get("trials", ())
        for trial in trials:
            number, is_default = trial["number"], trial["proposal"] is None
            about = (
                trial
                | search["labels"]
                | {"search": index, "trial": number, "is_default": is_default, "is_chosen": number in chosen}
            )
            # A plug-in's setting may have the name of another column, as `loss` has.
            setting = {
                "setting_" * (name in TRIAL_COLUMNS) + name: value for name, value in trial["setting"].items()
            }
            rows.append({name: about.get(name) for name in TRIAL_COLUMNS} | setting)
    names = dict.fromkeys([*TRIAL_COLUMNS, *(name for row in rows for name in row)])
    return {name: [row.get(name) for row in rows] for name in names}
