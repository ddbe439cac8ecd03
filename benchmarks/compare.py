"""LSAM beside its peers on a folder of tables: log-loss over LightGBM's, time and memory.

Each model runs in a process of its own, LSAM from an empty compile cache, and imports count. With
--device cuda, LSAM and the networks use the GPU, and fits per hour is the figure to read.
"""

import argparse
import json
import multiprocessing
import os
import resource
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import pandas as pd
from cases import add_case_options, load_cases, mean_ratio
from matplotlib.figure import Figure
from peers import MODELS
from sklearn.metrics import log_loss

from lsam.analysis.page import render_figure

CPU_MODELS = ["lsam", "lightgbm", "lightgbm-bag", "catboost", "realmlp"]
GPU_MODELS = ["lsam", "lightgbm", "tabm", "ft-transformer"]
TITLES = dict(
    zip(CPU_MODELS, ["LSAM", "LightGBM", "LightGBM, five folds", "CatBoost", "RealMLP"], strict=True)
)


def read(path: Path) -> list[dict]:
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def measure(name: str, args: argparse.Namespace, cache: str) -> None:
    """`name` is a model, or `lsam:` and its parameters as JSON."""
    os.environ |= {"XDG_CACHE_HOME": cache, "JAX_PLATFORMS": args.device}
    if args.device == "cpu":
        os.environ["PJRT_NPROC"] = "1"
    warnings.simplefilter("ignore")
    model, _, parameters = name.partition(":")
    done = {row["case"] for row in read(args.out) if row["model"] == name}
    for case in load_cases(args):
        if case.name in done:
            continue
        cpu, wall = time.process_time(), time.perf_counter()
        probabilities = MODELS[model](case, args.device, **json.loads(parameters or "{}"))
        row = {
            "case": case.name,
            "model": name,
            "cpu": time.process_time() - cpu,
            "wall": time.perf_counter() - wall,
            "nll": log_loss(case.y_test, probabilities, labels=sorted(set(case.y))),
            "memory": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20,
        }
        with args.out.open("a") as file:
            print(json.dumps(row), file=file)


def report(rows: pd.DataFrame) -> pd.DataFrame:
    loss = rows.pivot(index="case", columns="model", values="nll").dropna()
    by_model = rows[rows["case"].isin(loss.index)].groupby("model")
    ratios = loss.div(loss["lightgbm" if "lightgbm" in loss else loss.columns[0]], axis=0)
    summary = {
        "mean ratio": mean_ratio(ratios),
        "mean rank": loss.rank(axis=1).mean(),
        "CPU seconds": by_model["cpu"].sum(),
        "fits per hour": 3600 / by_model["wall"].mean(),
        "peak GB": by_model["memory"].max(),
    }
    return pd.concat([ratios, pd.DataFrame(summary).T]).round(3)


def plot(table: pd.DataFrame, figure: Figure) -> None:
    figure.set_size_inches(6.5, 3.2)
    axes = figure.subplots()
    for model, row in table.items():
        point, colour = (row["CPU seconds"], row["mean ratio"]), "#2166ac" if model == "lsam" else "#555555"
        axes.plot(*point, "o", color=colour)
        axes.annotate(TITLES.get(model, model), point, (7, -3), textcoords="offset points", color=colour)
    axes.set(xlabel="CPU seconds for all tables", ylabel="Test log-loss over LightGBM's")
    axes.set_xlim(0, 1.2 * table.loc["CPU seconds"].max())
    axes.margins(y=0.1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_case_options(parser)
    parser.add_argument("--models", nargs="+", help=f"of {', '.join(MODELS)}, or lsam:JSON")
    parser.add_argument("--gpu-peers", action="store_true", help=f"run {', '.join(GPU_MODELS)}")
    parser.add_argument("--device", choices=["cpu", "cuda"], help="default: cuda if there is a card")
    parser.add_argument("--out", type=Path, default=Path("runs/compare.jsonl"), help="resumed if it exists")
    parser.add_argument("--plot", type=Path, metavar="FILE.svg", help="also draw log-loss against time")
    args = parser.parse_args()
    args.device = args.device or ("cuda" if Path("/dev/nvidiactl").exists() else "cpu")
    models = args.models or (GPU_MODELS if args.gpu_peers else CPU_MODELS)
    args.out.parent.mkdir(parents=True, exist_ok=True)
    for name in models:
        context = multiprocessing.get_context("spawn")
        with tempfile.TemporaryDirectory() as cache, ProcessPoolExecutor(1, context) as pool:
            pool.submit(measure, name, args, cache).result()
    rows = pd.DataFrame(read(args.out)).drop_duplicates(["case", "model"], keep="last")
    cases = [case.name for case in load_cases(args)]
    table = report(rows[rows["model"].isin(models) & rows["case"].isin(cases)])
    print(f"On {args.device}:\n{table.to_string()}")
    if args.plot:
        args.plot.write_bytes(render_figure(partial(plot, table), "peers")["svg"])


if __name__ == "__main__":
    main()
