"""A float Conv between codes, with the floats' bits, at little more than an integer one's cost.

The integer convolution gives each result as an *estimate*: its code with 8 more bits. The floats'
result lies within a known margin of that. Where the margin holds no tie, the code is certain. The
few others are summed again in float, by csrc/ops/conv/settle_ties.c.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clquant._base import _dtypes
from clquant._models._graph import Node
from clquant._models._steps import Step
from clquant._ops.epilogue import Requantize
from clquant._ops.quantize import dequantize
from clquant._runtime._array import Array
from clquant._runtime._call import run_op
from clquant.nn._codes import Coding
from clquant.onnx._float_convolution import FloatConvolution, bias_of
from clquant.onnx._layout import channels_last, with_channels_last
from clquant.onnx._planes import Planes
from clquant.onnx._products import WRAPPING
from clquant.onnx._quantizing import quantized
from clquant.onnx._steps import Prepare, coding, known, scales

_UNITS = 256  # of an estimate, to a code
_CHUNK, _MOST_TERMS = 16, 1 << 14  # as csrc/ops/conv/settle_ties.c has them
_LEAST_RUN = 64
_ROUNDOFF = 2.0**-24
_SLACK = 1.01  # for the errors of errors, and for those of the margin's own float32 steps
_ESTIMATE_ERROR = 0.5 + 0.02  # its rounding, and three float32 steps on at most 2**16 units


class _Weights(NamedTuple):
    codes: NDArray[Any]
    scales: NDArray[np.float32]
    zero_points: NDArray[Any]

    def centred(self) -> NDArray[np.float32]:
        """With a row for each filter, in the order of the terms."""
        rows = self.codes.reshape(len(self.codes), -1).astype(np.float32)
        return np.asarray(rows - self.zero_points[:, None].astype(np.float32))


def _roundings(depth: int, run_length: int) -> NDArray[Any]:
    """How many each term passes through: two as its factors are dequantized, those of its run and
    of the total from there on, and one each for the bias and for the division."""
    terms = np.arange(depth)
    run_ends = np.minimum((terms // run_length + 1) * run_length, depth)
    return np.asarray(4 + (run_ends - terms) + (depth - 1) // run_length - terms // run_length + 1)


def _in_chunks(weights: _Weights, run_length: int) -> NDArray[np.uint8]:
    """As `settle_ties` takes them. The last run is filled with zeros."""
    rows = weights.codes.reshape(len(weights.codes), -1)
    filling = np.repeat(weights.zero_points[:, None], -rows.shape[1] % run_length, axis=1)
    whole = np.hstack([rows, filling]).view(np.uint8) ^ np.uint8(128 * (rows.dtype == np.int8))
    return np.ascontiguousarray(
        whole.reshape(len(rows), -1, run_length // _CHUNK, _CHUNK).swapaxes(1, 2)
    )


def _estimator(
    node: Node, x: Coding, weights: _Weights, bias: NDArray[Any], factors: NDArray[Any], y: Coding
) -> Callable[[Array], Array]:
    """An estimate's upper byte is its code as int8, so the ties are the multiples of 256. Those
    beyond the codes stay half a code from any tie."""
    low, high = _dtypes.limits("int16")
    stage = Requantize(
        np.maximum(factors, np.finfo(np.float32).tiny).astype(np.float32),
        zero_point=low + _UNITS * (y.zero_point - _dtypes.limits(y.dtype)[0]) + _UNITS // 2,
        dtype=np.int16,
        rounding="half_even",
        clamp=(low + _UNITS // 2, high + 1 - _UNITS // 2),
    )
    zero_points = weights.zero_points if weights.zero_points.any() else 0
    planes = Planes(node, weights.codes)
    options = {"w_zero_point": zero_points, "bias": bias, "output": stage, "accumulator": WRAPPING}
    return channels_last(lambda images: planes.convolved(images, x.zero_point, **options))


def _in_fragments(centred: NDArray[np.float32]) -> NDArray[np.int8]:
    """As kernels/conv/hopper_settle_ties.cl takes them."""
    rows = np.pad(centred, [(0, 0), (0, -centred.shape[1] % 64)]).astype(np.int8)
    # The axes are a block, a lane's group, a tile and its half; then a step, a lane in its group,
    # an instruction, its half and a word.
    split = rows.reshape(-1, 8, 2, 2, rows.shape[1] // 64, 4, 2, 2, 4)
    return split.transpose(0, 4, 6, 2, 1, 5, 7, 3, 8).reshape(len(split), -1)


def _for_own_estimates(
    x: Coding,
    centred: NDArray[Any],
    factors: NDArray[Any],
    bias: NDArray[Any],
    slopes: NDArray[Any],
    y: Coding,
) -> dict[str, Any]:
    """The operands with which a kernel can do without the estimates. All terms count codes."""
    if len(centred) % 32 or not -128 <= centred.min() <= centred.max() <= 127:
        return {}
    addends = bias - x.zero_point * centred.sum(axis=1, dtype=np.float64) * factors
    addends += y.zero_point - _dtypes.limits(y.dtype)[0]
    # The sum, the factor and the addend are rounded, and then the estimate and what follows.
    bases = _SLACK * _ROUNDOFF * (2 * abs(bias) + 3 * abs(addends) + 800)
    stages = np.stack([factors / 255, addends / 255, slopes, 0.5 - bases], axis=1)
    return {"fragments": _in_fragments(centred), "stages": stages.astype(np.float32)}


def _settled(
    node: Node, plan: FloatConvolution, x: Coding, weights: _Weights, bias: NDArray[Any], y: Coding
) -> Callable[[Array], Any]:
    centred = weights.centred()
    depth = centred.shape[1]
    run_length = min(plan.order.run_length, max(1 << (depth - 1).bit_length(), _LEAST_RUN))
    factors = float(x.scale) * weights.scales.astype(np.float64) / float(y.scale)
    in_codes = bias.astype(np.float64) / float(y.scale)
    room = 2**31 - 1 - 255 * abs(centred).sum(axis=1, dtype=np.float64)
    whole_bias = np.clip(np.rint(np.nan_to_num(in_codes / factors)), -room, room)
    estimate = _estimator(node, x, weights, whole_bias.astype(np.int32), _UNITS * factors, y)

    # By Cauchy and Schwarz, the sum of |x * w| * roundings is at most the product of two norms.
    norms = np.sqrt(np.square(centred, dtype=np.float64) @ _roundings(depth, run_length) ** 2)
    slopes = _SLACK * _ROUNDOFF * norms * factors
    bases = _SLACK * (abs(in_codes - whole_bias * factors) + 2 * _ROUNDOFF * abs(in_codes))
    margins = np.stack([_UNITS * slopes, _UNITS * bases + _ESTIMATE_ERROR], axis=1)
    as_unsigned = (
        weights.zero_points.astype(np.float32) - _dtypes.limits(weights.codes.dtype.name)[0]
    )
    arguments = {
        "starts": plan.starts,
        "taps": plan.taps,
        "w": _in_chunks(weights, run_length),
        "filters": np.stack([weights.scales, as_unsigned, bias], axis=1),
        "margins": margins.astype(np.float32),
        "channels": weights.codes.shape[1],
        "x_scale": x.scale,
        "x_zero_point": x.zero_point,
        "scale": y.scale,
        "zero_point": y.zero_point,
        "dtype": y.dtype,
        "widest_slope": margins[:, 0].max(),
        "widest_base": margins[:, 1].max(),
    }
    if len(plan.taps) == 1:
        arguments |= _for_own_estimates(x, centred, factors, in_codes, slopes, y)

    def run(codes: Array) -> Any:
        rows = plan.rows(codes, x.zero_point)
        estimates = with_channels_last(estimate(codes)).reshape(
            len(rows), len(plan.starts), len(bias)
        )
        settled = run_op("settle_ties", {"estimates": estimates, "x": rows, **arguments})
        return plan.images(settled, codes)

    return run


def _convolution(node: Node, match: str) -> Step:
    x, y = coding(node, node.input(), 1), coding(node, node.output, 6)
    codes = node.constant(3, node.input(3).dtype.name)
    plan, zero_points = FloatConvolution(node, codes), known(node, 5)
    pair = scales(node, 4), np.zeros((), codes.dtype) if zero_points is None else zero_points
    weights = _Weights(codes, *(np.resize(each, len(codes)) for each in pair))
    bias = bias_of(node, 8, len(codes))
    is_plain = plan.groups == 1 and plan.order.fuses and len(plan.windows) <= 2
    if is_plain and codes[0].size <= _MOST_TERMS and np.all(abs(bias) < 2.0**60):
        return Step([node.input()], _settled(node, plan, x, weights, bias, y))

    floats = (weights.centred() * weights.scales[:, None]).reshape(codes.shape)
    convolve = plan.in_floats(floats, bias)

    def run(values: Array) -> Any:
        sums = convolve(dequantize(plan.rows(values, x.zero_point), x.scale, x.zero_point))
        return plan.images(quantized(sums, y.scale, y.zero_point, dtype=y.dtype), values)

    return Step([node.input()], run, exact=plan.order.is_exact)


OPERATORS: dict[str, Prepare] = {"QDQConv": _convolution}
