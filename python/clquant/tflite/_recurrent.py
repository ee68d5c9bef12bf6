"""UNIDIRECTIONAL_SEQUENCE_LSTM, with the arithmetic of `QLSTM`."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from clquant import nn
from clquant._layers.lstm import lstm_arguments
from clquant._layers.lstm._model import Gate, LastState, LSTMLayer, Model, OutputsAndState, Weights
from clquant._models._graph import Node, require_types
from clquant._models._steps import Step, constant_beside
from clquant._runtime._arguments import Operand
from clquant._runtime._array import Array
from clquant._runtime._call import Call
from clquant.tflite._steps import Kernels, Prepare

# Places among the operator's inputs. Those of the gates run in this order, from the first given.
_GATES = ("input_gate", "forget_gate", "cell_gate", "output_gate")
_INPUT_WEIGHTS, _RECURRENT_WEIGHTS, _BIASES, _LAYER_NORM_WEIGHTS = 1, 5, 12, 20
_PEEPHOLE_WEIGHTS = {"input_gate": 9, "forget_gate": 10, "output_gate": 11}
_PROJECTION_WEIGHTS, _PROJECTION_BIAS, _OUTPUT_STATE, _CELL_STATE = 16, 17, 18, 19


class _Layer(LSTMLayer):
    """A `QLSTM` whose weights stay on the host, for a graph to place."""

    def _load(self, model: Model, variant: str | None) -> None:
        self._arguments = lstm_arguments(model)

    def _run(self, x: Operand, output_state: Operand, cell_state: Operand) -> OutputsAndState[Any]:
        arguments = {**self._arguments, "x": x, "output": output_state, "cell": cell_state}
        outputs, cell = Call("lstm", arguments, "QLSTM").run()
        return OutputsAndState(
            outputs,
            LastState(
                outputs[:, -1] if x.shape[1] else constant_beside(outputs, output_state), cell
            ),
        )


def _weights(node: Node, place: int, dtype: str) -> Weights:
    return node.constant(place, dtype), float(node.input(place).scale)


def _any_weights(node: Node, place: int | None, dtype: str) -> Weights | None:
    return None if place is None or node.optional(place) is None else _weights(node, place, dtype)


def _bias(node: Node, place: int) -> NDArray[np.int32] | None:
    return None if node.optional(place) is None else node.constant(place, "int32")


def _gate(node: Node, name: str) -> Gate:
    order = _GATES.index(name)
    layer_norm = _any_weights(node, _LAYER_NORM_WEIGHTS + order, "int16")
    return Gate(
        input_weights=_weights(node, _INPUT_WEIGHTS + order, "int8"),
        recurrent_weights=_weights(node, _RECURRENT_WEIGHTS + order, "int8"),
        bias=_bias(node, _BIASES + order),
        peephole_weights=_any_weights(node, _PEEPHOLE_WEIGHTS.get(name), "int16"),
        layer_norm_weights=layer_norm,
        intermediate_scale=float(node.intermediates[order].scale) if layer_norm else None,
    )


def _check_peephole(node: Node) -> None:
    """LiteRT walks a peephole's weights by the number of outputs instead of cells."""
    if node.optional(_PEEPHOLE_WEIGHTS["forget_gate"]) is None:
        return
    cells, outputs = node.input(_RECURRENT_WEIGHTS + 1).shape
    if outputs > cells:
        raise ValueError("with a peephole and more outputs than cells, LiteRT defines no result")
    if outputs < cells and node.options["TimeMajor"] and node.input().shape[1] > 1:
        raise ValueError(
            "with a peephole and a projection, LiteRT mixes up the cells of time-major sequences. "
            "Export it with a batch of 1"
        )


def _check_states(node: Node) -> None:
    """As in LiteRT, a state may have any shape with the right number of values."""
    sequences = node.input().shape[1 if node.options["TimeMajor"] else 0]
    cells, outputs = node.input(_RECURRENT_WEIGHTS + 1).shape
    for name, place, width in ("output", _OUTPUT_STATE, outputs), ("cell", _CELL_STATE, cells):
        shape = node.input(place).shape
        if math.prod(shape) != sequences * width:
            raise ValueError(f"its {name} state has shape {shape}, and needs {(sequences, width)}")


def _sequence_lstm(node: Node, kernels: Kernels) -> Step:
    x, state, cell = node.input(), node.input(_OUTPUT_STATE), node.input(_CELL_STATE)
    require_types([x, state, node.output], "int8")
    require_types([cell], "int16")
    if len(node.intermediates) != len(_GATES) + 1:
        raise ValueError(f"it has {len(node.intermediates)} intermediate tensors, and needs 5")
    if not (state._is_variable and cell._is_variable):
        raise ValueError("its states are not variables")
    if len(x.shape) != 3:
        raise ValueError(f"its input has shape {x.shape}, and needs three axes")
    hidden = node.intermediates[-1]
    lstm = _Layer(
        input_gate=None if node.optional(_INPUT_WEIGHTS) is None else _gate(node, "input_gate"),
        forget_gate=_gate(node, "forget_gate"),
        cell_gate=_gate(node, "cell_gate"),
        output_gate=_gate(node, "output_gate"),
        input_scale=float(x.scale),
        input_zero_point=x.zero_point,
        output_scale=float(state.scale),
        output_zero_point=state.zero_point,
        cell_scale=float(cell.scale),
        hidden_scale=float(hidden.scale),
        hidden_zero_point=hidden.zero_point,
        projection_weights=_any_weights(node, _PROJECTION_WEIGHTS, "int8"),
        projection_bias=_bias(node, _PROJECTION_BIAS),
        cell_clip=max(node.options["CellClip"], 0.0),
        projection_clip=max(node.options["ProjClip"], 0.0),
    )
    _check_peephole(node)
    _check_states(node)

    def swapped(values: Array) -> Array:
        return nn.transpose(values, (0, 2, 1, 3)) if node.options["TimeMajor"] else values

    def run(values: Array, *earlier: Array) -> list[Array]:
        sequences = swapped(values)
        count, each, time, features = sequences.shape
        rows = sequences.reshape(count * each, time, features)
        before: Any = tuple(x.reshape(len(rows), math.prod(x.shape[1:]) // each) for x in earlier)
        outputs, last = lstm(rows, before or None, return_state=True)
        return [
            swapped(outputs.reshape(count, each, *outputs.shape[1:])),
            last.output.reshape(count, *state.shape),
            last.cell.reshape(count, *cell.shape),
        ]

    return Step([x, *node.earlier], run, states=[state, cell])


OPERATORS: dict[str, Prepare] = {"UNIDIRECTIONAL_SEQUENCE_LSTM": _sequence_lstm}
