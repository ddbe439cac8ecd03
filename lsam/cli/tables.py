"""`lsam tables`: the tables that the paper's rule chooses from OpenML today."""

import argparse
import json

from lsam.paper.openml_rule import by_the_papers_rule
from lsam.terminal import printable


def tables(args: argparse.Namespace) -> None:
    chosen = by_the_papers_rule()
    print("datasets = [")
    for kind, ids in chosen.items():
        print(f"    # {len(ids)} {kind} tables.")
        for name, number in ids.items():
            quoted = json.dumps(printable(name), ensure_ascii=False)
            print(f'    {{ path = "openml:{number}", name = {quoted} }},')
    print("]")
