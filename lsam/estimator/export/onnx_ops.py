"""The operations for which ONNX has a node of its own, or whose NumPy form loops over rows or members."""

from typing import Any

import numpy as np

from lsam.estimator.export.tracing import Traced
from lsam.model.numpy_ops import Basis, NumpyOps
from lsam.model.scope import Scope


class OnnxOps(NumpyOps):
    def sigmoid(self, x: Any) -> Any:
        return x.graph.node("Sigmoid", [x], x.example) if isinstance(x, Traced) else super().sigmoid(x)

    def silu(self, x: Any) -> Any:
        return x * self.sigmoid(x)

    def add_term(self, basis: Basis, coefficients: Any, term: Any, values: Any) -> Basis:
        if not coefficients.any():
            return basis
        slots = np.arange(coefficients.shape[1], dtype=np.float32)[:, None]
        return basis._replace(common=basis.common + coefficients[:, :, None] * term(values[:, None], slots))

    def pool_common(self, kernel: Any, common: Any, weights: Any) -> Any:
        """A member at a time, and with the rows first, so that onnxruntime packs each kernel in advance."""
        by_row, n_columns = common.transpose(2, 0, 1), kernel.shape[2]
        weights = weights.transpose(0, 2, 1)[..., None]
        pooled = [
            (by_row * weights[member]).reshape(-1, n_columns) @ own.T for member, own in enumerate(kernel)
        ]
        return np.stack(pooled).mT

    def count_below(self, cuts: Any, values: Any) -> Any:
        return (cuts[:, :, None] < values[:, None]).astype(np.int32).sum(axis=1)

    def take_rows(self, table: Any, rows: Any) -> Any:
        rows = np.minimum(rows, table.shape[1] - 1)
        return rows.graph.node("Gather", [table, rows], table.take(rows.example, axis=1), axis=1)


class OnnxScope(Scope):
    ops = OnnxOps()
