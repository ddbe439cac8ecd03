"""The CPUs and GPUs that each job reserves, and how many jobs a cluster has room for."""

import logging
import math
import time
from collections.abc import Collection
from dataclasses import dataclass

import ray
from ray.util import placement_group, remove_placement_group

from lsam.errors import InputError

logger = logging.getLogger("lsam.ray")

SMALL_TRIAL_GPUS = 0.25
USABLE_MEMORY = 0.85  # Of a trial's share of a card; the rest is for CUDA's own context.
HEADROOM = 0.25
# A node with this label at "false" gets only jobs that use a GPU, and an autoscaler starts it for no others.
CPU_JOBS_LABEL = "lsam/cpu-jobs"

Nodes = list[dict[str, float]]  # The resources of each.


@dataclass(frozen=True)
class Resources:
    cpus: int = 1
    gpus: float = 0.0

    def bundle(self) -> dict[str, float]:
        return {"CPU": self.cpus} | ({"GPU": self.gpus} if self.gpus else {})

    def __str__(self) -> str:
        return f"{self.cpus} CPUs and {self.gpus:g} GPUs"

    def label_selector(self, without: Collection[str] = ()) -> dict[str, str]:
        """Which nodes Ray may use or start for such a job. `without` holds the ids of nodes to avoid."""
        avoided = {"ray.io/node-id": f"!in({','.join(sorted(without))})"} if without else {}
        return avoided if self.gpus else avoided | {CPU_JOBS_LABEL: "!false"}

    def count(self, nodes: Nodes) -> int:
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
        # It takes that only as needed, since the next job may be a plug-in with a library of its own.
        limits = {"XLA_PYTHON_CLIENT_MEM_FRACTION": memory, "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
        return threads | limits | {"JAX_PLATFORMS": "cuda"}


def queue_limits(
    accelerated: Resources, nodes: Nodes, cpu_nodes: Nodes, n_asking: int, free_gpus: float
) -> dict[Resources, int]:
    """How many jobs of each kind to hand out at once, when `n_asking` GPU jobs are out already.

    `cpu_nodes` are those of the `nodes` that take jobs without a GPU.
    Jobs queued beyond the workers keep actors alive between jobs, and make an autoscaler grow.
    """

    def with_headroom(n_workers: int) -> int:
        return math.ceil(max(n_workers, 1) * (1 + HEADROOM))

    plain = Resources(accelerated.cpus)
    limits = {accelerated: with_headroom(accelerated.count(nodes))}
    if accelerated.gpus:
        n_placed = round((sum(node.get("GPU", 0) for node in nodes) - free_gpus) / accelerated.gpus)
        n_wanted, n_shared = min(n_asking, accelerated.count(nodes)), accelerated.count(cpu_nodes)
        # While a GPU job waits for a CPU, hold back CPU jobs so that it gets the next free one.
        is_starved, n_plain = n_placed < n_wanted, plain.count(cpu_nodes)
        n_free = n_plain - min(max(n_wanted, n_placed), n_shared)
        limits[plain] = n_free if is_starved and n_shared else with_headroom(n_free)
    return limits


def live_nodes(resources: Resources | None = None) -> dict[str, dict[str, float]]:
    """The resources of each node by its id: of all, or of those whose labels admit such jobs."""
    selector = resources.label_selector() if resources else {}
    nodes = [node for node in ray.nodes() if node["Alive"]]
    return {
        node["NodeID"]: node["Resources"]
        for node in nodes
        if CPU_JOBS_LABEL not in selector or node["Labels"].get(CPU_JOBS_LABEL) != "false"
    }


def has_gpus() -> bool:
    """Whether the cluster has a GPU, has had one, or has an autoscaler that can start one."""
    possible = ray._private.state.state.get_max_resources_from_cluster_config() or {}
    return any(found.get("GPU") for found in (possible, *(node["Resources"] for node in ray.nodes())))


def choose_resources(cpus: int, gpus: float | None, *, is_small: bool, wait: float) -> Resources:
    """The resources of a job that can use a GPU. Unless there is time to `wait`, a node must have them."""
    if gpus is None:
        gpus = (SMALL_TRIAL_GPUS if is_small else 1.0) if has_gpus() else 0.0
        if wait and not gpus:
            logger.warning(
                "The cluster shows no GPU, so all runs on CPUs; --gpus-per-trial would wait for one."
            )
    wanted = Resources(cpus, gpus)
    nodes = list(live_nodes(wanted).values())
    if not wanted.count(nodes) and not wait:
        most = {name: max((node.get(name, 0) for node in nodes), default=0) for name in ("CPU", "GPU")}
        raise InputError(
            f"No node has the {wanted} that a trial asks for; the most are {most['CPU']:g} and "
            f"{most['GPU']:g}. Ask for less, or give an autoscaler --wait-for-nodes."
        )
    return wanted


def workers_resources(n_workers: int, cpus: int, gpus: int | None, wait: float) -> Resources:
    """The resources of each worker of one fit. An autoscaler has `wait` seconds to make room for all."""
    wanted, deadline = Resources(cpus, int(has_gpus()) if gpus is None else gpus), time.monotonic() + wait

    def count() -> int:
        return wanted.count(list(live_nodes(wanted).values()))

    if count() < n_workers and wait:
        logger.warning(
            f"Waiting for room for {n_workers} workers with {wanted}; there is room for {count()}."
        )
        selectors = [wanted.label_selector()] * n_workers
        demand = placement_group([wanted.bundle()] * n_workers, bundle_label_selector=selectors)
        while count() < n_workers and time.monotonic() < deadline:
            time.sleep(1)
        remove_placement_group(demand)
    if count() < n_workers:
        raise InputError(
            f"The cluster has room for {count()} workers with {wanted}, not for {n_workers}. "
            "Ask for less, or give an autoscaler a longer --wait-for-nodes."
        )
    return wanted
