"""Run by test_loop.py, with four CPU devices."""

import sys
from pathlib import Path

import jax
import numpy as np
from samples import QUICK, make_frame, make_table, setting

from lsam import LSAMClassifier
from lsam.estimator.fitting import make_plans
from lsam.training import archive
from lsam.training.loop import Trainer

table = make_table()
plans = make_plans(table, [setting(steps=120)], seed=0, n_folds=2)
four, one = Trainer(table, plans), Trainer(table, plans, jax.devices()[:1])
assert four.placement.mesh.devices.shape == (2, 2)
states = four.run()
first = next(states)
assert len(first.members.params["head"].sharding.device_set) == 4
with archive.packed(four.on_host(first)) as path:
    saved = path.read_bytes()
*_, sharded = states
*_, alone = one.run()
*_, moved = one.run(archive.from_bytes(saved, "it", like=one.start()))
for other in (sharded, moved):
    np.testing.assert_allclose(other.best[0].outputs, alone.best[0].outputs, atol=2e-3)

# Seven members, padded to eight.
X, y = make_frame()
model = LSAMClassifier(settings=[QUICK]).fit(X, y)
model.save(Path(sys.argv[1], "model"))
np.save(Path(sys.argv[1], "predictions.npy"), model.predict_proba(X))
