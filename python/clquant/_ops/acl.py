"""Compute Library's kernel that fills the ring round each matrix. The rest is in `clquant.acl`."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from clquant._base import _dtypes
from clquant._base._host import host_array
from clquant._runtime import _arguments
from clquant._runtime._array import Array, Spec
from clquant._runtime._border import Border, BorderSize, border_of
from clquant._runtime._call import Call, operator_giving
from clquant._runtime._results import InPlace

_TYPES = (*_dtypes.CODES, "int32", "uint32", *_dtypes.FLOATS)


def fill_value(value: Any, dtype: str, what: str) -> NDArray[Any]:
    if np.ndim(value) != 0:
        raise ValueError(f"{what} must be one number, but has shape {np.shape(value)}")
    if dtype not in _dtypes.FLOATS:
        given = host_array(value, what)
        return np.asarray(_arguments.integers(given, dtype, f"{what} for {dtype}"))
    exact = _arguments.host_numbers(value, what).astype(np.float64)
    with np.errstate(over="ignore", under="ignore"):
        rounded = exact.astype(_dtypes.named(dtype))
    if np.isinf(rounded) != np.isinf(exact) or (rounded == 0) != (exact == 0):
        raise ValueError(f"{what} is {value}, which is out of {dtype}'s range")
    return rounded


class _FillBorder(Call):
    def is_plain(self) -> bool:
        return not isinstance(self.arguments["x"], np.ndarray)

    def run(self) -> Any:
        """A host array goes to the device one side at a time, so its valid region never travels."""
        x = self.arguments["x"]
        if not isinstance(x, np.ndarray):
            return super().run()
        self.check()
        top, right, bottom, left = (self.arguments[side] for side in BorderSize.SIDES)
        height, width = x.shape[-2:]
        source = int(self.arguments["mode"] == "replicate")
        valid_rows = x[..., top : height - bottom, :]
        edges = {
            "left": valid_rows[..., : left + source],
            "right": valid_rows[..., width - right - source :],
            "top": x[..., : top + source, :],
            "bottom": x[..., height - bottom - source :, :],
        }
        for side, edge in edges.items():
            if self.arguments[side] and self.arguments["mode"] != "undefined":
                others = {other: 0 for other in edges if other != side}
                Call(self.op, {**self.arguments, **others, "x": edge, "out": edge}).run()
        return x


@operator_giving[InPlace]("fill_border")
def fill_border(
    x: NDArray[Any] | Array | Spec,
    border: Border,
    mode: str = "constant",
    value: float = 0,
    *,
    variant: str | None = None,
) -> Call:
    """Fill the outer ring of the last two axes, in place.

    The cost follows the border and not the area, for a host array too.

    Parameters
    ----------
    x : ndarray or Array
        `[..., H, W]`, which includes its border. It holds integers of 8, 16 or 32 bits, float32,
        float16 or bfloat16.
    border : BorderSize, int or sequence of int
        One width, `(vertical, horizontal)` or `(top, right, bottom, left)`.
    mode : str, default "constant"
        "constant" writes `value`, "replicate" writes the nearest valid element, and "undefined"
        writes nothing.
    value : float, default 0
        An integer type must hold it exactly. A float type rounds it, but not to 0 or infinity.
    variant : str, optional
        One of `clq.variants`, to use instead of the best.

    Returns
    -------
    ndarray or Array
        `x` itself.

    Raises
    ------
    TypeError
        If `x` is not an array of one of those types.
    ValueError
        If `x` is read-only, the border does not fit it or leaves nothing to replicate, `value` does
        not fit its type, or `mode` is unknown.

    Examples
    --------
    >>> x = np.array([[0, 0, 0], [0, 1, 2]], np.uint8)
    >>> clq.fill_border(x, (1, 0, 0, 1), "replicate").tolist()
    [[1, 1, 2], [1, 1, 2]]
    """
    place = _arguments.writable(x, "fill_border: x")
    dtype = _dtypes.one_of(place.dtype, _TYPES, "fill_border: x")
    arguments = {
        "x": place,
        "value": fill_value(value, dtype, "fill_border: value"),
        "mode": str(mode),
        **dict(zip(BorderSize.SIDES, border_of(border), strict=True)),
        "out": place,
        "variant": variant,
    }
    return _FillBorder("fill_border", arguments, in_place=True)
