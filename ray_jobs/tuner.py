"""Run an agenda's jobs as the trials of one Ray Tuner, on actors that are reused.

Two Tuners at once corrupt each other, and a restored Tuner forgets its scheduler. So there is one, it
is never restored, and both its searcher and its scheduler only relay to the agenda.
"""

import logging
import math
import os
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any
from unittest.mock import patch

import ray
from ray import tune
from ray._raylet import setproctitle  # type: ignore[attr-defined]
from ray.tune.execution import class_cache
from ray.tune.schedulers import FIFOScheduler, TrialScheduler
from ray.tune.search import Searcher

from lsam.errors import StorageError
from lsam.study.agenda import Agenda
from lsam.study.events import Event, Failed, Halted, Rung
from lsam.study.jobs import Job
from lsam.study.worker import Site, Worker
from lsam.terminal import printable
from lsam.training.health import device_problem
from ray_jobs.nodes import NodeWatch, worker_fault
from ray_jobs.options import MAX_RESTARTS
from ray_jobs.resources import Resources, live_nodes, queue_limits

DEATH_BEFORE_START = 1 / 8  # How much it counts against a job if its worker dies before taking it.
GRACE_SECONDS = 60.0  # After the deadline, for running jobs to reach a checkpoint.
RECOUNT_SECONDS = 2.0
TUNE_ENVIRONMENT = {
    "RAY_AIR_NEW_OUTPUT": "0",  # The new output prints a banner even when told to be silent.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    # The study's own records are what a run resumes from, and Tune's snapshots grow with every trial.
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    "TUNE_MAX_PENDING_TRIALS_PG": "1000000",  # `Dispatcher` limits them, for each kind of worker.
}


@dataclass(repr=False, eq=False)
class Order:
    """A trial's config. Tune walks through dicts and copies them many times, but leaves this alone."""

    job: Job
    site: Site
    resources: Resources
    unfit_nodes: tuple[str, ...] = ()
    n_deaths: float = 0

    def __deepcopy__(self, memo: dict) -> "Order":
        return self

    def __repr__(self) -> str:
        return self.job.name


@dataclass(frozen=True)
class Unfit(Event):
    """The worker's node cannot do the job, which is no fault of the job."""

    fault: str


class JobRunner(tune.Trainable):
    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        order = config["order"]
        selector = order.resources.label_selector(order.unfit_nodes)
        return tune.PlacementGroupFactory([order.resources.bundle()], bundle_label_selector=[selector])

    def setup(self, config: dict[str, Any]) -> None:
        order = config["order"]
        os.environ.update(order.resources.environment())
        # Every fold would repeat what the driver has said about the table.
        logging.getLogger("lsam.data").setLevel(logging.ERROR)
        self.worker = Worker(order.site, order.resources.cpus)
        self.fault = cache(partial(worker_fault, order.site.location, bool(order.resources.gpus)))
        try:
            order.site.install_code()
        except OSError as error:
            self.fault = cache(lambda uses_jax, error=error: f"it cannot store the plug-ins: {error}")
        self.reset_config(config)

    def reset_config(self, config: dict[str, Any]) -> bool:
        self.job = config["order"].job
        self.events = self.worker.run(self.job)
        return True

    def step(self) -> dict[str, Any]:
        # The dashboard lists a worker by its title. A reused actor's own name cannot change.
        setproctitle(f"ray::JobRunner {printable(self.job.title)}")
        event = Unfit(fault) if (fault := self.fault(self.job.uses_jax)) else next(self.events)
        if isinstance(event, Failed) and self.job.uses_jax and device_problem():
            os._exit(1)  # The job starts again, and a new process shows if the card has failed for good.
        return {
            "done": not isinstance(event, Rung),
            "event": event,
            "node": ray.get_runtime_context().get_node_id(),
        }


class _Overdue(Exception):
    """Jobs are still running after the deadline and its grace period."""


