"""The arguments of `QLSTM` and its reference: checked, and reduced to a model's constants."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, Literal, NamedTuple, TypeAlias, TypeVar, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from clquant._base import _dtypes
from clquant._base._host import host_array
from clquant._runtime import _arguments
from clquant._runtime._arguments import Input, Operand
from clquant._runtime._array import Array, Spec
from clquant._runtime._results import NoArray, generic_record

Weights: TypeAlias = tuple[ArrayLike | Array, float]
State: TypeAlias = tuple[Input, Input]
Values = TypeVar("Values", covariant=True)

if TYPE_CHECKING:  # a NamedTuple cannot be generic before Python 3.11

    class LastState(NamedTuple, Generic[Values]):
        output: Values
        cell: Values

    class OutputsAndState(NamedTuple, Generic[Values]):
        outputs: Values
        state: LastState[Values]

else:
    LastState = generic_record("LastState", "output cell", __name__)
    OutputsAndState = generic_record("OutputsAndState", "outputs state", __name__)

_CELL_EXPONENTS = range(-15, -8)
_GATE_SCALE = np.float32(2**-12)
_FACTOR_LIMIT = 2.0**29
_LITERT_VECTOR = 16


@dataclass(frozen=True, eq=False, kw_only=True)
class Gate:
    """One gate of a `QLSTM`.

    Weights are pairs `(codes, scale)`, with one scale and no zero point.

    Attributes
    ----------
    input_weights : (array_like, float)
        int8 `[cells, features]`, a model's `input_to_<gate>_weights`.
    recurrent_weights : (array_like, float)
        int8 `[cells, outputs]`, its `recurrent_to_<gate>_weights`.
    bias : array_like, optional
        int32 `[cells]`, as the model stores it.
    peephole_weights : (array_like, float), optional
        int16 `[cells]`, its `cell_to_<gate>_weights`. The cell gate has none.
    layer_norm_weights : (array_like, float), optional
        int16 `[cells]`. They need `intermediate_scale`.
    intermediate_scale : float, optional
        The scale of the sums that are normalized. Without `layer_norm_weights` that scale is
        2**-12, whatever is given.

    Examples
    --------
    >>> weights = (np.int8([[100, -20]]), 0.01)
    >>> gate = clq.QLSTM.Gate(input_weights=weights, recurrent_weights=(np.int8([[5]]), 0.02))
    >>> gate.input_weights[0].shape
    (1, 2)
    """

    input_weights: Weights
    recurrent_weights: Weights
    bias: ArrayLike | Array | None = None
    peephole_weights: Weights | None = None
    layer_norm_weights: Weights | None = None
    intermediate_scale: float | None = None


class Scaled(NamedTuple):
    codes: NDArray[Any]
    factor: float
    """A float32 value. It takes products with the codes to the scale of their result."""


class GateModel(NamedTuple):
    input: Scaled
    recurrent: Scaled
    bias: NDArray[np.int32]
    peephole: Scaled | None
    layer_norm: Scaled | None
    fallback_variance: int


class Projection(NamedTuple):
    weights: Scaled
    bias: NDArray[np.int32]
    limits: tuple[int, int]


class Model(NamedTuple):
    gates: list[GateModel]
    """Input, unless it is coupled; then forget, cell and output."""
    input_zero_point: int
    output_zero_point: int
    cell_exponent: int
    cell_limits: tuple[int, int]
    ties_up_cells: int
    """So many cells, from the first, round their peephole's product as "double_up" does."""
    hidden_factor: float
    hidden_offset: int
    projection: Projection | None


def _one(value: Any, what: str) -> Any:
    if np.size(value) != 1:
        raise ValueError(f"QLSTM: {what} must be one number, but has shape {np.shape(value)}")
    return np.reshape(host_array(value, f"QLSTM: {what}"), ())


def _scale(value: Any, what: str) -> np.float32:
    return np.float32(np.asarray(_arguments.positive_scales(_one(value, what), f"QLSTM: {what}")))


