"""`python -m lsam.cli`: the commands that need no cluster."""

import sys

from lsam.cli.main import build_parser, run

sys.exit(run(build_parser()[0]))
