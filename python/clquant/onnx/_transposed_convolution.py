"""A ConvTranspose of floats, summed in the order of ONNX Runtime's kernels for x86 with FMA.

Each pixel is first multiplied by all the taps. A result then adds those that fall on it, in the
order of the taps, and last its bias.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clquant import nn
from clquant._models._graph import Node, require_types
from clquant._models._steps import Step
from clquant._ops import general
from clquant._runtime._array import Array
from clquant._runtime._call import run_op
from clquant.onnx._float_convolution import bias_of, in_runs
from clquant.onnx._layout import with_channels_first, with_channels_last
from clquant.onnx._steps import Prepare
from clquant.onnx._windows import Window, for_each_axis, image_sizes

_RUN_LENGTH = 128
_MOST_SOURCES = 1 << 26


def _windows(node: Node, sizes: Sequence[int]) -> list[Window]:
    """Their padding is cut from the result, and may be negative."""
    lengths, count = image_sizes(node), len(sizes)
    strides, dilations = (for_each_axis(node, name, count, 1) for name in ("strides", "dilations"))
    pads = for_each_axis(node, "pads", 2 * count, 0)
    extra = for_each_axis(node, "output_padding", count, 0)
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
        found.append(window._replace(before=before, after=after - extra[axis]))
    return found


def _pixels_by_tap(window: Window, length: int, size: int) -> NDArray[Any]:
    """For each place along an axis of the result and each tap, the pixel that it brings, or -1."""
    moved = np.arange(size)[:, None] + window.before - np.arange(window.size) * window.dilation
    pixels, rest = np.divmod(moved, window.stride)
    return np.where((rest == 0) & (pixels >= 0) & (pixels < length), pixels, -1)


def _sources(found: Sequence[Window], lengths: Sequence[int]) -> NDArray[Any]:
    """For each pixel of the result, its terms' places among all pixels' taps. -1 fills its row."""
    pairs = list(zip(found, lengths, strict=True))
    sizes = [(n - 1) * each.stride + each.span - each.before - each.after for each, n in pairs]
    count = math.prod(each.size for each in found)
    if (
        min(sizes) < 1
        or max(map(math.prod, zip(sizes, (x.size for x in found), strict=True))) > _MOST_SOURCES
    ):
        raise ValueError(f"it makes images of {sizes} from {lengths}")
    places, steps = [], (count * math.prod(lengths), count)
    for (window, length), size in zip(pairs, sizes, strict=True):
        steps = steps[0] // length, steps[1] // window.size
        pixels = _pixels_by_tap(window, length, size)
        most = max(int((pixels >= 0).sum(1).max()), 1)
        taps = np.argsort(pixels < 0, axis=1, kind="stable")[:, :most]
        pixels = np.take_along_axis(pixels, taps, 1)
        places.append(np.where(pixels < 0, -(2**40), pixels * steps[0] + taps * steps[1]))
    if math.prod(each.size for each in places) > _MOST_SOURCES:
        raise ValueError(f"its images of {sizes} may have {_MOST_SOURCES} terms for a channel")
    joined = np.maximum(functools.reduce(np.add.outer, places), -1)
    axes = np.arange(joined.ndim).reshape(-1, 2).T.ravel()
    return joined.transpose(axes).reshape(*sizes, -1)


def _transposed_convolution(node: Node, match: str) -> Step:
    require_types([each for each in node.operands if each], "float32")
    x, lengths = node.input(), image_sizes(node)
    weights, groups = node.constant(1, "float32"), node.options.get("group", 1)
    fits = weights.ndim == len(x.shape) and weights.size and all(lengths) and groups > 0
    if not fits or len(weights) != x.shape[1] or len(weights) % groups:
        raise ValueError(
            f"its weights have shape {weights.shape} in {groups} groups, and its input {x.shape}"
        )
    sources = _sources(_windows(node, weights.shape[2:]), lengths)
    depth, filters = len(weights) // groups, groups * weights.shape[1]
    pixels, count = math.prod(lengths), math.prod(weights.shape[2:])
    by_tap = weights.reshape(groups, depth, -1, count).transpose(1, 3, 0, 2)
    order = in_runs(depth, _RUN_LENGTH, fuses=True)
    shifts = np.arange(count * filters, dtype=np.int32) // weights.shape[1] % groups * depth
    arguments = {
        "w": by_tap.reshape(depth, -1),
        "bias": np.zeros(count * filters, np.float32),
        "starts": np.arange(pixels, dtype=np.int32) * len(weights),
        "terms": np.stack([order.terms, order.ends], axis=1).astype(np.int32),
        "shifts": shifts if groups > 1 else None,
        "fuses": 1,
    }
    bias, has_gaps = bias_of(node, 2, filters), sources.min() < 0

    def run(values: Array) -> Any:
        images = len(values) * x.shape[0]
        rows = with_channels_last(values).reshape(images, pixels * len(weights))
        products = run_op("ordered_sums", {"x": rows, **arguments})
        products = products.reshape(images, pixels * count, filters)
        products = nn.pad(products, [(0, 0), (0, 1), (0, 0)]) if has_gaps else products
        terms = general.gather(products, sources, 1, from_end=True)
        sums = general.reduce("sum", terms, [-2]) if sources.shape[-1] > 1 else terms[..., 0, :]
        result = general.elementwise("add", sums, bias)
        return with_channels_first(result.reshape(*values.shape[:2], *result.shape[1:]))

    # ONNX Runtime packs float weights, and then its runs depend on its threads.
    has_these_runs = depth <= _RUN_LENGTH or bool(node.options.get("is_plain"))
    return Step([x], run, exact=has_these_runs and pixels > 1 and weights[0].size > 1)


OPERATORS: dict[str, Prepare] = {"ConvTranspose": _transposed_convolution}
