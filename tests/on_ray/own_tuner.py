"""A user's script: `LSAMTrainable` under Ray's own schedulers, searcher and logger. It takes a folder."""

import os
import sys
from pathlib import Path

from samples import make_frame

from ray_jobs.cluster import connect

folder = Path(sys.argv[1])
os.environ |= {"MLFLOW_ALLOW_FILE_STORE": "true", "MLFLOW_DISABLE_TELEMETRY": "true"}
with connect("local"):
    import mlflow
    from ray import tune
    from ray.air.integrations.mlflow import MLflowLoggerCallback
    from ray.tune.schedulers import ASHAScheduler, PopulationBasedTraining
    from ray.tune.search.optuna import OptunaSearch

    from lsam.data.shards import read_shards
    from lsam.methods.protocol import Context
    from lsam.methods.registry import get_method
    from ray_jobs import LSAMTrainable, write_training_shards

    fixed = {"shards": write_training_shards(*make_frame(), folder / "shards"), "steps": 300, "n_folds": 2}

    def fit(name, space, run, **keys):
        search = tune.TuneConfig(metric="validation_loss", mode="min", reuse_actors=True, **keys)
        where = tune.RunConfig(name=name, storage_path=str(folder), verbose=0, **run)
        return tune.Tuner(
            LSAMTrainable, param_space=fixed | space, tune_config=search, run_config=where
        ).fit()

    logger = MLflowLoggerCallback(tracking_uri=(folder / "mlruns").as_uri(), experiment_name="lsam")
    asha, space = ASHAScheduler(max_t=9, reduction_factor=2), {"learning_rate": tune.loguniform(1e-5, 2e-2)}
    results = fit(
        "asha", space, {"callbacks": [logger]}, num_samples=6, scheduler=asha, search_alg=OptunaSearch(seed=0)
    )
    assert not results.errors and results.get_best_result().metrics["validation_loss"] < 0.55
    assert any(result.metrics["progress"] < 1 for result in results), "ASHA stopped no trial."
    assert mlflow.search_runs(experiment_names=["lsam"])["metrics.validation_loss"].count() == 6

    mutations = {"learning_rate": tune.loguniform(1e-3, 2e-2)}
    pbt = PopulationBasedTraining(
        "training_iteration", perturbation_interval=2, hyperparam_mutations=mutations, synch=False
    )
    results = fit("pbt", {"learning_rate": tune.grid_search([1e-7, 1e-2])}, {}, scheduler=pbt)
    assert not results.errors and max(result.metrics["validation_loss"] for result in results) < 0.55

    class Interrupted(LSAMTrainable):
        def step(self):
            if self.iteration == 3 and not (mark := folder / "failed").exists():
                mark.touch()
                raise RuntimeError("The node is lost.")
            return super().step()

    saving = tune.CheckpointConfig(checkpoint_frequency=3)
    where = tune.RunConfig(name="lost", storage_path=str(folder), verbose=0, checkpoint_config=saving)
    assert tune.Tuner(Interrupted, param_space=fixed, run_config=where).fit().errors
    (result,) = tune.Tuner.restore(str(folder / "lost"), Interrupted, resume_errored=True).fit()
    method = get_method("lsam")
    *_, unbroken = method.trial(
        read_shards(folder / "shards"), method.complete({"steps": 300}), Context(n_folds=2)
    )
    assert result.metrics["iterations_since_restore"] == result.metrics["training_iteration"] - 3
    assert abs(result.metrics["validation_loss"] - unbroken.loss) < 1e-5
