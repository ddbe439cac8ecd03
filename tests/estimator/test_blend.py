from dataclasses import replace

import numpy as np
import pytest
from samples import make_table
from scipy.optimize import approx_fprime

from lsam.estimator.blend import Blend, choose, lead
from lsam.tasks import fit_task


@pytest.fixture(params=["classification", "regression"])
def case(request):
    """A task, weighted rows, and the outputs that truly gave their labels."""
    rng, table = np.random.default_rng(0), make_table(4000)
    truth = rng.normal(0, 1.5, (4000, 3))
    labels = (truth + rng.gumbel(size=truth.shape)).argmax(axis=1)
    table = replace(table, labels=labels, n_classes=3, weights=rng.uniform(0.5, 2, 4000).astype("f"))
    if request.param == "regression":
        table = replace(
            table, task="regression", n_classes=0, labels=50 + truth[:, 0] + rng.normal(size=4000)
        )
        return (task := fit_task(table)), table, task.outputs(50 + truth[:, 0])
    return (task := fit_task(table)), table, truth - task.base


def loss(task, table, blend, outputs):
    return task.loss(task.outputs(blend.predict(task, [model[None] for model in outputs])), table)


def test_the_calibrations_gradient_is_that_of_its_loss(case):
    task, table, truth = case
    change = np.random.default_rng(1).normal(0, 0.3, 1 + len(task.base))
    numeric = approx_fprime(change, lambda at: task.calibration_loss(at, truth, table)[0], 1e-6)
    np.testing.assert_allclose(task.calibration_loss(change, truth, table)[1], numeric, atol=1e-4)


def test_a_blend_undoes_overconfidence_and_bias(case):
    task, table, truth = case
    wrong = [3 * truth + np.eye(truth.shape[1])[0]]
    assert loss(task, table, Blend.plain(task, 1), wrong) > 1.3 * task.loss(truth, table)
    assert loss(task, table, Blend.fit(task, wrong, table), wrong) == pytest.approx(
        task.loss(truth, table), rel=0.01
    )


def test_the_better_model_gets_the_larger_share_and_is_chosen_first(case):
    task, table, truth = case
    noisy = truth + np.random.default_rng(1).normal(0, 2, truth.shape)
    shares = Blend.fit(task, [noisy, truth], table).shares
    assert shares.sum() == pytest.approx(1) and shares[1] > 0.8 and shares[0] > 0
    assert choose(task, [noisy, truth], table, at_most=1) == [1]
    assert lead(task, [truth], [noisy], table) > 5 and lead(task, [truth], [truth], table) == 0


def test_a_model_worse_than_chance_falls_back_to_the_base_rate(case):
    task, table, truth = case
    found = loss(task, table, Blend.fit(task, [-truth], table), [-truth])
    assert found == pytest.approx(task.loss(0 * truth, table), rel=0.03)
