"""Time and peak memory of every feature, through every interface, beside a peer or a floor.

Each measurement is a new process on one core, with an empty compile cache. A command is timed whole, and
a Python call without its imports. Ray's commands get every core. A rerun continues the file of results.
"""

import argparse
import json
import os
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from fnmatch import fnmatch
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import psutil
from width_tables import STUDIES, TABLES, TENFOLD, write_study, write_table

from lsam.data.gaps import MECHANISMS
from lsam.methods.imputers import IMPUTERS

BIN, STEPS = Path(sys.executable).parent, str(Path(__file__).resolve().with_name("width_steps.py"))
GRID = 'datasets = ["table.csv"]\nmissingness = ["none", "mnar"]\nfolds = 2\ntrials = 0\n'
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "PJRT_NPROC", "OPENBLAS_NUM_THREADS"), "1")
ON_RAY = ("tune", "grid", "fit on two workers")
WRITTEN_SLOWLY = ("500", "10f", "100f")  # The tables that are also made as workbooks and ARFF.
USES = {  # Of a fitted model: each one's command. The dearest per row get the 100 rows of few.csv.
    "predict": "predict model new.csv",
    "sets": "predict model new.csv --coverage 0.9",
    "measurement gains": "predict model new.csv --next 1",
    "contributions": "predict model few.csv --reasons 2",
    "adapt": "adapt model new.csv --out OUT",
    "evaluate": "evaluate model new.csv",
    "explain": "explain model new.csv",
    "explain row": "explain model new.csv --row 1",
    "export": "export model --out OUT",
}


class Case(NamedTuple):
    feature: str
    interface: str
    table: str
    ours: list[str]  # A step of width_steps.py, or the arguments of `lsam`.
    floor: list[str]

    @property
    def name(self) -> str:
        return f"{self.feature}/{self.interface}/{self.table}"


def cases() -> Iterator[Case]:
    for table in TABLES:
        by_rows = table in ("500", "50k", "500k")  # These get every variant, and every command.
        options = {
            "read": [
                "csv",
                "parquet",
                *["csv.gz", "arrow"] * by_rows,
                *["xlsx", "arff"] * (table in WRITTEN_SLOWLY),
            ],
            "shard": ["parquet", "csv"],
            "gaps": MECHANISMS[1:] if by_rows else ["mar"],
            "impute": IMPUTERS[1:]
            if by_rows
            else ["simple", "iterative", *["miceforest"] * (table != "1000f")],
        }
        for step, names in options.items():
            yield from (
                Case(f"{step} {name}", "python", table, [step, name], [f"{step}_floor", name])
                for name in names
            )
        yield Case("fit", "python", table, ["fit"], ["fit_floor"])
        for use in (*USES, "predict in ONNX", "save and load"):
            yield Case(use, "python", table, ["use", use], _floor(use))
        yield from _commands("command", table) if by_rows or table == "1000f" else ()
    for table in STUDIES:
        yield Case("load_study", "python", table, ["load_study"], ["study_floor", "status"])
        yield from (Case(c, "command", table, [c, "study"], ["study_floor", c]) for c in ("status", "report"))
    for interface in ("command", "job"):
        for table in ("500", "10f"):
            tune = ["tune", "table.csv", "--trials", "4", "--out", "OUT"]
            yield Case("tune", interface, table, tune, ["search_floor", "tune"])
            yield Case(
                "grid", interface, table, ["grid", "study.toml", "--out", "OUT"], ["search_floor", "grid"]
            )
        for table in ("500", "500k"):
            workers = ["fit", "table.csv", "--out", "OUT", "--workers", "2"]
            yield Case("fit on two workers", interface, table, workers, ["fit"])
    yield from _commands("job", "500")
    yield from (Case(c, "job", "5000c", [c, "study"], ["study_floor", c]) for c in ("status", "report"))


def _floor(use: str) -> list[str]:
    """Trees have nothing like some uses, whose floor is then a plain prediction."""
    return ["use_floor", "predict" if use in ("predict in ONNX", "sets", "measurement gains") else use]


def _commands(interface: str, table: str) -> Iterator[Case]:
    yield Case("fit", interface, table, ["fit", "table.csv", "--out", "OUT"], ["fit_floor"])
    for use, command in USES.items():
        yield Case(use, interface, table, command.split(), _floor(use))


