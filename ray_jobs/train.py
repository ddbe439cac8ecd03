"""`lsam fit --workers`: the one loop on Ray Train, with one mesh over the devices of all workers.

The driver reads the table, stores it as shards, and afterwards blends and saves. The workers only train.
"""

import argparse
import logging
import os
import pickle
import tempfile
import threading
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lsam.cli import fit as local
from lsam.config import MODEL_FILE
from lsam.data.parts import MANIFEST
from lsam.data.shards import read_shards, write_shards
from lsam.errors import InputError
from lsam.storage import Store
from lsam.training.checkpoints import FitCheckpoints
from lsam.training.health import device_problem
from ray_jobs.cluster import check_outlives_job, connect
from ray_jobs.options import MAX_RESTARTS

if TYPE_CHECKING:
    from lsam.training.pool import Pool, Trained
    from ray_jobs.resources import Resources

logger = logging.getLogger("lsam.ray")

SHARDS = "shards"
POLL_SECONDS = 0.1


def fit(args: argparse.Namespace) -> None:
    if not args.workers:
        if (
            args.address
            or args.gpus_per_worker is not None
            or args.cpus_per_worker > 1
            or args.wait_for_nodes
        ):
            raise InputError("The options for a Ray cluster need --workers.")
        return local.fit(args)
    settings, out = local.given_settings(args), Store(args.out, patience=0)
    check_outlives_job(out)
    os.environ["JAX_PLATFORMS"] = "cpu"  # The driver trains nothing, and must leave the cards to the workers.

    from lsam.estimator.saving import WEIGHTS, check_destination

    if out.local:
        check_destination(out.local)
    elif out.is_file() or set(out.sizes()) - {MODEL_FILE, WEIGHTS}:
        raise InputError(f"{out} exists and is not just a saved model; choose another address.")
    checkpoints = FitCheckpoints(out.location, args.checkpoint_every)
    with ExitStack() as stack:
        workers = Workers(args, checkpoints, stack)
        predictor = local.train(args, settings, checkpoints, backend="cpu", train_pool=workers.train)
    local.save(predictor, Store(out.location), checkpoints)


@dataclass
class Workers:
    args: argparse.Namespace
    checkpoints: FitCheckpoints
    stack: ExitStack  # Keeps Ray and the shards until the fit has ended: one with times trains twice.
    resources: "Resources | None" = None

    def train(self, pool: "Pool") -> list["Trained"]:
        """Train a pool's plans as `Pool.train` would."""
        if not self.resources:
            self._start(pool)
        import ray

        assert self.resources
        order = pickle.dumps((pool.plans, pool.patterns, self.checkpoints))
        mailbox: Any = (
            ray.remote(num_cpus=0)(Mailbox).options(scheduling_strategy=_on_this_node()).remote(order)
        )
        ended: Future = Future()
        # In the main thread, Ray Train would answer Ctrl-C by exiting with status 0.
        threading.Thread(target=self._run_trainer, args=(mailbox, ended), daemon=True).start()
        while True:
            with suppress(TimeoutError):
                ended.exception(POLL_SECONDS)
            is_over, news = ended.done(), ray.get(mailbox.take.remote())
            pool.on_progress(news.progress)
            for note in news.notes:
                logger.warning(note)
            if news.trained is not None:
                ended.result()
                return [one._replace(plan=pool.plans[one.plan]) for one in pickle.loads(news.trained)]
            if is_over:
                cause = news.error or " ".join(str(ended.exception()).split())[-300:]
                raise InputError(
                    f"The workers kept failing, or found no room; the same command resumes. {cause}"
                )

    def _start(self, pool: "Pool") -> None:
        args, store = self.args, self.checkpoints.store
        self.stack.enter_context(connect(args.address))
        from ray_jobs.nodes import check_storage
        from ray_jobs.resources import workers_resources

        self.resources = workers_resources(
            args.workers, args.cpus_per_worker, args.gpus_per_worker, args.wait_for_nodes
        )
        self.stack.callback(self._delete_shards)
        check_storage(store.location)
        with store.staged(SHARDS, last=MANIFEST) as folder:
            write_shards(pool.table, folder)

    def _delete_shards(self) -> None:
        """They are a copy of the user's table, and the next run writes them again."""
        store = Store(self.checkpoints.store.location, patience=0)
        for name in store.sizes(SHARDS) if store.exists(f"{SHARDS}/{MANIFEST}") else ():
            store.delete(f"{SHARDS}/{name}")
        for folder in (SHARDS, "probes", "") if store.local else ():
            with suppress(OSError):  # It is absent, or holds something else.
                Path(store.root, folder).rmdir()

    def _run_trainer(self, mailbox: Any, ended: Future) -> None:
        from ray.train.v2.api import config as train
        from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer

        assert self.resources
        scaling = train.ScalingConfig(
            num_workers=self.args.workers,
            use_gpu=bool(self.resources.gpus),
            resources_per_worker=self.resources.bundle(),
            label_selector=self.resources.label_selector() or None,
        )
        # Ray Train waits a minute for room for all workers, and by default would try again for ever.
        failures = train.FailureConfig(
            MAX_RESTARTS, controller_failure_limit=MAX_RESTARTS + int(self.args.wait_for_nodes / 60)
        )
        try:
            with tempfile.TemporaryDirectory(prefix="lsam-") as scratch:  # For Ray Train's own records alone.
                run: Any = train.RunConfig(storage_path=scratch, failure_config=failures)
                config = {"mailbox": mailbox, "resources": self.resources}
                DataParallelTrainer(
                    _work, train_loop_config=config, scaling_config=scaling, run_config=run
                ).fit()
        except Exception as error:
            ended.set_exception(error)
        else:
            ended.set_result(None)


