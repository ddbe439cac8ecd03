"""The arithmetic of GPUs, which no test here can run on."""

from pathlib import Path

import pytest

from ray_jobs.resources import Resources, queue_limits

BOX = [{"CPU": 16, "GPU": 2}]


@pytest.mark.parametrize(
    ("resources", "count"), [((1, 0.25), 8), ((1, 0.3), 6), ((4, 0.25), 4), ((1, 2), 1), ((1, 4), 0)]
)
def test_a_trial_fits_on_one_node_and_a_share_on_one_card(resources, count):
    assert Resources(*resources).count([*BOX, {"CPU": 8}]) == count


def test_a_share_caps_memory_and_a_cpu_job_sees_no_gpu():
    assert 0.8 < 4 * float(Resources(1, 0.25).environment()["XLA_PYTHON_CLIENT_MEM_FRACTION"]) < 1
    plain = Resources(3).environment()
    assert (plain["JAX_PLATFORMS"], plain["CUDA_VISIBLE_DEVICES"], plain["PJRT_NPROC"]) == ("cpu", "", "3")


def test_cpu_jobs_use_every_cpu_but_give_way_to_an_idle_card():
    def limit(n_asking, free_gpus):
        return queue_limits(Resources(1, 0.25), BOX, BOX, n_asking, free_gpus)[Resources(1)]

    assert limit(0, 2) > 16
    assert limit(10, 1) == 8
    assert limit(10, 0) > 8


def test_rays_autoscaler_starts_no_gpu_node_for_cpu_jobs():
    """Ray's own scheduler gets a hundred jobs of each kind, and only cluster/vm.yaml's GPU nodes."""
    import yaml
    from ray.autoscaler.v2.instance_manager.config import NodeTypeConfig
    from ray.autoscaler.v2.scheduler import ResourceDemandScheduler, SchedulingRequest
    from ray.autoscaler.v2.utils import ResourceRequestUtil
    from ray.core.generated.common_pb2 import LABEL_OPERATOR_NOT_IN

    types = yaml.safe_load((Path(__file__).parents[2] / "cluster" / "vm.yaml").read_text())[
        "available_node_types"
    ]
    gpu = NodeTypeConfig("gpu", 0, 16, resources=types["gpu"]["resources"], labels=types["gpu"]["labels"])

    def launched(resources):
        selector = [
            (key, LABEL_OPERATOR_NOT_IN, [value[1:]]) for key, value in resources.label_selector().items()
        ]
        job = ResourceRequestUtil.make(resources.bundle(), label_selectors=[selector])
        request = SchedulingRequest(
            disable_launch_config_check=True,
            node_type_configs={"gpu": gpu},
            resource_requests=ResourceRequestUtil.group_by_count([job] * 100),
        )
        return sum(launch.count for launch in ResourceDemandScheduler().schedule(request).to_launch)

    assert (launched(Resources(1)), launched(Resources(1, 0.25))) == (0, 16)
