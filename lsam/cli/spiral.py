"""`lsam spiral`: the paper's experiments on the latent space."""

import argparse
import sys

from lsam.cli.display import print_sections, progress_bar
from lsam.cli.options import Commands, at_least

NAME = "spiral"


def add_command(commands: Commands) -> None:
    summary = "repeat the paper's experiments on the spiral (tables 1 to 4)"
    parser = commands.add_parser(
        NAME, help=summary, description=f"{summary.capitalize()}, into DIR/spiral.html."
    )
    parser.add_argument(
        "--out", metavar="DIR", required=True, help="a folder or s3:// address; a rerun resumes"
    )
    parser.add_argument("--repeats", metavar="N", type=at_least(1), default=30, help="default: %(default)s")
    parser.add_argument("--seed", metavar="N", type=at_least(0), default=0, help="default: %(default)s")
    parser.set_defaults(handler=spiral)


def spiral(args: argparse.Namespace) -> None:
    from lsam.analysis.export import check_report, write_report
    from lsam.paper import spiral
    from lsam.paper.spiral_report import sections
    from lsam.storage import Store
    from lsam.study.records import Records
    from lsam.training.devices import use_every_core

    check_report(Store(args.out, patience=0), NAME)
    use_every_core()
    records, found = Records(Store(args.out)), []
    for number, experiment in enumerate(spiral.EXPERIMENTS, 1):
        step = (
            f"{number} of {len(spiral.EXPERIMENTS)}: {experiment.model}, x4 {experiment.gap_rate:.0%} missing"
        )
        print(step, file=sys.stderr, flush=True)
        with progress_bar("Training") as update:
            found.append(spiral.run_experiment(experiment, records, args.repeats, args.seed, update))
    parts = list(sections(found))
    note = (
        f"Means over {args.repeats} repeats from seed {args.seed}, each on its own spiral. Distances are "
        "Euclidean, over the training rows of class 1. The t-tests are paired by repeat, and unadjusted."
    )
    write_report(records.store, NAME, "The latent space of the spiral", parts, [note])
    print_sections([part for part in parts if part.rows])
    print(f"The report is {records.store}/{NAME}.html; {NAME}/ has its tables and figure.")
