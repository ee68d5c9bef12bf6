"""What int16 inputs cost: each product's time over that of the same one with int8 inputs."""

import argparse
import functools
from collections.abc import Callable, Iterator
from typing import Any

import clquant as clq
import numpy as np
from timing import Contender, median_seconds

# M, K and N; then N, H, C, the filters, their side and the groups.
PRODUCTS = {
    "cpu": [
        (1024, 1024, 1024),
        (128, 768, 3072),
        (1, 4096, 4096),
        (4096, 256, 256),
        (4096, 64, 64),
    ],
    "gpu": [
        (4096,) * 3,
        (8192,) * 3,
        (2048,) * 3,
        (128, 4096, 4096),
        (1, 4096, 4096),
        (16384, 768, 768),
    ],
}
CONVOLUTIONS = {
    "cpu": [
        (1, 28, 128, 128, 3, 1),
        (1, 56, 64, 64, 3, 1),
        (1, 56, 64, 256, 1, 1),
        (1, 56, 128, 128, 3, 128),
    ],
    "gpu": [
        (64, 28, 128, 128, 3, 1),
        (64, 14, 256, 256, 3, 1),
        (64, 56, 64, 64, 3, 1),
        (64, 56, 64, 256, 1, 1),
        (64, 56, 256, 64, 1, 1),
        (64, 56, 144, 24, 1, 1),
        (64, 56, 128, 128, 3, 128),
    ],
}
RANDOM = np.random.default_rng(0)
Call = Callable[[], Any]


def codes(shape: tuple[int, ...], dtype: str) -> Any:
    return RANDOM.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def stage(dtype: str, depth: int, columns: int, rounding: str) -> dict[str, Any]:
    """Codes of the inputs' own type, with a bias and a scale for each column."""
    multiplier, shift = clq.reference.quantize_multiplier(
        RANDOM.uniform(3e-3, 6e-3, columns) / depth**0.5
    )
    bias = RANDOM.integers(-1000, 1000, columns, np.int64 if dtype == "int16" else np.int32)
    placed = {"multiplier": clq.to_device(multiplier), "shift": clq.to_device(shift)}
    output = clq.Requantize(**placed, dtype=dtype, rounding=rounding)
    return {"bias": clq.to_device(bias), "output": output}


def verified(op: Any, reference: Any, x: Any, *others: Any, **options: Any) -> Call:
    """The last of the results are compared with the reference's."""
    run = functools.partial(op, clq.to_device(x), *others, **options)
    result, last = run(), slice(-1 if x.ndim == 4 else -4, None)
    np.testing.assert_array_equal(result[last], reference(x[last], *others, **options))
    return functools.partial(run, out=result)


def product(dtype: str, size: tuple[int, ...], result: str, rounding: str) -> Call:
    m, k, n = size
    if result == "Linear":
        weight, x = (RANDOM.standard_normal(shape, np.float32) for shape in ((n, k), (m, k)))
        layer = clq.Linear(weight, inputs=dtype)
        reference = clq.reference.Linear.from_quantized(layer.codes, layer.scales, inputs=dtype)
        return verified(layer, reference, x)
    options = stage(dtype, k, n, rounding) if result == "codes" else {}
    operands = codes((m, k), dtype), clq.pack(codes((k, n), "int8"))
    return verified(clq.matmul, clq.reference.matmul, *operands, **options)


def convolution(dtype: str, size: tuple[int, ...], rounding: str) -> Call:
    """As a graph, which prepares its filters once whatever its kernel."""
    n, side, channels, count, taps, groups = size
    x, w = (
        codes((n, side, side, channels), dtype),
        codes((count, taps, taps, channels // groups), "int8"),
    )
    options = {"padding": "same", "groups": groups, **stage(dtype, w[0].size, count, rounding)}
    graph = clq.capture(lambda image: clq.conv2d(image, w, **options), x)
    run = functools.partial(graph, clq.to_device(x))
    np.testing.assert_array_equal(run()[-1:], clq.reference.conv2d(x[-1:], w, **options))
    return run


def cases(kind: str) -> Iterator[tuple[str, Callable[..., Call]]]:
    for size in PRODUCTS[kind]:
        yield f"matmul to codes, {size}", functools.partial(product, size=size, result="codes")
    for size in CONVOLUTIONS[kind]:
        yield f"conv2d, {size}", functools.partial(convolution, size=size)
    for result, name in ("sums", "matmul to sums"), ("Linear", "Linear, float32"):
        for size in PRODUCTS[kind][0], PRODUCTS[kind][2 if kind == "cpu" else 4]:
            yield f"{name}, {size}", functools.partial(product, size=size, result=result)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--blocks", type=int, default=9, help="of calls, for each median")
    parser.add_argument("--only", default="", help="a part of the names of the cases to run")
    parser.add_argument("--rounding", default="double", help="of the stages that make codes")
    options, context = parser.parse_args(), clq.current_context()
    print(f"{context.device.name}, {clq.variants(clq.matmul)[0]}, {context.launcher}")
    print(f"{'':44}{'int8, us':>12}{'int16, us':>12}{'ratio':>8}")
    for name, prepare in cases("gpu" if context.device.kind == "gpu" else "cpu"):
        if options.only not in name:
            continue
        pair = [
            Contender(each, prepare(each, rounding=options.rounding), context.finish)
            for each in ("int8", "int16")
        ]
        narrow, wide = median_seconds(pair, options.blocks, 0.02, 0)
        print(f"{name:44}{narrow * 1e6:12.1f}{wide * 1e6:12.1f}{wide / narrow:8.2f}", flush=True)


if __name__ == "__main__":
    main()
