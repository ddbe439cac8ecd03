"""An array that records, as ONNX nodes, what NumPy code does with it.

It carries an example of its value, from which NumPy itself works out each shape and type. The example has a
prime number of rows, so any size that is a multiple of that number is known to grow with the rows.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

UFUNCS = {
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "power": "Pow",
    "matmul": "MatMul",
}
UFUNCS |= {
    "negative": "Neg",
    "absolute": "Abs",
    "sign": "Sign",
    "floor": "Floor",
    "sqrt": "Sqrt",
    "exp": "Exp",
}
UFUNCS |= {
    "log": "Log",
    "tanh": "Tanh",
    "maximum": "Max",
    "minimum": "Min",
    "isnan": "IsNaN",
    "invert": "Not",
}
UFUNCS |= {"greater": "Greater", "less": "Less", "equal": "Equal", "bitwise_and": "And", "bitwise_or": "Or"}
IDENTITIES = {"add": 0, "subtract": 0, "multiply": 1, "divide": 1, "power": 1}  # As the right operand.


class Graph:
    def __init__(self, n_rows: int, prefix: str) -> None:
        """`prefix` begins the names of inner values, and must begin no input's."""
        self.n_rows, self.prefix = n_rows, prefix
        self.inputs: list[onnx.ValueInfoProto] = []
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[Any, onnx.TensorProto] = {}

    def input(self, name: str, dtype: type) -> Traced:
        self.inputs.append(helper.make_tensor_value_info(name, onnx_type(dtype), ["rows"]))
        return Traced(self, name, np.zeros(self.n_rows, dtype))

    def node(self, op: str, operands: Sequence[Any], example: Any, **attributes: Any) -> Traced:
        names, name = list(map(self._name, operands)), f"{self.prefix}{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, names, [name], **attributes))
        # Only the shape and the type matter, so the example takes no memory.
        return Traced(self, name, np.broadcast_to(np.zeros((), example.dtype), example.shape))

    def _name(self, operand: Any) -> str:
        if isinstance(operand, Traced):
            return operand.name
        array = np.asarray(operand)
        if (key := (array.dtype, array.shape, array.tobytes())) not in self.constants:
            self.constants[key] = numpy_helper.from_array(array, f"{self.prefix}c{len(self.constants)}")
        return self.constants[key].name


class Traced(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, graph: Graph, name: str, example: Any) -> None:
        self.graph, self.name, self.example = graph, name, example
        self.shape, self.ndim, self.dtype = example.shape, example.ndim, example.dtype

    def __len__(self) -> int:
        return len(self.example)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, out: Any = None) -> Any:
        """An operation in place makes a new value, so the caller must use what it returns."""
        name, examples = ufunc.__name__, list(map(example_of, operands))
        if name == "log1p":
            return np.log(1 + operands[0])
        if name == "power" and not isinstance(operands[1], Traced) and np.all(operands[1] == 0):
            return np.ones((), self.dtype)
        if name not in UFUNCS or method != "__call__":
            raise NotImplementedError(f"numpy.{name}")
        result = _result(ufunc, examples)
        dtype = np.result_type(*examples) if result.dtype == bool else result.dtype
        is_plain = len(operands) == 2 and operands[0] is self and not isinstance(operands[1], Traced)
        if is_plain and result.shape == self.shape and np.all(operands[1] == IDENTITIES.get(name, np.nan)):
            return self.astype(dtype)
        return self.graph.node(UFUNCS[name], [_cast(operand, dtype) for operand in operands], result)

    def __array_function__(self, function: Callable, types: Any, args: Any, keywords: Any) -> Any:
        if function not in FUNCTIONS:
            raise NotImplementedError(f"numpy.{function.__name__}")
        return FUNCTIONS[function](*args, **keywords)

    def __getitem__(self, index: Any) -> Traced:
        """By slices, whole numbers and new axes, or along the first axis by an array of positions."""
        result = self.example[index]
        if isinstance(index, np.ndarray):
            return self.graph.node("Gather", [self, index.astype(np.int64)], result)
        parts = [part for part in (index if isinstance(index, tuple) else (index,)) if part is not None]
        if Ellipsis in parts:
            parts[(at := parts.index(Ellipsis)) : at + 1] = [slice(None)] * (self.ndim - len(parts) + 1)
        found = self
        for axis, part in enumerate(parts):
            positions = np.atleast_1d(np.arange(self.shape[axis])[part])
            if len(positions) < self.shape[axis]:
                found = self.graph.node(
                    "Gather", [found, positions], found.example.take(positions, axis), axis=axis
                )
        return found.reshape(result.shape)

    def reshape(self, *shape: Any) -> Traced:
        result = self.example.reshape(*shape)
        sizes = np.array([size if size % self.graph.n_rows else -1 for size in result.shape], np.int64)
        return self if result.shape == self.shape else self.graph.node("Reshape", [self, sizes], result)

    def transpose(self, *axes: int) -> Traced:
        is_same = axes == tuple(range(self.ndim))
        return (
            self if is_same else self.graph.node("Transpose", [self], self.example.transpose(axes), perm=axes)
        )

    def swapaxes(self, first: int, second: int) -> Traced:
        axes = list(range(self.ndim))
        axes[first], axes[second] = axes[second], axes[first]
        return self.transpose(*axes)

    @property
    def T(self) -> Traced:
        return self.transpose(*reversed(range(self.ndim)))

    @property
    def mT(self) -> Traced:
        return self.swapaxes(-1, -2)

    def astype(self, dtype: Any, copy: bool = True) -> Traced:
        if np.dtype(dtype) == self.dtype:
            return self
        return self.graph.node("Cast", [self], self.example.astype(dtype), to=onnx_type(dtype))

    def sum(self, axis: int, keepdims: bool = False) -> Traced:
        return self._reduce("ReduceSum", self.example.sum(axis, keepdims=keepdims), axis, keepdims)

    def max(self, axis: int, keepdims: bool = False) -> Traced:
        return self._reduce("ReduceMax", self.example.max(axis, keepdims=keepdims), axis, keepdims)

    def mean(self, axis: int) -> Traced:
        return self._reduce("ReduceMean", self.example.mean(axis), axis, keepdims=False)

    def _reduce(self, op: str, result: np.ndarray, axis: int, keepdims: bool) -> Traced:
        operands = self.astype(result.dtype), np.array([axis % self.ndim])
        return self.graph.node(op, operands, result, keepdims=int(keepdims))


