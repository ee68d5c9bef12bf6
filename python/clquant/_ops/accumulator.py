"""Accumulators of any width, and their overflows. docs/guides/accumulators.md defines them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeAlias

import numpy as np

from clquant._ops.matmul_weights import Deferred
from clquant._runtime import _arguments
from clquant._runtime._arguments import Input
from clquant._runtime._array import Packed
from clquant._runtime._call import Call, find_operator

Product: TypeAlias = Callable[..., Any] | str


def product_name(op: Product, label: str) -> str:
    """Of an operator, of its reference, or as given."""
    name = op if isinstance(op, str) else getattr(op, "__name__", None)
    ours = isinstance(op, str) or str(getattr(op, "__module__", "")).startswith("clquant.")
    if not ours or name not in ("matmul", "conv2d"):
        raise ValueError(
            f"{label}: the first argument must be clq.matmul or clq.conv2d, not {op!r:.60}"
        )
    return str(name)


def describe_count(op: Product, /, *args: Any, **kwargs: Any) -> Call:
    name = product_name(op, "count_overflows")
    if kwargs.get("accumulator") is None:
        raise TypeError(
            'count_overflows needs an accumulator, as in accumulator=clq.Accumulator(16, "wrap")'
        )
    call = find_operator(name).describe(*args, **{**kwargs, "output": None})
    call.arguments["counts"] = True
    return call


def count_overflows(op: Product, /, *args: Any, **kwargs: Any) -> Any:
    """For each sum of this `matmul` or `conv2d`, how many of its steps overflow the accumulator.

    It takes the call's own arguments, and ignores `output`. The result is int32, in the call's
    shape. Loading the bias is a step, and so is adding a product, or a block of them.

    >>> a, b = np.int8([[127, 127, 127, 127], [1, 1, 1, 1]]), np.full((4, 1), 127, np.int8)
    >>> narrow = clq.Accumulator(16, "saturate")
    >>> clq.count_overflows(clq.matmul, a, b, accumulator=narrow).tolist()
    [[2], [0]]
    """
    return describe_count(op, *args, **kwargs).run()


def _centred_range(input_range: Any, zero_point: Any) -> dict[str, int]:
    what = "accumulator_bits: input_range"
    if np.shape(input_range) != (2,):
        raise ValueError(
            f"{what} must be the least and the greatest input code, such as (0, 255), "
            f"not {input_range!r:.60}"
        )
    low, high = np.asarray(_arguments.integers(input_range, "int16", what, (-128, 255))).tolist()
    zero = _arguments.whole_number(zero_point, "accumulator_bits: input_zero_point")
    if not low <= zero <= high:
        raise ValueError(
            f"{what} must run from its least code through input_zero_point, {zero}, to its "
            f"greatest, but is ({low}, {high})"
        )
    return {"low": low - zero, "high": high - zero}


def describe_bits(
    op: Product,
    weights: Input | Packed,
    input_range: tuple[int, int],
    input_zero_point: int,
    weight_zero_point: Input,
    bias: Input | None,
) -> Call:
    label = "accumulator_bits"
    are_filters = product_name(op, label) == "conv2d"
    codes = weights.plain if isinstance(weights, Deferred) else _arguments.operand(weights)
    arguments = {
        "weights": codes,
        "are_filters": are_filters,
        "weight_zero_point": _arguments.zero_points(
            weight_zero_point, codes, f"{label}: weight_zero_point"
        ),
        **_centred_range(input_range, input_zero_point),
    }
    if bias is not None:
        arguments["bias"] = _arguments.integers(
            bias, "int32", f"{label}: bias", error=OverflowError
        )
    return Call(label, arguments)


def accumulator_bits(
    op: Product,
    weights: Input | Packed,
    *,
    input_range: tuple[int, int],
    input_zero_point: int = 0,
    weight_zero_point: Input = 0,
    bias: Input | None = None,
) -> Any:
    """The fewest bits in which no input can overflow, for each column of `matmul`'s b or each
    filter of `conv2d`'s w. `input_range` is the least and the greatest input code.

    >>> b = np.int8([[127, 1], [127, -1]])
    >>> clq.accumulator_bits(clq.matmul, b, input_range=(0, 255)).tolist()
    [17, 9]
    """
    return describe_bits(op, weights, input_range, input_zero_point, weight_zero_point, bias).run()


@dataclass(frozen=True)
class Accumulator:
    """The register that `matmul` or `conv2d` sums in: 8 to 64 bits that "wrap" or "saturate".

    It starts from the bias and adds the products in order of k. With `block`, each run of that many
    is summed exactly first, and saturated to `block_bits` if given. Over 32 bits the result is
    int64 and takes no stage.

    >>> a, b = np.int8([127, 127, 127, -127, -127]), np.full(5, 127, np.int8)
    >>> int(clq.matmul(a, b, accumulator=clq.Accumulator(16, "wrap")))
    16129
    >>> int(clq.matmul(a, b, accumulator=clq.Accumulator(16, "saturate")))
    509
    """

    bits: int = 32
    overflow: str = "wrap"
    _: KW_ONLY
    block: int | None = None
    block_bits: int | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.overflow, str) or self.overflow not in ("wrap", "saturate"):
            raise ValueError(
                f'Accumulator: overflow must be "wrap" or "saturate", not {self.overflow!r}'
            )
        self._settle("bits", 8, 64)
        if self.block is not None:
            self._settle("block", 1, 2**31 - 1)
        if self.block_bits is not None:
            self._settle("block_bits", 8, 64)
            if self.block is None:
                raise ValueError(
                    "Accumulator: block_bits needs block, the number of products in a block. "
                    "block=1 saturates each product"
                )

    def _settle(self, name: str, low: int, high: int) -> None:
        value = _arguments.whole_number(getattr(self, name), f"Accumulator: {name}")
        if not low <= value <= high:
            raise ValueError(f"Accumulator: {name} must be from {low} to {high}, not {value}")
        object.__setattr__(self, name, value)

    def __repr__(self) -> str:
        blocks = {"block": self.block, "block_bits": self.block_bits}
        given = "".join(f", {name}={value}" for name, value in blocks.items() if value)
        return f"Accumulator(bits={self.bits}, overflow={self.overflow!r}{given})"


def accumulator_arguments(accumulator: Accumulator | None, label: str) -> dict[str, Any]:
    if accumulator is None:
        return {"wraps": False}
    if not isinstance(accumulator, Accumulator):
        raise TypeError(f"{label}: accumulator must be a clq.Accumulator, not {accumulator!r:.60}")
    return {
        "wraps": accumulator.overflow == "wrap",
        "bits": accumulator.bits,
        "block": accumulator.block,
        "block_bits": accumulator.block_bits,
    }
