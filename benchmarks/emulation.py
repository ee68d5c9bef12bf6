"""The rate of an emulated TensorCore on the default device, and its ratio to mmasim's if that is
installed. mmasim gets the same device, and a corner of the product at the size it is fastest on."""

import argparse
import functools
import importlib.util
import os
from collections.abc import Callable
from typing import Any

import clquant as clq
import ml_dtypes
import numpy as np
from numpy.typing import NDArray
from timing import Contender, limit_pocl_threads, median_seconds

# The chip, the operands' type or format, and mmasim's class and its arguments.
CASES = [
    ("v100", "float16", ("MMA", "Volta", "m8n8k4.f32.f16.f16.f32")),
    ("a100", "bfloat16", ("MMA", "Ampere", "m16n8k16.f32.bf16.bf16.f32")),
    ("ada", "float8_e4m3fn", ("MMA", "Ada Lovelace", "m16n8k32.f32.e4m3.e4m3.f32")),
    ("h100", "float16", ("WGMMA", "Hopper", "m64n8k16.f32.f16.f16")),
    ("h100", "float8_e4m3fn", ("WGMMA", "Hopper", "m64n8k32.f32.e4m3.e4m3")),
    ("b200", "float8_e4m3fn", ("TCGen05MMA", "Blackwell", "m64n8k32.kind::f8f6f4.f32.e4m3.e4m3")),
    ("b200", "mxfp8", None),
    ("b200", "nvfp4", None),
    ("mi300", "float16", ("MFMA", "CDNA3", "f32_32x32x8_f16")),
    ("exact", "float8_e4m3fn", None),
    ("exact", "mxfp4", None),
]
CHECKED = 16  # rows


def operand(x: NDArray[Any], kind: str) -> Any:
    if hasattr(ml_dtypes, kind) or kind == "float16":
        return clq.to_device(x.astype(kind))
    return clq.encode(clq.to_device(x), kind)


def mmasim_rate(model: tuple[str, ...], a: Any, w: Any, expected: NDArray[Any]) -> float:
    import torch
    from mmasim.amd import sim as amd
    from mmasim.nv_ptx import sim as nvidia

    instruction = getattr(amd if model[0] == "MFMA" else nvidia, model[0])(*model[1:])
    on_gpu = clq.current_context().device.kind == "gpu"
    left, right = (
        torch.from_numpy(x.numpy().view(np.uint8))
        .view(getattr(torch, x.dtype.name))
        .to("cuda" if on_gpu else "cpu")
        for x in (a, w)
    )
    rates = []
    for size in (512, 1024) if on_gpu else (64, 128):
        run = functools.partial(
            instruction,
            left[:size],
            right[:size].T,
            left.new_zeros((size, size), dtype=torch.float),
        )
        np.testing.assert_array_equal(run().cpu(), expected[:size, :size])
        wait: Callable[[], object] = torch.cuda.synchronize if on_gpu else lambda: None
        (seconds,) = median_seconds([Contender("mmasim", run, wait)], 1, 0, 0)
        rates.append(2 * size**2 * a.shape[1] / seconds)
    return max(rates)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, help="M, K and N; 512 on a CPU and 4096 on a GPU")
    parser.add_argument("--threads", type=int, default=os.cpu_count(), help="on a CPU")
    options = parser.parse_args()
    limit_pocl_threads(options.threads)
    os.environ["OMP_NUM_THREADS"] = str(options.threads)
    context = clq.current_context()
    size = options.size or (512 if context.device.kind == "cpu" else 4096)
    print(f"{context.device.name}, {size}^3\n{'':24}{'GOP/s':>10}{'mmasim':>10}{'ratio':>8}")
    floats = np.random.default_rng(size).standard_normal((2, size, size), np.float32)
    for chip, kind, model in CASES:
        a, w = (operand(x, kind) for x in floats)
        keywords: dict[str, Any] = {"dtype": "float32"}
        keywords["accumulator"] = chip if chip == "exact" else clq.TensorCore(chip)
        plan = clq.configure(clq.gemm, a, w.T, variant="portable", **keywords)
        result = plan.run().numpy()
        corners = [x[:CHECKED] if isinstance(x, clq.Array) else corner_of(x) for x in (a, w)]
        expected = clq.reference.gemm(corners[0], corners[1].T, **keywords)
        np.testing.assert_array_equal(result[:CHECKED, :CHECKED], expected)
        (seconds,) = median_seconds([Contender("clquant", plan.run, context.finish)], 3, 0, 0)
        rate = 2 * size**3 / seconds
        line = f"{chip:8}{kind:16}{rate / 1e9:10.1f}"
        if model and importlib.util.find_spec("mmasim"):
            theirs = mmasim_rate(model, a, w, result)
            line += f"{theirs / 1e9:10.3f}{rate / theirs:8.0f}"
        print(line, flush=True)


def corner_of(x: clq.Encoded) -> clq.Encoded:
    return clq.Encoded(x.codes[:CHECKED], x.scales[:CHECKED], x.format, global_scale=x.global_scale)


if __name__ == "__main__":
    main()
