"""The rotation that spreads a row's outliers. docs/reference/layers.md defines the result."""

from __future__ import annotations

from clquant._runtime import _arguments
from clquant._runtime._arguments import Input, Output
from clquant._runtime._call import Call, operator

# The greatest block of each rotation that a layer takes.
ROTATIONS = {"hadamard": 4096} | {f"hadamard{2**power}": 2**power for power in range(1, 12)}


def checked_rotation(rotation: object, label: str) -> str | None:
    if rotation is None or (isinstance(rotation, str) and rotation in ROTATIONS):
        return rotation
    raise ValueError(
        f'{label}: rotation must be None, "hadamard", or that with a power of two up to 2048 for '
        f'smaller blocks, such as "hadamard32", not {rotation!r:.60}'
    )


@operator("hadamard")
def hadamard(
    x: Input,
    *,
    block_size: int = 4096,
    inverse: bool = False,
    out: Output = None,
    variant: str | None = None,
) -> Call:
    """Rotate rows, so that each outlier is spread over a block of values.

    The map is orthogonal, so rotating both sides of a product leaves it as it was. It is what
    `Linear(..., rotation="hadamard")` applies to its weight's rows and to its inputs.

    Parameters
    ----------
    x : array_like or Array
        Floats, `[..., K]`, of any width. float64 is rounded to float32 first.
    block_size : int, default 4096
        A power of two from 2 to 4096. A shorter row has the greatest power of two that fits it.
    inverse : bool, default False
        Whether to undo the rotation, which is also to apply its transpose.
    out : ndarray or Array, optional
        Where to write the result. It has the result's shape and type.
    variant : str, optional
        One of `clq.variants`, to use instead of the best.

    Returns
    -------
    ndarray or Array
        float32, in x's shape, with the same bits on every device.

    Raises
    ------
    TypeError
        If `x` does not hold floats, or `block_size` is not an integer.
    ValueError
        If `x` has no axes, or `block_size` is not such a power of two.

    Examples
    --------
    >>> rotated = clq.hadamard([1.0, 100.0, 1.0, 2.0])
    >>> rotated.tolist(), clq.hadamard(rotated, inverse=True).tolist()
    ([50.0, -48.0, 51.0, -51.0], [1.0, 100.0, 1.0, 2.0])
    """
    arguments = {
        "x": _arguments.float_data(x),
        "block_size": _arguments.whole_number(block_size, "hadamard: block_size"),
        "inverse": bool(inverse),
        "out": _arguments.destination(out, "hadamard: out"),
        "variant": variant,
    }
    return Call("hadamard", arguments)
