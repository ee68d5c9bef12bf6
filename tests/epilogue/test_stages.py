"""Output stages and activations, through `requantize`."""

import dataclasses
import math
from fractions import Fraction

import clquant as clq
import numpy as np
import pytest

from tests.support import (
    FLOATS,
    STAGE_ROUNDINGS,
    any_bits,
    any_layout,
    assert_as_reference,
    assert_same,
    codes,
)
from tests.support.activations import EXACT, TRANSCENDENTAL


def sums_of_any_size(random, shape):
    return codes(random, shape, np.int32) >> random.integers(0, 32, shape, np.int32)


@pytest.mark.parametrize("rounding", STAGE_ROUNDINGS)
def test_requantize_by_scale(random, each_context, rounding):
    scale = np.concatenate([2 ** random.uniform(-40, 29.9, 150), 2.0 ** np.arange(-34, 30)])
    stage = clq.Requantize(scale, zero_point=-300, dtype=np.int16, rounding=rounding)
    acc = sums_of_any_size(random, (300, scale.size))
    assert_as_reference("requantize", any_layout(random, acc), stage)
    for single in scale[::9]:
        assert_as_reference("requantize", acc[0], dataclasses.replace(stage, scale=single))


@pytest.mark.parametrize("rounding", STAGE_ROUNDINGS)
def test_requantize_by_multiplier_and_shift(random, rounding):
    shift = np.tile(np.arange(-31, 31), 3)
    multiplier = np.maximum(codes(random, shift.size, np.int32), 0)
    stage = clq.Requantize(
        multiplier=multiplier, shift=shift, zero_point=200, dtype=np.uint8, rounding=rounding
    )
    assert_as_reference("requantize", sums_of_any_size(random, (300, shift.size)), stage)


def test_the_reference_roundings_follow_their_definitions(random):
    half = Fraction(1, 2)
    for _ in range(400):
        acc = int(sums_of_any_size(random, ()))
        m, s = (
            int(random.choice([2**30, 2**31 - 1, random.integers(2**31)])),
            int(random.integers(-31, 31)),
        )
        raised = min(max(acc * 2 ** max(s, 0), -(2**31)), 2**31 - 1)
        second = Fraction(math.floor(Fraction(raised * m, 2**31) + half), 2 ** max(-s, 0))
        expected = {
            "double": math.floor(abs(second) + half) * (1 if second > 0 else -1),
            "double_up": math.floor(second + half),
            "single": math.floor(Fraction(acc * m, 2 ** (31 - s)) + half),
        }
        for rounding, value in expected.items():
            stage = clq.Requantize(multiplier=m, shift=s, dtype=np.int16, rounding=rounding)
            assert clq.reference.requantize(acc, stage) == min(max(value, -32768), 32767)


def test_a_stage_on_the_device_keeps_the_result_there(random):
    scale = np.float32(10 ** random.uniform(-9, 0, 40))
    acc = sums_of_any_size(random, (9, 40))
    result = clq.requantize(acc, clq.Requantize(clq.to_device(scale)))
    assert isinstance(result, clq.Array)
    assert_same(result, clq.reference.requantize(acc, clq.Requantize(scale)))


def test_a_stage_does_not_follow_later_changes_to_its_arrays():
    scale = np.float32([1, 2])
    stage = clq.Dequantize(scale)
    scale[0] = -5
    assert assert_as_reference("requantize", [3, 3], stage).tolist() == [3, 6]


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_dequantize_rounds_each_step(random, each_context, dtype):
    acc = sums_of_any_size(random, (3, 50, 70))
    scale, row_scale = 10 ** random.uniform(-8, 0, 70), random.random((3, 50))
    stage = clq.Dequantize(scale, row_scale=row_scale, bias=random.normal(size=70), dtype=dtype)
    assert_as_reference("requantize", acc, stage)
    odd_scales = np.abs(any_bits(random, 70))
    assert_as_reference(
        "requantize", acc, clq.Dequantize(odd_scales, row_scale=row_scale[0], dtype=dtype)
    )


def activated(ops, x, activation):
    return ops.requantize(
        np.zeros(len(x), np.int32), clq.Dequantize(1, bias=x, activation=activation)
    )


@pytest.mark.parametrize("activation", EXACT, ids=lambda each: getattr(each, "name", each))
def test_exact_activations(random, activation):
    x = np.concatenate([any_bits(random, 3000), random.uniform(-8, 8, 3000).astype(np.float32)])
    assert_same(activated(clq, x, activation), activated(clq.reference, x, activation))


def test_exact_activations_by_hand():
    expected = [-4, np.float32(1.7) * -4 - np.float32(0.3), 0, 0, 0, -1, -0.04, 4, 16, np.nan, -0.0]
    assert_same([activated(clq.reference, [-4], each)[0] for each in EXACT], np.float32(expected))
    expected = [9, np.float32(1.7) * 9 - np.float32(0.3), 9, 6, 2.5, 2.5, 9, 9, 81, 3, 9]
    assert_same([activated(clq.reference, [9], each)[0] for each in EXACT], np.float32(expected))


def test_the_square_root_in_software(random, each_context):
    x = np.abs(any_bits(random, 20000))
    assert_same(activated(clq, x, "sqrt"), activated(clq.reference, x, "sqrt"))


@pytest.mark.parametrize("name", TRANSCENDENTAL)
def test_transcendental_activations_keep_their_bound(random, name):
    assert activated(clq.reference, [-1.5], name)[0] == pytest.approx(
        TRANSCENDENTAL[name], abs=1e-6
    )
    x = np.float32([*random.uniform(-12, 12, 5000), 0, 100, -100, 1e30, -1e30])
    parameters = {"elu": (0.5,), "tanh": (3, 0.25), "swish": (1.702,)}.get(name, ())
    activation = clq.Activation(name, *parameters)
    error = np.abs(activated(clq, x, activation) - activated(clq.reference, x, activation))
    # docs/reference/arithmetic.md derives this from OpenCL's bounds on exp, tanh and erf.
    assert np.all(error <= 2.0**-19 * np.maximum(np.abs(x), max(1, activation.a or 0)))
