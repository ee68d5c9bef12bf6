"""TFLite_Detection_PostProcess, the custom operator in which SSD and EfficientDet models end.

It turns offsets from anchors into boxes, and keeps the best of those that overlap.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from clquant import nn
from clquant._models._graph import Node, Tensor, require_types
from clquant._models._steps import Step
from clquant._ops.general import convert, elementwise, gather, permuted, reduce, where
from clquant._ops.quantize import dequantize
from clquant._runtime._call import run_op
from clquant.tflite._steps import Kernels, Prepare

NAME = "CUSTOM 'TFLite_Detection_PostProcess'"

_F = np.float32
_USUAL_COUNT_PER_CLASS = 100


class _Found(NamedTuple):
    """Each has a row for each input, with its best first."""

    anchors: Any  # -1 once there are no more
    classes: Any
    scores: Any


def _floats(tensor: Tensor, values: Any) -> Any:
    return values if tensor.dtype == _F else dequantize(values, tensor.scale, tensor.zero_point)


def _corners(node: Node, offsets: Any, anchors: Any) -> Any:
    """An anchor and its offsets are each a centre's y and x, a height and a width."""
    anchors = _floats(node.input(2), anchors)
    with np.errstate(over="ignore"):
        scales = np.array([node.options[f"{name}_scale"] for name in "yxhw"], _F)
    steps = elementwise("divide", _floats(node.input(0), offsets)[..., :4], scales)
    centres = elementwise(
        "add", elementwise("multiply", steps[..., :2], anchors[..., 2:]), anchors[..., :2]
    )
    sizes = elementwise("multiply", elementwise("exp", steps[..., 2:]), anchors[..., 2:])
    halves = elementwise("multiply", sizes, _F(0.5))
    return nn.concatenate([elementwise(name, centres, halves) for name in ("subtract", "add")], -1)


def _best(node: Node, scores: Any, boxes: Any, count: int) -> Any:
    limits = {
        "least_score": node.options["nms_score_threshold"],
        "most_overlap": node.options["nms_iou_threshold"],
    }
    return run_op("suppress", {"scores": scores, "boxes": boxes, "count": count, **limits})


def _picked(values: Any, places: Any, otherwise: float = 0) -> Any:
    """Along the last axis of `places`, which has -1 where nothing is to be picked."""
    axis = places.ndim - 1
    taken = gather(values, places, axis, batch_axes=axis, from_end=True, unguarded=True)
    is_missing = elementwise("less", places, np.int32(0))[
        (..., *[None] * (taken.ndim - places.ndim))
    ]
    return where(is_missing, np.array(otherwise, values.dtype), taken)


def _by_best_class(node: Node, scores: Any, boxes: Any) -> _Found:
    best, classes = reduce("maximum", scores, [2]), reduce("argmax", scores, [2], dtype=np.int32)
    anchors = _best(node, best[:, None], boxes, node.options["max_detections"])[:, 0]
    return _Found(anchors, _picked(classes, anchors), _picked(best, anchors))


def _class_by_class(node: Node, scores: Any, boxes: Any) -> _Found:
    count = node.options["max_detections"]
    each = min(node.options.get("detections_per_class", _USUAL_COUNT_PER_CLASS), count)
    by_class = permuted(scores, (0, 2, 1))
    anchors = _best(node, by_class, boxes, each)
    joined = len(scores), scores.shape[2] * each
    kept = _picked(by_class, anchors, np.nan).reshape(joined)
    places = _best(node, kept[:, None], None, count)[:, 0]
    classes = elementwise("floor_divide", places, np.int32(each), clamp=(0, np.inf))
    return _Found(_picked(anchors.reshape(joined), places, -1), classes, _picked(kept, places))


def _check(node: Node) -> None:
    offsets, scores, anchors = (node.input(place).shape for place in range(3))
    options = node.options
    for tensor in node.inputs:
        require_types([tensor], "float32", "uint8")
    if not (
        len(offsets) == len(scores) == 3
        and offsets[:2] == scores[:2] == (1, *anchors[:1])
        and anchors[1:] == (4,) <= offsets[2:]
        and 0 < options["num_classes"] in (scores[2], scores[2] - 1)
    ):
        raise ValueError(
            f"its offsets {offsets}, scores {scores} and anchors {anchors} do not fit each "
            f"other and {options['num_classes']} classes"
        )
    if options["max_classes_per_detection"] != 1:
        raise ValueError("it gives several classes for one box, which is not implemented")
    if min(options["max_detections"], options.get("detections_per_class", 1)) < 1:
        raise ValueError("it asks for no detections")


def _postprocess(node: Node, kernels: Kernels) -> Step:
    _check(node)
    choose = _class_by_class if node.options["use_regular_nms"] else _by_best_class

    def run(offsets: Any, codes: Any, anchors: Any) -> list[Any]:
        boxes = _corners(node, offsets[:, 0], anchors)
        scores = _floats(node.input(1), codes[:, 0])[..., -int(node.options["num_classes"]) :]
        found = choose(node, scores, boxes)
        count = reduce("sum", elementwise("less", np.int32(-1), found.anchors), [1], dtype=np.int32)
        results = _picked(boxes, found.anchors), found.classes, found.scores, count
        return [convert(each, _F)[:, None] for each in results]

    # LiteRT works the boxes out in float64.
    return Step(node.inputs[:3], run, exact=False)


OPERATORS: dict[str, Prepare] = {NAME: _postprocess}
