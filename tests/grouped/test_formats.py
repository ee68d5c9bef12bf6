"""The table of elements, and the formats that a layer's keywords stand for."""

import clquant as clq
import numpy as np
import pytest
from clquant._formats._elements import INTEGERS
from clquant._runtime._call import Call

from tests.support import assert_same

BY_ROW, BY_TENSOR = clq.Format("int8"), clq.Format("int8", per_tensor=True)


@pytest.mark.parametrize("element", INTEGERS.values(), ids=INTEGERS)
def test_every_code_of_an_element_is_held_and_given_back(element):
    codes = np.arange(element.low, element.high + 1).astype(element.dtype)[None]
    assert codes.size == 2**element.bits
    assert element.held.held == element.held
    layer = clq.Linear.from_quantized(codes, 1, weights=element.name, inputs="float")
    assert_same(layer.codes, codes)
    steps = np.arange(codes.size) - codes.size // 2
    assert_same(layer(np.eye(codes.size, dtype=np.float32))[:, 0], np.float32(steps))


@pytest.mark.parametrize(
    ("keywords", "weights", "inputs"),
    [
        ({}, BY_ROW, BY_ROW),
        (
            {"per_tensor": True, "input_scale": 0.5},
            BY_TENSOR,
            BY_TENSOR,
        ),
        (
            {"weights": "uint3", "group_size": 2, "symmetric": False, "inputs": "float"},
            clq.Format("uint3", group_size=2, symmetric=False),
            None,
        ),
    ],
)
def test_keywords_stand_for_formats(keywords, weights, inputs):
    recipe = clq.reference.Linear(np.ones((2, 3)), **keywords)._recipe
    assert (recipe.weights, recipe.inputs) == (weights, inputs)
    assert hash(recipe.weights) == hash(weights)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"weight_element": None}, "codes need an element"),
        ({"weight_element": "int9"}, "weight_element must be int2, int3"),
        ({"weight_element": "uint3"}, "holds uint3 codes as int4"),
        ({"weight_group_size": 0}, "group_size must be 1 or more"),
        ({"weight_element": "table"}, "a table's codes need its values"),
        ({"weight_scale_dtype": "float8_e8m0fnu"}, "group_scales are words of bytes"),
        ({"permutation": np.int32([1, 0])}, r"permutation must have shape \(3,\)"),
        ({"input_group_size": -1}, "blocks of 1 or more"),
    ],
)
def test_the_core_refuses_a_format_that_no_kernel_reads(change, message):
    recipe = clq.reference.Linear(np.ones((2, 3)), weights="int4")._recipe
    call = recipe.dry_call(clq.Spec(3, np.float32), None)
    with pytest.raises(ValueError, match=message):
        Call(call.op, call.arguments | change).check()
