"""The steps of docs/qlstm.md, on int64 values."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from clquant._arguments import Operand
from clquant._lstm_model import GateModel, LSTMLayer, Model, Scaled
from clquant._stages import Requantize
from clquant.reference._quantizing import quantize_multiplier
from clquant.reference._stages import apply_stage
from clquant.reference._twin import Values, int64

_ONE = 2**15 - 1


def _wrapped(x: Any) -> Any:
    return (x + 2**31) % 2**32 - 2**31


def _saturated(x: Any, bits: int = 16) -> Any:
    return np.clip(x, -(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def _plus(a: Any, b: Any, bits: int = 16) -> Any:
    return _saturated(_wrapped(a + b), bits)


def _shifted(x: Any, bits: int, ties_up: Any = False) -> Any:
    """Ties go away from zero, or else up."""
    half = 2**bits // 2
    return np.where(ties_up | (x >= 0), (x + half) >> bits, -((half - x) >> bits))


def _times(a: Any, b: Any, fraction_bits: int = 15) -> Any:
    """Ties go up."""
    return (a * b + 2 ** (fraction_bits - 1)) >> fraction_bits


def _multiplied(x: Any, multiplier: int, shift: int, ties_up: Any = False) -> Any:
    return _shifted(_times(_wrapped(x << max(shift, 0)), multiplier, 31), max(-shift, 0), ties_up)


def _scaled(x: Values, factor: float, extra_shift: int = 0, ties_up: Any = False) -> Any:
    multiplier, shift = map(int, quantize_multiplier(factor))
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


def logistic(x: Values) -> Any:
    above_half = _saturated(2 * _two_over_one_plus(_exp_of_minus(np.abs(x), 12)))
    return np.select([x > 0, x < 0], [above_half, _ONE - above_half], 2**14)


def tanh(x: Values, fraction_bits: int) -> Any:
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
    half, x = _shifted(value // 2, 1), 2**28
    for _ in range(5):
        cube = _saturated(_times(_times(x, x, 31), x, 31) * 2**6, 32)
        x = _saturated((_times(3 * 2**27, x, 31) - _times(half, cube, 31)) * 2**3, 32)
    return int(_times(x, round(2**31 * math.sqrt(0.5)), 31)) << max(shift, 0), min(shift, 0)


def _normalized(row: Values, weights: Scaled, gate: GateModel) -> Any:
    total, squares = int(row.sum()), int((row * row).sum())
    mean = abs(total) * 2**10 // len(row) * (-1 if total < 0 else 1)
    variance = (squares * (2**20 // len(row)) - mean**2) // 2**20
    inverse = _inverse_square_root(variance if variance > 0 else gate.fallback_variance)
    standard = _multiplied(row * 2**10 - mean, *inverse)
    weighted = _shifted(_wrapped(standard * weights.codes + gate.bias), 10)
    return _saturated(_scaled(weighted, weights.factor, 12))


def _gate_sums(gate: GateModel, x: Values, output: Values, cell: Values, ties_up: Values) -> Any:
    """`x` and `output` are less their zero points."""
    bias = 0 if gate.layer_norm else gate.bias
    sums = _saturated(_scaled(x @ gate.input.codes.T + bias, gate.input.factor))
    sums = _plus(sums, _scaled(output @ gate.recurrent.codes.T, gate.recurrent.factor))
    if gate.peephole:
        sums = _plus(sums, _scaled(cell * gate.peephole.codes, gate.peephole.factor, 0, ties_up))
    if gate.layer_norm:
        for row in sums:
            row[:] = _normalized(row, gate.layer_norm, gate)
    return sums


def _step(model: Model, x: Values, output: Values, cell: Values) -> tuple[Any, Any]:
    def sums(gate: GateModel, seen: Values) -> Any:
        ties_up = np.arange(cell.shape[1]) < model.ties_up_cells
        centred = x - model.input_zero_point, output - model.output_zero_point
        return _gate_sums(gate, *centred, seen, ties_up)

    *logistic_gates, cell_gate, output_gate = model.gates
    opened = [logistic(sums(gate, cell)) for gate in logistic_gates]
    admitted, kept = opened if len(opened) == 2 else (_ONE - opened[0], opened[0])
    candidate = tanh(sums(cell_gate, cell), 12)
    cell = _shifted(kept * cell, 15) + _shifted(admitted * candidate, 30 + model.cell_exponent)
    cell = np.clip(cell, *model.cell_limits)
    shown = logistic(sums(output_gate, cell)) * tanh(cell, -model.cell_exponent)
    hidden = _plus(_scaled(shown, model.hidden_factor), model.hidden_offset, 8)
    if not model.projection:
        return hidden, cell
    weights, bias, limits = model.projection
    multiplier, shift = quantize_multiplier(weights.factor)
    stage = Requantize(
        multiplier=multiplier, shift=shift, zero_point=model.output_zero_point, clamp=limits
    )
    sums = _wrapped((hidden - model.hidden_offset) @ weights.codes.T + bias)
    return int64(apply_stage(sums, stage)), cell


class QLSTM(LSTMLayer):
    """The twin of `clquant.QLSTM`."""

    def _load(self, model: Model, variant: str | None) -> None:
        self._model = model

    def _run(self, x: Operand, output_state: Operand, cell_state: Operand) -> tuple[Any, Any]:
        codes, output, cell = int64(x), int64(output_state), int64(cell_state)
        outputs = np.empty((*x.shape[:2], self._sizes.outputs), np.int8)
        for time in range(x.shape[1]):
            output, cell = _step(self._model, codes[:, time], output, cell)
            outputs[:, time] = output
        return outputs, (output.astype(np.int8), cell.astype(np.int16))
