"""The operators that memory bounds, against a copy that moves as many bytes."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import clquant as clq
import numpy as np
from numpy.typing import NDArray
from timing import Contender

from parts.races import Race, name_of, random_codes, random_floats, rotating, sets_for

NARROW = 128
SCALE = np.float32(0.03)


def quantized(x: NDArray[Any], scale: Any) -> NDArray[np.int8]:
    return np.clip(np.rint(x / scale), -128, 127).astype(np.int8)


def scales_of(x: NDArray[Any]) -> NDArray[np.float32]:
    return np.maximum(x.max(1), -x.min(1)) / np.float32(127)


@dataclass(frozen=True)
class Case:
    op: str
    dtype: type
    in_numpy: Callable[..., Any]
    arguments: Callable[[int], tuple[Any, ...]] = lambda columns: ()
    keywords: dict[str, Any] = field(default_factory=dict)
    note: str = ""

    def name(self, shape: tuple[int, ...]) -> str:
        return f"{self.op}{self.note}, {name_of(shape)}"


CASES = [
    Case("row_sums", np.int8, lambda x: x.sum(1, np.int32)),
    Case("column_sums", np.int8, lambda x: x.sum(0, np.int32)),
    Case("scale_factor", np.float32, scales_of),
    Case("quantize", np.float32, quantized, lambda _: (SCALE,)),
    Case("quantize_rows", np.float32, lambda x: quantized(x, scales_of(x)[:, None])),
    Case(
        "quantize_rows",
        np.float16,
        lambda x: quantized(x, scales_of(x)[:, None]),
        note=" of float16",
    ),
    Case(
        "quantize",
        np.float32,
        quantized,
        lambda columns: (np.linspace(0.02, 0.04, columns, dtype=np.float32),),
        {"axis": 1},
        " by column",
    ),
    Case("dequantize", np.int8, np.multiply, lambda _: (SCALE,)),
    Case(
        "requantize",
        np.int32,
        lambda x, _: quantized(x.astype(np.float32), SCALE),
        lambda _: (clq.Requantize(0.003),),
    ),
    Case(
        "accumulate_biases",
        np.float32,
        lambda x, biases: np.add(x, biases, out=x),
        lambda columns: (random_floats([columns]),),
    ),
]


def shapes_of(count: int) -> list[tuple[int, int]]:
    """Tall, square and wide."""
    side = 1 << count.bit_length() // 2
    return [(count // NARROW, NARROW), (count // side, side), (NARROW, count // NARROW)]


@functools.cache
def values(size: int, dtype: type) -> NDArray[Any]:
    count = size // np.dtype(dtype).itemsize
    if dtype is np.int8:
        return random_codes([count])
    if dtype is np.int32:
        return (random_floats([count]) * 1e4).astype(dtype)
    return random_floats([count], dtype)


def verify(case: Case, x: NDArray[Any], arguments: tuple[Any, ...], results: Any) -> int:
    """Checks some rows or columns of the results. Gives the bytes read and written."""
    results = results if isinstance(results, tuple) else (results,)
    lines = slice(None, None, -127)
    part = x[:, lines] if case.op == "column_sums" else x[lines]
    expected = getattr(clq.reference, case.op)(part.copy(), *arguments, **case.keywords)
    for result, wanted in zip(results, expected if len(results) > 1 else [expected], strict=True):
        np.testing.assert_array_equal(result[lines], wanted, case.op)
    return x.nbytes + sum(int(np.prod(each.shape)) * each.dtype.itemsize for each in results)


def device_copy() -> tuple[Contender, int]:
    """The GPU's own copy, and the bytes that it reads and writes."""
    import torch

    source = torch.ones(1 << 29, dtype=torch.uint8, device="cuda")
    run = functools.partial(torch.empty_like(source).copy_, source)
    return Contender("copy", run, torch.cuda.synchronize), 2 * len(source)


def gpu_streaming() -> Iterator[Race]:
    copy, copied = device_copy()
    for case in CASES:
        flat = values(1 << 29, case.dtype)
        resident = clq.to_device(flat)
        for shape in shapes_of(flat.size):
            arguments = case.arguments(shape[1])
            x = resident.reshape(shape)
            before = x.numpy() if case.op == "accumulate_biases" else flat.reshape(shape)
            plan = clq.configure(case.op, x, *arguments, **case.keywords)
            moved = verify(case, before, arguments, plan.run())
            ours = Contender("clquant", plan.run, plan.context.finish)
            yield Race(case.name(shape), ours, [replace(copy, calls=copied / moved)])


def cpu_race(case: Case, x: NDArray[Any]) -> Race:
    import torch

    op = functools.partial(getattr(clq, case.op), **case.keywords)
    arguments = case.arguments(x.shape[1])
    results = op(x.copy(), *arguments)
    moved = verify(case, x, arguments, results)
    sets = [x.copy() for _ in range(sets_for(x.nbytes))]
    takes_out = case.op not in ("quantize_rows", "accumulate_biases")
    ours = [
        functools.partial(op, each, *arguments, **({"out": results.copy()} if takes_out else {}))
        for each in sets
    ]
    halves = [torch.ones(2, moved // 2, dtype=torch.uint8) for _ in sets]
    copies = [functools.partial(first.copy_, second) for first, second in halves]
    in_numpy = [functools.partial(case.in_numpy, each, *arguments) for each in sets]
    return Race(
        case.name(x.shape),
        rotating("clquant", ours),
        [rotating("copy", copies)],
        [rotating("NumPy", in_numpy)],
    )


def cpu_streaming() -> Iterator[Race]:
    for case in CASES:
        flat = values(1 << 28, case.dtype)
        for shape in shapes_of(flat.size):
            yield cpu_race(case, flat.reshape(shape))


def cpu_streaming_small() -> Iterator[Race]:
    """At 1 MB the peer is NumPy."""
    for case in CASES:
        flat = values(1 << 20, case.dtype)
        race = cpu_race(case, flat.reshape(shapes_of(flat.size)[1]))
        yield replace(race, peers=race.others, others=race.peers)
