"""The transposed convolutions and the matrix products that ONNX Runtime leaves in float."""

from __future__ import annotations

from typing import Any

import numpy as np

from clquant import nn
from clquant._models._graph import Node, require_types
from clquant._models._steps import Step
from clquant._ops import general
from clquant._ops.conv import conv2d
from clquant._ops.gemm import gemm
from clquant._runtime._array import Array
from clquant.onnx._layout import aligned, channels_last
from clquant.onnx._products import as_matrices, as_rows, product_shape, transposed_if
from clquant.onnx._steps import Prepare, known
from clquant.onnx._windows import Window, for_each_axis, image_sizes, in_a_plane


def _require_floats(node: Node) -> None:
    require_types([each for each in node.operands if each], "float32")


def _spread_windows(node: Node, sizes: tuple[int, ...]) -> list[Window]:
    """Those of the convolution over an input with zeros between its pixels. A negative padding
    cuts the input."""
    lengths, count = image_sizes(node), len(sizes)
    strides, dilations = (for_each_axis(node, name, count, 1) for name in ("strides", "dilations"))
    pads, extra = (
        for_each_axis(node, "pads", 2 * count, 0),
        for_each_axis(node, "output_padding", count, 0),
    )
    mode = node.options.get("auto_pad") or "NOTSET"
    wanted = list(node.options.get("output_shape") or [])[-count:]
    if not wanted and mode.startswith("SAME"):
        wanted = [length * stride for length, stride in zip(lengths, strides, strict=True)]
    found = []
    for axis, window in enumerate(map(Window, sizes, strides, dilations)):
        before, after = (0, 0) if mode == "VALID" else pads[axis::count]
        if wanted:
            total = (lengths[axis] - 1) * window.stride + extra[axis] + window.span - wanted[axis]
            before = (max(total, 0) + (mode != "SAME_UPPER")) // 2
            after = total - before
        reach = window.span - 1
        found.append(
            window._replace(
                before=reach - before, after=reach - after + extra[axis] - (window.stride - 1)
            )
        )
    return found


def _transposed_convolution(node: Node, match: str) -> Step:
    _require_floats(node)
    weights, groups = node.constant(1, "float32"), node.options.get("group", 1)
    if weights.ndim != len(node.input().shape):
        raise ValueError(
            f"its weights have shape {weights.shape} and its input {node.input().shape}"
        )
    rows, columns = in_a_plane(_spread_windows(node, weights.shape[2:]))
    by_group = weights.reshape(groups, len(weights) // groups, -1, rows.size, columns.size)
    filters = by_group[..., ::-1, ::-1].transpose(0, 2, 3, 4, 1)
    options = {
        "w": filters.reshape(-1, *filters.shape[2:]),
        "bias": known(node, 2),
        "groups": groups,
        "dilation": (rows.dilation, columns.dilation),
        "padding": [(max(each.before, 0), max(each.after, 0)) for each in (rows, columns)],
    }
    cuts = [
        slice(max(-each.before, 0), each.after if each.after < 0 else None)
        for each in (rows, columns)
    ]

    def convolve(x: Array) -> Any:
        count, height, width, channels = x.shape
        gaps = [(0, each) for each in (0, 0, rows.stride - 1, 0, columns.stride - 1, 0)]
        spread = nn.pad(x[:, :, None, :, None], gaps)
        images = spread.reshape(count, height * rows.stride, width * columns.stride, channels)
        return conv2d(images[:, cuts[0], cuts[1]], algorithm="direct", **options)

    return Step([node.input()], channels_last(convolve), exact=False)


def _matrix_product(node: Node, match: str) -> Step:
    _require_floats(node)
    a, b = node.input(), node.input(1)
    shape = product_shape(node, a, b)
    alpha, beta = (node.options.get(name, 1.0) for name in ("alpha", "beta"))
    weights = b._known if len(b.shape) == 2 else None

    def run(left: Array, right: Array, *addends: Array) -> Any:
        left = transposed_if(node, "transA", left)
        if weights is None:
            pair = as_matrices(left, transposed_if(node, "transB", right))
        else:
            pair = as_rows(left), transposed_if(node, "transB", weights)
        result = gemm(*pair, alpha=alpha).reshape(len(left), *shape)
        for addend in addends:
            scaled = general.elementwise("multiply", aligned(addend, result.ndim), np.float32(beta))
            result = general.elementwise("add", result, scaled)
        return result

    return Step([each for each in node.operands if each], run, exact=False)


OPERATORS: dict[str, Prepare] = {
    "ConvTranspose": _transposed_convolution,
    "Gemm": _matrix_product,
    "MatMul": _matrix_product,
}
