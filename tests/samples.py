"""Small seeded tables, and a way to run a study in this process."""

import numpy as np
import pandas as pd

from lsam.data.arrays import as_dataset
from lsam.data.encoding import fit_schema
from lsam.presets import make_setting
from lsam.study.serial import run_serially
from lsam.study.worker import Site
from lsam.table import Table
from ray_jobs.schedulers import TuneScheduler

QUICK = {"steps": 100}


def make_table(n_rows=300, *, n_features=5, gaps=0.2, seed=0):
    """The first two features decide the label; the last is a category of three levels."""
    rng = np.random.default_rng(seed)
    values = rng.standard_normal((n_rows, n_features)).astype(np.float32)
    values[:, -1] = rng.integers(0, 3, n_rows)
    labels = (2 * values[:, 0] - values[:, 1] + rng.logistic(size=n_rows) / 2 > 0).astype(np.int32)
    observed = rng.random(values.shape) >= gaps
    n_levels = (0,) * (n_features - 1) + (3,)
    return Table(values=values * observed, observed=observed, n_levels=n_levels, n_classes=2, labels=labels)


def make_frame(n_rows=300, *, gaps=0.2, seed=0):
    table = make_table(n_rows, gaps=gaps, seed=seed)
    frame = pd.DataFrame(table.values[:, :4].astype(float), columns=["a", "b", "noise1", "noise2"])
    frame["site"] = np.array(["north", "south", "east"])[table.values[:, 4].astype(int)]
    return frame.mask(~table.observed), pd.Series(np.array(["no", "yes"])[table.y], name="target")


def write_table(path, n_rows=200, *, gaps=0.0, seed=0):
    X, y = make_frame(n_rows, gaps=gaps, seed=seed)
    X.assign(target=y).to_csv(path, index=False)
    return str(path)


def make_schema(X, y, task="classification", **options):
    return fit_schema(as_dataset(X, y, task, **options))


def setting(preset="default", **changes):
    return make_setting(preset, changes)


def run_here(plan, folder, *, until=lambda job, event: False, **site):
    """Run a plan, or vanish at the first event that `until` accepts. Returns the jobs that ran."""
    jobs = {}
    for job, event in run_serially(plan, Site(location=str(folder), run="test", **site), TuneScheduler):
        jobs[id(job)] = job
        if until(job, event):
            break
    return list(jobs.values())