def _zero_point(value: Any, what: str) -> int:
    return int(np.asarray(_arguments.integers(_one(value, what), "int8", f"QLSTM: {what}")))


def _clip_limits(clip: Any, scale: np.float32, dtype: str, what: str) -> tuple[int, int]:
    real = _arguments.finite_number(_one(clip, what), f"QLSTM: {what}")
    if real < 0:
        raise ValueError(f"QLSTM: {what} must be positive, or 0 for no clipping, not {real}")
    low, high = _dtypes.limits(dtype)
    code = int(min(float(np.float32(real) / scale), high))
    return (-code, code) if code else (low, high)


def _factor(value: Any, what: str, gain: int = 1) -> float:
    factor = float(np.float32(value))
    if not factor * gain < _FACTOR_LIMIT:
        raise ValueError(
            f"QLSTM: {what} would multiply its sums by {factor * gain:g}, and the limit is 2**29. "
            "Check that each scale is the real value of one code, and not its inverse"
        )
    return factor


def _require_shape(shape: tuple[int, ...], axes: dict[str, int], what: str) -> None:
    wanted = tuple(axes.values())
    if shape != wanted:
        hint = ". Is it transposed?" if shape[::-1] == wanted else ""
        raise ValueError(
            f"QLSTM: {what} must have shape [{', '.join(axes)}] = {wanted}, not {shape}{hint}"
        )


def _codes(weights: Any, dtype: str, what: str) -> NDArray[Any]:
    if not isinstance(weights, tuple | list) or len(weights) != 2:
        raise TypeError(
            f"QLSTM: {what} must be a pair (codes, scale), not {type(weights).__name__}"
        )
    codes = host_array(weights[0], f"QLSTM: {what}")
    _dtypes.one_of(codes.dtype, (dtype,), f"QLSTM: the codes of {what}")
    return codes


def _weights(
    weights: Any, axes: dict[str, int], operand_scale: Any, result_scale: Any, what: str
) -> Scaled:
    """Matrices are int8 and vectors int16. The factor is formed in `operand_scale`'s type."""
    dtype = "int8" if len(axes) == 2 else "int16"
    codes = _codes(weights, dtype, what)
    _require_shape(codes.shape, axes, what)
    scale = _scale(weights[1], f"the scale of {what}")
    return Scaled(codes.astype(dtype), _factor(scale * operand_scale / result_scale, what))


def _matrix_shape(weights: Any, what: str) -> tuple[int, ...]:
    shape = _codes(weights, "int8", what).shape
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
            f"QLSTM: {lacking[0]} has no {field}. Give them to {', '.join(gates)}, or to none"
        )


def _check_gates(gates: dict[str, Any]) -> None:
    for name, gate in gates.items():
        if not isinstance(gate, Gate):
            raise TypeError(f"QLSTM: {name} must be a clq.QLSTM.Gate, not {gate!r:.60}")
    if gates["cell_gate"].peephole_weights is not None:
        raise ValueError("QLSTM: cell_gate takes no peephole_weights. Only the other gates do")
    _all_or_none({name: gates[name] for name in gates if name != "cell_gate"}, "peephole_weights")
    _all_or_none(gates, "layer_norm_weights")


def _cell_exponent(scale: np.float32) -> int:
    exponent = round(math.log2(scale))
    # LiteRT's tolerance, for scales that were printed with a few digits.
    if abs(math.log2(scale) - exponent) >= 1e-3 or exponent not in _CELL_EXPONENTS:
        raise ValueError(
            f"QLSTM: cell_scale must be a power of two from 2**-15 to 2**-9, not {scale}"
        )
    return exponent


class _Sizes(NamedTuple):
    features: int
    cells: int
    outputs: int

    def axes(self, *names: str) -> dict[str, int]:
        return {name: getattr(self, name) for name in names}


def _sizes(forget_gate: Gate, projection_weights: Weights | None) -> _Sizes:
    cells, features = _matrix_shape(forget_gate.input_weights, "forget_gate.input_weights")
    if projection_weights is None:
        return _Sizes(features, cells, cells)
    _, outputs = _matrix_shape(forget_gate.recurrent_weights, "forget_gate.recurrent_weights")
    return _Sizes(features, cells, outputs)


