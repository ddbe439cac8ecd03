"""A study's cells as one score for each table and contender. The table is the unit of every test."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import pandas as pd

from lsam.data.columns import IN_ORDER, fit_columns
from lsam.data.options import DEFAULT_OPTIONS
from lsam.errors import InputError
from lsam.files.cells import text_of
from lsam.files.formats import read_file
from lsam.files.frames import Frame
from lsam.files.names import check_names
from lsam.storage import localize
from lsam.study.records import Record
from lsam.study.results import Row

NAMES = ["dataset", "missingness", "imputer", "method"]
GAPS = ["missingness", "gap_rate", "column_share"]
CONTENDER = ["method", "imputer"]
FOLD = ["dataset", *CONTENDER, "fold"]


class Metric(NamedTuple):
    column: str
    title: str
    sign: int  # 1 if more is better.


ACCURACY, PAPER_NLL = Metric("accuracy", "accuracy", 1), Metric("paper_nll", "the paper's NLL", -1)
NLL, RMSE, R2 = Metric("nll", "NLL", -1), Metric("rmse", "RMSE", -1), Metric("r2", "R²", 1)
METRICS = (ACCURACY, NLL, PAPER_NLL, R2)  # Those that are ranked.
HEADLINES = [ACCURACY, NLL, RMSE, Metric("auroc", "AUROC", 1), Metric("auprc", "AUPRC", 1)]
HEADLINES += [Metric("brier", "Brier score", -1), Metric("mae", "MAE", -1)]
LOSSES = (NLL, PAPER_NLL, RMSE)


@dataclass(frozen=True, eq=False)
class Condition:
    """Cells that are compared with each other: a kind of gaps, or the tables as they came."""

    title: str
    name: str
    cells: pd.DataFrame
    has_added_gaps: bool = False


@dataclass(frozen=True, eq=False)
class Scores:
    cells: pd.DataFrame
    methods: list[str]  # The first is the one that the others are compared with.
    known_incomplete: frozenset[str]
    headline: str | None = None  # The study's metric, which is ranked first.

    @classmethod
    def of(cls, cells: Sequence[Row] | pd.DataFrame, outline: Record | None = None) -> Self:
        frame = pd.DataFrame(cells)
        # A file of results, or a study from before sweeps, may not say which fold or rate a cell had.
        numbers = frame.reindex(columns=["fold", *GAPS[1:]]).fillna(0)
        numbers.loc[frame["missingness"] == "none", GAPS[1:]] = 0
        planned = [cell["labels"]["method"] for cell in outline["cells"]] if outline else frame["method"]
        finished, tables = set(frame["method"]), (outline or {}).get("tables", {})
        incomplete = frozenset(name for name, traits in tables.items() if traits["share missing"])
        methods = [method for method in dict.fromkeys(planned) if method in finished]
        return cls(
            frame.assign(**numbers), methods, incomplete, (outline or {}).get("study", {}).get("metric")
        )

    @classmethod
    def read(cls, location: str) -> Self:
        """Read scores from a file with the columns of `results.csv`, or at least its names and one score."""
        table = read_file(localize(location), expect=NAMES)
        table = table.rename_columns(["_".join(name.casefold().split()) for name in table.column_names])
        check_names(table.column_names, location)
        scored = [metric.column for metric in METRICS if metric.column in table.column_names]
        if not (scored and set(NAMES) <= set(table.column_names)):
            raise InputError(
                f"{location} needs rows with {', '.join(NAMES)}, and accuracy, nll, paper_nll or r2."
            )
        texts = {name: [text_of(value).strip() for value in table[name].to_pylist()] for name in NAMES}
        frame = pd.DataFrame(texts)
        is_blank = frame == ""
        if (partly := is_blank.any(axis=1) & ~is_blank.all(axis=1)).any():
            raise InputError(f"{location}: row {partly.argmax() + 1} lacks one of {', '.join(NAMES)}.")
        numbers = table.select([*scored, *(set(table.column_names) & {"fold", RMSE.column, *GAPS[1:]})])
        for column in fit_columns(Frame(numbers), (), DEFAULT_OPTIONS):
            if column.levels:
                raise InputError(f"{location}: the column {column.name} must hold numbers.")
            frame[column.name] = column.read(
                numbers[column.name].combine_chunks(), DEFAULT_OPTIONS, column.decimal, IN_ORDER
            )
        scores = cls.of(frame[~is_blank.all(axis=1)])
        if (twice := scores.cells.duplicated([*NAMES, *GAPS[1:], "fold"])).any():
            raise InputError(f"{location}: row {twice.idxmax() + 1} repeats a cell; number the folds.")
        return scores

    @cached_property
    def metrics(self) -> list[Metric]:
        scored = self.cells.columns[self.cells.notna().any()]
        first = [metric for metric in HEADLINES if metric.column == self.headline]
        return [metric for metric in dict.fromkeys([*first, *METRICS]) if metric.column in scored]

    @cached_property
    def untouched(self) -> pd.DataFrame:
        return self.cells[(self.cells["missingness"] == "none") & (self.cells["imputer"] == "none")]

    @cached_property
    def incomplete(self) -> frozenset[str]:
        """The tables that came with gaps: those known to, and those imputed though no gaps were added."""
        is_imputed = (self.cells["missingness"] == "none") & (self.cells["imputer"] != "none")
        return self.known_incomplete | set(self.cells["dataset"][is_imputed])

    @cached_property
    def conditions(self) -> list[Condition]:
        return [condition for condition in self._conditions() if len(condition.cells)]

    def _conditions(self) -> Iterator[Condition]:
        is_plain = self.cells["missingness"] == "none"
        plain, gappy = self.cells[is_plain], self.cells[~is_plain]
        is_incomplete = plain["dataset"].isin(self.incomplete)
        yield Condition("Complete tables", "complete", plain[~is_incomplete])
        is_swept = len(gappy[GAPS[1:]].drop_duplicates()) > 1
        for (mechanism, rate, share), cells in gappy.groupby(GAPS, sort=False):
            title = mechanism if ":" in mechanism else mechanism.upper().replace("-LOGISTIC", ", logistic")
            title += f", {100 * rate:g}% of {100 * share:g}% of columns" * is_swept
            yield Condition(title, mechanism + f"-{rate:g}-{share:g}" * is_swept, cells, has_added_gaps=True)
        yield Condition("Tables with gaps of their own", "incomplete", plain[is_incomplete])

    def before_gaps(self, cells: pd.DataFrame) -> pd.DataFrame:
        """The same contenders on the same folds with no added gaps. A complete table needed no imputer."""
        wanted, plain = cells[FOLD].drop_duplicates(), self.cells[self.cells["missingness"] == "none"]
        unimputed = self.untouched[~self.untouched["dataset"].isin(self.incomplete)].drop(columns="imputer")
        return pd.concat([wanted.merge(plain), wanted.merge(unimputed)]).drop_duplicates(FOLD)

    def table(self, cells: pd.DataFrame, metric: Metric, *, as_change: bool = False) -> pd.DataFrame:
        """Table x (method, imputer), as means over the folds that all of a table's contenders finished."""
        cells, column = cells.dropna(subset=metric.column), metric.column
        if as_change:
            before = self.before_gaps(cells)[[*FOLD, column]].rename(columns={column: "before"})
            cells = cells.merge(before, on=FOLD)
            cells = cells.assign(**{column: cells[column] - cells["before"]})
        contenders = cells[CONTENDER].drop_duplicates()
        contenders = contenders.sort_values(
            "method", key=lambda names: names.map(self.methods.index), kind="stable"
        )
        folds = cells.pivot(index=["dataset", "fold"], columns=CONTENDER, values=column)
        is_shared = (folds.notna() == folds.notna().groupby("dataset").transform("any")).all(axis=1)
        means = folds[is_shared].groupby("dataset").mean()
        return means.reindex(index=cells["dataset"].unique(), columns=pd.MultiIndex.from_frame(contenders))


def label(contender: tuple[str, str]) -> str:
    method, imputer = contender
    return method if imputer == "none" else f"{method} + {imputer}"
