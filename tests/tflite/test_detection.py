"""TFLite_Detection_PostProcess finds LiteRT's detections."""

import contextlib

import numpy as np
import pytest
from clquant import tflite

from tests.support import assert_same, codes, simulated
from tests.support.tflite_builder import Op, Tensor, build, constant, run


def detector(random, dtype, **options):
    anchors = random.integers((0, 0, 40, 40), (256, 256, 120, 120), (300, 4), np.uint8)
    inputs = [Tensor((1, 300, 4), dtype, 0.03, 120), Tensor((1, 300, 6), dtype, 1 / 256)]
    inputs.append(constant(anchors, 1 / 256))
    before = []
    if dtype == "float32":  # as the converter writes it
        before.append(Op("DEQUANTIZE", inputs[2:], [Tensor(anchors.shape, dtype)]))
        inputs = [Tensor(each.shape, dtype) for each in inputs[:2]] + before[0].outputs
    usual = {"max_detections": 20, "max_classes_per_detection": 1, "num_classes": 5}
    usual |= {"nms_score_threshold": 0.25, "nms_iou_threshold": 0.3}
    usual |= {"y_scale": 10.0, "x_scale": 9.0, "h_scale": 5.0, "w_scale": 4.0}
    outputs = [Tensor((), "float32") for _ in range(4)]
    return build(*before, Op("TFLite_Detection_PostProcess", inputs, outputs, **usual | options))


@pytest.mark.parametrize("kind", ["own", "gpu"])
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_classes": 6},
        {"use_regular_nms": True},
        {"use_regular_nms": True, "detections_per_class": 3},
    ],
    ids=str,
)
def test_detections(random, dtype, options, kind):
    """The three inputs have many good scores, a few, and none. Many are equal."""
    content = detector(random, dtype, **options)
    offsets, scores = codes(random, (3, 300, 4), np.uint8), codes(random, (3, 300, 6), np.uint8)
    scores[1, 4:] //= 4
    scores[2] //= 4
    if dtype == "float32":
        offsets, scores = np.float32(offsets / 32 - 4), np.float32(scores / 256)
    with simulated("gpu") if kind == "gpu" else contextlib.nullcontext():
        *observed, counts = tflite.load(content)(offsets, scores)
    assert counts[0] > counts[1] > counts[2] == 0 or "detections_per_class" in options
    for at, count in enumerate(counts.astype(int)):
        *expected, total = run(content, offsets[at : at + 1], scores[at : at + 1])
        assert total == count
        ours, theirs = [x[at, :count] for x in observed], [x[0, :count] for x in expected]
        np.testing.assert_allclose(ours[0], theirs[0], 0, 2.0**-19)  # the terms add up to below 2
        assert_same(tuple(ours[1:]), tuple(theirs[1:]))
        assert not any(x[at, count:].any() for x in observed)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_classes": 3}, "do not fit each other and 3 classes"),
        ({"max_classes_per_detection": 2}, "several classes"),
        ({"max_detections": 0}, "no detections"),
    ],
)
def test_refusals(random, options, message):
    with pytest.raises(ValueError, match=message):
        tflite.load(detector(random, "uint8", **options))


def test_damaged_options(random):
    content = detector(random, "uint8")
    start = content.index(b"max_detections")
    for at in range(start, start + 280, 3):
        damaged = bytearray(content)
        damaged[at] ^= 1 << at % 8
        with contextlib.suppress(ValueError):
            assert len(tflite.load(damaged).outputs) == 4
