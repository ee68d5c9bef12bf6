"""Elementwise operators on plain integers and floats: the steps round a quantized body."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from clquant._models._graph import Node, require_types
from clquant._models._steps import Step, constant_beside
from clquant._ops import general
from clquant._ops.general import elementwise
from clquant.tflite._operands import step_on
from clquant.tflite._steps import RELU_BOUNDS, Kernels, Prepare, fused_bounds

_F = np.float32
_FLOATS, _BOOL = ("float32",), ("bool",)
_NUMBERS = ("float32", "int32", "int64")
_ORDERED = (*_NUMBERS, "int8", "uint8", "int16", "float16")
_CASTABLE = (*_ORDERED, "uint16", "uint32", "bool")


class _Function(NamedTuple):
    name: str  # in `general.elementwise`
    dtypes: tuple[str, ...]
    fold: Callable[..., Any] | None = None


def _truncated_quotient(a: Any, b: Any) -> Any:
    return a / b if a.dtype.kind == "f" else (a - np.fmod(a, b)) // b


_BINARY = {
    "ADD": _Function("add", _NUMBERS, np.add),
    "SUB": _Function("subtract", _NUMBERS, np.subtract),
    "MUL": _Function("multiply", _NUMBERS, np.multiply),
    "DIV": _Function("divide", ("float32", "int32"), _truncated_quotient),
    "FLOOR_DIV": _Function("floor_divide", ("float32", "int32", "int16", "int8"), np.floor_divide),
    "FLOOR_MOD": _Function("floor_modulo", (*_NUMBERS, "int16", "int8"), np.mod),
    "MINIMUM": _Function("minimum", _ORDERED, np.minimum),
    "MAXIMUM": _Function("maximum", _ORDERED, np.maximum),
    "SQUARED_DIFFERENCE": _Function(
        "squared_difference", ("float32", "int32"), lambda a, b: np.square(a - b)
    ),
    "PRELU": _Function("prelu", _FLOATS),
    "POW": _Function("power", _FLOATS),
    "EQUAL": _Function("equal", (*_NUMBERS, "bool"), np.equal),
    "NOT_EQUAL": _Function("not_equal", (*_NUMBERS, "bool"), np.not_equal),
    "LESS": _Function("less", _NUMBERS, np.less),
    "LESS_EQUAL": _Function("less_equal", _NUMBERS, np.less_equal),
    "LOGICAL_AND": _Function("bit_and", _BOOL, np.logical_and),
    "LOGICAL_OR": _Function("bit_or", _BOOL, np.logical_or),
}
_MIRRORED = {"GREATER": "LESS", "GREATER_EQUAL": "LESS_EQUAL"}
_UNARY = {
    "ABS": _Function("abs", ("float32", "int32"), np.abs),
    "NEG": _Function("negative", _NUMBERS, np.negative),
    "FLOOR": _Function("floor", _FLOATS, np.floor),
    "CEIL": _Function("ceil", _FLOATS, np.ceil),
    "ROUND": _Function("round", _FLOATS, np.rint),
    **{
        name: _Function(name.lower(), _FLOATS)
        for name in ("COS", "EXP", "LOG", "LOGISTIC", "RSQRT", "SIN", "SQRT", "TANH")
    },
}

# The delegate and the optimized kernels take these from estimates of a reciprocal.
_ESTIMATED = {"xnnpack": {"rsqrt", "sqrt"}, "optimized": {"divide"}, "reference": set()}


def _is_exact(node: Node, function: str, kernels: Kernels) -> bool:
    return node.output.dtype != _F or function not in general.INEXACT | _ESTIMATED[kernels]


def _calls(kernels: Kernels) -> Callable[..., Any]:
    return partial(elementwise, flushes=kernels == "xnnpack")


def _binary(node: Node, kernels: Kernels) -> Step:
    name, dtypes, fold = _BINARY[_MIRRORED.get(node.name, node.name)]
    a, b = [node.input(0), node.input(1)][:: -1 if node.name in _MIRRORED else 1]
    require_types([a, b], *dtypes)
    low, high = fused_bounds(node)
    divides = name in ("divide", "floor_divide", "floor_modulo") and b.dtype != _F
    if divides and b._known is not None and not b._known.all():
        raise ValueError("it divides an integer by 0")

    def folded(*values: Any) -> Any:
        assert fold
        result = fold(*values)
        for bound, function in ((low, np.maximum), (high, np.minimum)):
            result = function(result, result.dtype.type(bound)) if abs(bound) < math.inf else result
        return result

    if (name, kernels) == ("prelu", "xnnpack"):
        name = "prelu_by_sign"
    run = partial(_calls(kernels), name, clamp=(low, high))
    exact = _is_exact(node, name, kernels)
    return step_on([a, b], run, folded if fold else None, aligns=True, exact=exact)


def _rounded_up_to_plus_zero(x: Any) -> Any:
    """LiteRT's own kernel adds 1 to the floor, and so only -0 gives -0."""
    whole = elementwise("add", elementwise("round", x), _F(0))
    return general.where(elementwise("equal", x, _F(0)), x, whole)


