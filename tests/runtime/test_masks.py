"""Masked values are refused, wherever an array is taken."""

import functools

import clquant as clq
import numpy as np
import pytest
from clquant._runtime._call import _operators

from tests.support import assert_same
from tests.support.example_calls import calls_of, reference_of

CODES, FLOATS = np.int8([[1, 2], [3, 4]]), np.float32([[1, 2], [3, 1e30]])
NARROW = clq.Accumulator(16)


def masked(values):
    array = np.ma.array(values, mask=False, copy=True)
    array.mask.flat[-1] = True
    return array


def each_masking(keywords):
    for name, value in keywords.items():
        if isinstance(value, np.ndarray) and value.size:
            yield name, masked(value)
        elif isinstance(value, list) and isinstance(value[-1], np.ndarray):
            yield name, [*value[:-1], masked(value[-1])]
        elif name in ("x_scales", "x_zero_points"):
            yield name, masked(value)


@pytest.mark.parametrize("op", [each.function for each in _operators.values()], ids=_operators)
def test_every_array_of_every_operator(op):
    tried = 0
    for keywords in calls_of(op):
        for name, value in each_masking(keywords):
            ways = functools.partial(clq.validate, op), functools.partial(clq.configure, op)
            for way in (op, reference_of(op), *ways):
                with pytest.raises(ValueError, match="has masked values"):
                    way(**{**keywords, name: value})
                tried += 1
    assert tried


def lstm(weights):
    gate = clq.QLSTM.Gate(input_weights=(weights, 0.01), recurrent_weights=(CODES, 0.01))
    gates = {f"{name}_gate": gate for name in ("input", "forget", "cell", "output")}
    scales = {"input_scale": 2**-6, "output_scale": 2**-7, "cell_scale": 2**-11}
    return clq.reference.QLSTM(**gates, **scales, input_zero_point=0, output_zero_point=0)


USES = {
    "rows in a list": lambda: clq.choose_params([[FLOATS[0], masked(FLOATS[1])]]),
    "out": lambda: clq.matmul(CODES, CODES, out=masked(np.int32(CODES))),
    "one value": lambda: clq.fill_border(CODES.copy(), 0, value=masked(3)),
    "to_device": lambda: clq.to_device(masked(FLOATS)),
    "assignment": lambda: clq.to_device(CODES).__setitem__(..., masked(CODES)),
    "Requantize": lambda: clq.Requantize(masked([0.5, 0.25])),
    "Dequantize": lambda: clq.Dequantize(1, bias=masked(FLOATS[0])),
    "Calibrator": lambda: clq.Calibrator().update(masked(FLOATS)),
    "reference.Calibrator": lambda: clq.reference.Calibrator().update(masked(FLOATS)),
    "Linear": lambda: clq.Linear(masked(FLOATS)),
    "Linear's bias": lambda: clq.Linear(FLOATS, masked(FLOATS[0])),
    "Linear's smoothing": lambda: clq.Linear(FLOATS, smoothing=masked(FLOATS[0])),
    "Linear's input_scale": lambda: clq.Linear(FLOATS, input_scale=masked([0.5])),
    "Linear's x": lambda: clq.Linear(FLOATS)(masked(FLOATS)),
    "reference.Linear's x": lambda: clq.reference.Linear(FLOATS)(masked(FLOATS)),
    "Linear's codes": lambda: clq.Linear.from_quantized(masked(CODES), 1),
    "Linear's scales": lambda: clq.Linear.from_quantized(CODES, masked(FLOATS[0])),
    "QLSTM's weights": lambda: lstm(masked(CODES)),
    "QLSTM's x": lambda: lstm(CODES)(masked(CODES[None])),
    "explain's acc": lambda: clq.explain(masked(np.int32(CODES)), CODES, 1),
    "explain's observed": lambda: clq.explain(np.int32(CODES), masked(CODES), 1),
    "explain's a": lambda: clq.explain(np.int32(CODES @ CODES), CODES, 1, a=masked(CODES), b=CODES),
    "tune": lambda: clq.tune(clq.row_sums, masked(CODES)),
    "Plan.run": lambda: clq.configure(clq.row_sums, CODES).run(a=masked(CODES)),
    "count_overflows": lambda: clq.count_overflows(
        clq.matmul, masked(CODES), CODES, accumulator=NARROW
    ),
    "accumulator_bits": lambda: clq.accumulator_bits(clq.matmul, masked(CODES), input_range=(0, 1)),
}


@pytest.mark.parametrize("use", USES)
def test_other_ways_in(use):
    with pytest.raises(ValueError, match="has masked values"):
        USES[use]()


def test_a_repeated_call_sees_a_mask_and_takes_an_empty_one():
    x = np.ma.array(FLOATS, mask=False)
    for each in (FLOATS, x) * 4:
        assert_same(clq.choose_params(each), clq.reference.choose_params(FLOATS))
    x[1, 1] = np.ma.masked
    with pytest.raises(ValueError, match=r"has masked values.*\.filled\(0\)"):
        clq.choose_params(x)