@dataclass
class News:
    progress: float = 0.0
    notes: list[str] = field(default_factory=list)
    error: str = ""
    trained: bytes | None = None


class Mailbox:
    """An actor between the driver and the workers. It holds pickles, so that it never imports JAX."""

    def __init__(self, order: bytes) -> None:
        self.order, self.news = order, News()

    def get_order(self) -> bytes:
        return self.order

    def post(self, **news: Any) -> None:
        self.news = replace(self.news, **news)

    def take(self) -> News:
        news, self.news = self.news, replace(self.news, notes=[])
        return news


def _on_this_node() -> Any:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    return NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)


def _work(config: dict[str, Any]) -> None:
    """One worker's part. After a worker dies, Ray Train runs it anew on all, and they resume."""
    import ray

    mailbox = config["mailbox"]
    os.environ.update(config["resources"].environment())
    try:
        _join_mesh()
        _train(mailbox, "gpu" if config["resources"].gpus else "cpu")
    except InputError as error:
        ray.get(mailbox.post.remote(error=f"The node at {ray.util.get_node_ip_address()} says: {error}"))
        raise


def _join_mesh() -> None:
    """Ray's `JaxTrainer` would do this only for GPUs and TPUs."""
    import jax
    import ray
    from ray._common.network_utils import build_address, find_free_port
    from ray.train.collective import broadcast_from_rank_zero

    context = ray.train.get_context()
    address = broadcast_from_rank_zero(build_address(ray.util.get_node_ip_address(), find_free_port()))
    # Without an address to bind, the coordinator would listen on every interface.
    jax.distributed.initialize(
        address,
        context.get_world_size(),
        context.get_world_rank(),
        cluster_detection_method="deactivate",
        coordinator_bind_address=address,
    )
    if problem := device_problem():
        raise InputError(f"JAX cannot start: {problem}")


def _train(mailbox: Any, backend: str) -> None:
    import jax
    import ray

    from lsam.training.pool import Pool

    plans, patterns, checkpoints = pickle.loads(ray.get(mailbox.get_order.remote()))
    checkpoints.begin(checkpoints.job)  # The driver's clock counts from another machine's boot.
    is_first, store = jax.process_index() == 0, checkpoints.store

    def on_progress(share: float) -> None:
        if is_first:
            resumed = [f"Resumed training from the checkpoints in {store}."] * bool(checkpoints.resumed_steps)
            mailbox.post.remote(progress=share, notes=resumed)

    with tempfile.TemporaryDirectory(prefix="lsam-") as scratch:
        if not store.local:
            store.download(SHARDS, Path(scratch, SHARDS))
        table = read_shards(Path(store.local or scratch, SHARDS))
        trained = Pool(table, plans, backend, checkpoints.run, on_progress, patterns).train()
    if is_first:
        numbered = [one._replace(plan=plans.index(one.plan)) for one in trained]
        ray.get(mailbox.post.remote(trained=pickle.dumps(numbered)))
