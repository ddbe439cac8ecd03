"""`lsam spiral`: the paper's experiments on the latent space."""

import argparse
import sys

from lsam.analysis.export import check_report, write_report
from lsam.cli.display import print_sections
from lsam.paper import spiral as experiments
from lsam.paper.spiral_report import sections
from lsam.storage import Store
from lsam.study.records import Records
from lsam.terminal import progress_bar
from lsam.training.devices import use_every_core

NAME = "spiral"


def spiral(args: argparse.Namespace) -> None:
    check_report(Store(args.out, patience=0), NAME)
    use_every_core()
    records, found = Records(Store(args.out)), []
    for number, experiment in enumerate(experiments.EXPERIMENTS, 1):
        what = f"{experiment.model}, x4 {experiment.gap_rate:.0%} missing"
        print(f"{number} of {len(experiments.EXPERIMENTS)}: {what}", file=sys.stderr, flush=True)
        with progress_bar("Training") as update:
            found.append(experiments.run_experiment(experiment, records, args.repeats, args.seed, update))
    parts = list(sections(found))
    note = (
        f"Means over {args.repeats} repeats from seed {args.seed}, each on its own spiral. Distances are "
        "Euclidean, over the training rows of class 1. The t-tests are paired by repeat, and unadjusted."
    )
    write_report(records.store, NAME, "The latent space of the spiral", parts, [note])
    print_sections([part for part in parts if part.rows])
    print(f"The report is {records.store}/{NAME}.html; {NAME}/ has its tables and figure.")
