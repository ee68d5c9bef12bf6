"""FP8 gemm against torch._scaled_mm in each of its modes, with a scale for each tensor."""

import functools
from collections.abc import Iterator
from typing import Any

import clquant as clq
import ml_dtypes
import numpy as np
import torch
from clquant._runtime._launching import cuda_context

from parts import races
from parts.gpu_products import as_graph, on_card, replayed
from parts.races import Race, Shape

FORMAT = clq.Format("float8_e4m3fn", per_tensor=True)
SCALES = (0.02, 0.003)
MODES = {"fast": None, "promoted": 128}


def fp8_races(shape: Shape) -> Iterator[Race]:
    """Both read the same memory. The results agree in every bit unless cuBLAS splits K."""
    rows, depth, columns = shape
    codes = on_card(races.random_floats([1 << 20], ml_dtypes.float8_e4m3fn).view(np.uint8))
    sets = races.sets_for((rows + columns) * depth + 2 * rows * columns)
    operands = [
        [
            codes[torch.randint(len(codes), (lines, depth), device="cuda")]
            for lines in (rows, columns)
        ]
        for _ in range(sets)
    ]
    scales = [on_card(np.float32([[each]])) for each in SCALES]
    torch.cuda.synchronize()
    for mode, interval in MODES.items():
        plans, runs = [], []
        for a, w in operands:
            out = torch.empty((rows, columns), dtype=torch.bfloat16, device="cuda")
            tensors = a.view(torch.float8_e4m3fn), w.view(torch.float8_e4m3fn).T, *scales
            theirs: dict[str, Any] = {"out_dtype": out.dtype, "use_fast_accum": interval is None}
            runs.append(functools.partial(torch._scaled_mm, *tensors, out=out, **theirs))
            with cuda_context(0):
                x, weight = (
                    clq.Encoded(clq.from_dlpack(each), [[scale]], FORMAT)
                    for each, scale in zip((a, w), SCALES, strict=True)
                )
                core = clq.TensorCore("h100", promote_every=interval)
                plans.append(
                    clq.configure(clq.gemm, x, weight.T, accumulator=core, dtype="bfloat16")
                )
        some = np.s_[-16:]
        ours, peer = plans[-1].run()[some].numpy(), runs[-1]()[some].float().cpu().numpy()
        races.check_close("torch._scaled_mm", peer, ours, 0.01)
        name = f"{races.name_of(shape)}, {mode}"
        yield Race(name, as_graph(plans), [replayed("torch._scaled_mm", runs)])


def gpu_fp8(shapes: list[Shape]) -> Iterator[Race]:
    """torch takes only multiples of 16 for K and N."""
    for rows, depth, columns in shapes:
        if rows >= 128 and depth % 16 == columns % 16 == 0:
            yield from fp8_races((rows, depth, columns))
