"""A float Add, Sub or Mul between codes, as one call of `nn_binary`.

It has methods that take the floats' own steps, but its fused sum is faster. Of the 65,536 pairs of
bytes, that rounds a few otherwise than the floats do, if any. So its three constants are moved by a
few units in their last places until it rounds none. That may fail if the scales are powers of two.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clquant._base import _dtypes
from clquant._models._graph import Node
from clquant._models._steps import Step
from clquant._runtime._call import run_op
from clquant.nn import _onnxruntime
from clquant.nn._codes import Coding
from clquant.onnx._layout import as_they_lie
from clquant.onnx._steps import Prepare, coding

_F = np.float32
_CLOSE_PAIRS = 32  # those nearest to a tie, which rule out most constants
_WHOLE_CHECKS = 8
_RATIO_MOVES, _ADDEND_MOVES = 3, 8


def _near(value: _F, unit: _F, moves: int) -> NDArray[np.float32]:
    """The nearest first."""
    steps = sorted(range(-moves, moves + 1), key=abs)
    return np.asarray(value + unit * np.array(steps, _F), _F)


@np.errstate(all="ignore")
def _fitted(a: Coding, b: Coding, out: Coding) -> NDArray[np.float32] | None:
    low, high = _dtypes.limits(out.dtype)
    left, right = np.mgrid[low : high + 1, low : high + 1].astype(_F).reshape(2, -1)
    steps = ((left - a.zero_point) * a.scale + (right - b.zero_point) * b.scale) / out.scale
    wanted = np.clip(np.rint(steps) + out.zero_point, low, high)

    def agrees(constants: NDArray[np.float32], pairs: Any) -> Any:
        a_ratio, b_ratio, addend = constants[..., None]
        sums = _onnxruntime.fma(
            left[pairs], a_ratio, _onnxruntime.fma(right[pairs], b_ratio, addend)
        )
        return np.all(np.clip(np.rint(sums), low, high) == wanted[pairs], axis=-1)

    ratios = float(a.scale) / float(out.scale), float(b.scale) / float(out.scale)
    addend = _F(out.zero_point - ratios[0] * a.zero_point - ratios[1] * b.zero_point)
    lines = [_near(_F(each), np.spacing(_F(each)), _RATIO_MOVES) for each in ratios]
    lines.append(_near(addend, np.spacing(max(abs(addend), _F(32))), _ADDEND_MOVES))
    candidates = np.reshape(np.meshgrid(*lines), (3, -1))
    is_within = (steps > low - out.zero_point) & (steps < high - out.zero_point)
    from_tie = np.where(is_within, abs(steps % 1 - 0.5), 1)
    close = np.argpartition(from_tie, _CLOSE_PAIRS)[:_CLOSE_PAIRS]
    likely = candidates.T[agrees(candidates, close)][:_WHOLE_CHECKS]
    return next((each for each in likely if agrees(each, slice(None))), None)


@functools.lru_cache(maxsize=256)
def _constants(name: str, a: Coding, b: Coding, out: Coding) -> dict[str, Any]:
    limits = dict(zip(("low", "high"), _dtypes.limits(out.dtype), strict=True))
    negated = b._replace(scale=-b.scale)
    fitted = None if name == "QDQMul" else _fitted(a, negated if name == "QDQSub" else b, out)
    if fitted is not None:
        return _onnxruntime.in_floats("fused_sum", *fitted) | limits
    method = "product_of_floats" if name == "QDQMul" else "float_difference"
    steps = _onnxruntime.in_floats(
        method, a.scale, negated.scale if name == "QDQAdd" else b.scale, out.scale
    )
    zero_points = {"a_zero_point": a.zero_point, "b_zero_point": b.zero_point}
    return steps | limits | zero_points | {"zero_point": out.zero_point}


def _step(node: Node, match: str) -> Step:
    left, right = node.input(0), node.input(3)
    codings = coding(node, left, 1), coding(node, right, 4), coding(node, node.output, 6)
    constants = _constants(node.name, *codings)
    return Step(
        [left, right], as_they_lie(lambda a, b: run_op("nn_binary", {"a": a, "b": b, **constants}))
    )


OPERATORS: dict[str, Prepare] = dict.fromkeys(("QDQAdd", "QDQMul", "QDQSub"), _step)
