"""What a type checker makes of each call. mypy checks this file, and nothing runs it.

Strict mypy refuses an ignore that is not needed, so each one stands for an error that must come.
"""

from typing import Any

import clquant as clq
import numpy as np
from numpy.typing import ArrayLike, NDArray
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
    assert_type(clq.quantize_multiplier(np.float32(0.5)).shift, int)
    assert_type(clq.quantize_multiplier(host).shift, np.ndarray)
    assert_type(clq.quantize_multiplier(device).multiplier, clq.Array)


def parameters_are_checked(x: Any) -> None:
    assert_type(clq.pack(x), clq.Packed)
    clq.matmul(x, x, zero_point=1)  # type: ignore[call-arg]
    clq.matmul(x)  # type: ignore[call-arg]
    clq.quantize(x, 0.5, bits="4")  # type: ignore[arg-type]


def joined(host: NDArray[np.int8], device: clq.Array) -> None:
    assert_type(clq.nn.concatenate([host, host]), np.ndarray)
    assert_type(clq.nn.concatenate([device, device], 1), clq.Array)


def host_arrays_of_any_origin(loose: NDArray[Any], device: clq.Array) -> None:
    assert_type(clq.row_sums(device.numpy()), np.ndarray)
    assert_type(clq.row_sums(clq.pack(device).numpy()), np.ndarray)
    assert_type(clq.row_sums(np.zeros((2, 3), np.int8)), np.ndarray)
    assert_type(clq.scale_factor(np.random.default_rng().normal(size=3)), np.ndarray)
    assert_type(clq.scale_factor(np.array([1.0])), np.ndarray)
    assert_type(clq.scale_factor(loose), np.ndarray)
    assert_type(clq.quantize(loose, loose, loose, axis=0), np.ndarray)
    assert_type(clq.quantize(loose, loose, device), clq.Array)
    assert_type(clq.matmul(device, loose), clq.Array)
    assert_type(clq.matmul(loose, device), clq.Array)
    assert_type(clq.matmul(loose, loose, out=loose), NDArray[Any])
    assert_type(clq.choose_params(loose).scale, np.ndarray)
    assert_type(clq.quantize_multiplier(loose).shift, np.ndarray)
    assert_type(clq.fill_border(loose, 1), NDArray[Any])


def arguments_that_may_be_either(
    x: ArrayLike, out: clq.Array | None, options: dict[str, Any]
) -> None:
    assert_type(clq.quantize(x, 0.5), np.ndarray | clq.Array)
    assert_type(clq.quantize(x, 0.5, out=out), np.ndarray | clq.Array)
    clq.quantize(x, 0.5, **options)


def accumulators(host: NDArray[np.int8], device: clq.Array) -> None:
    narrow = clq.Accumulator(16)
    assert_type(clq.count_overflows(clq.matmul, host, host, accumulator=narrow), np.ndarray)
    assert_type(clq.count_overflows("conv2d", host, device, accumulator=narrow), clq.Array)
    assert_type(clq.accumulator_bits(clq.matmul, host, input_range=(0, 255)), np.ndarray)
    assert_type(clq.accumulator_bits(clq.matmul, device, input_range=(0, 255)), clq.Array)
    clq.accumulator_bits(clq.matmul, host)  # type: ignore[call-arg]


def calibration(calibrator: clq.Calibrator, device: clq.Array) -> None:
    assert_type(calibrator.choose_params("mse").zero_point, np.ndarray)
    assert_type(clq.smoothing_factors(calibrator.range, [[1.0]]), np.ndarray)
    assert_type(clq.smoothing_factors(calibrator.range, device), clq.Array)


def arrays(device: clq.Array) -> None:
    assert_type(device[0].T.reshape(2, -1), clq.Array)
    assert_type(list(device), list[clq.Array])
    assert_type(device == 1, NDArray[np.bool_])
    assert_type(device < device, NDArray[np.bool_])
