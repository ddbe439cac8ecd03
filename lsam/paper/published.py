"""A study's scores beside the paper's own."""

from collections import defaultdict

import numpy as np

from lsam.analysis.scores import ACCURACY, PAPER_NLL, Scores
from lsam.analysis.section import Rounded, Section
from lsam.errors import InputError
from lsam.study.records import Records
from lsam.study.results import Results
from lsam.tasks.classification import TINY, Classification


def paper_nll(probabilities: np.ndarray, labels: np.ndarray) -> float:
    """What the published runs call NLL. Its second term doubles the true one where there are two classes."""
    other = probabilities[np.arange(len(labels)), (1 - labels).clip(0)]
    second = np.where(labels < 2, -np.log(np.maximum(1 - other, TINY)), 0)
    return float((Classification.row_losses(probabilities, labels) + second).mean())


def beside(results: Results, records: Records, published: Scores) -> Section:
    columns = [ACCURACY.column, PAPER_NLL.column]
    theirs = published.untouched.reindex(columns=["dataset", "method", *columns])
    theirs = theirs.groupby(["dataset", "method"]).mean()
    folds = defaultdict(list)
    for cell, record in zip(results.cells, results.records, strict=True):
        key = cell["dataset"], cell["method"]
        key = key if key in theirs.index else (key[0], key[1].removesuffix("-paper"))
        is_untouched = cell["missingness"] == cell["imputer"] == "none" and "accuracy" in cell
        if is_untouched and key in theirs.index and (arrays := records.get_arrays(record)):
            loss = paper_nll(arrays["predictions"], arrays["labels"])
            folds[key, cell["method"]].append((cell["accuracy"], loss))
    if not folds:
        raise InputError("The published results have no table and method by a name that the study has.")
    rows = []
    for (key, method), own in folds.items():
        (accuracy, loss), (their_accuracy, their_loss) = np.mean(own, axis=0), theirs.loc[key]
        accuracies = Rounded(accuracy), Rounded(their_accuracy), Rounded(accuracy - their_accuracy, "+z.3f")
        rows.append([key[0], method, *accuracies, Rounded(loss), Rounded(their_loss)])
    return Section(
        "Beside the published figures",
        "With no added gaps and no imputer. With two classes, the paper's NLL is twice the true one.",
        ["table", "method", "accuracy", "published accuracy", "difference", "paper's NLL", "published NLL"],
        rows,
        name="published",
        chapter="Summary",
    )
