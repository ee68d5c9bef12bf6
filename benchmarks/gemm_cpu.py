"""float32 gemm against NumPy's BLAS on the CPU, from NumPy array to NumPy array."""

import argparse
import functools
import os

import clquant as clq
import numpy as np
import threadpoolctl
from float_products import operands, title, verify
from timing import Contender, compare, limit_pocl_threads


def race(size: int, transposed: bool, variants: list[str], blocks: int) -> None:
    a, b = operands(size, "float32", transposed)
    out = np.empty_like(a)
    contenders = [Contender("NumPy", functools.partial(np.matmul, a, b, out=out))]
    for variant in variants:
        run = functools.partial(clq.gemm, a, b, out=out, variant=variant)
        contenders.append(Contender(f"clquant {variant}", run))
    for contender in contenders:
        out[...] = 0
        contender.start()
        verify(out, a, b)
    # OpenBLAS's threads spin for over 0.1 s after a call.
    compare(title(size, "float32", transposed), 2 * size**3, contenders, blocks, pause=0.4)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", type=int, nargs="*", default=[1024])
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--blocks", type=int, default=15, help="timed blocks for each contender")
    parser.add_argument("--all-variants", action="store_true", help="not only the default one")
    options = parser.parse_args()
    limit_pocl_threads(options.threads)
    threadpoolctl.threadpool_limits(options.threads)
    clq.set_device("cpu")
    print(f"{clq.current_context().device.name}, {options.threads} threads, NumPy {np.__version__}")
    for blas in threadpoolctl.threadpool_info():
        print(blas["internal_api"], blas["version"], blas.get("architecture", ""))
    variants = clq.variants(clq.gemm)[: None if options.all_variants else 1]
    for size in options.sizes:
        for transposed in (False, True):
            race(size, transposed, variants, options.blocks)


if __name__ == "__main__":
    main()
