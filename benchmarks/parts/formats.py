"""`encode` and `fake_quantize`: against a copy on a GPU, and against torchao on a CPU."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import clquant as clq
import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from timing import Contender

from parts.races import Race, check_close, name_of, random_floats
from parts.streaming import device_copy

COLUMNS = 4096
GPU_FORMATS = ["mxfp4", "mxfp8", "nvfp4", "float8_e4m3fn", "fp8_block", "mxint8", "nf4"]


def bytes_of(array: Any) -> int:
    return math.prod(array.shape) * array.dtype.itemsize


def verified(op: str, x: NDArray[Any], format: str, result: Any, scale: float | None) -> int:
    """Checks the last rows. Gives the bytes that were written."""
    last = np.s_[-128:]
    keywords = {"global_scale": scale}
    if op == "fake_quantize":
        expected = clq.reference.fake_quantize(x[last], format, **keywords)
        np.testing.assert_array_equal(result[last].numpy().view(np.uint8), expected.view(np.uint8))
        return bytes_of(result)
    expected = clq.reference.encode(x[last], format, **keywords)
    for found, wanted in ((result.codes, expected.codes), (result.scales, expected.scales)):
        found = found[-len(wanted) :].numpy()
        np.testing.assert_array_equal(found.view(np.uint8), wanted.view(np.uint8), format)
    return bytes_of(result.codes) + bytes_of(result.scales)


def gpu_formats() -> Iterator[Race]:
    """NVFP4's global scale takes a pass of its own, whose bytes count. It is also given."""
    copy, copied = device_copy()
    for dtype in (ml_dtypes.bfloat16, np.float32):
        tile = random_floats([1024, COLUMNS]).astype(dtype)
        tile[-1, -1] = 8  # so the rows that are checked have the tensor's amax
        x = clq.empty(((1 << 28) // tile.nbytes, *tile.shape), dtype)
        x[...] = clq.to_device(tile)
        x = x.reshape(-1, COLUMNS)
        for format, scale in [*((each, None) for each in GPU_FORMATS), ("nvfp4", 0.003)]:
            for op in ("encode", "fake_quantize"):
                plan = clq.configure(op, x, format, global_scale=scale)
                passes = 2 if format == "nvfp4" and not scale else 1
                moved = passes * bytes_of(x) + verified(op, tile, format, plan.run(), scale)
                name = f"{op}, {format}{', given scale' if scale else ''}, {x.dtype}"
                ours = Contender("clquant", plan.run, plan.context.finish)
                yield Race(name, ours, [replace(copy, calls=copied / moved)])


def in_torchao(format: str) -> Callable[[Any], Any]:
    import torch
    from torchao.prototype.mx_formats.mx_tensor import MXTensor
    from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor, per_tensor_amax_to_scale

    def nvfp4(x: Any) -> Any:
        scale = per_tensor_amax_to_scale(x.abs().max())
        return NVFP4Tensor.to_nvfp4(x, per_tensor_scale=scale).dequantize(x.dtype)

    if format == "nvfp4":
        return nvfp4
    element = torch.float4_e2m1fn_x2 if format == "mxfp4" else torch.float8_e4m3fn
    return lambda x: MXTensor.to_mx(x, element).dequantize(x.dtype)


def cpu_formats() -> Iterator[Race]:
    """torchao runs both eagerly and compiled, and the faster counts."""
    import torch
    from torch._inductor.codegen.cpp_utils import DTYPE_TO_CPP

    DTYPE_TO_CPP.setdefault(torch.float8_e8m0fnu, "uint8_t")  # or MX does not compile for a CPU
    for format in ("mxfp4", "mxfp8", "nvfp4"):
        eager = in_torchao(format)
        compiled = torch.compile(eager, dynamic=False)
        for dtype in (torch.float32, torch.bfloat16):
            tensor = torch.from_numpy(random_floats([1024, COLUMNS])).to(dtype)
            x = tensor.float().numpy().astype(str(dtype).removeprefix("torch."))
            ours = functools.partial(clq.fake_quantize, x, format)
            if dtype == torch.float32 or format != "nvfp4":  # which torchao scales in bfloat16
                np.testing.assert_array_equal(np.float32(ours()), eager(tensor).float(), format)
            check_close(format, compiled(tensor).float(), np.float32(ours()), 0.05)
            peers = [
                Contender(f"torchao{how}", functools.partial(function, tensor))
                for how, function in (("", eager), (", compiled", compiled))
            ]
            name = f"fake_quantize, {format}, {x.dtype}, {name_of(x.shape)}"
            yield Race(name, Contender("clquant", ours), peers)
