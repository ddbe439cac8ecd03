"""`lsam tables`: the tables that the paper's rule chooses from OpenML today."""

import argparse
import json

from lsam.analysis.section import printable
from lsam.cli.options import Commands


def add_command(commands: Commands) -> None:
    summary = "list the OpenML tables that meet the paper's rule"
    parser = commands.add_parser("tables", help=summary, description=f"L{summary[1:]}, for a study file.")
    parser.set_defaults(handler=show)


def show(args: argparse.Namespace) -> None:
    from lsam.paper.openml_rule import by_the_papers_rule

    chosen = by_the_papers_rule()
    print("datasets = [")
    for kind, tables in chosen.items():
        print(f"    # {len(tables)} {kind} tables.")
        for name, number in tables.items():
            quoted = json.dumps(printable(name), ensure_ascii=False)
            print(f'    {{ path = "openml:{number}", name = {quoted} }},')
    print("]")
