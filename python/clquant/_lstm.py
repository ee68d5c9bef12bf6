"""The fully integer LSTM. docs/qlstm.md defines its arithmetic."""

from __future__ import annotations

from typing import Any

from clquant._arguments import Input
from clquant._lstm_model import LSTMModel, State


class QLSTM(LSTMModel):
    """The fully integer LSTM of TFLite and NNAPI, with int8 data and an int16 cell state.

    Each gate is a `QLSTM.Gate`, and `input_gate=None` couples it to the forget gate (CIFG).
    Weights are pairs `(codes, scale)`. They stay on the device.

    - `input_scale` and `input_zero_point` are x's. `output_scale` and `output_zero_point` are the
      output state's. `cell_scale` is the cell state's, a power of two.
    - `hidden_scale` and `hidden_zero_point` are those of a TFLite model's fifth intermediate
      tensor, as stored. Without a projection they default to the output's.
    - `projection_weights` are int8 `[outputs, cells]`, and `projection_bias` is int32 `[outputs]`.
    - `cell_clip` and `projection_clip` are real values; 0 means no clipping.
    - LiteRT gives a peephole only to the first `outputs` cells. `full_peephole` gives it to all.
    """

    def __call__(self, x: Input, state: State | None = None, *, return_state: bool = False) -> Any:
        """Run int8 `[batch, time, features]`, and give int8 `[batch, time, outputs]`.

        `state` is a pair: the int8 output state `[batch, outputs]` and the int16 cell state
        `[batch, cells]`. Without it, both start at the code for zero. With `return_state` the
        result is `(outputs, state)`.
        """
        raise NotImplementedError
