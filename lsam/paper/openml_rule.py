"""The paper's rule for choosing tables from OpenML."""

from typing import Any

from lsam.files.openml_source import list_openml

SUITE = "OpenML-CC18"  # Of the complete tables; the paper's incomplete ones come from all of OpenML.
ROWS, COLUMNS = range(1_000, 10_001), range(30, 251)
MIN_INCOMPLETE = 0.05  # Of the rows, not of the cells.
COUNTS = ("Instances", "Features", "Classes", "InstancesWithMissingValues")


def by_the_papers_rule() -> dict[str, dict[str, int]]:
    """The ids, by name, of OpenML's complete and incomplete tables of the paper's sizes (section 6.2.1)."""

    def choose(tables: list[dict[str, Any]], *, incomplete: bool) -> dict[str, int]:
        chosen: dict[str, int] = {}
        for table in sorted(tables, key=lambda table: table["did"]):  # A name's first version that fits.
            counts = [table.get(f"NumberOf{name}") for name in COUNTS]
            if None in counts:
                continue
            n_rows, n_columns, n_classes, n_incomplete = map(int, counts)  # type: ignore[arg-type]
            has_the_gaps = n_incomplete >= MIN_INCOMPLETE * n_rows if incomplete else not n_incomplete
            if n_rows in ROWS and n_columns in COLUMNS and n_classes > 1 and has_the_gaps:
                chosen.setdefault(table["name"], table["did"])
        return chosen

    complete = choose(list_openml(SUITE), incomplete=False)
    incomplete = choose(list_openml(), incomplete=True)
    return {"complete": complete, "incomplete": {n: i for n, i in incomplete.items() if n not in complete}}
