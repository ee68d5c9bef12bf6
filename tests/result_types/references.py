"""What a type checker makes of each reference. mypy checks this file, and nothing runs it."""

import clquant as clq
import numpy as np
from clquant import reference
from numpy.typing import NDArray
from typing_extensions import assert_type


def results_are_on_the_host(host: NDArray[np.float32], device: clq.Array) -> None:
    assert_type(reference.matmul(device, device), np.ndarray)
    assert_type(reference.acl.quantize_down(device, multiplier=1, shift=0), np.ndarray)
    assert_type(reference.nn.tanh(device, x_scale=0.5), np.ndarray)
    assert_type(reference.choose_params(device).zero_point, np.ndarray)
    assert_type(reference.quantize_rows(device).codes, np.ndarray)
    assert_type(reference.gemm(host, host, out=device), clq.Array)
    assert_type(reference.fill_border(host, 1), NDArray[np.float32])


def parameters_are_checked(host: NDArray[np.int8]) -> None:
    reference.matmul(host, host, zero_point=1)  # type: ignore[call-arg]
    reference.nn.softmax(host)  # type: ignore[call-arg]
