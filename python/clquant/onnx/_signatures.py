"""What can be said of an operator's inputs and outputs before any shape is known."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

QUANTIZE, DEQUANTIZE = "QuantizeLinear", "DequantizeLinear"
RESULT = -1


class Coded(NamedTuple):
    """The places among a node's inputs of some codes, or RESULT, and of their scale. Their zero
    point follows the scale."""

    codes: int
    scale: int


_UNARY = (Coded(0, 1), Coded(RESULT, 3))
_BINARY = (Coded(0, 1), Coded(3, 4), Coded(RESULT, 6))
_CODED: dict[str, tuple[Coded, ...]] = {
    QUANTIZE: (Coded(RESULT, 1),),
    DEQUANTIZE: (Coded(0, 1),),
    "Table": (Coded(RESULT, 1),),  # from _folding.make_tables
    **{f"QDQ{each}": _BINARY for each in ("Add", "Conv", "Mul", "Sub")},  # from _between_codes
    "QGemm": (Coded(0, 1), Coded(3, 4), Coded(RESULT, 7)),
    "QLinearWhere": (Coded(1, 2), Coded(4, 5), Coded(RESULT, 7)),
    **{f"QLinear{each}": _BINARY for each in ("Add", "Conv", "MatMul", "Mul")},
    **{
        f"QLinear{each}": _UNARY
        for each in ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid", "Softmax")
    },
}

QUANTIZED = frozenset(
    {*_CODED, "ConvInteger", "DynamicQuantizeLinear", "MatMulInteger"}
    | {"MatMulIntegerToFloat", "QLinearConcat"}
)

# The other inputs whose values a step needs when it is prepared.
_PARAMETERS: dict[str, Sequence[int]] = {
    **dict.fromkeys(("Conv", "ConvTranspose"), (1, 2)),
    **dict.fromkeys(("Expand", "Reshape", "Split", "Squeeze", "Tile", "Unsqueeze"), (1,)),
    **dict.fromkeys(("ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum"), (1,)),
    **dict.fromkeys(("ReduceL1", "ReduceL2", "ReduceSumSquare"), (1,)),
    **dict.fromkeys(("CumSum", "ScatterND", "TopK", "Trilu"), (1,)),
    **dict.fromkeys(("Pad", "Resize"), (1, 2, 3)),
    "ConstantOfShape": (0,),
    "ConvInteger": (1, 2, 3),
    "MatMulInteger": (2, 3),
    "MatMulIntegerToFloat": (2, 3, 4, 5, 6),
    "QGemm": (6,),
    **dict.fromkeys(("QDQConv", "QLinearConv"), (3, 8)),
    "Range": (0, 1, 2),
    "Slice": (1, 2, 3, 4),
}

_TYPED_LIKE = {
    "CastLike": 1,
    "QLinearConcat": 1,
    "QLinearConv": 7,
    "QLinearMatMul": 7,
    "QLinearWhere": 1,
    "Where": 1,
}
_FIXED_TYPES: dict[str, Sequence[str]] = {
    **dict.fromkeys(("ArgMax", "ArgMin", "Shape", "Size"), ("int64",)),
    **dict.fromkeys(("ConvInteger", "MatMulInteger"), ("int32",)),
    **dict.fromkeys(("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"), ("bool",)),
    **dict.fromkeys(("IsInf", "IsNaN"), ("bool",)),
    "DynamicQuantizeLinear": ("uint8", "float32", "uint8"),
    "MatMulIntegerToFloat": ("float32",),
}
_FLOAT = np.dtype(np.float32)


def coded(operator: str, input_count: int) -> Sequence[Coded]:
    if operator == "QLinearConcat":
        return [*(Coded(at, at + 1) for at in range(2, input_count, 3)), Coded(RESULT, 0)]
    return _CODED.get(operator, ())


def parameters(operator: str, input_count: int) -> set[int]:
    scales = [each.scale for each in coded(operator, input_count)]
    return {*scales, *(at + 1 for at in scales), *_PARAMETERS.get(operator, ())}


def result_type(
    operator: str, attributes: Mapping[str, Any], inputs: Mapping[int, np.dtype[Any]], place: int
) -> np.dtype[Any]:
    """`inputs` has the types of those that are present."""
    if operator in _FIXED_TYPES:
        return np.dtype(_FIXED_TYPES[operator][place])
    if (operator, place) == ("TopK", 1):
        return np.dtype(np.int64)
    named: np.dtype[Any] | None = attributes.get("to" if operator == "Cast" else "output_dtype")
    if named is not None:
        return named
    if operator == QUANTIZE:
        return inputs.get(2, np.dtype(np.uint8))
    if operator == DEQUANTIZE:
        return inputs[1] if inputs[1].itemsize > 1 else _FLOAT
    if operator == "QGemm":
        return inputs.get(8, _FLOAT)
    if operator == "ConstantOfShape":
        return np.asarray(attributes.get("value", np.float32(0))).dtype
    return inputs.get(_TYPED_LIKE.get(operator, 0), _FLOAT)
