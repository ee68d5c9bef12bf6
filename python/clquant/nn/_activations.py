"""Functions of one code. Each is a table, made on the host and applied on the device."""

from __future__ import annotations

from typing import Any

from numpy.typing import DTypeLike

from clquant._base import _dtypes
from clquant._ops.epilogue import Activation
from clquant._runtime import _arguments
from clquant._runtime._arguments import Input, Output
from clquant._runtime._call import Call, operator
from clquant._runtime._results import Operator
from clquant.nn import _codes, _int16_tables, _onnxruntime, _tables

# For 8-bit codes: the scale, and how far the zero point is above the least code.
_USUAL_RESULTS = {"nn.logistic": (1 / 256, 0), "nn.tanh": (1 / 128, 128)}


def _tabulated(
    label: str,
    x: Input,
    activation: Activation | None,
    source: tuple[Any, Any],
    target: tuple[DTypeLike | None, Any, Any],
    match: str,
    out: Output,
    variant: str | None,
) -> Call:
    """`source` is x's scale and zero point, and `target` the result's, after its type."""
    codes, x_dtype = _codes.codes(x, f"{label}: x")
    dtype, scale, zero_point = target
    dtypes = (*_codes.CODES, "int32")
    dtype = x_dtype if dtype is None else _dtypes.one_of(dtype, dtypes, f"{label}: dtype")
    if label in _USUAL_RESULTS:
        usual_scale, above_least = _USUAL_RESULTS[label]
        if (
            dtype == "int16"
        ):  # only the default itself gives way, not an equal scale that was passed
            scale, above_least = 2.0**-15 if scale is usual_scale else scale, 32768
        zero_point = _dtypes.limits(dtype)[0] + above_least if zero_point is None else zero_point
    before = _codes.coding(x_dtype, *source, f"{label}: x")
    after = _codes.coding(dtype, scale, zero_point, f"{label}: out")
    _codes.check_ratio(before.scale, after, label)
    xnnpack = _codes.runtime(match, label) == "xnnpack"
    _codes.check_wide(label, match, before, after, symmetric=activation is not None)
    if match == "onnxruntime":
        table = _onnxruntime.activation_table(activation or Activation("identity"), before, after)
    elif activation is None:
        table = _tables.rescaling_table(before, after, xnnpack)
    elif dtype == "int16":
        table = _int16_tables.activation_table(activation, before, after, xnnpack, label)
    else:
        table = _tables.activation_table(activation, before, after, xnnpack)
    return _codes.call("nn_lookup", label, out, variant, x=codes, table=table)


@operator("nn_lookup", prefix="nn.")
def lookup(x: Input, table: Input, *, out: Output = None, variant: str | None = None) -> Call:
    """Apply any function of one code, given as a table.

    Parameters
    ----------
    x : array_like or Array
        int8, uint8 or int16 codes.
    table : array_like or Array
        A result for each code, from the least up: int8, uint8, int16 or int32.
    out : ndarray or Array, optional
        Where to write the result. It has the result's shape and type.
    variant : str, optional
        One of `clq.variants`, to use instead of the best.

    Returns
    -------
    ndarray or Array
        The table's entries, in x's shape.

    Raises
    ------
    TypeError
        If `x` or `table` has another type.
    ValueError
        If `table` does not have shape `(256,)`, or `(65536,)` for int16 codes.

    Examples
    --------
    >>> clq.nn.lookup(np.int8([-128, 0, 127]), np.arange(256, dtype=np.uint8)).tolist()
    [0, 128, 255]
    """
    operands = {"x": _arguments.operand(x), "table": _arguments.operand(table)}
    return _codes.call("nn_lookup", "nn.lookup", out, variant, **operands)


@operator("nn_lookup", prefix="nn.")
def activate(
    x: Input,
    activation: Activation | str,
    *,
    x_scale: float,
    out_scale: float,
    x_zero_point: int = 0,
    out_zero_point: int = 0,
    match: str = "reference",
    out: Output = None,
    variant: str | None = None,
) -> Call:
    """Apply an activation function to codes.

    Parameters
    ----------
    x : array_like or Array
        int8, uint8 or int16 codes.
    activation : Activation or str
        Any `clq.Activation`, or the name of one. int16 codes take those that LiteRT has for them:
        "abs", "gelu", "gelu_tanh", "leaky_relu", "logistic", "relu", "relu6" and "tanh".
    x_scale, out_scale : float
        The value of one step of `x`, and of the result.
    x_zero_point, out_zero_point : int, optional
        The code for zero in `x`, and in the result.
    match : {"reference", "xnnpack", "onnxruntime"}, optional
        Whose bits to give: LiteRT's reference kernels, its default interpreter, or ONNX Runtime.
    out : ndarray or Array, optional
        Where to write the result. It has the result's shape and type.
    variant : str, optional
        One of `clq.variants`, to use instead of the best.

    Returns
    -------
    ndarray or Array
        Codes of x's shape and type.

    Raises
    ------
    TypeError
        If `x` is not int8, uint8 or int16.
    ValueError
        If a scale or a zero point is out of range, or the activation is unknown.

    Examples
    --------
    >>> clq.nn.activate(np.int8([-5, 5, 90]), "relu6", x_scale=0.1, out_scale=0.05).tolist()
    [0, 10, 120]
    """
    function = activation if isinstance(activation, Activation) else Activation(activation)
    source, target = (x_scale, x_zero_point), (None, out_scale, out_zero_point)
    return _tabulated("nn.activate", x, function, source, target, match, out, variant)


