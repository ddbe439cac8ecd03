"""`lsam export`: a saved model as one ONNX file."""

import argparse

from lsam.cli.output import check_output
from lsam.estimator.export.model_file import export_onnx
from lsam.estimator.saving import load_predictor
from lsam.terminal import printable


def export(args: argparse.Namespace) -> None:
    out = check_output(args.out, [args.model], is_ours=lambda path: True)  # The export looks at the contents.
    export_onnx(predictor := load_predictor(args.model), out)
    print(f"Wrote {printable(out)}, with an input for each of {len(predictor.schema.features):,} features.")
