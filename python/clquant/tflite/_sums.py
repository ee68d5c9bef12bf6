"""The integer product of a convolution or a fully connected layer."""

from __future__ import annotations

import math
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from clquant._models._graph import Node
from clquant._ops.accumulator import Accumulator
from clquant._ops.conv import conv2d
from clquant._ops.epilogue import Requantize
from clquant._ops.matmul import matmul
from clquant._runtime._array import Array, Spec
from clquant._runtime._call import validate
from clquant.tflite._steps import CODES, window_options

Rows = TypeVar("Rows", Array, NDArray[Any])


class Sums:
    """A row is one image of a convolution, or one vector of a fully connected layer."""

    def __init__(self, node: Node, bits: int = 32) -> None:
        self.bits = bits
        x, weights = node.input(), node.input(1)
        codes = node.constant(1, *CODES)
        self._is_dense = node.name == "FULLY_CONNECTED"
        ranks = (2, max(len(x.shape), 1)) if self._is_dense else (4, 4)
        if (codes.ndim, len(x.shape)) != ranks:
            raise ValueError(f"its weights have shape {codes.shape} and its input {x.shape}")
        if not codes.size:
            raise ValueError(f"its weights have shape {codes.shape}, and are empty")
        channel_axis = 3 if node.name == "DEPTHWISE_CONV_2D" else 0
        channels = codes.shape[channel_axis]

        scales = weights.scales
        if scales.size != 1 and (scales.size, weights.axis) != (channels, channel_axis):
            raise ValueError("its weights need one scale, or one for each output channel")
        if not np.all((scales >= 0) & (scales < np.inf)):
            raise ValueError("its weights have a scale that is negative or not finite")
        may_be_asymmetric = scales.size == 1 and (self._is_dense or codes.dtype == np.uint8)
        if weights.zero_points.any() and not (may_be_asymmetric and x.dtype != np.float32):
            raise ValueError("its weights have a zero point, which must be 0")
        self.weight_scales: NDArray[np.float32] = np.resize(scales, channels)
        self._weight_zero_point = int(weights.zero_points[0])

        self.row_shape: tuple[int, ...]
        self.result_shape: tuple[int, ...]
        if self._is_dense:
            self._prepare_matrix(node, codes)
        else:
            self._prepare_filters(node, codes.swapaxes(0, channel_axis))

    def _prepare_matrix(self, node: Node, codes: NDArray[Any]) -> None:
        shape = node.input().shape
        channels, depth = codes.shape
        if node.options["WeightsFormat"]:
            raise ValueError("its weights are shuffled")
        self._row_count, left_over = divmod(math.prod(shape), depth)
        if left_over or (node.options["KeepNumDims"] and shape[-1] != depth):
            raise ValueError(f"its input {shape} is not made of rows of {depth}")
        leading = shape[:-1] if node.options["KeepNumDims"] else (self._row_count,)
        self.row_shape, self.result_shape = (depth,), (*leading, channels)
        self._weights = codes.T

    def _prepare_filters(self, node: Node, codes: NDArray[Any]) -> None:
        shape = node.input().shape
        self._row_count, self.row_shape = shape[0], shape[1:]
        self._window = {
            **window_options(node),
            "dilation": (node.options["DilationHFactor"], node.options["DilationWFactor"]),
            "groups": shape[3] // codes.shape[3],
        }
        self.result_shape = validate(conv2d, Spec(shape, np.int8), codes, **self._window).shape
        self._weights = codes

    def rows(self, x: Rows) -> Rows:
        return x.reshape(len(x) * self._row_count, *self.row_shape)

    def operands(self, rows: NDArray[Any], zero_point: int) -> dict[str, Any]:
        """As `explain` takes them. It can look for faults in a matrix product only."""
        if not self._is_dense:
            return {}
        zero_points = {"a_zero_point": zero_point, "b_zero_point": self._weight_zero_point}
        return {"a": rows, "b": self._weights, **zero_points}

    def __call__(
        self,
        rows: Rows,
        zero_point: int = 0,
        bias: NDArray[Any] | None = None,
        output: Requantize | None = None,
    ) -> Rows:
        wrapping = Accumulator(self.bits, "wrap")  # as in LiteRT; it also saves waiting for a check
        options: dict[str, Any] = {"bias": bias, "output": output, "accumulator": wrapping}
        if self._is_dense:
            options.update(a_zero_point=zero_point, b_zero_point=self._weight_zero_point)
        else:
            options.update(self._window, x_zero_point=zero_point)
            options.update(w_zero_point=self._weight_zero_point)
        result: Rows = (matmul if self._is_dense else conv2d)(rows, self._weights, **options)
        return result
