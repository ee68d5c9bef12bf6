"""The host's share of ONNX Runtime's arithmetic on x86: its tables and its kernels' constants.

docs/reference/nn.md has the formulas.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clquant._base import _dtypes
from clquant._ops.epilogue import Activation
from clquant.nn import _libm
from clquant.nn._codes import Coding

_F = np.float32

# The numerator, over x, and the denominator, in powers of x * x from the highest down.
_LOGISTIC = (
    (4.37031012579801e-11, 1.15627324459942e-7, 6.08574864600143e-5, 8.51377133304701e-3,
     2.48287947061529e-1),
    (6.10247389755681e-13, 5.76102136993427e-9, 6.29106785017040e-6, 1.70198817374094e-3,
     1.16817656904453e-1, 9.93151921023180e-1),
)  # fmt: skip
_TANH = (
    (-2.76076847742355e-16, 2.00018790482477e-13, -8.60467152213735e-11, 5.12229709037114e-8,
     1.48572235717979e-5, 6.37261928875436e-4, 4.89352455891786e-3),
    (1.19825839466702e-6, 1.18534705686654e-4, 2.26843463243900e-3, 4.89352518554385e-3),
)  # fmt: skip


def fma(a: Any, b: Any, c: Any) -> Any:
    """`a * b + c` of float32 values, rounded once: a float64 sum that is inexact is made odd."""
    product, addend = np.multiply(_F(a), _F(b), dtype=np.float64), np.float64(_F(c))
    total = np.asarray(product + addend)
    taken = total - product
    lost = (product - (total - taken)) + (addend - taken)
    moves = (lost != 0) & (total.view(np.int64) % 2 == 0)
    return np.where(moves, np.nextafter(total, np.copysign(np.inf, lost)), total).astype(_F)[()]


def _odd_rational(x: Any, polynomials: Sequence[Sequence[float]]) -> Any:
    square = x * x
    above, below = (
        functools.reduce(lambda held, term: fma(held, square, term), terms) for terms in polynomials
    )
    return above * x / below


def logistic(x: Any) -> Any:
    return np.maximum(_odd_rational(np.clip(x, -18, 18), _LOGISTIC) + _F(0.5), 0)


def tanh(x: Any) -> Any:
    return _odd_rational(np.clip(x, -9, 9), _TANH)


def hard_sigmoid(x: Any, alpha: float = 0.2, beta: float = 0.5) -> Any:
    return np.clip(x * _F(alpha) + _F(beta), 0, 1)


FUNCTIONS: dict[str, Callable[[Any, Any, Any], Any]] = {
    "identity": lambda x, a, b: x,
    "linear": lambda x, a, b: x * a + b,
    "relu": lambda x, a, b: np.maximum(x, 0),
    "relu6": lambda x, a, b: np.clip(x, 0, 6),
    "bounded_relu": lambda x, a, b: np.clip(x, 0, a),
    "lu_bounded_relu": lambda x, a, b: np.clip(x, b, a),
    "leaky_relu": lambda x, a, b: np.where(x < 0, x * a, x),
    "abs": lambda x, a, b: abs(x),
    "square": lambda x, a, b: x * x,
    "sqrt": lambda x, a, b: np.sqrt(x),
    "logistic": lambda x, a, b: logistic(x),
    "tanh": lambda x, a, b: tanh(x * b) * a,
    "swish": lambda x, a, b: x * logistic(x * a),
    "hard_swish": lambda x, a, b: x * hard_sigmoid(x, 1 / 6),
}


@np.errstate(all="ignore")
def table(function: Callable[[Any], Any], x: Coding, out: Coding) -> NDArray[Any]:
    """For `nn.lookup`: DequantizeLinear, the function and QuantizeLinear, of every code."""
    centred = np.arange(256, dtype=_F) + _F(_dtypes.limits(x.dtype)[0] - x.zero_point)
    codes = np.rint(function(centred * x.scale) / out.scale) + out.zero_point
    low, high = _dtypes.limits(out.dtype)
    entries: NDArray[Any] = np.minimum(np.fmax(codes, low), high).astype(out.dtype)  # NaN is `low`
    entries.flags.writeable = False  # it may be cached
    return entries


@functools.lru_cache(maxsize=256)
def activation_table(activation: Activation, x: Coding, out: Coding) -> NDArray[Any]:
    if activation.name not in FUNCTIONS:
        raise ValueError(
            f'match="onnxruntime" has no {activation.name}, since its bits there depend on the '
            f"build. It has {', '.join(FUNCTIONS)}. For another, give nn.lookup a table"
        )
    a, b = _F(activation.a or 0), _F(activation.b or 0)
    return table(lambda floats: FUNCTIONS[activation.name](floats, a, b), x, out)


def rescaling_table(x: Coding, out: Coding) -> NDArray[Any]:
    return activation_table(Activation("identity"), x, out)


@functools.lru_cache(maxsize=64)
def softmax_table(scale: np.float32, length: int) -> NDArray[np.float32]:
    """The powers are as great as a row's sum lets them be."""
    headroom = float(_libm.apply("logf", np.finfo(_F).max / _F(max(length, 1)))) - 5
    exponents = (headroom / float(scale) - np.arange(256)) * float(scale)
    with np.errstate(under="ignore"):
        powers: NDArray[np.float32] = np.exp(exponents).astype(_F)
    powers.flags.writeable = False
    return powers


def swaps_addends(a_shape: Sequence[int], b_shape: Sequence[int]) -> bool:
    """Whether ONNX Runtime walks b with a held still, and so has them in each other's places."""
    sizes = itertools.zip_longest(reversed(a_shape), reversed(b_shape), fillvalue=1)
    return next((a == 1 for a, b in sizes if (a, b) != (1, 1)), True)


def _bits(value: np.float32) -> int:
    return int(value.view(np.int32))


def in_floats(method: str, a: np.float32, b: np.float32, scale: np.float32) -> dict[str, Any]:
    return {"method": method, "a_multiplier": _bits(a), "b_multiplier": _bits(b), "scale": scale}


def sum_constants(a: Coding, b: Coding, out: Coding, swaps: bool) -> dict[str, Any]:
    """The zero points are all in the one addend, so the kernel is told of none."""
    outer, inner = (b, a) if swaps else (a, b)
    centre = fma(
        outer.scale / out.scale, outer.zero_point, inner.scale / out.scale * _F(inner.zero_point)
    )
    method = "swapped_fused_sum" if swaps else "fused_sum"
    constants = in_floats(
        method, a.scale / out.scale, b.scale / out.scale, _F(out.zero_point) - centre
    )
    return constants | {"a_zero_point": 0, "b_zero_point": 0, "zero_point": 0}


def difference_constants(a: Coding, b: Coding, out: Coding) -> dict[str, Any]:
    return in_floats("float_difference", a.scale, b.scale, out.scale)


def product_constants(a: Coding, b: Coding, out: Coding) -> dict[str, Any]:
    scale = a.scale * b.scale / out.scale
    return {
        "method": "float_product",
        "scale": scale,
        "multiplier": out.zero_point,
        "zero_point": 0,
    }


def mean_constants(x: Coding, out: Coding, count: int) -> dict[str, Any]:
    scale = x.scale / (out.scale * _F(count))
    return {"scale": scale, "zero_sum": count * x.zero_point, "zero_point": out.zero_point}
