"""Floats to the codes and scales of a format, and back. docs/reference/formats.md has the rules."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from clquant._base import _dtypes
from clquant._formats import _parts
from clquant._formats._elements import ELEMENTS
from clquant._formats._format import Format, FormatLike, as_format
from clquant._formats._parts import Parts, retyped, swapped
from clquant._runtime import _arguments
from clquant._runtime._arguments import Input, Output
from clquant._runtime._array import Array, Spec, to_device
from clquant._runtime._call import Call, operator, operator_giving, perform

Self = TypeVar("Self", bound="Encoded")


@dataclass(frozen=True, init=False, repr=False, eq=False)
class Encoded:
    """A tensor as the codes and scales of a format.

    `encode` makes one from floats. Call the class itself for codes that were made elsewhere, such
    as in a checkpoint. If any part is an `Array`, all are kept on its device.

    Parameters
    ----------
    codes : array_like or Array
        `[..., K]`, one to an entry: integers, a table's indexes, or floats in ml_dtypes' type or as
        uint8 bits.
    scales : array_like or Array
        One for each block, `[..., blocks down, blocks across]`. They have the format's
        `scale_dtype`, or are its uint8 bits or values. They may be zero or negative.
    format : Format or str
        What the codes and scales mean.
    zero_points : array_like or Array, optional
        One for each scale, if the format has `symmetric=False`.
    offsets : array_like or Array, optional
        One float for each scale, if the format has `offset="float"`.
    global_scale : float or Array, optional
        The scale of the whole tensor, if the format is "nvfp4".
    permutation : array_like or Array, optional
        `[K]`. Column `j` of the codes is column `permutation[j]` of the tensor.

    Raises
    ------
    TypeError
        If a part has the wrong type.
    ValueError
        If a part is missing, is out of range, or has a shape that does not suit the format.

    Examples
    --------
    >>> weight = clq.Encoded([[-8, 7, 1]], [[-0.5, 2]], clq.Format("int4", group_size=2))
    >>> weight.decode().tolist(), weight.T.shape, weight.nbytes
    ([[4.0, -3.5, 2.0]], (3, 1), 10)
    """

    format: Format
    _parts: Parts
    _transposed: bool
    _core_arguments: tuple[Any, ...]

    def __init__(
        self,
        codes: Input,
        scales: Input,
        format: FormatLike,
        *,
        zero_points: Input | None = None,
        offsets: Input | None = None,
        global_scale: Input | None = None,
        permutation: Input | None = None,
    ) -> None:
        found = as_format(format, "Encoded")
        given = Parts(codes, scales, zero_points, offsets, global_scale, permutation)
        vars(self).update(vars(self._of(found, _parts.checked_parts(found, given, "Encoded"))))

    @classmethod
    def _of(cls: type[Self], format: Format, parts: Parts, transposed: bool = False) -> Self:
        """From parts that need no check."""
        made = object.__new__(cls)
        vars(made).update(format=format, _parts=parts, _transposed=transposed)
        vars(made)["_core_arguments"] = (format, transposed, *parts)
        return made

    def _with_parts(self: Self, change: Callable[[Any], Any]) -> Self:
        parts = Parts(*(None if each is None else change(each) for each in self._parts))
        return self._of(self.format, parts, self._transposed)

    def _shown(self, part: Any) -> Any:
        return swapped(part) if self._transposed and part is not None else part

    @property
    def codes(self) -> Any:
        """One to an entry, in the element's own type, or as uint8 if it has none."""
        return retyped(self._shown(self._parts.codes), self.format.element.dtype)

    @property
    def scales(self) -> Any:
        """One for each block, in the format's `scale_dtype`, with as many axes as the codes."""
        return retyped(self._shown(self._parts.scales), self.format.scale_dtype)

    @property
    def zero_points(self) -> Any:
        """The code that stands for 0 in each block, or None where that is the code 0."""
        element, scales = self.format.element, self._parts.scales
        if not self.format.symmetric or not element.middle:
            return self._shown(self._parts.zero_points)
        if isinstance(scales, Spec):
            return self._shown(Spec(scales.shape, element.dtype))
        middles = np.full(scales.shape, element.middle, element.dtype)
        if not isinstance(scales, Array):
            return self._shown(middles)
        with scales.context:
            return self._shown(to_device(middles))

    @property
    def offsets(self) -> Any:
        """The float32 that is added in each block, or None."""
        return self._shown(self._parts.offsets)

    @property
    def global_scale(self) -> Any:
        """NVFP4's float32 for the whole tensor, or None. With "compressed-tensors" it divides."""
        return self._parts.global_scale

    @property
    def permutation(self) -> Any:
        """The place in the tensor of each place along the codes' blocks, or None."""
        return self._parts.permutation

    @property
    def shape(self) -> tuple[int, ...]:
        """The tensor's shape."""
        shape: tuple[int, ...] = self._parts.codes.shape
        return (*shape[:-2], *shape[:-3:-1]) if self._transposed else shape

    @property
    def nbytes(self) -> int:
        """The size that it has once packed: the bits of the codes, and the other parts."""
        bits, scale = self.format.element.bits, self.format.scale_dtype
        scale_bits = ELEMENTS[scale].bits if scale in ELEMENTS else int(scale[-2:])
        widths = zip(self._parts, (bits, scale_bits, bits, 32, 32, 32), strict=True)
        return sum(-(-math.prod(x.shape) * width // 8) for x, width in widths if x is not None)

    @property
    def T(self: Self) -> Self:
        """A view with the last two axes swapped, as `gemm` wants a weight for `b`."""
        return self._of(self.format, self._parts, len(self.shape) > 1 and not self._transposed)

    def _describe(
        self, dtype: DTypeLike = np.float32, out: Output = None, variant: str | None = None
    ) -> Call:
        """Of the parts as they lie, so that `out` is transposed with them."""
        parts = self._parts
        arguments = {
            **self.format._core_arguments,
            **{name: getattr(parts, name) for name in _OPERANDS},
            "dtype": _dtypes.one_of(dtype, _dtypes.FLOATS, "decode: dtype"),
            "out": self._shown(_arguments.destination(out, "decode: out")),
            "variant": variant,
        }
        return Call("decode", arguments)

    def decode(self, dtype: DTypeLike = np.float32, *, out: Output = None) -> Any:
        """Compute the floats that the codes stand for.

        Parameters
        ----------
        dtype : dtype, default np.float32
            float32, float16 or bfloat16. The values are computed in float32, and then rounded.
        out : ndarray or Array, optional
            Where to write the result. It has the result's shape and type.

        Returns
        -------
        ndarray or Array
            Floats of `dtype` in the tensor's shape, in the same place as the codes.

        Raises
        ------
        TypeError
            If `dtype` is another type.
        """
        values = self._describe(dtype, out).run()
        return self._shown(values) if out is None else out

    def __array__(self, *how: object, **more: object) -> NoReturn:
        raise TypeError("an Encoded is no array. Pass its .decode(), or its .codes and .scales")

    def __repr__(self) -> str:
        return f"<clquant.Encoded {self.shape} in {self.format!r}, {self.nbytes:,} bytes>"


_OPERANDS = ("codes", "scales", "shifts", "global_scale", "permutation")


def _arguments_of(
    label: str, x: Input, format: FormatLike, global_scale: Input | None, variant: str | None
) -> dict[str, Any]:
    if global_scale is not None:
        global_scale = _arguments.positive_scales(global_scale, f"{label}: global_scale")  # type: ignore[assignment]
    arguments = {"x": _arguments.float_data(x), "global_scale": global_scale, "variant": variant}
    return arguments | as_format(format, label)._core_arguments


def describe_results(
    x: Input, format: FormatLike, global_scale: Input | None = None, variant: str | None = None
) -> Call:
    """The call of `encode`, with the two arrays that the core gives."""
    return Call("encode", _arguments_of("encode", x, format, global_scale, variant))


def _presented(format: Format, results: tuple[Any, Any]) -> Encoded:
    return Encoded._of(format, _parts.from_results(format, *results))


def _run_encode(
    x: Input, format: FormatLike, *, global_scale: Input | None = None, variant: str | None = None
) -> Encoded:
    results = perform(describe_results, (x, format, global_scale, variant), {})
    return _presented(as_format(format, "encode"), results)


class _Encoding(Call):
    def check(self) -> Any:
        assert self.present
        return self.present(super().check())


@operator_giving[Callable[..., Encoded]]("encode", shortcut=_run_encode)
def encode(
    x: Input, format: FormatLike, *, global_scale: Input | None = None, variant: str | None = None
) -> Call:
    """Choose a scale for each block of floats, and round them to a format's codes.

    A block that holds a NaN gets the scale NaN, and so decodes to NaN.

    Parameters
    ----------
    x : array_like or Array
        Floats, `[..., K]`. Blocks run along the last axis, and the last one may be short.
    format : Format or str
        Such as "mxfp4", "nvfp4", "nf4", "float8_e4m3fn" or "int4".
    global_scale : float or Array, optional
        A scale for the whole tensor, to use instead of one from its amax. It is for "nvfp4" and
        for `per_tensor` formats. Values beyond its reach saturate.
    variant : str, optional
        One of `clq.variants`, to use instead of the best.

    Returns
    -------
    Encoded
        Its parts are on the device if an argument is an `Array`.

    Raises
    ------
    TypeError
        If `x` does not hold floats.
    ValueError
        If the format is unknown, `x` has no axes, or `global_scale` is not positive and finite or
        does not suit the format.

    Examples
    --------
    >>> encoded = clq.encode([[1.0, -5.5, 24.0]], "mxfp4")
    >>> encoded.codes.tolist(), encoded.scales.tolist(), encoded.decode().tolist()
    ([[0.0, -1.5, 6.0]], [[4.0]], [[0.0, -6.0, 24.0]])
    """
    call = describe_results(x, format, global_scale, variant)
    present = functools.partial(_presented, as_format(format, "encode"))
    return _Encoding(call.op, call.arguments, present=present)


@operator("fake_quantize")
def fake_quantize(
    x: Input,
    format: FormatLike,
    *,
    global_scale: Input | None = None,
    out: Output = None,
    variant: str | None = None,
) -> Call:
    """Round floats to what a format keeps of them: `encode` and `decode` in one pass.

    Parameters
    ----------
    x : array_like or Array
        Floats, `[..., K]`. Blocks run along the last axis, and the last one may be short.
    format : Format or str
        Such as "mxfp4", "nvfp4", "nf4", "float8_e4m3fn" or "int4".
    global_scale : float or Array, optional
        As for `encode`.
    out : ndarray or Array, optional
        Where to write the result. It has the result's shape and type.
    variant : str, optional
        One of `clq.variants`, to use instead of the best.

    Returns
    -------
    ndarray or Array
        Floats of x's shape and type.

    Raises
    ------
    TypeError
        If `x` does not hold floats.
    ValueError
        If the format is unknown, `x` has no axes, or `global_scale` is not positive and finite or
        does not suit the format.

    Examples
    --------
    >>> clq.fake_quantize([[1.0, -5.5, 24.0]], "mxfp4").tolist()
    [[0.0, -6.0, 24.0]]
    """
    arguments = _arguments_of("fake_quantize", x, format, global_scale, variant)
    arguments["out"] = _arguments.destination(out, "fake_quantize: out")
    return Call("fake_quantize", arguments)
