"""The fully integer LSTM. docs/reference/qlstm.md defines its arithmetic."""

from __future__ import annotations

import copy
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from clquant import _core
from clquant._layers.lstm._model import (
    GateModel,
    LastState,
    LSTMLayer,
    Model,
    OutputsAndState,
    Projection,
    Scaled,
)
from clquant._ops.epilogue import Requantize, stage_arguments
from clquant._ops.matmul_weights import pack
from clquant._runtime._arguments import Operand
from clquant._runtime._array import Array, copied, to_device
from clquant._runtime._call import Call
from clquant._runtime._context import current_context
from clquant.nn._fixed_point import split

# Some products copy their left operand unless its rows are multiples of this, at every step.
_ROW_ALIGNMENT = 16


def _aligned(values: NDArray[Any], *axes: int) -> NDArray[Any]:
    ends = [-size % _ROW_ALIGNMENT * (axis in axes) for axis, size in enumerate(values.shape)]
    return np.pad(values, [(0, end) for end in ends])


def _folded_bias(weights: Scaled, zero_point: int, bias: Any) -> NDArray[np.int32]:
    """With it, the product needs no zero point."""
    return np.asarray(bias - zero_point * weights.codes.sum(1, np.int64)).astype(np.int32)


def _cell_constants(gate: GateModel, model: Model) -> list[NDArray[Any]]:
    """In the order of kernels/lstm/constants.h."""
    zeros = np.zeros_like(gate.bias)
    return [
        _folded_bias(gate.input, model.input_zero_point, 0 if gate.layer_norm else gate.bias),
        _folded_bias(gate.recurrent, model.output_zero_point, 0),
        gate.peephole.codes if gate.peephole else zeros,
        gate.layer_norm.codes if gate.layer_norm else zeros,
        gate.bias,
    ]


def _gate_constants(gates: list[GateModel]) -> NDArray[np.int32]:
    """A `gate_constants` of kernels/lstm/constants.h for each gate."""
    weights = [(gate.input, gate.recurrent, gate.peephole, gate.layer_norm) for gate in gates]
    pairs = [[split(each.factor if each else 0.0) for each in row] for row in weights]
    variances = [gate.fallback_variance for gate in gates]
    return np.column_stack([np.reshape(pairs, (len(gates), -1)), variances]).astype(np.int32)


def _projection_arguments(projection: Projection, model: Model) -> dict[str, Any]:
    bias = _folded_bias(projection.weights, model.hidden_offset, projection.bias)
    multiplier, shift = split(projection.weights.factor)
    stage = Requantize(
        multiplier=multiplier,
        shift=shift,
        zero_point=model.output_zero_point,
        clamp=projection.limits,
    )
    return {
        **stage_arguments(stage, "QLSTM"),
        "multiplier": multiplier,
        "shift": shift,
        "projection_weights": _aligned(projection.weights.codes, 0, 1).T,
        "projection_bias": _aligned(bias, 0),
    }


def lstm_arguments(model: Model) -> dict[str, Any]:
    """Those of the core's "lstm" but for the data and the state, on the host."""
    gates = model.gates
    multiplier, shift = split(model.hidden_factor)
    return {
        "input_weights": np.concatenate([gate.input.codes for gate in gates]).T,
        "recurrent_weights": _aligned(
            np.concatenate([each.recurrent.codes for each in gates]), 1
        ).T,
        "cell_constants": np.array([_cell_constants(gate, model) for gate in gates], np.int32),
        "gate_constants": _gate_constants(gates),
        "normalizes": gates[0].layer_norm is not None,
        "cell_exponent": model.cell_exponent,
        "cell_low": model.cell_limits[0],
        "cell_high": model.cell_limits[1],
        "ties_up_cells": model.ties_up_cells,
        "hidden_multiplier": multiplier,
        "hidden_shift": shift,
        "hidden_offset": model.hidden_offset,
        **(_projection_arguments(model.projection, model) if model.projection else {}),
    }


