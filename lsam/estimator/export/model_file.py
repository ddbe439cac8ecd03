"""Write the ONNX file: from raw columns, through the schema and the ensemble, to predictions."""

import json
from importlib.metadata import version
from itertools import count
from math import isqrt
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper

from lsam import storage
from lsam.data.columns import Column
from lsam.data.cycles import phases
from lsam.data.parsing import without_codes, without_time_codes
from lsam.data.schema import Schema, compress_tails
from lsam.errors import InputError
from lsam.estimator.export.onnx_ops import OnnxScope
from lsam.estimator.export.tracing import Graph, Traced, onnx_type
from lsam.estimator.predictor import Predictor
from lsam.files.cells import level_key
from lsam.table import Table

FORMAT, VERSION = "lsam-onnx", 1
OPSETS, IR_VERSION = {"": 18, "ai.onnx.ml": 2}, 8  # onnxruntime has read these since 1.14.


def export_onnx(predictor: Predictor, path: str | Path) -> None:
    path = storage.local_output(path)
    if path.exists() and not (path.is_file() and (not path.stat().st_size or _is_ours(path))):
        raise InputError(f"{path} exists and is no model that lsam exported; choose another path.")
    try:
        model = to_onnx(predictor)
    except NotImplementedError as error:
        raise InputError(f"This model's network uses {error}, which cannot be exported.") from None
    with storage.atomic(path) as new:
        new.write_bytes(model.SerializeToString())


def to_onnx(predictor: Predictor) -> onnx.ModelProto:
    schema, ensemble = predictor.schema, predictor.ensemble
    name = "probabilities" if ensemble.task.has_classes else "prediction"
    if refused := {name, ""}.intersection(schema.features):
        raise InputError(
            f"An ONNX input cannot be called {refused.pop()!r}; rename that column and fit again."
        )
    prefix = "/" * (1 + max(len(feature) - len(feature.lstrip("/")) for feature in schema.features))
    graph = Graph(_unused_prime(predictor), prefix)
    values, observed = _encode(graph, schema)
    one = np.zeros((1, values.shape[1]), bool)
    reads_gaps = ensemble.reads_gaps(Table(values=one, observed=one, n_levels=schema.n_levels))
    result = ensemble.forward(values, observed, reads_gaps, scope=OnnxScope)

    graph.nodes.append(helper.make_node("Identity", [result.name], [name]))
    output = helper.make_tensor_value_info(name, onnx_type(result.dtype), ["rows", *result.shape[1:]])
    nodes, constants = _needed(graph, name)
    model = helper.make_model(
        helper.make_graph(nodes, "lsam", graph.inputs, [output], constants),
        opset_imports=[helper.make_opsetid(*opset) for opset in OPSETS.items()],
        ir_version=IR_VERSION,
        producer_name="lsam",
        producer_version=version("lsam"),
    )
    inputs = [{"name": column.name, "kind": column.kind, "levels": column.levels} for column in schema.used]
    about = {
        "task": schema.task,
        "classes": json.dumps(schema.classes.tolist()),
        "inputs": json.dumps(inputs),
    }
    helper.set_model_props(model, {"format": FORMAT, "version": str(VERSION), **about})
    return model


def _encode(graph: Graph, schema: Schema) -> tuple[Any, Any]:
    """What `Schema.encode` gives for the graph's inputs: values and their mask, as row x feature."""
    columns = [_read(graph, schema, column) for column in schema.used]
    raw, (center, scale, limit, _) = np.stack(columns).T, schema.scaling
    values = (raw - center) / scale
    values = np.where(abs(values) > limit, compress_tails(values), values)
    cycles = [phases(cycle, columns[at]) for at, column in enumerate(schema.used) for cycle in column.cycles]
    values = np.concatenate([values, np.stack(cycles).T], axis=1) if cycles else values
    return values.astype(np.float32), ~np.isnan(values)


def _read(graph: Graph, schema: Schema, column: Column) -> Any:
    cells: Any = graph.input(column.name, object if column.kind == "category" else np.float64)
    if column.kind == "category":
        return _codes(cells, column, schema)
    if column.missing_rate == 1:
        return cells * np.nan
    return (without_time_codes if column.kind == "time" else without_codes)(cells, schema.options)


def _codes(cells: Traced, column: Column, schema: Schema) -> Traced:
    """Each level's code under its likeliest spellings, and NaN for any other text."""
    forms = (str, str.lower, str.upper, str.title, level_key, lambda level: f"{level_key(level)}.0")
    spellings = list(dict.fromkeys(form(level) for form in forms for level in column.levels))
    codes = zip(spellings, column.read(spellings, schema.options, None, range(len(spellings))), strict=True)
    known = {text: float(code) for text, code in codes if code >= 0} or {"": np.nan}
    table: dict[str, Any] = {
        "keys_strings": list(known),
        "values_floats": list(known.values()),
        "default_float": np.nan,
    }
    example = np.zeros(len(cells), np.float32)
    return cells.graph.node("LabelEncoder", [cells], example, domain="ai.onnx.ml", **table)


def _needed(graph: Graph, output: str) -> tuple[list[onnx.NodeProto], list[onnx.TensorProto]]:
    """The nodes and constants that the output depends on."""
    nodes, needed = [], {output}
    for node in reversed(graph.nodes):
        if node.output[0] in needed:
            nodes.append(node)
            needed.update(node.input)
    return nodes[::-1], [constant for constant in graph.constants.values() if constant.name in needed]


def _unused_prime(predictor: Predictor) -> int:
    """A number of rows that divides no size in the model."""

    def sizes(tree: Any) -> list[int]:
        return (
            [size for branch in tree.values() for size in sizes(branch)]
            if isinstance(tree, dict)
            else list(tree.shape)
        )

    used = [len(predictor.schema.used), len(predictor.schema.owners), len(predictor.schema.classes)]
    used += [size for part in predictor.ensemble.parts for size in sizes(part.params)]
    primes = (n for n in count(2003) if all(n % factor for factor in range(2, isqrt(n) + 1)))
    return next(prime for prime in primes if all(size % prime for size in filter(None, used)))


def _is_ours(path: Path) -> bool:
    """Whether the file starts with the version and the producer that `to_onnx` writes."""
    with path.open("rb") as file:
        start = onnx.ModelProto(ir_version=IR_VERSION, producer_name="lsam").SerializeToString()
        return file.read(len(start)) == start
