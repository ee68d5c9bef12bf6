"""The float product."""

from __future__ import annotations

from typing import Any

from clquant._ops.epilogue import Activation, activation_arguments
from clquant._runtime import _arguments
from clquant._runtime._arguments import Input, Output
from clquant._runtime._call import Call, operator


def float_output_arguments(
    alpha: float, beta: float, activation: Activation | str | None, label: str
) -> dict[str, Any]:
    return {
        "alpha": _arguments.finite_number(alpha, f"{label}: alpha"),
        "beta": _arguments.finite_number(beta, f"{label}: beta"),
        **activation_arguments(activation),
    }


@operator("gemm")
def gemm(
    a: Input,
    b: Input,
    c: Input | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 0.0,
    activation: Activation | str | None = None,
    out: Output = None,
    variant: str | None = None,
) -> Call:
    """Compute `activation(alpha * (a @ b) + beta * c)` in float32 or float16.

    The sums are in float32. Their order, and so their last bits, vary with the variant.

    Parameters
    ----------
    a, b : array_like or Array
        `[..., M, K]` and `[..., K, N]`, both float32 or both float16. Shapes broadcast as in
        `np.matmul`.
    c : array_like or Array, optional
        It is rounded to the operands' type, and broadcasts to the result.
    alpha : float, default 1.0
        The product's factor.
    beta : float, default 0.0
        The factor of `c`. With 0, `c` has no effect, even where it holds a NaN.
    activation : Activation or str, optional
        A function to apply to the float32 results.
    out : ndarray or Array, optional
        Where to write the result. It has the result's shape and type.
    variant : str, optional
        One of `clq.variants`, to use instead of the best.

    Returns
    -------
    ndarray or Array
        `[..., M, N]`, in the operands' type.

    Raises
    ------
    TypeError
        If `a` and `b` are not floats of one of those types.
    ValueError
        If the shapes do not fit, `alpha` or `beta` is not finite, or the activation is unknown.

    Examples
    --------
    >>> clq.gemm([[1, 2]], [[3, -5], [4, 0]], [0.5, 1], beta=1, activation="relu").tolist()
    [[11.5, 0.0]]
    """
    left = _arguments.float_data(a)
    arguments = {
        "a": left,
        "b": _arguments.float_data(b),
        "c": None if c is None else _arguments.floats_like(c, left, "gemm: c"),
        **float_output_arguments(alpha, beta, activation, "gemm"),
        "out": _arguments.destination(out, "gemm: out"),
        "variant": variant,
    }
    return Call("gemm", arguments)