def onnx_type(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def example_of(operand: Any) -> Any:
    return operand.example if isinstance(operand, Traced) else operand


def _result(ufunc: np.ufunc, examples: list[Any]) -> np.ndarray:
    """An example of the result, without the work of computing it."""
    dtype = ufunc.resolve_dtypes((*(getattr(x, "dtype", type(x)) for x in examples), None))[-1]
    shapes = list(map(np.shape, examples))
    if ufunc is np.matmul:
        left, right = shapes
        shapes = [(*np.broadcast_shapes(left[:-2], right[:-2]), *left[-2:-1], *right[1:][-1:])]
    return np.broadcast_to(np.zeros((), dtype), np.broadcast_shapes(*shapes))


def _cast(operand: Any, dtype: Any) -> Any:
    return operand.astype(dtype) if isinstance(operand, Traced) else np.asarray(operand, dtype)


def _graph_of(*operands: Any) -> Graph:
    return next(operand.graph for operand in operands if isinstance(operand, Traced))


def _where(condition: Any, *choices: Any) -> Traced:
    result = np.where(*map(example_of, (condition, *choices)))
    operands = [_cast(condition, bool), *(_cast(choice, result.dtype) for choice in choices)]
    return _graph_of(*operands).node("Where", operands, result)


def _concatenate(arrays: Sequence[Any], axis: int = 0) -> Traced:
    result = np.concatenate(list(map(example_of, arrays)), axis)
    return _graph_of(*arrays).node(
        "Concat", [_cast(array, result.dtype) for array in arrays], result, axis=axis
    )


def _stack(arrays: Sequence[Traced]) -> Traced:
    return _concatenate(arrays).reshape(len(arrays), *arrays[0].shape)


def _pad(array: Traced, widths: Any) -> Traced:
    operands = array.astype(np.result_type(array.dtype, np.float32)), np.transpose(widths).ravel()
    return array.graph.node("Pad", operands, np.pad(operands[0].example, widths)).astype(array.dtype)


def _clip(array: Traced, low: float, high: float, out: Any = None) -> Traced:
    return array.graph.node("Clip", [array, _cast(low, array.dtype), _cast(high, array.dtype)], array.example)


def _interp(x: Traced, knots: Sequence[float], heights: np.ndarray) -> Any:
    widths = np.maximum(np.diff(knots), 1e-12)
    if not len(widths):
        return np.full(1, heights[0])
    return _clip((x[:, None] - np.array(knots[:-1])) / widths, 0, 1) @ np.diff(heights) + heights[0]


def _isin(array: Traced, values: Sequence[float]) -> Any:
    return (
        (array[..., None] == np.array(values)).astype(np.float32).sum(axis=-1) > 0 if len(values) else False
    )


FUNCTIONS: dict[Callable, Callable] = {
    np.where: _where,
    np.concatenate: _concatenate,
    np.stack: _stack,
    np.pad: _pad,
    np.clip: _clip,
    np.interp: _interp,
    np.isin: _isin,
    np.any: lambda array: True,  # For all that is known, some row will need what it guards.
    np.zeros_like: lambda array: array * 0,
    np.ones_like: lambda array: array * 0 + 1,
}
