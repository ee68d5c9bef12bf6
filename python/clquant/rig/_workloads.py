"""The calls that `bench` times and `tune` tunes, named by their kind and sizes."""

from __future__ import annotations

import argparse
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

import clquant as clq


class Prepared(NamedTuple):
    op: Callable[..., Any]
    arguments: dict[str, Any]
    work: int
    """Billions of these a second are the `unit`."""
    unit: str


def _data(shape: tuple[int, ...], dtype: str) -> Any:
    """Varied, since a chip draws less power on constants and so may run faster."""
    pattern = np.random.default_rng(0).integers(-127, 128, 65537, np.int8)
    values = pattern if dtype == "int8" else (pattern / 128).astype(dtype)
    return clq.to_device(np.resize(values, shape))


def _matmul(m: int, k: int, n: int) -> Prepared:
    operands = {"a": _data((m, k), "int8"), "b": clq.pack(_data((k, n), "int8"))}
    return Prepared(clq.matmul, operands, 2 * m * k * n, "GOP/s")


def _gemm(dtype: str) -> Callable[..., Prepared]:
    def prepare(m: int, k: int, n: int) -> Prepared:
        operands = {"a": _data((m, k), dtype), "b": _data((k, n), dtype)}
        return Prepared(clq.gemm, operands, 2 * m * k * n, "GOP/s")

    return prepare


def _linear(**recipe: Any) -> Callable[..., Prepared]:
    def prepare(m: int, k: int, n: int) -> Prepared:
        layer = clq.Linear(_data((n, k), "float32"), np.zeros(n), **recipe)
        return Prepared(layer, {"x": _data((m, k), "float32")}, 2 * m * k * n, "GOP/s")

    return prepare


def _conv2d(n: int, h: int, w: int, c: int, filters: int, side: int) -> Prepared:
    weights = clq.pack(_data((filters, side, side, c), "int8"))
    arguments = {"x": _data((n, h, w, c), "int8"), "w": weights, "padding": "same"}
    return Prepared(clq.conv2d, arguments, 2 * n * h * w * math.prod(weights.shape), "GOP/s")


def _quantize_rows(m: int, k: int) -> Prepared:
    return Prepared(clq.quantize_rows, {"x": _data((m, k), "float32")}, m * (5 * k + 4), "GB/s")


_KINDS: dict[str, tuple[str, Callable[..., Prepared]]] = {
    "matmul": ("MxKxN", _matmul),
    "gemm": ("MxKxN", _gemm("float32")),
    "gemm_float16": ("MxKxN", _gemm("float16")),
    "linear": ("MxKxN", _linear()),
    "linear_int4": ("MxKxN", _linear(weights="int4", group_size=128)),
    "conv2d": ("NxHxWxCxOxS", _conv2d),
    "quantize_rows": ("MxK", _quantize_rows),
}
FORMS = ", ".join(f"{kind}:{sizes}" for kind, (sizes, _) in _KINDS.items())


@dataclass(frozen=True)
class Workload:
    kind: str
    sizes: tuple[int, ...]

    def __str__(self) -> str:
        return f"{self.kind}:{'x'.join(map(str, self.sizes))}"

    def prepared(self) -> Prepared:
        return _KINDS[self.kind][1](*self.sizes)


def parsed(text: str) -> Workload:
    kind, _, sizes = text.partition(":")
    if kind not in _KINDS or not re.fullmatch(
        re.sub("[A-Z]", "[1-9][0-9]*", _KINDS[kind][0]), sizes
    ):
        raise argparse.ArgumentTypeError(f"must be one of {FORMS}, with sizes from 1; not {text}")
    return Workload(kind, tuple(map(int, sizes.split("x"))))


USUAL = [
    Workload("matmul", (1, 4096, 4096)),
    Workload("matmul", (128, 768, 3072)),
    Workload("matmul", (1024, 1024, 1024)),
    Workload("gemm", (512, 512, 512)),
    Workload("gemm_float16", (512, 512, 512)),
    Workload("linear", (128, 768, 3072)),
    Workload("linear_int4", (1, 4096, 4096)),
    Workload("conv2d", (1, 56, 56, 64, 64, 3)),
    Workload("quantize_rows", (2048, 4096)),
]
