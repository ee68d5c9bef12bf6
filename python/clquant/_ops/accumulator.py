"""Accumulators of any width, and their overflows. docs/guides/accumulators.md defines them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any, TypeAlias

import numpy as np

from clquant._ops.matmul_weights import Deferred
from clquant._runtime import _arguments
from clquant._runtime._arguments import Input
from clquant._runtime._array import Array, Packed
from clquant._runtime._call import Call, find_operator
from clquant._runtime._results import placed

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


@placed
def count_overflows(op: Product, /, *args: Any, **kwargs: Any) -> np.ndarray | Array:
    """Count, for each sum of a `matmul` or `conv2d`, the steps that overflow its accumulator.

    Loading the bias is a step, and so is adding a product, or a block of them. A count of 0 means
    that the sum is exact.

    Parameters
    ----------
    op : callable or str
        `clq.matmul` or `clq.conv2d`, or its name.
    *args : object
        The call's own operands.
    **kwargs : object
        The call's own keywords, with an `accumulator`. `output` is ignored, and `out` takes the
        counts.

    Returns
    -------
    ndarray or Array
        int32, in the shape of the call's result.

    Raises
    ------
    TypeError
        If there is no `accumulator`.
    ValueError
        If `op` is another operator. The call's own errors apply too.

    Examples
    --------
    >>> a, b = np.int8([[127, 127, 127, 127], [1, 1, 1, 1]]), np.full((4, 1), 127, np.int8)
    >>> narrow = clq.Accumulator(16, "saturate")
    >>> clq.count_overflows(clq.matmul, a, b, accumulator=narrow).tolist()
    [[2], [0]]
    """
    counts: np.ndarray | Array = describe_count(op, *args, **kwargs).run()
    return counts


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


@placed
def accumulator_bits(
    op: Product,
    weights: Input | Packed,
    *,
    input_range: tuple[int, int],
    input_zero_point: int = 0,
    weight_zero_point: Input = 0,
    bias: Input | None = None,
) -> np.ndarray | Array:
    """Find the fewest bits in which no input can overflow, for each column or filter.

    The bound is tight, and holds at every step of the sum. A layer's width is its `.max()`.

    Parameters
    ----------
    op : callable or str
        `clq.matmul` or `clq.conv2d`, or its name.
    weights : array_like, Array or Packed
        `matmul`'s b, or `conv2d`'s w in either layout.
    input_range : (int, int)
        The least and the greatest input code, such as `(0, 255)`.
    input_zero_point : int, default 0
        One code within that range.
    weight_zero_point : int, array_like or Array, default 0
        A scalar, or one per column or filter.
    bias : array_like or Array, optional
        int32, one per column or filter.

    Returns
    -------
    ndarray or Array
        int32: `[..., N]` for `matmul`, and `[O]` for `conv2d`.

    Raises
    ------
    TypeError
        If `weights` are not 8-bit codes.
    ValueError
        If `op` is another operator, a shape does not fit, or `input_range` is not a pair from -128
        to 255 that includes the zero point.
    OverflowError
        If a bias does not fit int32.

    Examples
    --------
    >>> b = np.int8([[127, 1], [127, -1]])
    >>> clq.accumulator_bits(clq.matmul, b, input_range=(0, 255)).tolist()
    [17, 9]
    """
    call = describe_bits(op, weights, input_range, input_zero_point, weight_zero_point, bias)
    widths: np.ndarray | Array = call.run()
    return widths


@dataclass(frozen=True)
class Accumulator:
    """The signed register that `matmul` or `conv2d` sums in.

    It starts from the bias and adds the products in order of k.

    Parameters
    ----------
    bits : int, default 32
        Its width, from 8 to 64. Over 32 bits the result is int64, and takes no output stage.
    overflow : str, default "wrap"
        What becomes of a sum that does not fit: "wrap" or "saturate".
    block : int, optional
        Each run of this many products is summed exactly first, as in a dot-product unit.
    block_bits : int, optional
        A block's sum saturates to this width, from 8 to 64. It needs `block`.

    Raises
    ------
    TypeError
        If a width or `block` is not an integer.
    ValueError
        If one is out of range, `overflow` is unknown, or `block_bits` comes without `block`.

    Examples
    --------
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


class RawPairs(Accumulator):
    """That of x86 without VNNI. The pairs that saturate are products of the codes as they are, with
    a padded pixel as its zero point, and the zero points' terms are added afterwards."""

    def __repr__(self) -> str:
        return "SATURATING_PAIRS"


SATURATING_PAIRS = RawPairs(32, "wrap", block=2, block_bits=16)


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
        "raw_pairs": isinstance(accumulator, RawPairs) or None,
    }