def _gate_model(
    name: str, gate: Gate, sizes: _Sizes, scales: dict[str, Any], peepholes: int
) -> GateModel:
    """`scales` are those of what each kind of weights multiplies."""
    scale, layer_norm, fallback_variance = _GATE_SCALE, None, 1
    if gate.layer_norm_weights is not None:
        if gate.intermediate_scale is None:
            raise ValueError(f"QLSTM: {name} has layer_norm_weights, so needs intermediate_scale")
        scale = _scale(gate.intermediate_scale, f"{name}.intermediate_scale")
        what = f"{name}.layer_norm_weights"
        layer_norm = _weights(gate.layer_norm_weights, sizes.axes("cells"), 1, 1, what)
        _factor(layer_norm.factor, what, gain=2**12)
        fallback_variance = max(1, int(np.float32(10000) * np.float32(layer_norm.factor)))

    def weights(field: str, *axes: str) -> Scaled:
        shape = sizes.axes("cells", *axes)
        return _weights(getattr(gate, field), shape, scales[field], scale, f"{name}.{field}")

    peephole = None if gate.peephole_weights is None else weights("peephole_weights")
    if peephole:
        peephole.codes[peepholes:] = 0
    return GateModel(
        weights("input_weights", "features"),
        weights("recurrent_weights", "outputs"),
        _bias(gate.bias, sizes.axes("cells"), f"{name}.bias"),
        peephole,
        layer_norm,
        fallback_variance,
    )


def _data(value: Input, dtype: str, what: str) -> Operand:
    if isinstance(value, Spec):
        raise TypeError(f"QLSTM: {what} is a Spec, which holds no data. Pass an array")
    data = value if isinstance(value, Array) else host_array(value, f"QLSTM: {what}")
    _dtypes.one_of(data.dtype, (dtype,), f"QLSTM: {what}")
    return data


