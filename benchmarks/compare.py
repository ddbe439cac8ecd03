"""LSAM beside its peers on a folder of tables: log-loss over LightGBM's, time and memory.

Each model runs in a process of its own, LSAM from an empty compile cache, and imports count. With
--device cuda, LSAM and the networks use the GPU, and fits per hour is the figure to read.
"""

import resource
import time
from collections.abc import Iterator
from functools import partial

import pandas as pd
from cases import Case, mean_ratio
from matplotlib.figure import Figure
from peers import TITLES
from runs import get_model, make_parser, run

from lsam.analysis.page import render_figure

PEERS = {
    "small": ["lsam", "lsam-best", "lightgbm", "lightgbm-bag", "catboost", "realmlp"],
    "larger": ["lsam", "lightgbm", "lightgbm-bag", "catboost"],
    "gpu": ["lsam", "lightgbm", "tabm", "ft-transformer"],
}


def measure(name: str, case: Case, device: str) -> Iterator[dict]:
    cpu, wall = time.process_time(), time.perf_counter()
    probabilities = get_model(name, device)(case)(case.X_test)
    yield {
        "cpu": time.process_time() - cpu,
        "wall": time.perf_counter() - wall,
        "nll": case.log_loss(probabilities),
        "memory": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20,
    }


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
    for model, figures in table.items():
        point = figures["CPU seconds"], figures["mean ratio"]
        colour = "#2166ac" if model.startswith("lsam") else "#555555"
        axes.plot(*point, "o", color=colour)
        axes.annotate(
            TITLES.get(model, model), point, (0, 7), textcoords="offset points", color=colour, ha="center"
        )
    axes.set(xlabel="CPU seconds for all tables", ylabel="Test log-loss over LightGBM's")
    axes.margins(0.12)


def main() -> None:
    parser = make_parser(__doc__, "runs/compare.jsonl")
    parser.add_argument("--peers", choices=PEERS, default="small", help="a usual choice of --models")
    args = parser.parse_args()
    table = report(run(measure, args.models or PEERS[args.peers], args))
    print(f"On {args.device}:\n{table.to_string()}")
    if args.plot:
        args.plot.write_bytes(render_figure(partial(plot, table), "peers")["svg"])


if __name__ == "__main__":
    main()
