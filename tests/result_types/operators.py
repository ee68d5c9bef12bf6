"""What a type checker makes of each call. mypy checks this file, and nothing runs it.

Strict mypy refuses an ignore that is not needed, so each one stands for an error that must come.
"""

from typing import Any

import clquant as clq
import numpy as np
from numpy.typing import NDArray
from typing_extensions import assert_type


def one_result(host: NDArray[np.int8], device: clq.Array) -> None:
    assert_type(clq.matmul(host, host), np.ndarray)
    assert_type(clq.matmul(host, clq.pack(device), output=clq.Requantize(0.5)), np.ndarray)
    assert_type(clq.dequantize(clq.quantize([[1.5]], 0.5, dtype=np.uint8), 0.5), np.ndarray)
    assert_type(clq.matmul(device, host), clq.Array)
    assert_type(clq.conv2d(host, device, stride=(1, 2)), clq.Array)
    assert_type(clq.matmul(host, host, bias=device), np.ndarray | clq.Array)


def either_place(x: np.ndarray | clq.Array) -> None:
    assert_type(clq.row_sums(x), np.ndarray | clq.Array)


def given_result(host: NDArray[np.float32], device: clq.Array) -> None:
    assert_type(clq.gemm(device, device, out=host), NDArray[np.float32])
    assert_type(clq.gemm(host, host, out=device), clq.Array)
    assert_type(clq.gemm(host, host, out=None), np.ndarray)
    assert_type(clq.accumulate_biases(host, device), NDArray[np.float32])
    assert_type(clq.fill_border(device, 1), clq.Array)


def two_results(host: NDArray[np.float32], device: clq.Array) -> None:
    assert_type(clq.choose_params(host).scale, np.ndarray)
    codes, _ = clq.quantize_rows(device)
    assert_type(codes, clq.Array)
    assert_type(clq.quantize_multiplier(0.5).shift, int)
    assert_type(clq.quantize_multiplier(device).multiplier, clq.Array)


def parameters_are_checked(x: Any) -> None:
    assert_type(clq.pack(x), clq.Packed)
    clq.matmul(x, x, zero_point=1)  # type: ignore[call-arg]
    clq.matmul(x)  # type: ignore[call-arg]
    clq.quantize(x, 0.5, bits="4")  # type: ignore[arg-type]


def joined(host: NDArray[np.int8], device: clq.Array) -> None:
    assert_type(clq.nn.concatenate([host, host]), np.ndarray)
    assert_type(clq.nn.concatenate([device, device], 1), clq.Array)
