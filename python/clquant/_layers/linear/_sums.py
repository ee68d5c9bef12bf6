"""A layer's accumulator, which is `matmul`'s kind or `gemm`'s."""

from __future__ import annotations

import dataclasses
from typing import Any, TypeAlias

from clquant._formats._format import Format
from clquant._ops import tensor_core
from clquant._ops.accumulator import Accumulator, accumulator_arguments
from clquant._ops.tensor_core import FloatAccumulator

LayerAccumulator: TypeAlias = Accumulator | FloatAccumulator


def checked_accumulator(
    value: object, inputs: Format | None, weights: Format, label: str, *, of_integers: bool
) -> LayerAccumulator:
    if isinstance(value, Accumulator):
        if of_integers:
            return value
        raise TypeError(
            f"{label}: a clq.Accumulator sums integers, so it needs integer weights without float "
            'offsets, and inputs such as "int8" or "int4". Other formats take "exact" or a '
            "clq.TensorCore"
        )
    if not isinstance(value, str | tensor_core.TensorCore | None):
        raise TypeError(
            f'{label}: accumulator must be a clq.Accumulator for integers, or "exact" or a '
            f"clq.TensorCore, not {value!r:.60}"
        )
    accumulator = tensor_core.checked_accumulator(value, label)
    if accumulator is not None and inputs is None:
        raise TypeError(
            f'{label}: accumulator={accumulator!r} multiplies codes, but inputs="float" leaves x '
            "as it is. Give inputs a format, or call clq.gemm with layer.encoded.decode()"
        )
    sum_options(accumulator, inputs, weights, label)
    return accumulator


def sum_options(
    accumulator: LayerAccumulator, inputs: Format | None, weights: Format, label: str
) -> dict[str, Any]:
    if accumulator is None or inputs is None:
        return {}
    if isinstance(accumulator, Accumulator):
        return accumulator_arguments(accumulator, label)
    return tensor_core.rule_options(accumulator, inputs, weights, label)


def to_keywords(accumulator: LayerAccumulator) -> dict[str, Any] | str | None:
    """Plain data, for a file."""
    if isinstance(accumulator, Accumulator):
        return dataclasses.asdict(accumulator)
    return tensor_core.to_keywords(accumulator)


def from_keywords(stored: object) -> LayerAccumulator:
    if isinstance(stored, dict) and "overflow" in stored:
        return Accumulator(**stored)
    return tensor_core.from_keywords(stored)
