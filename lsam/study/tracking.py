"""Copy a study's trials to TensorBoard and MLflow.

It only reads the study, so it cannot slow or harm a run.
"""

import json
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lsam.errors import InputError
from lsam.study.outline import title
from lsam.study.records import Record, Records

Log = Callable[[Record, Record], None]  # Takes a search's outline and one of its trials.
LOSS = "held_out_loss"
MLFLOW_STATES = {"running": "RUNNING", "finished": "FINISHED", "stopped": "KILLED", "failed": "FAILED"}


class TrialWatcher:
    """Finds the trials whose records have changed, with one listing of the store."""

    def __init__(self, records: Records) -> None:
        self.records, self._sizes = records, dict[str, int]()

    def changed(self, outline: Record) -> Iterator[tuple[Record, Record]]:
        searches = {search["name"]: search for search in outline["searches"]}
        sizes = {
            file.removesuffix(".json"): size
            for file, size in self.records.sizes("trials").items()
            if file.endswith(".json") and file.rpartition("/")[0] in searches
        }
        names = [name for name, size in sizes.items() if self._sizes.get(name) != size]
        self._sizes = sizes
        for name, trial in self.records.get_many(names).items():
            if trial["number"] < (search := searches[name.rpartition("/")[0]])["n_trials"]:
                yield search, trial


def log_to_tensorboard(folder: Path, search: Record, trial: Record) -> None:
    """Write a trial's run anew.

    The file begins as it did before, so TensorBoard reads on from its old end.
    """
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.record_writer import RecordWriter
    from tensorboardX.summary import hparams, scalar

    run = folder / re.sub(r"[^\w-]+", "_", title(search["labels"])) / str(trial["number"])
    run.mkdir(parents=True, exist_ok=True)
    _, start, _ = hparams(_parameters(search, trial), {})
    events = [Event(step=step, summary=scalar(LOSS, loss)) for step, loss in trial.get("curve", ())]
    writer = RecordWriter(str(run / "events.out.tfevents.lsam"))
    for event in (Event(summary=start), *events):
        writer.write(event.SerializeToString())
    writer.close()


class MlflowLog:
    """One run for each trial, in an experiment with the study's name.

    A second export adds only what is new.
    """

    def __init__(self, uri: str, experiment: str) -> None:
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        try:
            import mlflow
        except ImportError:
            raise InputError("MLflow is not installed; install lsam[mlflow].") from None
        self.uri = uri
        with self._errors():
            self.client = mlflow.MlflowClient(uri)
            found = self.client.get_experiment_by_name(experiment)
            self.experiment = found.experiment_id if found else self.client.create_experiment(experiment)
            mlflow.set_tracking_uri(uri)
            earlier: Any = mlflow.search_runs([self.experiment], output_format="list")
        self.runs = {run.data.tags.get("lsam.trial"): run.info for run in earlier}

    def __call__(self, search: Record, trial: Record) -> None:
        from mlflow.entities import Metric, Param

        name, client, state = (
            f"{search['name']}/{trial['number']}",
            self.client,
            MLFLOW_STATES[trial["state"]],
        )
        if name in self.runs and self.runs[name].status == state != "RUNNING":
            return
        with self._errors():
            if name not in self.runs:
                run_name = f"{title(search['labels'])} trial {trial['number']}"
                self.runs[name] = client.create_run(
                    self.experiment, tags={"lsam.trial": name}, run_name=run_name
                ).info
            run = self.runs[name]
            logged = {metric.step for metric in client.get_metric_history(run.run_id, LOSS)}
            now = int(1000 * time.time())
            metrics = [
                Metric(LOSS, loss, now, step) for step, loss in trial.get("curve", ()) if step not in logged
            ]
            params = [Param(key, str(value)) for key, value in _parameters(search, trial).items()]
            client.log_batch(run.run_id, metrics, params)
            if state != "RUNNING":
                client.set_terminated(run.run_id, state)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        from mlflow.exceptions import MlflowException

        try:
            yield
        except MlflowException as error:
            raise InputError(f"MLflow cannot use {self.uri}: {error.message}") from None


def _parameters(search: Record, trial: Record) -> Record:
    parameters = trial["setting"] | {name: search["labels"][name] for name in ("dataset", "method", "fold")}
    return {
        name: value if isinstance(value, int | float | str) else json.dumps(value)
        for name, value in parameters.items()
    }
