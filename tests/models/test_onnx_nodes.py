"""ONNX's own node tests for its quantized operators, read from the installed package."""

import importlib

import numpy as np
import pytest
from clquant.onnx import load

from tests.support import assert_same

onnx = pytest.importorskip("onnx")

OPERATORS = [
    *("QuantizeLinear", "DequantizeLinear", "DynamicQuantizeLinear"),
    *("MatMulInteger", "QLinearMatMul", "ConvInteger", "QLinearConv"),
]


def collect_cases():
    """Importing an operator's module registers its cases. The public loader imports every
    operator's, which takes many seconds."""
    package = importlib.import_module("onnx.backend.test.case.node")
    for name in OPERATORS:
        importlib.import_module(f"{package.__name__}.{name.lower()}")
    return package._NodeTestCases


CASES = collect_cases()


def arrays(values):
    return [
        onnx.numpy_helper.to_array(each) if isinstance(each, onnx.TensorProto) else np.asarray(each)
        for each in values
    ]


def float_code_types(case):
    names = {x.dtype.name for data in case.data_sets for side in data for x in arrays(side)}
    return sorted(name for name in names if name.startswith(("float8", "float6", "float4")))


@pytest.mark.parametrize("operator", OPERATORS)
def test_the_package_has_integer_cases(operator):
    assert any(
        case.model.graph.node[0].op_type == operator and not float_code_types(case)
        for case in CASES
    )


def test_the_package_has_float_cases():
    found = {name for case in CASES for name in float_code_types(case)}
    assert found >= {"float8_e4m3fn", "float8_e5m2", "float4_e2m1fn"}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_node(case):
    model = load(case.model.SerializeToString())
    assert case.data_sets
    for inputs, outputs in case.data_sets:
        observed = model(*arrays(inputs))
        assert_same(observed if len(outputs) > 1 else (observed,), tuple(arrays(outputs)))
