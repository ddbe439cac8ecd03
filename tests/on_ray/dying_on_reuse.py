"""The `lsam` command, with workers that die as they take a second job. Each leaves a file behind."""

import os
import sys

from ray_jobs import tuner
from ray_jobs.main import main


class Runner(tuner.JobRunner):
    def reset_config(self, config):
        if hasattr(self, "events"):
            self.worker.records.store.write(f"deaths/{os.getpid()}", b"")
            os._exit(137)
        return super().reset_config(config)


if __name__ == "__main__":
    tuner.JobRunner = Runner
    sys.exit(main())