def _unary(node: Node, kernels: Kernels) -> Step:
    name, dtypes, fold = _UNARY[node.name]
    require_types([node.input()], *dtypes)
    run = partial(_calls(kernels), name)
    if name == "round" and kernels != "xnnpack":
        return Step(
            [node.input()], _rounded_up_to_plus_zero, fold=lambda x: np.where(x, np.rint(x) + 0, x)
        )
    return Step([node.input()], run, fold=fold, exact=_is_exact(node, name, kernels))


def _activation(node: Node, kernels: Kernels) -> Step:
    require_types([node.input()], "float32")
    call = _calls(kernels)

    def hard_swish(x: Any) -> Any:
        return call("divide", call("multiply", x, call("add", x, _F(3), clamp=(0, 6))), _F(6))

    def elu(x: Any) -> Any:
        return general.where(call("less", x, _F(0)), call("expm1", x), x)

    def gelu(x: Any) -> Any:
        if node.options["Approximate"]:
            factor = call("add", call("multiply", call("multiply", x, x), _F(0.044715)), _F(1))
            inner = call("multiply", call("multiply", x, factor), _F(math.sqrt(2 / math.pi)))
            gate = call("tanh", inner)
        else:
            gate = call("erf", call("multiply", x, _F(math.sqrt(0.5))))
        return call("multiply", call("multiply", x, _F(0.5)), call("add", gate, _F(1)))

    if node.name in RELU_BOUNDS:
        return Step([node.input()], partial(call, "identity", clamp=RELU_BOUNDS[node.name]))
    if node.name == "LEAKY_RELU":
        name = "prelu_by_sign" if kernels == "xnnpack" else "prelu"
        return Step([node.input()], partial(call, name, b=_F(node.options["Alpha"])))
    run = {"ELU": elu, "GELU": gelu, "HARD_SWISH": hard_swish}[node.name]
    return Step([node.input()], run, exact=run is hard_swish and kernels == "reference")


def _square(node: Node, kernels: Kernels) -> Step:
    require_types([node.input()], "float32")
    return Step([node.input()], lambda x: _calls(kernels)("multiply", x, x), fold=np.square)


def _logical_not(node: Node, kernels: Kernels) -> Step:
    require_types([node.input()], "bool")
    return Step([node.input()], partial(elementwise, "equal", b=False), fold=np.logical_not)


def _select(node: Node, kernels: Kernels) -> Step:
    condition, a, b = map(node.input, range(3))
    require_types([condition], "bool")
    require_types([a, b], *_CASTABLE)
    # The older operator matches a vector with the first axis, where broadcasting takes the last.
    by_rows = node.name == "SELECT" and len(condition.shape) == 1 < len(a.shape)

    def chosen(where: Callable[..., Any], mask: Any, *values: Any) -> Any:
        if by_rows:
            mask = mask.reshape(len(mask), *condition.shape, *[1] * (len(a.shape) - 1))
        return where(mask, *values)

    def run(mask: Any, *values: Any) -> Any:
        traced = next(each for each in (mask, *values) if not isinstance(each, np.ndarray))
        mask = constant_beside(traced, mask) if isinstance(mask, np.ndarray) else mask
        return chosen(general.where, mask, *values)

    return step_on([condition, a, b], run, partial(chosen, np.where), aligns=True)


def _cast(node: Node, kernels: Kernels) -> Step:
    x, dtype = node.input(), node.output.dtype
    for tensor in (x, node.output):
        require_types([tensor], *_CASTABLE)

    def fold(values: Any) -> Any:
        if values.dtype.kind == "f" and dtype.kind in "iu":
            low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
            whole = [
                int(max(each, low)) if each <= high else high for each in values.ravel().tolist()
            ]
            return np.array(whole, dtype).reshape(values.shape)
        return values.astype(dtype)

    return Step([x], partial(general.convert, dtype=dtype), fold=fold)


OPERATORS: dict[str, Prepare] = {
    **dict.fromkeys([*_BINARY, *_MIRRORED], _binary),
    **dict.fromkeys(_UNARY, _unary),
    **dict.fromkeys([*RELU_BOUNDS, "ELU", "GELU", "HARD_SWISH", "LEAKY_RELU"], _activation),
    **dict.fromkeys(("SELECT", "SELECT_V2"), _select),
    "CAST": _cast,
    "LOGICAL_NOT": _logical_not,
    "SQUARE": _square,
}
