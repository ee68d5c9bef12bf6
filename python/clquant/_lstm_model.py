"""What describes an integer LSTM, and the checks that `QLSTM` and its reference twin share."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from clquant import _arguments, _dtypes
from clquant._arguments import Input, Operand
from clquant._array import Array

Weights: TypeAlias = tuple[ArrayLike | Array, float]
State: TypeAlias = tuple[Input, Input]

GATES = ("input_gate", "forget_gate", "cell_gate", "output_gate")
# A peephole's size aside, these keep every shift of the arithmetic within its type.
_CELL_EXPONENTS = range(-15, -8)
_MOST_NORMALIZED_CELLS = 2**20


@dataclass(frozen=True, eq=False, kw_only=True)
class Gate:
    """One gate of a `QLSTM`. Weights are pairs `(codes, scale)`, with one scale and no zero point.

    - `input_weights`: int8 `[cells, features]`, a model's `input_to_<gate>_weights`.
    - `recurrent_weights`: int8 `[cells, outputs]`, its `recurrent_to_<gate>_weights`.
    - `bias`: int32 `[cells]`, as the model stores it.
    - `peephole_weights`: int16 `[cells]`, its `cell_to_<gate>_weights`. The cell gate has none.
    - `layer_norm_weights`: int16 `[cells]`. They need `intermediate_scale`, the scale of the sums
      that are normalized. Without them that scale is 2**-12, whatever is given.
    """

    input_weights: Weights
    recurrent_weights: Weights
    bias: ArrayLike | Array | None = None
    peephole_weights: Weights | None = None
    layer_norm_weights: Weights | None = None
    intermediate_scale: float | None = None


class Scaled(NamedTuple):
    codes: NDArray[Any]
    scale: np.float32


class CheckedGate(NamedTuple):
    input: Scaled
    recurrent: Scaled
    bias: NDArray[np.int32]
    peephole: Scaled | None
    layer_norm: Scaled | None
    scale: np.float32


def _one(value: Any, what: str) -> Any:
    if np.size(value) != 1:
        raise ValueError(f"QLSTM: {what} must be one number, but has shape {np.shape(value)}")
    return np.reshape(np.asarray(value), ())


def _scale(value: Any, what: str) -> np.float32:
    return np.float32(np.asarray(_arguments.positive_scales(_one(value, what), f"QLSTM: {what}")))


def _zero_point(value: Any, what: str) -> int:
    return int(np.asarray(_arguments.integers(_one(value, what), "int8", f"QLSTM: {what}")))


def _clip(value: Any, what: str) -> np.float32:
    limit = _arguments.finite_number(_one(value, what), f"QLSTM: {what}")
    if limit < 0:
        raise ValueError(f"QLSTM: {what} must be positive, or 0 for no clipping, not {limit}")
    return np.float32(limit)


def _require_shape(shape: tuple[int, ...], axes: dict[str, int], what: str) -> None:
    wanted = tuple(axes.values())
    if shape != wanted:
        hint = ". Is it transposed?" if shape[::-1] == wanted else ""
        raise ValueError(
            f"QLSTM: {what} must have shape [{', '.join(axes)}] = {wanted}, not {shape}{hint}"
        )


def _scaled(weights: Any, dtype: str, what: str) -> Scaled:
    if not isinstance(weights, tuple | list) or len(weights) != 2:
        raise TypeError(f"QLSTM: {what} must be a pair (codes, scale), not {weights!r:.60}")
    codes = np.asarray(weights[0])
    _dtypes.one_of(codes.dtype, (dtype,), f"QLSTM: the codes of {what}")
    return Scaled(codes.astype(dtype), _scale(weights[1], f"the scale of {what}"))


def _weights(weights: Any, dtype: str, axes: dict[str, int], what: str) -> Scaled:
    checked = _scaled(weights, dtype, what)
    _require_shape(checked.codes.shape, axes, what)
    return checked


def _matrix_shape(weights: Any, what: str) -> tuple[int, ...]:
    shape = _scaled(weights, "int8", what).codes.shape
    if len(shape) != 2 or 0 in shape:
        raise ValueError(f"QLSTM: {what} must be a matrix that is not empty, but has shape {shape}")
    return shape


def _bias(bias: Any, axes: dict[str, int], what: str) -> NDArray[np.int32]:
    if bias is None:
        return np.zeros(tuple(axes.values()), np.int32)
    values = np.array(_arguments.integers(bias, "int32", f"QLSTM: {what}", error=OverflowError))
    _require_shape(values.shape, axes, what)
    return values


def _all_or_none(gates: dict[str, Gate], field: str) -> None:
    lacking = [name for name, gate in gates.items() if getattr(gate, field) is None]
    if 0 < len(lacking) < len(gates):
        raise ValueError(
            f"QLSTM: {lacking[0]} has no {field}. Give them to all of {', '.join(gates)}, or to none"
        )


def _check_gates(gates: dict[str, Any]) -> None:
    for name, gate in gates.items():
        if not isinstance(gate, Gate):
            raise TypeError(f"QLSTM: {name} must be a clq.QLSTM.Gate, not {gate!r:.60}")
    if gates["cell_gate"].peephole_weights is not None:
        raise ValueError("QLSTM: cell_gate takes no peephole_weights. Only the other gates do")
    _all_or_none({name: gates[name] for name in gates if name != "cell_gate"}, "peephole_weights")
    _all_or_none(gates, "layer_norm_weights")


def _cell_exponent(cell_scale: Any) -> int:
    scale = float(_scale(cell_scale, "cell_scale"))
    exponent = round(math.log2(scale))
    # LiteRT's tolerance, for scales that were printed with a few digits.
    if abs(math.log2(scale) - exponent) >= 1e-3 or exponent not in _CELL_EXPONENTS:
        raise ValueError(
            f"QLSTM: cell_scale must be a power of two from 2**-15 to 2**-9, not {scale}"
        )
    return exponent


class LSTMModel:
    """The arguments of a `QLSTM`, checked and on the host. A subclass keeps what it needs."""

    Gate: ClassVar[type[Gate]] = Gate

    def __init__(
        self,
        *,
        input_gate: Gate | None,
        forget_gate: Gate,
        cell_gate: Gate,
        output_gate: Gate,
        input_scale: float,
        input_zero_point: int,
        output_scale: float,
        output_zero_point: int,
        cell_scale: float,
        hidden_scale: float | None = None,
        hidden_zero_point: int | None = None,
        projection_weights: Weights | None = None,
        projection_bias: ArrayLike | Array | None = None,
        cell_clip: float = 0.0,
        projection_clip: float = 0.0,
        full_peephole: bool = False,
        variant: str | None = None,
    ) -> None:
        raise NotImplementedError
