"""gemm against cuBLAS at its best, without TF32, on an NVIDIA GPU. Needs torch with CUDA."""

import argparse
import functools

import clquant as clq
import cublaslt
import torch
from float_products import operands, title, verify
from timing import Contender, compare, fastest

CASES = ["float32:4096", "float16:4096", "float16:8192"]


def race(size: int, dtype: str, transposed: bool, variants: list[str], blocks: int) -> None:
    a, b = operands(size, dtype, transposed)
    their_inputs = torch.from_numpy(a).cuda(), torch.from_numpy(b).cuda()
    theirs = torch.empty_like(their_inputs[0])
    through_torch = functools.partial(torch.mm, *their_inputs, out=theirs)
    runs = [through_torch, *cublaslt.algorithms(*their_inputs, theirs)]
    peer = fastest([Contender("cuBLAS at its best", run, torch.cuda.synchronize) for run in runs])
    theirs.zero_()
    peer.start()
    verify(theirs.cpu().numpy(), a, b)

    resident = clq.to_device(a), clq.to_device(b.T).T if transposed else clq.to_device(b)
    ours = clq.empty(a.shape, dtype)
    contenders = [peer]
    for variant in variants:
        run = functools.partial(clq.gemm, *resident, out=ours, variant=variant)
        ours[...] = 0
        verify(run().numpy(), a, b)
        contenders.append(Contender(f"clquant {variant}", run, ours.context.finish))
    compare(title(size, dtype, transposed), 2 * size**3, contenders, blocks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, metavar="TYPE:SIZE")
    parser.add_argument("--blocks", type=int, default=9, help="timed blocks for each contender")
    parser.add_argument("--all-variants", action="store_true", help="not only the default one")
    options = parser.parse_args()
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    clq.set_device("NVIDIA")
    device = clq.current_context().device
    print(f"{device.name}, driver {device.driver_version}, CUDA {torch.version.cuda}")
    variants = clq.variants(clq.gemm)[: None if options.all_variants else 1]
    for dtype, size in (case.split(":") for case in options.cases):
        for transposed in (False, True):
            race(int(size), dtype, transposed, variants, options.blocks)


if __name__ == "__main__":
    main()
