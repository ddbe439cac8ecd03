"""One fit of a large synthetic table on one Ray worker of one core, and on two. Whole commands are timed."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import lsam


def make_table(n_rows: int, n_features: int) -> pd.DataFrame:
    """Classes from a random network of two layers, with a fifth of the values missing."""
    rng = np.random.default_rng(0)
    values = rng.standard_normal((n_rows, n_features), np.float32)
    logits = np.tanh(values @ rng.standard_normal((n_features, 16)) / 2) @ rng.standard_normal(16)
    table = pd.DataFrame(values).add_prefix("x").mask(rng.random(values.shape) < 0.2)
    return table.assign(target=logits + rng.logistic(size=n_rows) > 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--features", type=int, default=50)
    parser.add_argument("options", nargs="*", help="more options of lsam fit, after --")
    args, seconds, predictions = parser.parse_args(), {}, {}
    with tempfile.TemporaryDirectory() as scratch:
        (table := make_table(args.rows, args.features)).to_parquet(path := Path(scratch, "table.parquet"))
        for n_workers in (1, 2):
            out, cache = Path(scratch, f"model{n_workers}"), {"XDG_CACHE_HOME": f"{scratch}/cache{n_workers}"}
            command = [
                Path(sys.executable).with_name("lsam"),
                "fit",
                path,
                "--out",
                out,
                "--target",
                "target",
            ]
            command += ["--workers", str(n_workers), "--gpus-per-worker", "0", *args.options]
            start = time.perf_counter()
            subprocess.run(command, env=os.environ | cache, stdout=subprocess.DEVNULL, check=True)
            seconds[n_workers] = time.perf_counter() - start
            predictions[n_workers] = lsam.load(out).predict_proba(table[:1000].drop(columns="target"))
            print(f"{n_workers} workers: {seconds[n_workers]:.0f} s", flush=True)
    difference = np.abs(predictions[1] - predictions[2]).max()
    print(
        f"Two over one: {seconds[2] / seconds[1]:.2f}. Their probabilities differ by at most "
        f"{difference:.0e}."
    )


if __name__ == "__main__":
    main()
