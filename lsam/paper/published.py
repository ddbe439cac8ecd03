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
    """The loss that the published runs call NLL. With two classes, it is twice the true NLL."""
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
    for (key, method), by_fold in folds.items():
        (accuracy, loss), (their_accuracy, their_loss) = np.mean(by_fold, axis=0), theirs.loc[key]
        accuracies = Rounded(accuracy), Rounded(their_accuracy), Rounded(accuracy - their_accuracy, "+z.3f")
        rows.append([key[0], method, *accuracies, Rounded(loss), Rounded(their_loss)])
    text = "With no added gaps and no imputer. With two classes, the paper's NLL is twice the true one."
    header = ["table", "method", "accuracy", "published accuracy", "difference"]
    header += ["paper's NLL", "published NLL"]
    return Section("Beside the published figures", text, header, rows, name="published", chapter="Summary")
