"""What each part of the default is worth: log-loss without it over that with it, also under shift."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from cases import Case
from peers import lsam
from runs import make_parser, run
from shift import UNCHANGED, changes

# All but the first start from the setting that `settings=[{}]` gives, which lies between the default's two.
VARIANTS = {
    "the default: two settings": {},
    "one setting": {"settings": [{}]},
    "one member, not seven": {"settings": [{}], "n_folds": 1},
    "no extra gaps": {"settings": [{"extra_gaps": 0.0}]},
    "no thinning": {"settings": [{"thinning": 0.0}]},
    "Adam, not Muon": {"settings": [{"optimizer": "adam"}]},
    "dividing by the sum of attention": {"settings": [{"normalisation": 1.0}]},
    "no cut points": {"settings": [{"cuts": False}]},
    "no ramps": {"settings": [{"ramp_height": 0.0}]},
    "no side task": {"settings": [{"reconstruction": 0.0}]},
    "almost no concrete dropout": {"settings": [{"drop_prior": 0.01}]},
    "no query-key term": {"settings": [{"attention": 0.0}]},
    "no missing flags": {"settings": [{"missing_flags": False}]},
    "no weight averaging": {"settings": [{"averaging": 0.0}]},
}


def measure(name: str, case: Case, device: str) -> Iterator[dict]:
    predict = lsam(case, **VARIANTS[name])
    for draw, (change, emptied) in enumerate(changes(case)):
        yield {"change": change, "draw": draw, "nll": case.log_loss(predict(emptied(case.X_test)))}


def main() -> None:
    args = make_parser(__doc__, "runs/ablation.jsonl").parse_args()
    rows = run(measure, list(VARIANTS), args, is_timed=False)
    logs = np.log(rows.pivot(index=["case", "change", "draw"], columns="model", values="nll").dropna())
    by_change = logs.sub(logs["one setting"], axis=0).groupby("change").mean()
    summary = {UNCHANGED: by_change.loc[UNCHANGED], "under shift": by_change.drop(UNCHANGED).mean()}
    print(np.exp(pd.DataFrame(summary)).loc[list(VARIANTS)].round(3))


if __name__ == "__main__":
    main()
