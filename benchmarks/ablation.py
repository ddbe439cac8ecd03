"""What each part of the default is worth: log-loss with that part taken away, over the default's."""

import argparse
import logging
import time

import numpy as np
import pandas as pd
from cases import add_case_options, load_cases
from sklearn.metrics import log_loss

from lsam import LSAMClassifier

# Each but the first is measured on the first setting alone, which takes a fifth of the time.
ONE = [{}]
VARIANTS = {
    "the default: four settings": {},
    "its first setting alone": {"settings": ONE},
    "one member, not five": {"settings": ONE, "n_folds": 1},
    "no learned scales": {"settings": [{"scale_rate": 0.0}]},
    "no query-key term": {"settings": [{"attention": 0.0}]},
    "no side task": {"settings": [{"reconstruction": 0.0}]},
    "almost no dropout": {"settings": [{"drop_prior": 0.01}]},
    "no missing flags": {"settings": [{"missing_flags": False}]},
    "no ramps": {"settings": [{"ramp_height": 0.0}]},
    "no weight averaging": {"settings": [{"averaging": 0.0}]},
    "a second round of attention": {"settings": [{"n_rounds": 2}]},
    "bfloat16": {"settings": [{"precision": "bfloat16"}]},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_case_options(parser)
    cases = list(load_cases(parser.parse_args()))
    logging.getLogger("lsam").setLevel(logging.ERROR)
    losses, seconds = {}, {}
    for name, parameters in VARIANTS.items():
        start = time.process_time()
        models = (LSAMClassifier(**parameters).fit(case.X, case.y) for case in cases)
        losses[name] = [
            log_loss(case.y_test, model.predict_proba(case.X_test), labels=model.classes_)
            for case, model in zip(cases, models, strict=True)
        ]
        seconds[name] = time.process_time() - start
    loss = pd.DataFrame(losses)
    ratios = loss.div(loss["its first setting alone"], axis=0)
    summary = {"ratio": np.exp(np.log(ratios).mean()), "cases worse": (ratios > 1).sum(), "CPU s": seconds}
    print(f"Over the first setting alone, on {len(cases)} cases:\n{pd.DataFrame(summary).round(3)}")


if __name__ == "__main__":
    main()
