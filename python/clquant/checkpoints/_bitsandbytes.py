"""bitsandbytes' NF4 and FP4, whose blocks run over the flattened weight."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

import clquant as clq
from clquant.checkpoints._contents import Keywords
from clquant.checkpoints._scheme import ForeignScheme, LayerTensors, parts
from clquant.checkpoints._settings import Settings

_STATES = tuple(f"weight.quant_state.bitsandbytes__{kind}" for kind in ("nf4", "fp4"))


def _scales(tensors: LayerTensors, state: Settings, count: int) -> NDArray[np.float32]:
    """With double quantization they are codes themselves, of a table that the file has."""
    if "nested_blocksize" not in state.values:
        return tensors.floats("weight.absmax", [count])
    size, offset = state.size("nested_blocksize"), state.values.get("nested_offset")
    if not isinstance(offset, float | int):
        state.refuse("nested_offset", "must be a number")
    values = tensors.floats("weight.nested_quant_map", [256])
    codes = tensors.read("weight.absmax", ("uint8",), [count])
    outer = tensors.floats("weight.nested_absmax", [parts(count, size)])
    return np.asarray(values[codes] * outer[np.arange(count) // size] + np.float32(offset))


class Bitsandbytes(ForeignScheme):
    signs = ("weight.absmax", "weight.quant_map", *_STATES)
    others = ("weight", "weight.nested_absmax", "weight.nested_quant_map")

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        if settings.flag("load_in_8bit", False):
            settings.refuse("load_in_8bit", "clquant reads only bitsandbytes' 4-bit formats")

    def weight(self, tensors: LayerTensors) -> Keywords:
        key = _STATES[_STATES[1] in tensors]
        state = Settings.parsed(tensors.read(key, ("uint8",), [None]).tobytes(), key)
        shape, block = state.pair("shape"), state.size("blocksize")
        count = math.prod(shape)
        data = tensors.entry("weight").read().reshape(-1).view(np.uint8)  # of any storage type
        if len(data) != parts(count, 2):
            raise ValueError(
                f"weight should have {parts(count, 2)} bytes for the shape {list(shape)}, not "
                f"{len(data)}"
            )
        codes = np.stack([data >> 4, data & 15], axis=-1).reshape(-1)[:count].reshape(shape)
        # A block that crosses a row's end becomes several groups with one scale.
        size = math.gcd(block, shape[1])
        scales = _scales(tensors, state, parts(count, block))[np.arange(0, count, size) // block]
        table = tensors.floats("weight.quant_map", [16])
        is_nf4 = tuple(table.tolist()) == clq.Format("nf4").element.table
        weights = clq.Format("nf4" if is_nf4 else table, group_size=size)
        return {"codes": codes, "scales": scales.reshape(shape[0], -1), "weights": weights}
