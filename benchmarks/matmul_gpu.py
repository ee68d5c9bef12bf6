"""int8 matmul against cuBLASLt's best algorithm, on an NVIDIA GPU. Needs torch with CUDA."""

import argparse
import functools

import clquant as clq
import cublaslt
import numpy as np
import torch
from timing import Contender, compare, fastest


def race(size: int, variants: list[str], blocks: int) -> None:
    a, weights = np.random.default_rng(size).integers(-128, 128, (2, size, size), np.int8)
    their_inputs = torch.from_numpy(a).cuda(), torch.from_numpy(weights).cuda().T
    theirs = torch.empty((size, size), dtype=torch.int32, device="cuda")
    algorithms = [
        Contender("cuBLASLt, best of its heuristics", run, torch.cuda.synchronize)
        for run in cublaslt.algorithms(*their_inputs, theirs)
    ]
    peer = fastest(algorithms)
    theirs.zero_()
    peer.start()
    expected = theirs.cpu().numpy()
    np.testing.assert_array_equal(expected[::61], clq.reference.matmul(a[::61], weights.T))

    resident, ours = clq.to_device(a), clq.empty((size, size), np.int32)
    contenders = [peer]
    for variant in variants:
        packed = clq.pack(weights.T, variant=variant)
        run = functools.partial(clq.matmul, resident, packed, out=ours, variant=variant)
        ours[...] = 0
        np.testing.assert_array_equal(run().numpy(), expected)
        contenders.append(Contender(f"clquant {variant}", run, ours.context.finish))
    run = functools.partial(clq.matmul, a, clq.pack(weights.T), out=np.zeros_like(expected))
    np.testing.assert_array_equal(run(), expected)
    contenders.append(Contender("clquant, NumPy in and out", run))
    compare(f"int8 x int8 -> int32, {size}^3", 2 * size**3, contenders, blocks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", type=int, nargs="*", default=[4096, 8192])
    parser.add_argument("--blocks", type=int, default=9, help="timed blocks for each contender")
    parser.add_argument("--all-variants", action="store_true", help="not only the default one")
    options = parser.parse_args()
    clq.set_device("NVIDIA")
    device = clq.current_context().device
    print(f"{device.name}, driver {device.driver_version}, CUDA {torch.version.cuda}")
    variants = clq.variants(clq.matmul)
    for size in options.sizes:
        race(size, variants if options.all_variants else variants[:1], options.blocks)


if __name__ == "__main__":
    main()
