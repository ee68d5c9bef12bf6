"""Compares a model's results with LiteRT's."""

import os

import numpy as np
import pytest
from clquant import tflite

from tests.support import assert_same, codes
from tests.support.tflite_builder import run

pytest.importorskip("tflite")

MATCHES = ["reference", "xnnpack"]
MODELS = int(os.environ.get("CLQUANT_TEST_MODELS", 8))


def random_input(random, tensor):
    if tensor.dtype.kind != "f":
        return codes(random, tensor.shape, tensor.dtype)
    floats = 3 * random.standard_normal(tensor.shape) + random.standard_normal()
    # On a coarse grid, values fall on ties.
    return np.float32(np.rint(floats * 32) / 32 if random.random() < 0.5 else floats)


def assert_like_litert(content, match, samples):
    """`samples` lists the inputs of each run of LiteRT. The model gets them as one batch."""
    runs = [run(content, *sample, match=match) for sample in samples]
    expected = tuple(
        np.concatenate([*map(np.atleast_1d, each)]) for each in zip(*runs, strict=True)
    )
    observed = tflite.load(content, match=match)(*map(np.concatenate, zip(*samples, strict=True)))
    assert_same(observed, expected if len(expected) > 1 else expected[0])


def assert_like_litert_on_random_inputs(random, content, match):
    inputs = tflite.load(content, match=match).inputs
    samples = [[random_input(random, tensor) for tensor in inputs] for _ in range(3)]
    assert_like_litert(content, match, samples)