class Dispatcher(Searcher):
    """Hands Tune the next job for each kind of worker that has room."""

    def __init__(
        self,
        agenda: Agenda,
        site: Site,
        accelerated: Resources,
        watch: NodeWatch,
        on_tick: Callable[[], None],
    ) -> None:
        super().__init__()
        self.agenda, self.site, self.watch, self.on_tick = agenda, site, watch, on_tick
        self.resources = {True: accelerated, False: Resources(accelerated.cpus)}
        self.live: dict[str, Order] = {}
        self._returned: list[Order] = []
        self._busy = Counter[Resources]()
        self._limits = dict.fromkeys(self.resources.values(), 0)
        self._halt: StorageError | None = None
        self._counted, self._all_wait = -math.inf, False
        self._recount()

    def suggest(self, trial_id: str) -> Any:
        """The next trial's config, or None if there is none yet. Tune asks on every turn of its loop."""
        if self._halt:
            raise self._halt
        self.on_tick()
        overdue = time.time() - self.site.deadline
        is_ending = self.agenda.finished or overdue > 0
        if not is_ending and (order := self._next_order()):
            self.live[trial_id] = order = replace(order, unfit_nodes=tuple(self.watch.unfit))
            return {"order": order}
        # Only now is every job that could run handed out.
        if time.monotonic() - self._counted > RECOUNT_SECONDS:
            self._recount()
        if overdue > (0 if self._all_wait else GRACE_SECONDS):
            raise _Overdue
        return Searcher.FINISHED if is_ending and not self.live else None

    def on_result(self, trial_id: str, result: dict[str, Any]) -> bool:
        """Take a trial's report, and say whether the trial is over."""
        event, node = result["event"], result["node"]
        if isinstance(event, Unfit):
            self.watch.exclude(node, event.fault)
        if node in self.watch.unfit and isinstance(event, Unfit | Failed | Halted):
            self._returned.append(self.live.pop(trial_id))
            self._counted = -math.inf
            return True
        self.watch.served.add(self.live[trial_id].resources)
        return self._on_event(trial_id, event)

    def on_death(self, trial_id: str, has_started: bool) -> None:
        """Hand the job out again as a new trial, unless its workers have died too often."""
        if not (order := self.live.get(trial_id)):
            return
        self.watch.suspect_all()
        n_deaths = order.n_deaths + (1 if has_started else DEATH_BEFORE_START)
        if n_deaths < MAX_RESTARTS + 1:
            self._returned.append(replace(self.live.pop(trial_id), n_deaths=n_deaths))
        else:
            self._on_event(
                trial_id,
                Failed(f"Its worker died {MAX_RESTARTS + 1} times: it crashes, or runs out of memory."),
            )

    def on_trial_complete(self, trial_id: str, result: dict | None = None, error: bool = False) -> None:
        if result and trial_id in self.live:  # Tune does not show a trial's last report to the scheduler.
            self.on_result(trial_id, result)

    def save(self, checkpoint_path: str) -> None:
        """Save nothing: the agenda stores all that a resumed run needs."""

    def __getstate__(self) -> dict[str, Any]:
        """Tune pickles its searcher for a restore, which never comes."""
        return {}

    def _next_order(self) -> Order | None:
        if self._returned and not self.watch.is_probing:  # A probe may show which node to avoid.
            return self._returned.pop()
        # Jobs for CPUs go first, since they prepare the folds that the others wait for.
        for accelerated in (False, True):
            resources = self.resources[accelerated]
            limit = self._limits[resources]
            if self._busy[resources] < limit and (job := self.agenda.next_job(accelerated, limit)):
                self._busy[resources] += 1
                return Order(job, self.site, resources)
        return None

    def _recount(self) -> None:
        self.watch.probe()
        on_cards, free = self.resources[True], ray.available_resources().get("GPU", 0)
        nodes, cpu_nodes = (self.watch.usable(self.resources[accelerated]) for accelerated in (True, False))
        free -= sum(found.get("GPU", 0) for node, found in live_nodes().items() if node in self.watch.unfit)
        self._limits = queue_limits(on_cards, nodes, cpu_nodes, self._busy[on_cards], max(free, 0))
        self._all_wait = self.watch.check_waiting(self._busy)
        self._counted = time.monotonic()

    def _on_event(self, trial_id: str, event: Event) -> bool:
        try:
            is_over = self.agenda.on_event(self.live[trial_id].job, event)
        except StorageError as error:  # Raised here, Tune would wrap it in a traceback.
            self._halt, is_over = error, True
        if is_over:
            self._busy[self.live.pop(trial_id).resources] -= 1
        return is_over


class Relay(FIFOScheduler):
    def __init__(self, dispatcher: Dispatcher) -> None:
        super().__init__()
        self.dispatcher = dispatcher

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict) -> str:
        is_over = self.dispatcher.on_result(trial.trial_id, result)
        return TrialScheduler.STOP if is_over else TrialScheduler.CONTINUE

    def on_trial_error(self, tune_controller: Any, trial: Any) -> None:
        """Tune's own restarts could not avoid a node, and drop a trial whose reused actor died."""
        self.dispatcher.on_death(trial.trial_id, has_started=trial.status != trial.PENDING)

    def choose_trial_to_run(self, tune_controller: Any) -> None:
        """Choose none: Tune starts pending trials itself, and FIFO would scan all trials on every turn."""


@contextmanager
def _tune_as_a_pool() -> Iterator[None]:
    """Silence Tune and turn off its own records, only for as long as our Tuner runs."""
    # Tune would copy the driver's keys into every actor's runtime_env, in place of the nodes' own roles.
    copied = {name for name in class_cache.ENV_VARS_TO_PROPAGATE if not name.startswith("AWS_")}
    logger = logging.getLogger("ray.tune")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        with (
            patch.dict(os.environ, TUNE_ENVIRONMENT),
            patch.object(class_cache, "ENV_VARS_TO_PROPAGATE", copied),
        ):
            yield
    finally:
        logger.setLevel(level)


def run_agenda(
    agenda: Agenda, site: Site, accelerated: Resources, watch: NodeWatch, on_tick: Callable[[], None]
) -> None:
    """Return when the agenda is finished or the site's deadline has passed."""
    dispatcher = Dispatcher(agenda, site, accelerated, watch, on_tick)
    with tempfile.TemporaryDirectory() as scratch, _tune_as_a_pool():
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
                checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            ),
        )
        with suppress(_Overdue):
            tuner.fit()
