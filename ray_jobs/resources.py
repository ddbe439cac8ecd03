"""The CPUs and GPUs that each job reserves, and checks that the nodes can use them and the storage."""

import logging
import math
import os
import shutil
import time
from dataclasses import dataclass
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from lsam.errors import InputError, StorageError
from lsam.storage import Store
from lsam.study.worker import Site

logger = logging.getLogger(__name__)

SMALL_TRIAL_GPUS = 0.25
USABLE_MEMORY = 0.85  # Of a trial's share of a card; the rest is for CUDA's own context.
HEADROOM = 0.25
PROBE_SECONDS = 120.0


@dataclass(frozen=True)
class Resources:
    cpus: int = 1
    gpus: float = 0.0

    def bundle(self) -> dict[str, float]:
        return {"CPU": self.cpus} | ({"GPU": self.gpus} if self.gpus else {})

    def count(self, nodes: list[dict[str, float]]) -> int:
        """How many such jobs fit on these nodes at once. A share of a GPU cannot span two cards."""
        total = 0
        for node in nodes:
            n_cards, n_jobs = node.get("GPU", 0), node.get("CPU", 0) // self.cpus
            if self.gpus >= 1:
                n_jobs = min(n_jobs, n_cards // self.gpus)
            elif self.gpus:
                n_jobs = min(n_jobs, n_cards * math.floor(1 / self.gpus + 1e-9))
            total += int(n_jobs)
        return total

    def environment(self) -> dict[str, str]:
        """The variables a worker sets before it imports JAX. XLA's thread pool ignores OMP_NUM_THREADS."""
        threads = {"PJRT_NPROC": str(self.cpus), "OMP_NUM_THREADS": str(self.cpus)}
        if not self.gpus:
            return threads | {"JAX_PLATFORMS": "cpu", "CUDA_VISIBLE_DEVICES": ""}
        # A share of a GPU is only bookkeeping to Ray, and JAX would take 75% of the card.
        memory = f"{USABLE_MEMORY * min(self.gpus, 1):.3f}"
        return threads | {"JAX_PLATFORMS": "cuda", "XLA_PYTHON_CLIENT_MEM_FRACTION": memory}


def queue_limits(
    accelerated: Resources, nodes: list[dict[str, float]], n_asking: int, free_gpus: float
) -> dict[Resources, int]:
    """How many jobs of each kind to hand out at once, when `n_asking` GPU jobs are out already.

    Jobs queued beyond the workers keep actors alive between jobs, and make an autoscaler grow.
    """

    def with_headroom(n_workers: int) -> int:
        return math.ceil(max(n_workers, 1) * (1 + HEADROOM))

    plain = Resources(accelerated.cpus)
    limits = {accelerated: with_headroom(accelerated.count(nodes))}
    if accelerated.gpus:
        n_placed = round((sum(node.get("GPU", 0) for node in nodes) - free_gpus) / accelerated.gpus)
        n_wanted = min(n_asking, accelerated.count(nodes))
        # While a GPU job waits for a CPU, hold back CPU jobs so that it gets the next free one.
        is_starved, n_plain = n_placed < n_wanted, plain.count(nodes)
        limits[plain] = n_plain - n_wanted if is_starved else with_headroom(n_plain - n_placed)
    return limits


def live_nodes() -> dict[str, dict[str, float]]:
    return {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}


def choose_resources(cpus: int, gpus: float | None, *, is_small: bool, wait: float) -> Resources:
    """The resources of a job that can use a GPU. An autoscaler has `wait` seconds to bring a node."""
    nodes = list(live_nodes().values())
    has_cards = any(node.get("GPU") for node in nodes)
    if wait and gpus is None and not has_cards:
        logger.warning(
            "No GPU is up, so all runs on CPUs; --gpus-per-trial would ask the autoscaler for one."
        )
    automatic = (SMALL_TRIAL_GPUS if is_small else 1.0) if has_cards else 0.0
    wanted = Resources(cpus, automatic if gpus is None else gpus)
    if not wanted.count(nodes) and not wait:
        most = {name: max(node.get(name, 0) for node in nodes) for name in ("CPU", "GPU")}
        raise InputError(
            f"No node has the {cpus} CPUs and {wanted.gpus:g} GPUs that a trial asks for; the most are "
            f"{most['CPU']:g} and {most['GPU']:g}. Ask for less, or give an autoscaler --wait-for-nodes."
        )
    if not wanted.gpus and wanted.count(nodes):
        return wanted
    task = ray.remote(num_cpus=wanted.cpus, num_gpus=wanted.gpus, max_calls=1)(_device_problem)
    probe, deadline = task.remote(wanted), time.monotonic() + wait
    while not ray.wait([probe], timeout=1)[0]:
        # A node that fits may be busy with another job, and is worth waiting for.
        if time.monotonic() > deadline and not wanted.count(list(live_nodes().values())):
            raise InputError(f"No node with {cpus} CPUs and {wanted.gpus:g} GPUs came within {wait:g} s.")
    if not (problem := ray.get(probe)):
        return wanted
    if gpus is not None:
        raise InputError(f"A worker with a GPU cannot use it; install lsam[cuda] there. JAX said: {problem}")
    logger.warning("The cluster has GPUs, but JAX cannot use them, so all runs on CPUs; install lsam[cuda].")
    return Resources(cpus)


def check_storage(site: Site, store: Store) -> None:
    """Check that every node can read what the driver wrote to the store, and can write to it."""
    name = f"probes/{site.run}"
    store.write(name, site.run.encode())
    try:
        problems = _on_each_node(_storage_problem, site, name)
    finally:
        store.delete(name)
    if problem := next(filter(None, problems), None):
        raise StorageError(
            f"{problem} Give --out a shared mount or an s3:// address that every node can use."
        )


def clear_caches(site: Site) -> None:
    _on_each_node(_clear_cache, site, timeout=10)


def _on_each_node(function: Any, *args: Any, timeout: float = PROBE_SECONDS) -> list[Any]:
    """Call `function` on each node, and return the answers that come: a node may be lost at any time."""
    task = ray.remote(num_cpus=0, max_retries=0)(function)
    calls = [
        task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False)).remote(*args)
        for node in live_nodes()
    ]
    answers = []
    for call in ray.wait(calls, num_returns=len(calls), timeout=timeout)[0]:
        try:
            answers.append(ray.get(call))
        except ray.exceptions.RayError as error:
            answers.append(f"A node cannot run lsam: {error.cause}." if hasattr(error, "cause") else None)
    return answers


def _device_problem(resources: Resources) -> str | None:
    os.environ.update(resources.environment())
    import jax

    try:
        jax.devices()
    except (RuntimeError, AssertionError) as error:
        return " ".join(str(error).split())[:200] or "it has no CUDA backend."
    return None


def _storage_problem(site: Site, name: str) -> str | None:
    node = f"The node at {ray.util.get_node_ip_address()}"
    try:
        store = Store(site.location, patience=0)
        if store.read(name) != site.run.encode():
            return f"{node} does not see the files in {store}."
        store.write(name, site.run.encode())
    except StorageError as error:
        return f"{node} says: {error}"
    return None


def _clear_cache(site: Site) -> None:
    shutil.rmtree(site.cache, ignore_errors=True)
