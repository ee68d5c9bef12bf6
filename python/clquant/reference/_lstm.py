"""The steps of docs/reference/qlstm.md, on int64 values."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from clquant._layers import lstm as device
from clquant._layers.lstm._model import (
    GateModel,
    LastState,
    LSTMLayer,
    Model,
    OutputsAndState,
    Scaled,
)
from clquant._ops.epilogue import Requantize
from clquant._runtime._arguments import Operand
from clquant.reference._epilogue import apply_stage
from clquant.reference._operator import Values, documented_as, int64
from clquant.reference._quantize import quantize_multiplier

__all__ = ["QLSTM"]

_ONE = 2**15 - 1


def _wrapped(x: Any) -> Any:
    return (x + 2**31) % 2**32 - 2**31


def _saturated(x: Any, bits: int = 16) -> Any:
    return np.clip(x, -(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def _plus(a: Any, b: Any, bits: int = 16) -> Any:
    return _saturated(_wrapped(a + b), bits)


def _shifted(x: Any, bits: Any, ties_up: Any = False) -> Any:
    """Ties go away from zero, or else up."""
    half = 2**bits // 2
    return np.where(ties_up | (x >= 0), (x + half) >> bits, -((half - x) >> bits))


def _times(a: Any, b: Any, fraction_bits: int = 15) -> Any:
    """Ties go up."""
    return (a * b + 2 ** (fraction_bits - 1)) >> fraction_bits


def _multiplied(x: Any, multiplier: Any, shift: Any, ties_up: Any = False) -> Any:
    high = _times(_wrapped(x << np.maximum(shift, 0)), multiplier, 31)
    return _shifted(high, np.maximum(-shift, 0), ties_up)


_split = functools.lru_cache(maxsize=64)(quantize_multiplier)


def _scaled(x: Values, factor: float, extra_shift: int = 0, ties_up: Any = False) -> Any:
    multiplier, shift = _split(factor)
    return _multiplied(x, multiplier, shift + extra_shift, ties_up)


def _exp_of_minus(magnitude: Values, fraction_bits: int) -> Any:
    quarter = 2 ** (fraction_bits - 2)
    quarters, rest = np.divmod(magnitude - 1, quarter)
    x = 2**12 - ((rest + 1) << (15 - fraction_bits))
    square = _times(x, x)
    tail = _times(_shifted(_times(square, square), 2) + _times(square, x), round(2**15 / 3))
    centre = round(2**15 * math.exp(-1 / 8))
    result = _saturated(centre + _times(centre, x + _shifted(tail + square, 1)))
    for bit in range(9):
        factor = round(2**15 * math.exp(-(2**bit) / 4))
        result = np.where(quarters >> bit & 1, _times(result, factor), result)
    return result


def _two_over_one_plus(a: Values) -> Any:
    """With 13 bits of fraction."""
    half = (a + _ONE + 1) // 2
    x = round(2**13 * 48 / 17) + _times(half, round(2**13 * -32 / 17))
    for _ in range(3):
        x = x + 4 * _times(x, 2**13 - _times(half, x))
    return x


def _logistic(x: Values) -> Any:
    above_half = _saturated(2 * _two_over_one_plus(_exp_of_minus(np.abs(x), 12)))
    return np.select([x > 0, x < 0], [above_half, _ONE - above_half], 2**14)


def _tanh(x: Values, fraction_bits: int) -> Any:
    quotient = _two_over_one_plus(_exp_of_minus(np.abs(x), fraction_bits - 1))
    return np.sign(x) * _saturated(4 * (quotient - 2**13))


def _inverse_square_root(value: int) -> tuple[int, int]:
    if value == 1:
        return 2**31 - 1, 0
    shift = -11
    while value >= 2**29:
        value, shift = value // 4, shift - 1
    while value < 2**27:
        value, shift = value * 4, shift + 1
    half, x = (value // 2 + 1) // 2, 2**28
    for _ in range(5):
        cube = min(_times(_times(x, x, 31), x, 31) * 2**6, 2**31 - 1)
        x = (_times(3 * 2**27, x, 31) - _times(half, cube, 31)) * 2**3
    return _times(x, round(2**31 * math.sqrt(0.5)), 31) << max(shift, 0), min(shift, 0)


def _normalized(rows: Values, weights: Scaled, gate: GateModel) -> Any:
    total, squares, cells = rows.sum(1), (rows * rows).sum(1), rows.shape[1]
    mean = np.sign(total) * (np.abs(total) * 2**10 // cells)
    variances = (squares * (2**20 // cells) - mean**2) // 2**20
    variances[variances < 1] = gate.fallback_variance
    inverses = int64([_inverse_square_root(each) for each in variances.tolist()]).reshape(-1, 2)
    standard = _multiplied(rows * 2**10 - mean[:, None], inverses[:, :1], inverses[:, 1:])
    weighted = _shifted(standard * weights.codes + gate.bias, 10)
    return _saturated(_scaled(weighted, weights.factor, 12))


def _gate_sums(gate: GateModel, x: Values, output: Values, cell: Values, ties_up: Values) -> Any:
    """`x` and `output` are less their zero points."""
    bias = 0 if gate.layer_norm else gate.bias
    sums = _saturated(_scaled(x @ gate.input.codes.T + bias, gate.input.factor))
    sums = _plus(sums, _scaled(output @ gate.recurrent.codes.T, gate.recurrent.factor))
    if gate.peephole:
        sums = _plus(sums, _scaled(cell * gate.peephole.codes, gate.peephole.factor, 0, ties_up))
    return _normalized(sums, gate.layer_norm, gate) if gate.layer_norm else sums


def _step(model: Model, x: Values, output: Values, cell: Values) -> tuple[Any, Any]:
    def sums(gate: GateModel, seen: Values) -> Any:
        ties_up = np.arange(cell.shape[1]) < model.ties_up_cells
        centred = x - model.input_zero_point, output - model.output_zero_point
        return _gate_sums(gate, *centred, seen, ties_up)

    *logistic_gates, cell_gate, output_gate = model.gates
    opened = [_logistic(sums(gate, cell)) for gate in logistic_gates]
    admitted, kept = opened if len(opened) == 2 else (_ONE - opened[0], opened[0])
    candidate = _tanh(sums(cell_gate, cell), 12)
    cell = _shifted(kept * cell, 15) + _shifted(admitted * candidate, 30 + model.cell_exponent)
    cell = np.clip(cell, *model.cell_limits)
    shown = _logistic(sums(output_gate, cell)) * _tanh(cell, -model.cell_exponent)
    hidden = _plus(_scaled(shown, model.hidden_factor), model.hidden_offset, 8)
    if not model.projection:
        return hidden, cell
    weights, bias, limits = model.projection
    multiplier, shift = _split(weights.factor)
    stage = Requantize(
        multiplier=multiplier, shift=shift, zero_point=model.output_zero_point, clamp=limits
    )
    sums = _wrapped((hidden - model.hidden_offset) @ weights.codes.T + bias)
    return int64(apply_stage(sums, stage)), cell


@documented_as(device.QLSTM)
class QLSTM(LSTMLayer):
    def _load(self, model: Model, variant: str | None) -> None:
        self._model = model

    def _run(self, x: Operand, output_state: Operand, cell_state: Operand) -> OutputsAndState[Any]:
        codes, output, cell = int64(x), int64(output_state), int64(cell_state)
        outputs = np.empty((*x.shape[:2], self._sizes.outputs), np.int8)
        for time in range(x.shape[1]):
            output, cell = _step(self._model, codes[:, time], output, cell)
            outputs[:, time] = output
        return OutputsAndState(outputs, LastState(output.astype(np.int8), cell.astype(np.int16)))
