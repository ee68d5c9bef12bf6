"""Floats of one type to another. docs/reference/formats.md defines the result."""

from __future__ import annotations

from numpy.typing import DTypeLike

from clquant._base import _dtypes
from clquant._formats._fields import checked_seed
from clquant._runtime import _arguments
from clquant._runtime._arguments import Input, Output
from clquant._runtime._call import Call, operator

TYPES = (*_dtypes.FLOATS, *_dtypes.BYTE_FLOATS)


@operator("cast")
def cast(
    x: Input,
    dtype: DTypeLike,
    *,
    rounding: str = "half_even",
    saturate: bool = True,
    seed: int | None = None,
    out: Output = None,
    variant: str | None = None,
) -> Call:
    """Convert floats to or from ml_dtypes' small floats, with no scale.

    Parameters
    ----------
    x : array_like or Array
        Floats of any shape, which may be small ones. float64 is rounded to float32 first.
    dtype : dtype or str
        float32, float16, bfloat16, or one of ml_dtypes' floats of 8, 6 or 4 bits, such as
        "float8_e4m3fn", "float4_e2m1fn" or "float8_e8m0fnu".
    rounding : str, default "half_even"
        "half_even", "half_away", "half_up", "floor", "truncate" or "stochastic".
    saturate : bool, default True
        Whether overflows and infinities become a small float's greatest value, as in ONNX. With
        False the result is that of `astype`. It has no effect on a result of 16 or 32 bits.
    seed : int, optional
        For "stochastic", whose choice depends only on this and on the element's index in C order.
    out : ndarray or Array, optional
        Where to write the result. It has the result's shape and type.
    variant : str, optional
        One of `clq.variants`, to use instead of the best.

    Returns
    -------
    ndarray or Array
        Floats of `dtype`, in x's shape.

    Raises
    ------
    TypeError
        If `x` or `dtype` has another type.
    ValueError
        If `rounding` is unknown, or `seed` does not suit it.
    ImportError
        If the result is a NumPy array of a type from ml_dtypes, and that is not installed.

    Examples
    --------
    >>> codes = clq.cast([0.3, 17.0, 1e9], "float8_e4m3fn")
    >>> clq.cast(codes, np.float32).tolist()
    [0.3125, 16.0, 448.0]
    """
    arguments = {
        "x": _arguments.float_data(x),
        "dtype": _dtypes.one_of(dtype, TYPES, "cast: dtype"),
        "seed": checked_seed(rounding, seed, "cast"),
        "rounding": str(rounding),
        "saturate": bool(saturate),
        "out": _arguments.destination(out, "cast: out"),
        "variant": variant,
    }
    return Call("cast", arguments)