class QLSTM(LSTMLayer):
    """The fully integer LSTM of TFLite and NNAPI, with int8 data and an int16 cell state.

    Weights are pairs `(codes, scale)`. They stay on the device. docs/reference/qlstm.md defines the
    arithmetic, and says where a model keeps each argument.

    Parameters
    ----------
    input_gate : QLSTM.Gate or None
        None couples it to the forget gate (CIFG).
    forget_gate, cell_gate, output_gate : QLSTM.Gate
        The other gates.
    input_scale : float
        x's scale.
    input_zero_point : int
        x's zero point.
    output_scale : float
        The scale of the outputs and of the output state.
    output_zero_point : int
        Their zero point.
    cell_scale : float
        The cell state's scale, a power of two from 2**-15 to 2**-9.
    hidden_scale : float, optional
        The scale of a TFLite model's fifth intermediate tensor. A projection needs it. Without one
        the default is the output's.
    hidden_zero_point : int, optional
        That tensor's zero point as the model stores it, with the same default.
    projection_weights : (array_like, float), optional
        int8 `[outputs, cells]`.
    projection_bias : array_like, optional
        int32 `[outputs]`.
    cell_clip, projection_clip : float, optional
        The greatest magnitudes, as values and not as codes. 0 means no clipping.
    uniform_peephole : bool, optional
        LiteRT gives a peephole only to the first `outputs` cells, and rounds it in two ways. So
        does this layer, unless this asks to treat all cells alike.
    variant : str, optional
        The variant of `matmul` to use instead of the best.

    Raises
    ------
    TypeError
        If a gate is not a `QLSTM.Gate`, or weights are not a pair with codes of the right type.
    ValueError
        If shapes do not agree, a scale is out of range, or an option lacks what it needs.
    OverflowError
        If a bias does not fit int32.

    Examples
    --------
    >>> weights = (np.array([[100]], np.int8), 0.01)
    >>> gate = clq.QLSTM.Gate(input_weights=weights, recurrent_weights=weights)
    >>> layer = clq.QLSTM(
    ...     input_gate=gate, forget_gate=gate, cell_gate=gate, output_gate=gate,
    ...     input_scale=1 / 64, input_zero_point=0, output_scale=1 / 128, output_zero_point=0,
    ...     cell_scale=2**-11,
    ... )
    >>> layer(np.array([[[64], [64], [-64]]], np.int8)).tolist()
    [[[47], [83], [17]]]
    """

    def _load(self, model: Model, variant: str | None) -> None:
        self._variant, _ = _core.choose_variant(current_context()._handle, "lstm", "QLSTM", variant)
        self._arguments = {**lstm_arguments(model), "variant": self._variant}
        for name, value in self._arguments.items():
            if name.endswith("weights"):
                self._arguments[name] = pack(value, variant=self._variant)
            elif isinstance(value, np.ndarray):
                # As a bare view, it does not keep a result on the device.
                self._arguments[name] = to_device(value)._view

    def _run(self, x: Operand, output_state: Operand, cell_state: Operand) -> OutputsAndState[Any]:
        # The weights come first, since the first resident argument chooses the context.
        arguments = {**self._arguments, "x": x, "output": output_state, "cell": cell_state}
        outputs, last_cell = Call("lstm", arguments, "QLSTM").run()
        last_output = outputs[:, -1] if x.shape[1] else output_state
        if isinstance(last_output, Array):
            last_output = copy.deepcopy(last_output)
        elif isinstance(outputs, Array):
            last_output = copied(np.asarray(last_output), outputs.context)
        else:
            last_output = np.array(last_output)
        return OutputsAndState(outputs, LastState(last_output, last_cell))

    @property
    def variant(self) -> str:
        """The variant of `matmul` that it runs."""
        return str(self._variant)

    def __copy__(self) -> QLSTM:
        return self  # it never changes

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a clq.QLSTM lives on one process's device and cannot be pickled. "
            "Send its arguments, and make it in the worker"
        )

    def __repr__(self) -> str:
        features, cells, outputs = self._sizes
        return f"<clquant.QLSTM {features} -> {outputs}, {cells} cells, {self.variant}>"
