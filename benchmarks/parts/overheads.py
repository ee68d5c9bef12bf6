"""What a call costs beyond its arithmetic: the host's time, and how time grows with the rows."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import clquant as clq
import numpy as np
from numpy.typing import NDArray
from timing import Contender

from parts.races import Race, exact_product, random_codes, random_floats, rotating, sampled

TIMES = 10
ROWS, SIDE = 32, 64


def small_calls(device: str) -> Iterator[Race]:
    """The device is faster than the host here, so calls back to back take the host's time."""
    import torch

    def race(
        name: str, op: Any, arrays: list[Any], theirs: Callable[[], object], **keywords: Any
    ) -> Race:
        reference = (
            clq.reference.Linear(weight) if op is layer else getattr(clq.reference, op.__name__)
        )
        expected = reference(
            *arrays, **{key: each for key, each in keywords.items() if key != "out"}
        )
        copies = [
            [
                each if isinstance(each, clq.Packed | float) else clq.to_device(each)
                for each in arrays
            ]
            for _ in range(2)
        ]
        calls = [functools.partial(op, *each, **keywords) for each in copies]
        for call in calls * 2:
            np.testing.assert_array_equal(call(), expected, name)
        finish = clq.current_context().finish
        wait = torch.cuda.synchronize if device == "cuda" else lambda: None
        plan = clq.configure(op, *copies[0], **keywords)
        others = [rotating("plan.run", [plan.run], finish)]
        return Race(
            name, rotating("clquant", calls, finish), [rotating("torch", [theirs], wait)], others
        )

    a, b = random_codes((ROWS, SIDE)), random_codes((SIDE, SIDE))
    x, weight = random_floats((ROWS, SIDE)), random_floats((SIDE, SIDE))
    layer, packed = clq.Linear(weight), clq.pack(b)
    left, right, floats, matrix = (
        torch.from_numpy(each).to(device) for each in (a, b.T.copy(), x, weight)
    )
    sums, out = torch.empty_like(left, dtype=torch.int32), clq.empty(a.shape, np.int32)
    bound = functools.partial

    yield race("matmul", clq.matmul, [a, packed], bound(torch._int_mm, left, right.T))
    yield race(
        "matmul, out=",
        clq.matmul,
        [a, packed],
        bound(torch._int_mm, left, right.T, out=sums),
        out=out,
    )
    stage = clq.Requantize(np.full(SIDE, 0.001))
    yield race(
        "matmul, Requantize",
        clq.matmul,
        [a, packed],
        bound(torch._int_mm, left, right.T),
        output=stage,
    )
    yield race("Linear", layer, [x], bound(torch.nn.functional.linear, floats, matrix))
    yield race(
        "quantize",
        clq.quantize,
        [x, 0.03],
        bound(torch.quantize_per_tensor, floats, 0.03, 0, torch.qint8),
    )
    yield race("dequantize", clq.dequantize, [a, 0.03], bound(torch.mul, left, 0.03))
    yield race("row_sums", clq.row_sums, [a], bound(torch.sum, left, 1, dtype=torch.int32))


def growth_race(
    name: str,
    op: Callable[..., Any],
    x: NDArray[Any],
    reference: Callable[..., Any],
    on_device: bool,
) -> Race:
    """The ten calls take a tenth each of the same arrays, so no cache favours them."""
    source = clq.to_device(x) if on_device else x
    out = op(source)
    some = sampled(len(x)) if x.ndim == 2 else slice(-1, None)
    np.testing.assert_array_equal(out[some], reference(x[some]), name)
    step = len(x) // TIMES
    parts = [slice(start, start + step) for start in range(0, len(x), step)]
    tenths = [functools.partial(op, source[part], out=out[part]) for part in parts]
    finish = clq.current_context().finish
    whole = Contender("clquant", functools.partial(op, source, out=out), finish)
    split = replace(whole, name="ten calls", start=lambda: [call() for call in tenths])
    return Race(f"{name}, {step} to {len(x)}", whole, [split])


def growth(
    row_counts: list[int], image_counts: list[int], side: int, on_device: bool
) -> Iterator[Race]:
    b, weight = random_codes((side, side)), random_floats((side, side))
    filters = random_codes((64, 3, 3, 64))
    product = functools.partial(clq.matmul, b=clq.pack(b))
    layer, layer_reference = clq.Linear(weight), clq.reference.Linear(weight)
    for rows in row_counts:
        shape = (TIMES * rows, side)
        exact = functools.partial(exact_product, b=b)
        yield growth_race("matmul", product, random_codes(shape), exact, on_device)
        yield growth_race("Linear", layer, random_floats(shape), layer_reference, on_device)
    convolve = functools.partial(clq.conv2d, w=clq.pack(filters), padding=1)
    convolve_reference = functools.partial(clq.reference.conv2d, w=filters, padding=1)
    for images in image_counts:
        x = random_codes((TIMES * images, 56, 56, 64))
        yield growth_race("conv2d", convolve, x, convolve_reference, on_device)


gpu_calls = functools.partial(small_calls, "cuda")
gpu_growth = functools.partial(growth, [512, 4096], [4, 32], 4096, on_device=True)
cpu_growth = functools.partial(growth, [128, 1024], [1, 4], 1024, on_device=False)
