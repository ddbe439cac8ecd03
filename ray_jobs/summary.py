"""The table that `lsam grid` ends with."""

from statistics import geometric_mean
from typing import Any

from lsam.cli.display import print_table
from lsam.study.results import Results


def print_means(results: Results) -> None:
    """A row per condition and a column per method, and each method's loss over the last one's."""
    means = results.means()
    methods = list(dict.fromkeys(cell["labels"]["method"] for cell in results.outline["cells"]))
    n_folds = 1 + max(cell["labels"]["fold"] for cell in results.outline["cells"])
    for loss, other, title in (("nll", "accuracy", "Test NLL (accuracy)"), ("rmse", "r2", "Test RMSE (R²)")):
        own = {key: row for key, row in means.items() if any(loss in mean for mean in row.values())}
        rows = [
            [*key, *(_cell(row.get(m), loss, other, n_folds) for m in methods)] for key, row in own.items()
        ]
        whole = [row for row in own.values() if all(row.get(m, {}).get("folds") == n_folds for m in methods)]
        if whole and len(methods) > 1:
            ratios = [
                [(row[m][loss] + 1e-12) / (row[methods[-1]][loss] + 1e-12) for row in whole] for m in methods
            ]
            rows.append([f"over {methods[-1]}", "", "", *(f"{geometric_mean(each):.3f}" for each in ratios)])
        if rows:
            print_table(
                f"{title}, mean of {n_folds} folds", ["dataset", "missingness", "imputer", *methods], rows
            )


def _cell(mean: dict[str, Any] | None, loss: str, other: str, n_folds: int) -> str:
    if mean is None:
        return ""
    figure = f"{mean[loss]:.4f}" if loss == "nll" else f"{mean[loss]:.5g}"
    return f"{figure} ({mean[other]:.3f})" + f", {mean['folds']} of {n_folds} folds" * (
        mean["folds"] < n_folds
    )
