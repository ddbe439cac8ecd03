"""Write a synthetic clinical export whose true risks are known: 40% empty, a 3% outcome, repeat visits."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd


def make_clinic(n_rows: int = 30_000, seed: int = 0) -> tuple[pd.DataFrame, np.ndarray]:
    """The table, and each row's true risk. Only age, lactate, creatinine, albumin and the ward matter."""
    rng = np.random.default_rng(seed)
    patient = rng.integers(0, n_rows // 4, n_rows)
    labs = 0.8 * rng.standard_normal((n_rows // 4, 24))[patient] + 0.6 * rng.standard_normal((n_rows, 24))
    age = rng.integers(18, 95, n_rows // 4)[patient]
    ward = rng.choice(["medical", "surgical", "intensive care"], n_rows, p=[0.5, 0.4, 0.1])
    logit = (
        labs[:, 0] + 1.5 * (labs[:, 1] > 1) - 0.6 * labs[:, 2] + (age - 56) / 30 + (ward == "intensive care")
    )
    risk = 1 / (1 + np.exp(4.95 - logit))
    names = ["lactate", "creatinine", "albumin", *(f"test_{index}" for index in range(3, 24))]
    frame = pd.DataFrame(np.exp(labs / 2).round(2), columns=names)
    # Sicker patients are tested more.
    frame = frame.mask(rng.random(labs.shape) < 0.47 - 0.03 * (logit[:, None] - logit.mean()))
    ids = [f"P{number:06}" for number in patient]
    return frame.assign(age=age, ward=ward, patient=ids, died=(rng.random(n_rows) < risk) * 1), risk


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="gets visits.csv and, of other patients, new_visits.csv")
    folder = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    table = make_clinic(40_000)[0]
    is_new = table["patient"] >= "P007500"
    table[~is_new].to_csv(folder / "visits.csv", index=False)
    table[is_new].to_csv(folder / "new_visits.csv", index=False)
