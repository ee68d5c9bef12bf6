"""ONNX's own node tests for its quantized operators, read from the installed package."""

import importlib

import clquant as clq
import numpy as np
import pytest

from tests.support import assert_same

onnx = pytest.importorskip("onnx")

# Integer types that are narrower than a byte: the type that holds their codes, and their bits.
NARROW = {f"{sign}int{bits}": (f"{sign}int8", bits) for sign in ("", "u") for bits in (2, 4)}


def widened(x):
    return x.astype(NARROW[x.dtype.name][0]) if x.dtype.name in NARROW else x


def grouping(scale, axis, block_size):
    if block_size:
        return {"axis": axis, "group_size": block_size}
    return {"axis": axis} if scale.size > 1 else {}


def quantize_linear(x, scale, zero_point=None, *, axis=1, block_size=0, output_dtype=None):
    if zero_point is None:
        code_type = output_dtype or onnx.TensorProto.UINT8
        zero_point = np.zeros((), onnx.helper.tensor_dtype_to_np_dtype(code_type))
    dtype, bits = NARROW.get(zero_point.dtype.name, (zero_point.dtype, None))
    options = grouping(scale, axis, block_size)
    return (clq.quantize(x, scale, widened(zero_point), dtype=dtype, bits=bits, **options),)


def dequantize_linear(q, scale, zero_point=0, *, axis=1, block_size=0):
    zero_point, options = widened(np.asarray(zero_point)), grouping(scale, axis, block_size)
    return (clq.dequantize(widened(q), scale, zero_point, dtype=scale.dtype, **options),)


def dynamic_quantize_linear(x):
    scale, zero_point = clq.choose_params(x, dtype=np.uint8)
    return clq.quantize(x, scale, zero_point, dtype=np.uint8), scale, zero_point


def matmul_integer(a, b, a_zero_point=0, b_zero_point=0, *, output=None):
    return (clq.matmul(a, b, a_zero_point=a_zero_point, b_zero_point=b_zero_point, output=output),)


def conv_integer(x, w, x_zero_point=0, w_zero_point=0, *, pads=(0, 0, 0, 0), **options):
    top, left, bottom, right = pads
    options |= {"x_zero_point": x_zero_point, "w_zero_point": w_zero_point}
    return (clq.conv2d(x, w, layout="nchw", padding=((top, bottom), (left, right)), **options),)


def qlinear(integer_operator):
    """The QLinear form of an operator: the same sums, through an output stage."""

    def operator(x, x_scale, x_zero, w, w_scale, w_zero, y_scale, y_zero, **attributes):
        scale = np.float32(x_scale) * np.float32(w_scale) / np.float32(y_scale)
        stage = clq.Requantize(scale, zero_point=y_zero, dtype=y_zero.dtype, rounding="half_even")
        return integer_operator(x, w, x_zero, w_zero, output=stage, **attributes)

    return operator


# A case with an input or an attribute that its function does not name fails with a TypeError.
OPERATORS = {
    "QuantizeLinear": quantize_linear,
    "DequantizeLinear": dequantize_linear,
    "DynamicQuantizeLinear": dynamic_quantize_linear,
    "MatMulInteger": matmul_integer,
    "QLinearMatMul": qlinear(matmul_integer),
    "ConvInteger": conv_integer,
    "QLinearConv": qlinear(conv_integer),
}


def collect_cases():
    """Importing an operator's module registers its cases. The public loader imports every
    operator's, which takes many seconds. Cases that expand a node into others are left out."""
    package = importlib.import_module("onnx.backend.test.case.node")
    for name in OPERATORS:
        importlib.import_module(f"{package.__name__}.{name.lower()}")
    return [
        case
        for case in package._NodeTestCases
        if len(case.model.graph.node) == 1 and case.model.graph.node[0].op_type in OPERATORS
    ]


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
    (node,) = case.model.graph.node
    attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    assert case.data_sets
    for inputs, outputs in case.data_sets:
        observed = OPERATORS[node.op_type](*arrays(inputs), **attributes)
        assert_same(observed, tuple(map(widened, arrays(outputs))))
