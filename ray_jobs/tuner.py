"""Run an agenda's jobs as the trials of one Ray Tuner, on actors that are reused.

Two Tuners at once corrupt each other, and a restored Tuner forgets its scheduler. So there is one, it
is never restored, and both its searcher and its scheduler only relay to the agenda.
"""

import logging
import os
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from unittest.mock import patch

import ray
from ray import tune
from ray.tune.execution import class_cache
from ray.tune.schedulers import FIFOScheduler, TrialScheduler
from ray.tune.search import Searcher

from lsam.errors import StorageError
from lsam.study.agenda import Agenda
from lsam.study.events import Event, Failed, Rung
from lsam.study.jobs import Job
from lsam.study.worker import Site, Worker
from ray_jobs.resources import Resources, live_nodes, queue_limits

MAX_RESTARTS = 3  # Of one job whose worker or node dies.
GRACE_SECONDS = 60.0  # After the deadline, for running jobs to reach a checkpoint.
RECOUNT_SECONDS = 2.0


class Order:
    """A trial's config. Tune walks through dicts and copies them many times, but leaves this alone."""

    def __init__(self, job: Job, site: Site, resources: Resources) -> None:
        self.job, self.site, self.resources = job, site, resources

    def __deepcopy__(self, memo: dict) -> "Order":
        return self

    def __repr__(self) -> str:
        return self.job.name


class JobRunner(tune.Trainable):
    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        return tune.PlacementGroupFactory([config["order"].resources.bundle()])

    def setup(self, config: dict[str, Any]) -> None:
        order = config["order"]
        os.environ.update(order.resources.environment())
        # Every fold would repeat what the driver has said about the table.
        logging.getLogger("lsam.data").setLevel(logging.ERROR)
        self.worker = Worker(order.site, order.resources.cpus)
        self.reset_config(config)

    def reset_config(self, config: dict[str, Any]) -> bool:
        self.events = self.worker.run(config["order"].job)
        return True

    def step(self) -> dict[str, Any]:
        event = next(self.events)
        return {"done": not isinstance(event, Rung), "event": event}


class _Overdue(Exception):
    """Jobs are still running after the deadline and its grace period."""


class Dispatcher(Searcher):
    """Hands Tune the next job for each kind of worker that has room."""

    def __init__(
        self, agenda: Agenda, site: Site, accelerated: Resources, on_tick: Callable[[], None]
    ) -> None:
        super().__init__()
        self.agenda, self.site, self.on_tick = agenda, site, on_tick
        self.resources = {True: accelerated, False: Resources(accelerated.cpus)}
        self.live: dict[str, Order] = {}
        self._returned: list[Order] = []
        self._busy = Counter[Resources]()
        self._limits: dict[Resources, int] = {}
        self._halt: StorageError | None = None
        self._counted = -RECOUNT_SECONDS

    def suggest(self, trial_id: str) -> Any:
        """The next trial's config, or None if there is none yet. Tune asks on every turn of its loop."""
        if self._halt:
            raise self._halt
        self.on_tick()
        overdue = time.time() - self.site.deadline
        if overdue > GRACE_SECONDS:
            raise _Overdue
        if self.agenda.finished or overdue > 0:
            return None if self.live else Searcher.FINISHED
        if self._returned:
            self.live[trial_id] = order = self._returned.pop()
            return {"order": order}
        if time.monotonic() - self._counted > RECOUNT_SECONDS:
            on_cards, free = self.resources[True], ray.available_resources().get("GPU", 0)
            self._limits = queue_limits(on_cards, list(live_nodes().values()), self._busy[on_cards], free)
            self._counted = time.monotonic()
        # Jobs for CPUs go first, since they prepare the folds that the others wait for.
        for accelerated in (False, True):
            resources = self.resources[accelerated]
            limit = self._limits[resources]
            if self._busy[resources] < limit and (job := self.agenda.next_job(accelerated, limit)):
                self.live[trial_id] = order = Order(job, self.site, resources)
                self._busy[resources] += 1
                return {"order": order}
        return None

    def on_event(self, trial_id: str, event: Event) -> bool:
        try:
            is_over = self.agenda.on_event(self.live[trial_id].job, event)
        except StorageError as error:  # Raised here, Tune would wrap it in a traceback.
            self._halt, is_over = error, True
        if is_over:
            self._busy[self.live.pop(trial_id).resources] -= 1
        return is_over

    def take_back(self, trial_id: str) -> None:
        """Hand this trial's job out again, as a new trial."""
        if order := self.live.pop(trial_id, None):
            self._returned.append(order)

    def on_trial_complete(self, trial_id: str, result: dict | None = None, error: bool = False) -> None:
        if trial_id not in self.live:  # The scheduler has stopped it, or given its job back.
            return
        crash = Failed(f"Its worker died {MAX_RESTARTS + 1} times: it crashes, or runs out of memory.")
        self.on_event(trial_id, result["event"] if result and not error else crash)

    def save(self, checkpoint_path: str) -> None:
        """Save nothing: the agenda stores all that a resumed run needs."""


class Relay(FIFOScheduler):
    def __init__(self, dispatcher: Dispatcher) -> None:
        super().__init__()
        self.dispatcher = dispatcher

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict) -> str:
        is_over = self.dispatcher.on_event(trial.trial_id, result["event"])
        return TrialScheduler.STOP if is_over else TrialScheduler.CONTINUE

    def on_trial_error(self, tune_controller: Any, trial: Any) -> None:
        """Requeue a pending trial whose reused actor died: Tune drops it, even with restarts left."""
        if trial.status == trial.PENDING and trial.should_recover():
            self.dispatcher.take_back(trial.trial_id)

    def choose_trial_to_run(self, tune_controller: Any) -> None:
        """Choose none: Tune starts pending trials itself, and FIFO would scan all trials on every turn."""


def run_agenda(agenda: Agenda, site: Site, accelerated: Resources, on_tick: Callable[[], None]) -> None:
    """Return when the agenda is finished or the site's deadline has passed."""
    dispatcher = Dispatcher(agenda, site, accelerated, on_tick)
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    # Tune would copy the driver's keys into every actor's runtime_env, in place of the nodes' own roles.
    copied = {name for name in class_cache.ENV_VARS_TO_PROPAGATE if not name.startswith("AWS_")}
    with tempfile.TemporaryDirectory() as scratch, patch.object(class_cache, "ENV_VARS_TO_PROPAGATE", copied):
        tuner = tune.Tuner(
            JobRunner,
            tune_config=tune.TuneConfig(
                search_alg=dispatcher,
                scheduler=Relay(dispatcher),
                num_samples=-1,
                reuse_actors=True,
                trial_dirname_creator=lambda trial: trial.trial_id,
            ),
            run_config=tune.RunConfig(
                name="lsam",
                storage_path=scratch,
                verbose=0,
                failure_config=tune.FailureConfig(max_failures=MAX_RESTARTS),
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        )
        with suppress(_Overdue):
            tuner.fit()
