"""`lsam tune` beside the default, and beside LightGBM searched and blended in the same way. Resumable."""

import argparse
import logging
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from cases import add_case_options, load_cases
from sklearn.metrics import log_loss

from lsam.data.arrays import as_dataset
from lsam.data.encoding import fit_schema
from lsam.data.sources import Source
from lsam.methods.protocol import Context, Size
from lsam.methods.registry import get_method
from lsam.storage import Store
from lsam.study.file import Study
from lsam.study.folds import Fold
from lsam.study.plan import Plan
from lsam.study.records import Records
from lsam.study.results import read_trials
from ray_jobs.driver import run_plan
from ray_jobs.options import RunOptions

METHODS = ("lsam", "lightgbm")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_case_options(parser)
    parser.add_argument("--trials", type=int, default=50)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--out", type=Path, default=Path("runs/tuned"))
    args = parser.parse_args()
    logging.getLogger("lsam").setLevel(logging.ERROR)
    args.out.mkdir(parents=True, exist_ok=True)
    cases, records = list(load_cases(args)), Records(Store(str(args.out)))

    # The searches of `lsam tune`, for all cases and both methods on one Ray; the fits follow here.
    plan, searches = Plan(), {}
    for case in cases:
        case.X.assign(target=case.y).to_parquet(path := args.out / f"{case.name}.parquet", index=False)
        dataset, schema = plan.load(Source(str(path), task="classification"))
        size = Size(len(dataset), len(schema.features), len(schema.classes))
        for method in args.methods:
            study = Study.model_validate(
                {"datasets": [str(path)], "methods": [method], "trials": args.trials}
            )
            fold = Fold(table=dataset.digest, seed=0)
            plan.add(study, case.name, size, fold, fold, method)
            searches[case.name, method] = plan.refits.pop().search
    run_plan(plan, records, RunOptions(), time.time())

    losses = {}
    for case in cases:
        schema = fit_schema(as_dataset(case.X, case.y, "classification"))
        train = replace(schema.encode(case.X), labels=schema.encode_labels(case.y)[0])
        predictions = {}
        for method in args.methods:
            search = searches[case.name, method]
            for name, settings in (
                ("default", search.defaults),
                ("tuned", records.get(search.winner)["settings"]),
            ):
                predict = get_method(method).fit(train, settings, Context())
                predictions[f"{method} {name}"] = predict(schema.encode(case.X_test))
        losses[case.name] = {
            name: log_loss(case.y_test, found, labels=schema.classes) for name, found in predictions.items()
        }
    table, trials = pd.DataFrame(losses).T, read_trials(records, plan.outline())
    for method in args.methods:
        table[f"{method} ratio"] = table[f"{method} tuned"] / table[f"{method} default"]
        table[f"{method} search minutes"] = {
            search["labels"]["dataset"]: sum(trial["cpu_seconds"] for trial in found) / 60
            for search, found in trials
            if search["labels"]["method"] == method
        }
    table.loc["geometric mean"] = np.exp(np.log(table).mean())
    print(table.round(4).to_string())


if __name__ == "__main__":
    main()
