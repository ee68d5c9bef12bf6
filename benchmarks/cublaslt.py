"""cuBLASLt's product on torch's memory, with every algorithm that its heuristics offer."""

import ctypes
import functools
from collections.abc import Callable
from ctypes import byref, c_float, c_int, c_int64, c_size_t, c_uint64, c_void_p

import torch

TYPES = {torch.float32: 0, torch.float16: 2, torch.int8: 3, torch.int32: 10}
COMPUTE_FLOAT32, COMPUTE_INT32 = 68, 72  # the first rules out TF32
TRANSPOSE_FIRST_ATTRIBUTE, WORKSPACE_ATTRIBUTE = 3, 1
WORKSPACE_BYTES = 256 << 20

# torch has loaded it already, so the name alone finds it.
library = ctypes.CDLL(f"libcublasLt.so.{torch.version.cuda.split('.')[0]}")


class Heuristic(ctypes.Structure):
    _fields_ = (("algorithm", c_uint64 * 8), ("workspace", c_size_t), ("rest", c_int * 6))


def call(name: str, *arguments: object) -> None:
    status = getattr(library, f"cublasLt{name}")(*arguments)
    if status:
        raise RuntimeError(f"cublasLt{name} failed with status {status}")


def create(name: str, *arguments: object) -> c_void_p:
    handle = c_void_p()
    call(f"{name}Create", byref(handle), *arguments)
    return handle


@functools.cache
def handle_and_workspace() -> tuple[c_void_p, torch.Tensor]:
    return create(""), torch.empty(WORKSPACE_BYTES, dtype=torch.uint8, device="cuda")


def algorithms(a: torch.Tensor, b: torch.Tensor, out: torch.Tensor) -> list[Callable[[], None]]:
    """Each writes `a @ b` to `out`. Either `b` or its transpose is contiguous."""
    handle, workspace = handle_and_workspace()
    preference = create("MatmulPreference")
    if a.is_floating_point():
        operation, factor = create("MatmulDesc", COMPUTE_FLOAT32, TYPES[torch.float32]), c_float
    else:
        operation, factor = create("MatmulDesc", COMPUTE_INT32, TYPES[torch.int32]), c_int
    weights = b if b.is_contiguous() else b.T
    transposes = c_int(weights is not b)
    call(
        "MatmulDescSetAttribute",
        operation,
        TRANSPOSE_FIRST_ATTRIBUTE,
        byref(transposes),
        c_size_t(4),
    )
    size = c_size_t(WORKSPACE_BYTES)
    call("MatmulPreferenceSetAttribute", preference, WORKSPACE_ATTRIBUTE, byref(size), c_size_t(8))

    # cuBLAS is column-major, so it sees each matrix transposed.
    matrices = (weights, a, out, out)
    layouts = [
        create(
            "MatrixLayout",
            TYPES[matrix.dtype],
            c_uint64(matrix.shape[1]),
            c_uint64(len(matrix)),
            c_int64(matrix.shape[1]),
        )
        for matrix in matrices
    ]
    found, count = (Heuristic * 32)(), c_int()
    call(
        "MatmulAlgoGetHeuristic",
        handle,
        operation,
        *layouts,
        preference,
        len(found),
        found,
        byref(count),
    )

    first, second, addend, result = (
        (c_void_p(matrix.data_ptr()), layout)
        for matrix, layout in zip(matrices, layouts, strict=True)
    )
    product = (
        handle,
        operation,
        byref(factor(1)),
        *first,
        *second,
        byref(factor(0)),
        *addend,
        *result,
    )

    scratch = c_void_p(workspace.data_ptr())

    def run(heuristic: Heuristic) -> None:
        stream = c_void_p(torch._C._cuda_getCurrentRawStream(0))  # the public way takes 5 us
        call("Matmul", *product, byref(heuristic), scratch, size, stream)

    return [functools.partial(run, heuristic) for heuristic in found[: count.value]]
