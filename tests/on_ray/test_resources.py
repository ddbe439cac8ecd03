"""The arithmetic of GPUs, which no test here can run on."""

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
        return queue_limits(Resources(1, 0.25), BOX, n_asking, free_gpus)[Resources(1)]

    assert limit(0, 2) > 16
    assert limit(10, 1) == 8
    assert limit(10, 0) > 8
