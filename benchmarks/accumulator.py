"""A saturating 16-bit accumulator against the NumPy reference, and the cost of each other kind."""

import argparse
import functools
import time

import clquant as clq
import numpy as np
from numpy.typing import NDArray
from timing import Contender, median_seconds

SATURATING = clq.Accumulator(16, "saturate")
KINDS = [
    None,
    clq.Accumulator(16, "wrap"),
    clq.Accumulator(48, "wrap"),
    SATURATING,
    clq.Accumulator(32, "wrap", block=2, block_bits=16),
    clq.Accumulator(24, "saturate", block=32),
]


def operands(rows: int, depth: int, columns: int) -> tuple[NDArray[np.uint8], NDArray[np.int8]]:
    random = np.random.default_rng(0)
    return (
        random.integers(0, 256, (rows, depth), np.uint8),
        random.integers(-128, 128, (depth, columns), np.int8),
    )


def seconds(name: str, run: functools.partial[object]) -> float:
    return median_seconds([Contender(name, run, clq.current_context().finish)], 3, 0.05, 0)[0]


def in_place(a: NDArray[np.uint8], b: NDArray[np.int8]) -> NDArray[np.int32]:
    """A loop that is written for this one accumulator, and so beats the reference."""
    sums = np.zeros((len(a), b.shape[1]), np.int32)
    products = np.empty_like(sums)
    for column, row in zip(a.T.astype(np.int32, order="C"), b.astype(np.int32), strict=True):
        sums += np.multiply(column[:, None], row, out=products)
        sums.clip(np.int32(-(2**15)), np.int32(2**15 - 1), out=sums)
    return sums


def against_the_reference(rows: int, depth: int, columns: int) -> None:
    a, b = operands(rows, depth, columns)
    began = time.perf_counter()
    expected = clq.reference.matmul(a, b, accumulator=SATURATING)
    reference = time.perf_counter() - began
    print(f"\n{SATURATING}, {rows} x {depth} x {columns}\n{'':28}{'ms':>10}{'speed-up':>10}")
    print(f"{'NumPy reference':28}{reference * 1e3:10.2f}{1:10}")
    product = functools.partial(clq.matmul, accumulator=SATURATING)
    for name, run in [
        ("NumPy, int32 in place", functools.partial(in_place, a, b)),
        ("clquant, NumPy to NumPy", functools.partial(product, a, b)),
        ("clquant, on the device", functools.partial(product, clq.to_device(a), clq.pack(b))),
    ]:
        np.testing.assert_array_equal(run(), expected)
        taken = seconds(name, run)
        print(f"{name:28}{taken * 1e3:10.2f}{reference / taken:10.0f}")


def each_kind(size: int) -> None:
    a, b = operands(size, size, size)
    resident = clq.to_device(a), clq.pack(b)
    print(f"\n{size} x {size} x {size}, on the device\n{'':72}{'GOP/s':>10}")
    for counts, accumulator in [*((False, each) for each in KINDS), (True, SATURATING)]:
        ours, reference = (
            functools.partial(ops.count_overflows, "matmul") if counts else ops.matmul
            for ops in (clq, clq.reference)
        )
        run = functools.partial(ours, *resident, accumulator=accumulator)
        corner = reference(a[-8:], b[:, -8:], accumulator=accumulator)
        np.testing.assert_array_equal(run().numpy()[-8:, -8:], corner)
        name = f"{'count_overflows, ' * counts}{accumulator or 'no accumulator'}"
        print(f"{name:72}{2 * size**3 / seconds(name, run) / 1e9:10.0f}")


def main() -> None:
    device = clq.current_context().device
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=4096 if device.kind == "gpu" else 1024)
    size = parser.parse_args().size
    print(device.name)
    against_the_reference(256, 2048, 256)
    each_kind(size)


if __name__ == "__main__":
    main()
