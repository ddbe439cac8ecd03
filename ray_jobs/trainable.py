"""One setting of LSAM as a trial of the user's own Ray Tuner. It is the loop that fits and studies use."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ray import tune

from lsam.data.shards import read_shards
from lsam.errors import DivergedError, InputError
from lsam.presets import make_setting
from lsam.storage import localize
from lsam.training.checkpoints import VERSION, from_tree, to_tree
from ray_jobs.resources import Resources

STATE_FILE = f"state.v{VERSION}.zip"
OWN_KEYS = ("shards", "seed", "n_folds")


class LSAMTrainable(tune.Trainable):
    """An iteration trains to the next check, and reports `validation_loss`, `step` and `progress`.

    The config holds `shards`, the folder or address that `write_training_shards` filled, and optionally
    `seed`, `n_folds` and `preset`. Every other key is a setting of the model.
    """

    _state: Any
    _states: Iterator[Any]

    def setup(self, config: dict[str, Any]) -> None:
        given = getattr(self.trial_resources, "required_resources", {})
        os.environ.update(Resources(max(int(given.get("CPU", 1)), 1), given.get("GPU", 0)).environment())
        self._location = None
        self.reset_config(config)

    def reset_config(self, config: dict[str, Any]) -> bool:
        from lsam.estimator.fitting import make_plans  # JAX must start after the environment is set.
        from lsam.training.loop import Trainer

        if "shards" not in config:
            raise InputError("The config needs `shards`: the folder that `write_training_shards` filled.")
        if config["shards"] != self._location:
            self._table, self._location = read_shards(localize(config["shards"])), config["shards"]
        setting = make_setting("default", {name: config[name] for name in config if name not in OWN_KEYS})
        plans = make_plans(self._table, [setting], config.get("seed", 0), config.get("n_folds"))
        self._trainer = Trainer(self._table, plans)
        self._start = self._trainer.start()
        self._continue_from(self._start)
        return True

    def step(self) -> dict[str, Any]:
        self._state = next(self._states, self._state)
        (best,) = self._state.best
        if best.diverged:  # Ray's ASHA would never stop a trial whose loss is NaN.
            raise DivergedError(f"Training diverged by step {self._state.step}.")
        figures = {"validation_loss": best.loss, "step": self._state.step, "progress": best.progress}
        return figures | {"done": best.progress == 1}

    def save_checkpoint(self, checkpoint_dir: str) -> None:
        from lsam.training import archive

        with archive.packed(to_tree(self._trainer.on_host(self._state))) as path:
            shutil.copyfile(path, Path(checkpoint_dir, STATE_FILE))

    def load_checkpoint(self, checkpoint: Any) -> None:
        from lsam.training import archive

        start, path = self._start, Path(checkpoint, STATE_FILE)
        state = from_tree(archive.from_bytes(path.read_bytes(), str(path), like=to_tree(start)), start)
        if state.step >= self._trainer.checks[0][-1]:  # It comes from a trial with a larger budget.
            state = state._replace(best=(state.best[0]._replace(progress=1.0),))
        self._continue_from(state)

    def _continue_from(self, state: Any) -> None:
        self._state, self._states = state, self._trainer.run(state)
