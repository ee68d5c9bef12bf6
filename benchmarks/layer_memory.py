"""The device memory that a 4-bit layer holds, and the speed of each of Linear's recipes.

Exits with an error if groups of 128 take over 0.55 bytes a weight.
"""

import argparse
import sys

import clquant as clq
import numpy as np
from timing import Contender, median_seconds

LIMIT = 0.55
SHAPES = [(768, 768), (3072, 768), (768, 3072), (50257, 768), (4096, 4096), (11008, 4096)]
RECIPES: dict[str, dict[str, object]] = {
    "W8A8": {},
    "W8A8, static": {"input_scale": 0.03},
    "W8A8, groups of 128": {"group_size": 128},
    "W4A8": {"weights": "int4"},
    "W4A8, groups of 128": {"weights": "int4", "group_size": 128},
    "W4A8, groups of 32": {"weights": "int4", "group_size": 32},
    "W8A16": {"inputs": "float"},
    "W4A16, groups of 128": {"weights": "int4", "inputs": "float", "group_size": 128},
}
random = np.random.default_rng(0)


def memory() -> float:
    """`nbytes` adds up the sizes with which the layer's OpenCL buffers were made."""
    print(f"\nbytes a weight, with a bias\n{'out x in':16}{'int4':>8}{'uint4, asymmetric':>20}")
    most = 0.0
    for shape in SHAPES:
        weight, bias = random.standard_normal(shape, np.float32), np.ones(shape[0])
        sizes = [
            clq.Linear(weight, bias, weights=name, group_size=128, symmetric=symmetric).nbytes
            / weight.size
            for name, symmetric in (("int4", True), ("uint4", False))
        ]
        print(f"{f'{shape[0]} x {shape[1]}':16}{sizes[0]:8.4f}{sizes[1]:20.4f}")
        most = max(most, *sizes)
    return most


def speed(size: int, row_counts: list[int], dtype: str) -> None:
    weight = clq.to_device(random.standard_normal((size, size), np.float32))
    layers = {name: clq.Linear(weight, **options) for name, options in RECIPES.items()}
    for rows in row_counts:
        x = clq.to_device(random.standard_normal((rows, size)).astype(dtype))
        contenders = [
            Contender(name, clq.configure(layer, x).run, layer.context.finish)
            for name, layer in layers.items()
        ]
        print(f"\n{f'{size} -> {size}, M = {rows}, {dtype}':32}{'us':>10}{'GOP/s':>10}  variant")
        times = median_seconds(contenders, blocks=5, block_seconds=0.05, pause=0)
        for (name, layer), seconds in zip(layers.items(), times, strict=True):
            rate = 2 * rows * size * size / seconds / 1e9
            print(f"{name:32}{seconds * 1e6:10.1f}{rate:10.0f}  {layer.variant}")


def main() -> None:
    device = clq.current_context().device
    on_gpu = device.kind == "gpu"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=4096 if on_gpu else 2048)
    parser.add_argument("--rows", type=int, nargs="+", default=[1, 16, 4096 if on_gpu else 512])
    parser.add_argument("--dtype", choices=["float16", "float32"], default="float16")
    options = parser.parse_args()
    print(device.name)
    most = memory()
    speed(options.size, options.rows, options.dtype)
    if most > LIMIT:
        sys.exit(f"a 4-bit layer holds {most:.4f} bytes a weight, which is over {LIMIT}")


if __name__ == "__main__":
    main()
