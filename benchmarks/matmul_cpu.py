"""8-bit matmul against ONNX Runtime's MatMulInteger, on the CPU with the same threads.

Both sides take and give NumPy arrays, wait for each result, and hold prepacked weights.
"""

import argparse
import functools
import os
from collections.abc import Callable

import clquant as clq
import numpy as np
import onnxruntime
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from timing import Contender, compare, limit_pocl_threads


def matmul_integer(a: NDArray, b: NDArray, out: NDArray, threads: int) -> Callable[[], None]:
    """b is an initializer, which ONNX Runtime prepacks. Binding spares it an allocation."""
    graph = helper.make_graph(
        [helper.make_node("MatMulInteger", ["a", "b"], ["out"])],
        "product",
        [helper.make_tensor_value_info("a", TensorProto.UINT8, a.shape)],
        [helper.make_tensor_value_info("out", TensorProto.INT32, out.shape)],
        [numpy_helper.from_array(b, "b")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), options, ["CPUExecutionProvider"]
    )
    binding = session.io_binding()
    binding.bind_cpu_input("a", a)
    binding.bind_output("out", "cpu", 0, np.int32, out.shape, out.ctypes.data)
    return functools.partial(session.run_with_iobinding, binding)


def race(size: int, variants: list[str], threads: int, blocks: int) -> None:
    # Without VNNI, ONNX Runtime's uint8 x int8 product saturates; its uint8 x uint8 one is exact.
    has_vnni = "x86_avx512_vnni" in clq.current_context().device.features
    a, b = np.random.default_rng(size).integers(0, 256, (2, size, size), np.uint8)
    b = b.view(np.int8) if has_vnni else b
    expected = clq.reference.matmul(a, b)
    out = np.empty_like(expected)
    contenders = [
        Contender(f"ONNX Runtime {onnxruntime.__version__}", matmul_integer(a, b, out, threads))
    ]
    for variant in variants:
        run = functools.partial(
            clq.matmul, a, clq.pack(b, variant=variant), out=out, variant=variant
        )
        contenders.append(Contender(f"clquant {variant}", run))
    for contender in contenders:
        out[...] = 0
        contender.start()
        np.testing.assert_array_equal(out, expected, contender.name)
    compare(f"uint8 x {b.dtype} -> int32, {size}^3", 2 * size**3, contenders, blocks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", type=int, nargs="*", default=[1024])
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--blocks", type=int, default=61, help="timed blocks for each contender")
    parser.add_argument("--all-variants", action="store_true", help="not only the default one")
    options = parser.parse_args()
    limit_pocl_threads(options.threads)
    clq.set_device("cpu")
    device = clq.current_context().device
    print(f"{device.name}, driver {device.driver_version}, {options.threads} threads")
    variants = clq.variants(clq.matmul)
    for size in options.sizes:
        race(
            size,
            variants if options.all_variants else variants[:1],
            options.threads,
            options.blocks,
        )


if __name__ == "__main__":
    main()
