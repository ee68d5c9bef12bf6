"""A stream carries a model's variables from frame to frame, as one LiteRT interpreter does."""

import clquant as clq
import numpy as np
import pytest
from clquant import tflite

from tests.support import assert_same, codes
from tests.support.lstm_models import as_operator, random_arguments
from tests.support.tflite_builder import Op, Tensor, build, constant, interpreter
from tests.support.tflite_cases import classifier, integers, like, quantized
from tests.support.tflite_checks import MATCHES
from tests.support.tflite_general_cases import draw, svdf


def in_litert(content, match, frames):
    peer = interpreter(content, match)
    for frame in frames:
        peer.set_tensor(peer.get_input_details()[0]["index"], frame)
        peer.invoke()
        yield peer.get_tensor(peer.get_output_details()[0]["index"])


def assert_streams_like_litert(random, content, match):
    """Two streams run as one batch. A call gives what the first frame does."""
    model = tflite.load(content, match=match)
    streams = [[draw(random, model.inputs[0]) for _ in range(7)] for _ in range(2)]
    results = [in_litert(content, match, frames) for frames in streams]
    expected = tuple(map(np.concatenate, zip(*results, strict=True)))
    frames = list(map(np.concatenate, zip(*streams, strict=True)))
    assert_same(tuple(model.stream(frames)), expected)
    assert_same(tuple(model.stream(map(clq.to_device, frames))), expected)
    assert_same(model(frames[0]), expected[0])


def window_of_frames(random, starts=True):
    """Gives each frame joined to the three before it."""
    x = quantized(random, (1, 1, 8), "int8")
    past, joined, kept = (like(x, (1, size, 8)) for size in (3, 4, 3))
    handles = Tensor((), None), Tensor((), None)
    named = [
        Op("VAR_HANDLE", [], [each], "VarHandleOptions", sharedName="past") for each in handles
    ]
    first = constant(codes(random, past.shape, np.int8), x.scale, x.zero_point)
    return build(
        *[Op("CALL_ONCE", [], [], "CallOnceOptions", initSubgraphIndex=1)] * starts,
        named[0],
        Op("READ_VARIABLE", [handles[0]], [past]),
        Op("CONCATENATION", [past, x], [joined], "ConcatenationOptions", axis=1),
        Op("SLICE", [joined, integers([0, 1, 0]), integers([1, 3, 8])], [kept]),
        Op("ASSIGN_VARIABLE", [handles[0], kept], []),
        Op("RESHAPE", [joined, integers([1, 32])], [like(x, (1, 32))]),
        second_subgraph=[named[1], Op("ASSIGN_VARIABLE", [handles[1], first], [])],
    )


@pytest.mark.parametrize("match", MATCHES)
def test_resource_variables(random, match):
    assert_streams_like_litert(random, window_of_frames(random), match)


def test_a_resource_variable_without_a_first_value(random):
    with pytest.raises(ValueError, match=r"READ_VARIABLE .* must be given a constant"):
        tflite.load(window_of_frames(random, starts=False))


@pytest.mark.parametrize("match", MATCHES)
@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_svdf(random, dtype, match):
    for _ in range(4):
        assert_streams_like_litert(random, build(svdf(random, dtype)), match)


def test_lstm(random):
    op = as_operator(random_arguments(random, (), 7, 12, 5), 2, 6)
    assert_streams_like_litert(random, build(op), "reference")


def test_a_model_without_variables_and_bad_frames(random):
    model = tflite.load(classifier())
    frames = codes(random, (3, 2, 8, 8, 3), np.int8)
    assert_same(tuple(model.stream({"t0": x} for x in frames)), tuple(map(model, frames)))
    model, frame = tflite.load(window_of_frames(random)), np.zeros((1, 1, 8), np.int8)
    with pytest.raises(TypeError, match="takes 1 input, but got 2"):
        list(model.stream([frame, (frame, frame)]))
    with pytest.raises(ValueError, match="a batch of 2, but the first frame had 1"):
        list(model.stream([frame, np.concatenate([frame, frame])]))
