"""The functions of each element of floats and plain integers.

Each is written once, over `apply`, which is the device's kernel or else NumPy. NumPy works out
sizes, constants and tables.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from clquant._base import _dtypes
from clquant._models._graph import Node, require_types
from clquant._models._steps import Step, aligned
from clquant._ops import general
from clquant.nn import _onnxruntime
from clquant.onnx._layout import as_they_lie
from clquant.onnx._steps import Prepare

Apply: TypeAlias = Callable[..., Any]
Formula: TypeAlias = Callable[..., Any]  # from `apply`, the node's attributes and its operands


def _divide(a: Any, b: Any) -> Any:
    if a.dtype.kind not in "iu":
        return a / b
    if not np.all(b):
        raise ValueError("it divides an integer by zero")
    return (a - np.fmod(a, b)) // b


_IN_NUMPY: dict[str, Callable[..., Any]] = {
    "bit_and": np.bitwise_and,
    "bit_or": np.bitwise_or,
    "divide": _divide,
    "erf": lambda x: np.vectorize(math.erf, otypes=[float])(x).astype(x.dtype),
    "floor_modulo": np.mod,
    "logistic": _onnxruntime.logistic,
    "prelu": lambda x, slope: np.where(x < 0, x * slope, x),
    "round": np.rint,
    "tanh": _onnxruntime.tanh,
}
_EXACT_IN_NUMPY = {"logistic", "tanh"}  # for float32


def _on_host(function: str, *operands: Any) -> Any:
    return (_IN_NUMPY.get(function) or getattr(np, function))(*operands)


def _like(x: Any, number: float) -> Any:
    return np.asarray(number, x.dtype)


def _clip(apply: Apply, x: Any, low: float, high: float) -> Any:
    return apply("minimum", apply("maximum", x, _like(x, low)), _like(x, high))


def _hard_sigmoid(apply: Apply, x: Any, alpha: float, beta: float) -> Any:
    return _clip(apply, apply("add", apply("multiply", x, _like(x, alpha)), _like(x, beta)), 0, 1)


def _elu(apply: Apply, options: Any, x: Any) -> Any:
    zero, alpha = _like(x, 0), _like(x, options.get("alpha", 1))
    below = apply("multiply", apply("expm1", apply("minimum", x, zero)), alpha)
    return apply("add", apply("maximum", x, zero), below)


def _selu(apply: Apply, options: Any, x: Any) -> Any:
    unscaled = _elu(apply, {"alpha": options.get("alpha", 1.67326319)}, x)
    return apply("multiply", unscaled, _like(x, options.get("gamma", 1.05070102)))


def _swish(apply: Apply, options: Any, x: Any) -> Any:
    scaled = apply("multiply", x, _like(x, options.get("alpha", 1)))
    return apply("multiply", x, apply("logistic", scaled))


def _is_infinite(apply: Apply, options: Any, x: Any) -> Any:
    ends = (
        _like(x, end if options.get(name, 1) else math.nan)
        for name, end in (("detect_negative", -math.inf), ("detect_positive", math.inf))
    )
    return apply("bit_or", *(apply("equal", x, end) for end in ends))


def _sign(apply: Apply, options: Any, x: Any) -> Any:
    """Two products take even the least float beyond 1."""
    if x.dtype.kind == "f":
        greatest = _like(x, float(np.finfo(x.dtype).max))
        x = apply("add", apply("multiply", apply("multiply", x, greatest), greatest), _like(x, 0))
    return _clip(apply, x, -(x.dtype.kind != "u"), 1)


def _gelu(apply: Apply, options: Any, x: Any) -> Any:
    if options.get("approximate") == "tanh":
        square = apply("multiply", apply("multiply", x, x), _like(x, 0.044715))
        cubic = apply("multiply", apply("add", square, _like(x, 1)), x)
        odd = apply("tanh", apply("multiply", cubic, _like(x, math.sqrt(2 / math.pi))))
    else:
        odd = apply("erf", apply("multiply", x, _like(x, math.sqrt(0.5))))
    return apply("multiply", apply("multiply", x, _like(x, 0.5)), apply("add", odd, _like(x, 1)))


def _softplus(apply: Apply, options: Any, x: Any) -> Any:
    small = apply("exp", apply("negative", apply("abs", x)))
    return apply(
        "add", apply("maximum", x, _like(x, 0)), apply("log", apply("add", small, _like(x, 1)))
    )


def _softsign(apply: Apply, options: Any, x: Any) -> Any:
    one = _like(x, 1)
    return apply("multiply", apply("divide", one, apply("add", apply("abs", x), one)), x)


def _modulo(apply: Apply, options: Any, a: Any, b: Any) -> Any:
    if options.get("fmod"):
        raise ValueError("it has fmod=1, which is not implemented")
    return apply("floor_modulo", a, b)


def _plain(function: str) -> Formula:
    return lambda apply, options, *operands: apply(function, *operands)


def _of_many(function: str) -> Formula:
    return lambda apply, options, *x: functools.reduce(functools.partial(apply, function), x)


_SAME_NAME = (
    "Abs",
    "Ceil",
    "Cos",
    "Equal",
    "Erf",
    "Exp",
    "Floor",
    "Less",
    "Log",
    "PRelu",
    "Round",
    "Sin",
    "Sqrt",
    "Tanh",
)
_RENAMED = {
    "Add": "add",
    "And": "bit_and",
    "Div": "divide",
    "LessOrEqual": "less_equal",
    "Mul": "multiply",
    "Neg": "negative",
    "Or": "bit_or",
    "Sigmoid": "logistic",
    "Sub": "subtract",
    "Xor": "not_equal",
}
_FORMULAS: dict[str, Formula] = {
    **{name: _plain(name.lower()) for name in _SAME_NAME},
    **{name: _plain(function) for name, function in _RENAMED.items()},
    "Elu": _elu,
    "Gelu": _gelu,
    "Greater": lambda apply, _, a, b: apply("less", b, a),
    "GreaterOrEqual": lambda apply, _, a, b: apply("less_equal", b, a),
    "HardSigmoid": lambda apply, options, x: _hard_sigmoid(
        apply, x, options.get("alpha", 0.2), options.get("beta", 0.5)
    ),
    "HardSwish": lambda apply, _, x: apply("multiply", x, _hard_sigmoid(apply, x, 1 / 6, 0.5)),
    "IsInf": _is_infinite,
    "IsNaN": lambda apply, _, x: apply("not_equal", x, x),
    "LeakyRelu": lambda apply, options, x: apply("prelu", x, _like(x, options.get("alpha", 0.01))),
    "Max": _of_many("maximum"),
    "Min": _of_many("minimum"),
    "Mish": lambda apply, _, x: apply("multiply", x, apply("tanh", _softplus(apply, {}, x))),
    "Mod": _modulo,
    "Not": lambda apply, _, x: apply("equal", x, _like(x, 0)),
    "Reciprocal": lambda apply, _, x: apply("divide", _like(x, 1), x),
    "Relu": lambda apply, _, x: apply("maximum", _like(x, 0), x),  # which keeps a -0
    "Selu": _selu,
    "Sign": _sign,
    "Softplus": _softplus,
    "Softsign": _softsign,
    "Sum": _of_many("add"),
    "Swish": _swish,
}


def _step(
    node: Node, on_device: Callable[..., Any], on_host: Callable[..., Any], *, exact: bool = True
) -> Step:
    reads = [each for each in node.operands if each]
    ndim = len(np.broadcast_shapes(*(each.shape for each in reads))) + 1

    def fold(*operands: Any) -> Any:
        return on_host(*(aligned(x, ndim) for x in operands))

    # ONNX Runtime widens halves, and keeps them wide from one node to the next.
    is_half = any(
        each.dtype.name in ("float16", "bfloat16") for each in reads
    ) and node.name not in ("Cast", "IsInf", "IsNaN")
    return Step(reads, as_they_lie(on_device), fold=fold, exact=exact and not is_half)


def _functions_in(formula: Callable[..., Any], node: Node) -> set[str]:
    used = set()

    def note(function: str, x: Any, *others: Any) -> Any:
        used.add(function)
        return x

    formula(note, node.options, *(np.zeros((), each.dtype) for each in node.operands if each))
    return used


def _by_formula(node: Node, match: str, formula: Formula | None = None) -> Step:
    formula = formula or _FORMULAS[node.name]
    require_types([each for each in node.operands if each], node.input().dtype.name)
    is_known = all(each._known is not None for each in node.operands if each)
    inexact = _functions_in(formula, node) & general.INEXACT
    if is_known and node.name in ("Sigmoid", "Tanh") and node.input().dtype == np.float32:
        inexact -= _EXACT_IN_NUMPY
    on_device, on_host = (
        functools.partial(formula, x, node.options) for x in (general.elementwise, _on_host)
    )
    return _step(node, on_device, on_host, exact=not inexact)


def _clip_step(node: Node, match: str) -> Step:
    """Its bounds are inputs that may be left out, or in older operator sets attributes."""

    def formula(apply: Apply, options: Any, x: Any, *bounds: Any) -> Any:
        given = iter(bounds)
        limits = np.iinfo(x.dtype) if x.dtype.kind in "iu" else np.finfo(x.dtype)
        for place, name, function in ((1, "min", "maximum"), (2, "max", "minimum")):
            bound = _like(x, options.get(name, getattr(limits, name)))
            x = apply(function, next(given) if node.optional(place) else bound, x)
        return x

    return _by_formula(node, match, formula)


def _power(node: Node, match: str) -> Step:
    exponent = node.input(1)._known
    squares = exponent is not None and exponent.size == 1 and exponent.item() == 2

    def run(x: Any, y: Any) -> Any:
        if squares:
            return general.elementwise("multiply", x, x)
        return general.elementwise("power", x, general.convert(y, x.dtype))

    return _step(node, run, lambda x, y: x * x if squares else x**y, exact=squares)


def _truncation(node: Node) -> Step:
    """x86 turns a NaN, or a float that does not fit, into the least int32 or int64. A narrower
    type takes its low bits. For uint32 the result depends on the compiler."""
    dtype = node.output.dtype
    wide: Any = np.dtype(np.int64 if dtype.itemsize == 8 or dtype == np.uint32 else np.int32)
    limits = np.iinfo(wide)

    def run(x: Any) -> Any:
        whole = general.convert(x, wide)
        is_beyond = general.elementwise("equal", whole, wide.type(limits.max))
        return general.elementwise("add", whole, general.convert(is_beyond, wide), dtype=dtype)

    def fold(x: Any) -> Any:
        floats = x.astype(np.float64)
        return np.where(abs(floats) < -float(limits.min), floats, limits.min).astype(wide)

    return _step(node, run, fold, exact=dtype != np.uint32)


def _cast(node: Node, match: str) -> Step:
    dtype = node.output.dtype
    if node.output._narrow is not None or (dtype.itemsize == 1 and dtype.kind not in "biu"):
        raise ValueError("it gives a type of fewer bits than a byte, or a small float")

    if node.input().dtype.name in _dtypes.FLOATS and dtype.kind in "iu":
        return _truncation(node)

    def run(x: Any) -> Any:
        if dtype.kind == "b":
            return general.elementwise("not_equal", x, _like(x, 0))
        return general.convert(x, dtype)

    return _step(node, run, lambda x: x.astype(dtype))


def _where(node: Node, match: str) -> Step:
    require_types([node.input()], "bool")
    require_types([node.input(1), node.input(2)], node.output.dtype.name)
    return _step(node, general.where, np.where)


OPERATORS: dict[str, Prepare] = {
    **dict.fromkeys(_FORMULAS, _by_formula),
    "Cast": _cast,
    "Clip": _clip_step,
    "Pow": _power,
    "Where": _where,
}
