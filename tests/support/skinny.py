"""Shapes on which a variant's tiles and packed weights would be mostly padding."""

import clquant as clq
import numpy as np
from clquant import _core

from tests.support import assert_as_reference, swapped_matrices

# (a, b), which are skinny on CPUs and on GPUs
TINY_BATCHES = [
    ((1500, 1, 16), (1500, 16, 1)),
    ((1100, 1, 37), (1100, 37, 3)),
    ((1030, 3, 2), (1030, 2, 4)),
    ((3, 400, 6, 5), (400, 5, 11)),
    ((1100, 1, 1), (1100, 1, 19)),
]


def kernels_of(op, *operands, **keywords):
    return [launch.kernel for launch in clq.configure(op, *operands, **keywords).launches]


def held_bytes(op, *operands, **keywords):
    """All the device memory of a call: its operands, its result and whatever else it takes."""
    return _core.held_bytes(clq.configure(op, *operands, **keywords)._handle)


def calls():
    """One call for each way to read b, whose last vector would pass the end of its buffer."""
    for op, dtype, depth, order in [
        ("matmul", np.int8, 2, np.asarray),
        ("matmul", np.int8, 17, swapped_matrices),
        ("gemm", np.float32, 2, swapped_matrices),
    ]:
        a, b = np.ones((1024, 1, depth), dtype), order(np.ones((1024, depth, 3), dtype))
        assert kernels_of(getattr(clq, op), a, b, variant="portable_tiled") == [f"{op}/skinny.cl"]
        assert_as_reference(op, a, b, variant="portable_tiled")
