"""A layer's weight in one block of GPU memory that another library owns, and calls on that block.

The block holds the arrays of a `DeviceWeight` end to end, and then any static input scale and
global scale. So a plan holds none of a layer's values: it serves all layers of one form, and a CUDA
graph follows what is written to the block.
"""

from __future__ import annotations

import numpy as np

from clquant._layers.linear._recipe import linear_call
from clquant._layers.linear._rows import rows_call
from clquant._layers.linear._weights import DeviceWeight
from clquant._runtime._array import Array
from clquant._runtime._call import Call
from clquant._runtime._context import Context
from clquant._runtime._launching import Launchable, placeholder
from clquant._runtime._view import View

_ALIGNMENT = 256


class BlockLayout:
    """Where the arrays of one weight lie in a block. It holds no memory."""

    def __init__(self, weight: DeviceWeight) -> None:
        self._offsets: dict[str, int] = {}
        end = 0
        for name in weight.views:
            self._offsets[name] = end
            end += -(-weight.size_of(name) // _ALIGNMENT) * _ALIGNMENT
        self._scale_offset, self.size = end, end + 8
        self._placeholder = placeholder(weight.context, (self.size,), np.uint8)
        self.form = self._viewed(weight, self._placeholder)

    def _viewed(self, weight: DeviceWeight, block: Array) -> DeviceWeight:
        whole = block._view
        views = {
            name: view._replace(buffer=whole.buffer, offset=whole.offset + self._offsets[name])
            for name, view in weight.views.items()
        }
        return weight.viewing(views)

    def _input_scale(self, block: Array) -> Array:
        return Array(block[self._scale_offset]._view._replace(dtype="float32"), block.context)

    def _global_scale(self, block: Array) -> Array:
        return self._input_scale(block[4:])

    def weight_in(self, block: Array) -> DeviceWeight:
        return self._viewed(self.form, block)

    def write(self, weight: DeviceWeight, block: Array) -> None:
        """It waits, so that any stream may use the block."""
        for name, view in weight.views.items():
            size, at = weight.size_of(name), self._offsets[name]
            block[at : at + size] = Array(
                View(view.buffer, "uint8", (size,), (1,), view.offset), block.context
            )
        if weight.recipe.input_scale is not None:
            self._input_scale(block)[...] = weight.recipe.input_scale
        if weight.global_scale is not None:
            self._global_scale(block)[...] = weight.global_scale
        block.context.finish()

    def launchable(self, rows: int, dtype: str, has_bias: bool, of_codes: bool) -> Launchable:
        """It takes the addresses of the block, the result, a dense x and any float32 bias.

        With `of_codes`, the two results of `row_quantizer` take the place of x.
        """
        recipe, context = self.form.recipe, self.form.context
        outputs, inputs = recipe.shape
        out = placeholder(context, (rows, outputs), dtype)
        x = [placeholder(context, (rows, inputs), "int8" if of_codes else dtype)]
        bias = [placeholder(context, (outputs,), np.float32)] if has_bias else []
        arguments = self.form.arguments | {"float_bias": bias[0] if bias else None}
        if recipe.input_scale is not None:
            arguments["input_scale"] = self._input_scale(self._placeholder)
        if of_codes:
            x.append(placeholder(context, (rows,), np.float32))
            names = {"weights": "b", "weight_zero_point": "b_zero_point"}
            arguments = {names.get(k, k): each for k, each in arguments.items() if each is not None}
            arguments |= {"a": x[0], "row_scale": x[1], "dtype": dtype, "out": out}
            call = Call("matmul", arguments, "Linear")
        else:
            call = linear_call(recipe.op, x[0], out, arguments)
        return Launchable(call, [self._placeholder, out, *x, *bias])

    def row_reader(self, count: int, dtype: str) -> Launchable:
        """It takes the addresses of the block, the result and `count` int64 indexes."""
        context, block = self.form.context, self._placeholder
        out = placeholder(context, (count, self.form.recipe.shape[1]), dtype)
        indexes = placeholder(context, (count,), np.int64)
        scale = None if self.form.global_scale is None else self._global_scale(block)
        call = rows_call(self.form, indexes, dtype, out=out, global_scale=scale)
        return Launchable(call, [block, out, indexes])


def row_quantizer(context: Context, rows: int, size: int, dtype: str) -> Launchable:
    """It takes the addresses of a dense x, its codes and their scales."""
    x, codes = (placeholder(context, (rows, size), each) for each in (dtype, "int8"))
    scales = placeholder(context, (rows,), np.float32)
    call = Call("quantize_rows", {"x": x, "out": codes, "second_out": scales}, "Linear")
    return Launchable(call, [x, codes, scales])