def prepare(case: Case, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if case.table in STUDIES:
        if not (folder / "study" / "study.json").exists():
            write_study(STUDIES[case.table], folder / "study")
        return
    (folder / "study.toml").write_text(GRID)
    for name in (
        "table.parquet",
        "table.csv",
        "new.csv",
        "few.csv",
        *[f"table.{case.ours[-1]}"] * (case.ours[0] == "read"),
    ):
        if not (folder / name).exists():
            write_table(TABLES[case.table], folder / name)
    if case.floor[0] == "use_floor":
        for product, command in (
            ("model", [BIN / "lsam", "fit", "table.csv", "--out", "model"]),
            ("trees", [sys.executable, STEPS, "fit_floor"]),
        ):
            if not (folder / product).exists():
                subprocess.run(command, cwd=folder, check=True, capture_output=True)


def measure(
    command: list[str], folder: Path, *, on_ray: bool = False, cluster: int = 0
) -> tuple[float, float, str]:
    """Seconds, peak GB and the output. On Ray, memory is the sampled sum of all processes' shares."""
    with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile("w+", errors="replace") as output:
        command = [
            f"{scratch}/out" if part == "OUT" else part.replace("SCRATCH", scratch) for part in command
        ]
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": f"{scratch}/jax"}
        if not on_ray:
            environment |= ONE_THREAD | {"TMPDIR": scratch}
            command = ["taskset", "--cpu-list", str(max(os.sched_getaffinity(0))), *command]
        start, peak = time.perf_counter(), 0
        child = subprocess.Popen(command, cwd=folder, env=environment, stdout=output, stderr=output)
        while True:
            with suppress(psutil.Error, OSError, IndexError):
                if on_ray:
                    root = psutil.Process(cluster or child.pid)
                    peak = max(
                        peak, sum(p.memory_full_info().pss for p in (root, *root.children(recursive=True)))
                    )
                else:  # The kernel's own figure for a child starts from this process's size.
                    peak = 1024 * int(
                        Path(f"/proc/{child.pid}/status").read_text().split("VmHWM:")[1].split()[0]
                    )
            with suppress(subprocess.TimeoutExpired):
                child.wait(2 if on_ray else 0.02)
                break
        seconds = time.perf_counter() - start
        output.seek(max(output.tell() - 2000, 0))
        if child.returncode:
            raise SystemExit(f"{command} failed:\n{output.read()}")
        return seconds, peak / 2**30, output.read()


@contextmanager
def local_cluster() -> Iterator[tuple[str, int]]:
    """A one-node cluster on loopback: its dashboard's address, and its process."""
    with tempfile.TemporaryDirectory() as home, socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
        probe.close()
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")  # Or Ray would ask which cloud it runs on.
        os.environ.update(
            RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex(32), RAY_USAGE_STATS_ENABLED="0"
        )
        environment = os.environ | {"HOME": home, "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        environment["PATH"] = f"{BIN}{os.pathsep}{environment['PATH']}"
        command = [BIN / "ray", "start", "--head", "--block", "--port=0", f"--dashboard-port={port}"]
        with subprocess.Popen(
            command, env=environment | {"PYTHONUNBUFFERED": "1"}, stdout=subprocess.PIPE, text=True
        ) as head:
            try:
                next(line for line in head.stdout if "--block" in line)
                yield f"http://127.0.0.1:{port}", head.pid
            finally:
                head.terminate()


def run(case: Case, folder: Path, cluster: tuple[str, int] | None, floors: dict) -> dict:
    if case.interface == "job":
        script = f"cd {folder} && JAX_COMPILATION_CACHE_DIR=SCRATCH/jax lsam {' '.join(case.ours)}"
        submit = [str(BIN / "ray"), "job", "submit", "--address", cluster[0], "--", "sh", "-c"]
        ours = measure(
            [*submit, script.replace("OUT", "SCRATCH/out")], folder, on_ray=True, cluster=cluster[1]
        )
    elif case.interface == "command":
        ours = measure([str(BIN / "lsam"), *case.ours], folder, on_ray=case.feature in ON_RAY)
    else:
        ours = measure([sys.executable, STEPS, *case.ours], folder)
    if (key := (case.table, *case.floor)) not in floors:
        floors[key] = measure([sys.executable, STEPS, *case.floor], folder)
    seconds = [
        float(out.split()[-1]) if case.interface == "python" else whole
        for whole, _, out in (ours, floors[key])
    ]
    figures = dict(
        zip(("seconds", "floor", "gb", "floor_gb"), (*seconds, ours[1], floors[key][1]), strict=True)
    )
    return {"feature": case.feature, "interface": case.interface, "table": case.table} | figures


def summarise(results: pd.DataFrame) -> None:
    results = results.set_index(["feature", "interface", "table"])
    order, tables = results.index.droplevel("table").unique(), results.index.unique("table")
    for title, ours, floor in (("Seconds", "seconds", "floor"), ("Peak GB", "gb", "floor_gb")):
        cells = results.apply(lambda row: f"{row[ours]:.3g} ({row[ours] / row[floor]:.1f}x)", axis=1)  # noqa: B023
        table = cells.unstack().reindex(index=order, columns=tables).fillna("")
        print(f"\n{title}, and times the floor's\n{table.to_string()}")
    for name, limit in (("seconds", 12), ("gb", 10)):
        by_width = results[name].unstack()
        growth = {f"{a} to {b}": by_width[b] / by_width[a] for a, b in TENFOLD if {a, b} <= set(by_width)}
        if growth:
            worst = pd.concat(growth).dropna().sort_values(ascending=False)
            print(f"\nGrowth in {name} for ten times the input (the limit is {limit})")
            print(worst[: max(3, (worst > limit).sum())].round(1).to_string())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", default=["*"], help="patterns of FEATURE/INTERFACE/TABLE")
    parser.add_argument("--out", type=Path, default=Path("runs/width.jsonl"))
    parser.add_argument("--tables", type=Path, default=Path("runs/width"), help="where the tables are kept")
    parser.add_argument("--csv", type=Path, help="also write all figures here")
    args, floors = parser.parse_args(), {}
    args.out.parent.mkdir(parents=True, exist_ok=True)
    lines = args.out.read_text().splitlines() if args.out.exists() else []
    done = {"{feature}/{interface}/{table}".format(**row): row for row in map(json.loads, lines)}
    wanted = [case for case in cases() if any(fnmatch(case.name, pattern) for pattern in args.only)]
    with ExitStack() as stack, args.out.open("a") as file:
        cluster = None
        for case in (case for case in wanted if case.name not in done):
            prepare(case, folder := args.tables.resolve() / case.table)
            if case.interface == "job":
                cluster = cluster or stack.enter_context(local_cluster())
            row = done[case.name] = run(case, folder, cluster, floors)
            print(json.dumps(row), file=file, flush=True)
            print(
                f"{case.name}: {row['seconds']:.3g} s, floor {row['floor']:.3g}", file=sys.stderr, flush=True
            )
    summarise(results := pd.DataFrame([done[case.name] for case in wanted]))
    if args.csv:
        results.to_csv(args.csv, index=False, float_format="%.3g")


if __name__ == "__main__":
    main()
