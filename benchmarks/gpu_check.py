"""The first thing to run on a GPU: the device tests, a small grid, and fits an hour beside TabM's.

It prints a table for the docs. On a machine with no GPU it rehearses the same steps on the CPU.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from clinic import make_clinic
from sklearn.datasets import load_breast_cancer, load_wine

from lsam import load_study

ROOT = Path(__file__).parents[1]
DEVICE_TESTS = [
    "tests/training/test_gpu_branches.py",
    "tests/training/test_loop.py",
    "tests/model/test_properties.py",
]
STUDY = """
datasets = ["sklearn:breast_cancer", "sklearn:wine"]
missingness = ["mcar"]
methods = ["lsam"]
folds = 2
trials = 12
settings.lsam = { d_model = 32, n_layers = 2, n_rounds = 1 }
"""
Rows = Iterator[tuple[str, str]]


def call(*command: object, **environment: str) -> float:
    """Run a command with its output on standard error, and return its seconds."""
    start = time.perf_counter()
    subprocess.run(
        list(map(str, command)), cwd=ROOT, env=os.environ | environment, stdout=sys.stderr, check=True
    )
    return time.perf_counter() - start


def device_tests(args: argparse.Namespace, scratch: Path) -> Rows:
    seconds = call(
        sys.executable,
        "-m",
        "pytest",
        "--quiet",
        "-k",
        "not four_devices",
        *DEVICE_TESTS,
        LSAM_TEST_DEVICE=args.device,
    )
    yield "Device tests", f"passed in {seconds:.0f} s"


def grid(args: argparse.Namespace, scratch: Path) -> Rows:
    (study := scratch / "study.toml").write_text(STUDY)
    share = 0.25 if args.device == "cuda" else 0
    seconds = call(
        sys.executable,
        "-m",
        "ray_jobs.main",
        "grid",
        study,
        "--out",
        scratch / "grid",
        "--gpus-per-trial",
        share,
    )
    trials = load_study(scratch / "grid").trials
    if (trials["state"] == "failed").any():
        raise RuntimeError(f"A trial failed: {trials['error'].dropna().iloc[0]}")
    yield "Device and precision", ", ".join(sorted(set(trials["device"] + " in " + trials["precision"])))
    yield f"Trials an hour, at {share:g} GPUs each", f"{3600 * len(trials) / seconds:,.0f}"


def against_tabm(args: argparse.Namespace, scratch: Path) -> Rows:
    if not (cases := args.cases):
        (cases := scratch / "cases").mkdir()
        load_breast_cancer(as_frame=True).frame.to_parquet(cases / "breast_cancer.parquet")
        load_wine(as_frame=True).frame.to_parquet(cases / "wine.parquet")
        clinic = make_clinic(1200)[0].drop(columns="patient").rename(columns={"died": "target"})
        clinic.select_dtypes(exclude="datetime").to_parquet(cases / "clinic.parquet")
    out = scratch / "compare.jsonl"
    for model, python in (("lsam", sys.executable), ("tabm", args.peers_python)):
        call(
            python,
            "benchmarks/compare.py",
            cases.absolute(),
            "--models",
            model,
            "--device",
            args.device,
            "--out",
            out,
        )
    means = pd.read_json(out, lines=True).groupby("model")[["wall", "nll"]].mean()
    (ours, our_loss), (theirs, their_loss) = means.loc["lsam"], means.loc["tabm"]
    yield (
        "Fits an hour: LSAM, TabM",
        f"{3600 / ours:,.0f}, {3600 / theirs:,.0f} ({theirs / ours:.2f} times as many)",
    )
    yield "Mean test log-loss: LSAM, TabM", f"{our_loss:.3f}, {their_loss:.3f}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--device", choices=["cpu", "cuda"], default="cuda" if Path("/dev/nvidiactl").exists() else "cpu"
    )
    parser.add_argument("--cases", type=Path, help="a folder of Parquet tables; default: three small ones")
    parser.add_argument("--peers-python", default=sys.executable, help="a Python that has lsam[peers]")
    args, rows, start, has_failed = parser.parse_args(), [], time.perf_counter(), False
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["XDG_CACHE_HOME"] = scratch  # An empty compile cache.
        for step in (device_tests, grid, against_tabm):
            try:
                rows += step(args, Path(scratch))
            except (subprocess.CalledProcessError, RuntimeError) as error:  # The other steps still tell much.
                rows, has_failed = [*rows, (step.__name__, f"FAILED: {error}")], True
    rows.append(("All of this check", f"{time.perf_counter() - start:.0f} s"))
    print(
        f"| On {args.device} | |", "|---|---|", *(f"| {name} | {figure} |" for name, figure in rows), sep="\n"
    )
    return has_failed


if __name__ == "__main__":
    sys.exit(main())