class LSTMLayer(ABC):
    """The signatures and the checks. A subclass does the arithmetic."""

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
        uniform_peephole: bool = False,
        variant: str | None = None,
    ) -> None:
        gates: dict[str, Any] = {} if input_gate is None else {"input_gate": input_gate}
        gates.update(forget_gate=forget_gate, cell_gate=cell_gate, output_gate=output_gate)
        _check_gates(gates)
        projects = projection_weights is not None
        if projects and (hidden_scale is None or hidden_zero_point is None):
            raise ValueError("QLSTM: projection_weights need hidden_scale and hidden_zero_point")
        if projection_bias is not None and not projects:
            raise ValueError("QLSTM: projection_bias needs projection_weights")
        self._sizes = sizes = _sizes(forget_gate, projection_weights)
        output, cell = _scale(output_scale, "output_scale"), _scale(cell_scale, "cell_scale")
        hidden = output if hidden_scale is None else _scale(hidden_scale, "hidden_scale")
        self._output_zero_point = offset = _zero_point(output_zero_point, "output_zero_point")
        if hidden_zero_point is not None:
            offset = _zero_point(hidden_zero_point, "hidden_zero_point")
        exponent = _cell_exponent(cell)
        scales = {
            "input_weights": _scale(input_scale, "input_scale"),
            "recurrent_weights": output,
            "peephole_weights": np.float64(2.0**exponent),
        }
        peepholes = sizes.cells if uniform_peephole else sizes.outputs
        with np.errstate(over="ignore", under="ignore"):
            limits = _clip_limits(projection_clip, output, "int8", "projection_clip")
            projection = None
            if projects:
                axes = sizes.axes("outputs", "cells")
                projection = Projection(
                    _weights(projection_weights, axes, hidden, output, "projection_weights"),
                    _bias(projection_bias, sizes.axes("outputs"), "projection_bias"),
                    limits,
                )
            model = Model(
                [_gate_model(name, gate, sizes, scales, peepholes) for name, gate in gates.items()],
                _zero_point(input_zero_point, "input_zero_point"),
                self._output_zero_point,
                exponent,
                _clip_limits(cell_clip, cell, "int16", "cell_clip"),
                0 if uniform_peephole else sizes.outputs - sizes.outputs % _LITERT_VECTOR,
                _factor(2.0**-30 / float(hidden), "hidden_scale"),
                -offset if projects else offset,
                projection,
            )
        self._load(model, variant)

    @abstractmethod
    def _load(self, model: Model, variant: str | None) -> None: ...

    @abstractmethod
    def _run(
        self, x: Operand, output_state: Operand, cell_state: Operand
    ) -> OutputsAndState[Any]: ...

    @overload
    def __call__(
        self, x: Array, state: State | None = None, *, return_state: Literal[False] = False
    ) -> Array: ...
    @overload
    def __call__(
        self, x: Array, state: State | None = None, *, return_state: Literal[True]
    ) -> OutputsAndState[Array]: ...
    @overload
    def __call__(
        self,
        x: NoArray,
        state: tuple[NoArray, NoArray] | None = None,
        *,
        return_state: Literal[False] = False,
    ) -> np.ndarray: ...
    @overload
    def __call__(
        self,
        x: NoArray,
        state: tuple[NoArray, NoArray] | None = None,
        *,
        return_state: Literal[True],
    ) -> OutputsAndState[np.ndarray]: ...
    @overload
    def __call__(
        self, x: Input, state: State | None = None, *, return_state: Literal[False] = False
    ) -> np.ndarray | Array: ...
    @overload
    def __call__(
        self, x: Input, state: State | None = None, *, return_state: Literal[True]
    ) -> OutputsAndState[np.ndarray | Array]: ...
    @overload
    def __call__(
        self, x: Input, state: State | None = None, *, return_state: bool
    ) -> np.ndarray | Array | OutputsAndState[np.ndarray | Array]: ...
    def __call__(self, x: Any, state: Any = None, *, return_state: bool = False) -> Any:
        """Run a batch of sequences.

        The layer keeps no state, and changes none that it is given.

        Parameters
        ----------
        x : array_like or Array
            int8 `[batch, time, features]`.
        state : pair of arrays, optional
            The int8 output state `[batch, outputs]` and the int16 cell state `[batch, cells]`. By
            default both start at the code for zero.
        return_state : bool, optional
            Whether to return the last state too, for the next call.

        Returns
        -------
        outputs : ndarray or Array
            int8 `[batch, time, outputs]`. Results are on the device if `x` or a state is.
        state : pair of arrays
            Only with `return_state`, in a named tuple `(outputs, state)`. It is itself a named
            tuple, `(output, cell)`.

        Raises
        ------
        TypeError
            If `x` or a state has another type, or `state` is not a pair.
        ValueError
            If a shape does not fit the layer.
        """
        codes = _data(x, "int8", "x")
        features, cells, outputs = self._sizes
        if codes.ndim != 3 or codes.shape[2] != features:
            raise ValueError(
                f"QLSTM: x must have shape [batch, time, features] with {features} features, "
                f"not {codes.shape}"
            )
        batch = codes.shape[0]
        if state is None:
            state = (
                np.full((batch, outputs), self._output_zero_point, np.int8),
                np.zeros((batch, cells), np.int16),
            )
        if not isinstance(state, tuple | list) or len(state) != 2:
            raise TypeError("QLSTM: state must be a pair (output state, cell state), or None")
        output = _data(state[0], "int8", "the output state, state[0],")
        cell = _data(state[1], "int16", "the cell state, state[1],")
        _require_shape(output.shape, {"batch": batch, "outputs": outputs}, "the output state")
        _require_shape(cell.shape, {"batch": batch, "cells": cells}, "the cell state")
        results = self._run(codes, output, cell)
        return results if return_state else results.outputs

    def __deepcopy__(self, memo: dict[int, Any]) -> LSTMLayer:
        return self  # it never changes

    Gate: TypeAlias = Gate