_SECTIONS = """
    Parameters
    ----------
    x : array_like or Array
        int8, uint8 or int16 codes.
    x_scale : float
        The value of one step of `x`.
    x_zero_point : int, optional
        The code for zero in `x`.
    out_scale : float, optional
        The value of one step of the result.
    out_zero_point : int, optional
        The code for zero in the result.
    match : {"reference", "xnnpack", "onnxruntime"}, optional
        Whose bits to give: LiteRT's reference kernels, its default interpreter, or ONNX Runtime.
    out : ndarray or Array, optional
        Where to write the result. It has the result's shape and type.
    variant : str, optional
        One of `clq.variants`, to use instead of the best.

    Returns
    -------
    ndarray or Array
        Codes of x's shape and type.

    Raises
    ------
    TypeError
        If `x` is not int8, uint8 or int16.
    ValueError
        If a scale or a zero point is out of range.
"""


def _squashing(name: str, doc: str) -> Operator[...]:
    def describe(
        x: Input,
        *,
        x_scale: float,
        x_zero_point: int = 0,
        out_scale: float = _USUAL_RESULTS[f"nn.{name}"][0],
        out_zero_point: int | None = None,
        match: str = "reference",
        out: Output = None,
        variant: str | None = None,
    ) -> Call:
        source, target = (x_scale, x_zero_point), (None, out_scale, out_zero_point)
        return _tabulated(f"nn.{name}", x, Activation(name), source, target, match, out, variant)

    return _codes.named_operator("nn_lookup", name, doc, describe)


logistic = _squashing(
    "logistic",
    f"""Compute `1 / (1 + exp(-x))` on codes.

    By default the result has the scale 1/256, and its zero point is the least code. For int16
    they are 1/32768 and 0.
{_SECTIONS}
    Examples
    --------
    >>> clq.nn.logistic(np.int8([-100, 0, 10]), x_scale=0.1).tolist()
    [-128, 0, 59]
    """,
)
tanh = _squashing(
    "tanh",
    f"""Compute `tanh(x)` on codes.

    By default the result has the scale 1/128, and its zero point is 0, or 128 for uint8. For int16
    the scale is 1/32768.
{_SECTIONS}
    Examples
    --------
    >>> clq.nn.tanh(np.int8([-100, 0, 10]), x_scale=0.1).tolist()
    [-128, 0, 97]
    """,
)


@operator("nn_lookup", prefix="nn.")
def rescale(
    x: Input,
    *,
    x_scale: float,
    out_scale: float,
    x_zero_point: int = 0,
    out_zero_point: int = 0,
    dtype: DTypeLike | None = None,
    match: str = "reference",
    out: Output = None,
    variant: str | None = None,
) -> Call:
    """Give the same values another scale, zero point or type.

    Parameters
    ----------
    x : array_like or Array
        int8, uint8 or int16 codes.
    x_scale, out_scale : float
        The value of one step of `x`, and of the result.
    x_zero_point, out_zero_point : int, optional
        The code for zero in `x`, and in the result.
    dtype : dtype, optional
        int8, uint8, int16 or int32. The default is x's type.
    match : {"reference", "xnnpack", "onnxruntime"}, optional
        Whose bits to give: LiteRT's reference kernels, its default interpreter, or ONNX Runtime.
    out : ndarray or Array, optional
        Where to write the result. It has the result's shape and type.
    variant : str, optional
        One of `clq.variants`, to use instead of the best.

    Returns
    -------
    ndarray or Array
        Codes of x's shape. They saturate.

    Raises
    ------
    TypeError
        If `x` or `dtype` is another type.
    ValueError
        If a scale or a zero point is out of range.

    Examples
    --------
    >>> x = np.uint8([0, 130])
    >>> clq.nn.rescale(x, x_scale=1, x_zero_point=128, out_scale=2, dtype=np.int8).tolist()
    [-64, 1]
    """
    source, target = (x_scale, x_zero_point), (dtype, out_scale, out_zero_point)
    return _tabulated("nn.rescale", x, None, source, target, match, out, variant)
