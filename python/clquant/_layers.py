"""Layers with floats on the outside and integers within."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from clquant import _arguments, _core, _dtypes
from clquant._arguments import Input, Operand
from clquant._array import Array, Packed, Spec, to_device
from clquant._call import Call, find_operator, operator
from clquant._context import current_context
from clquant._packing import pack
from clquant._quantizing import quantize
from clquant._stages import Activation, activation_arguments


@operator("accumulate_biases")
def accumulate_biases(
    accum: NDArray[Any] | Array | Spec, biases: Input, *, variant: str | None = None
) -> Call:
    """Add `biases`, `[N]`, to every row of float32 or float16 `accum`, in place. Returns `accum`.

    >>> clq.accumulate_biases(np.ones((2, 2), np.float32), [0.5, -1]).tolist()
    [[1.5, 0.0], [1.5, 0.0]]
    """
    place = _arguments.writable(accum, "accumulate_biases: accum")
    addends = _arguments.floats_like(biases, place, "accumulate_biases: biases")
    arguments = {"accum": place, "biases": addends, "out": place, "variant": variant}
    return Call("accumulate_biases", arguments, in_place=True)


def _transposed(weights: Operand) -> Operand:
    if isinstance(weights, Spec):
        return Spec(weights.shape[::-1], weights.dtype)
    return weights.T if isinstance(weights, np.ndarray | Array) else weights


@operator("linear")
def fully_connected_hybrid(
    x: Input,
    weights: Input | Packed,
    weight_scale: Input,
    bias: Input | None = None,
    *,
    match: str = "one",
    variant: str | None = None,
) -> Call:
    """The hybrid layer of Samsung ONE, or with `match="tflite"` of TFLite, bit for bit.

    It quantizes each row of float `x`, multiplies by int8 `weights` and returns float32. `weights`
    are `[out, in]`, or `pack(weights.T)`. `weight_scale` is a scalar or one per output.

    >>> weights = np.array([[1, 2, 4]], np.int8)
    >>> clq.fully_connected_hybrid([[127, 62.5, -0.5]], weights, 0.5).tolist()
    [[125.5]]
    """
    label = "fully_connected_hybrid"
    arguments = {
        "x": _arguments.reals(x),
        "weights": _transposed(_arguments.operand(weights)),
        "scale": _arguments.positive_scales(weight_scale, f"{label}: weight_scale"),
        "float_bias": None if bias is None else _arguments.floats(bias, f"{label}: bias"),
        "match": str(match),
        "dtype": "float32",
        "variant": variant,
    }
    return Call("linear", arguments, label)


def check_linear(
    weight: Input,
    bias: Input | None,
    recipe: tuple[str, str, int | None],
    input_scale: Input | None,
) -> tuple[Operand, Operand | None, Operand | None]:
    """Linear's weight, bias and input scale as operands."""
    if recipe != ("int8", "int8", None):
        raise ValueError(
            'Linear: only weights="int8", inputs="int8" and group_size=None are supported, '
            "not weights={!r}, inputs={!r} and group_size={!r}".format(*recipe)
        )
    matrix = _arguments.reals(weight)
    _dtypes.one_of(matrix.dtype, (*_dtypes.FLOATS, "float64"), "Linear: weight")
    if matrix.ndim != 2:
        raise ValueError(f"Linear: weight must have shape [out, in], not {matrix.shape}")
    biases = None if bias is None else _arguments.floats(bias, "Linear: bias")
    if biases is not None and biases.shape != matrix.shape[:1]:
        raise ValueError(
            f"Linear: bias must be one per output, with shape {matrix.shape[:1]}, but has shape "
            f"{biases.shape}. weight is [out, in] = {matrix.shape}"
        )
    if input_scale is None:
        return matrix, biases, None
    scale = _arguments.positive_scales(np.asarray(input_scale), "Linear: input_scale")
    if scale.shape not in ((), (1,)):
        raise ValueError(f"Linear: input_scale must be a scalar, but has shape {scale.shape}")
    return matrix, biases, np.array(scale).reshape(())


def linear_call(x: Input, weights: Operand, arguments: dict[str, Any]) -> Call:
    """A call of Linear, whose `weights` are `[in, out]`."""
    reals = _arguments.reals(x)
    dtype = _dtypes.one_of(reals.dtype, (*_dtypes.FLOATS, "float64"), "Linear: x")
    return Call("linear", {"x": reals, "weights": weights, "dtype": dtype, **arguments}, "Linear")


class Linear:
    """`x @ weight.T + bias` in int8.

    The float `[out, in]` weight is quantized once, per output, and stays on the device. A call
    takes floats `[..., in]` and returns their type. Each row is quantized with its own scale, or
    with `input_scale` if that is given.

    >>> layer = clq.Linear(np.array([[127.0, -1.0], [0.0, 254.0]]), bias=[0.5, 0.0])
    >>> layer(np.array([[1.0, 127.0]], np.float32)).tolist()
    [[0.5, 32258.0]]
    """

    def __init__(
        self,
        weight: Input,
        bias: Input | None = None,
        *,
        weights: str = "int8",
        inputs: str = "int8",
        group_size: int | None = None,
        symmetric: bool = True,
        input_scale: Input | None = None,
        activation: Activation | str | None = None,
        variant: str | None = None,
    ) -> None:
        matrix, biases, scale = check_linear(
            weight, bias, (weights, inputs, group_size), input_scale
        )
        self._arguments = {"input_scale": scale, **activation_arguments(activation)}
        with matrix.context if isinstance(matrix, Array) else current_context() as context:
            self._arguments["variant"], _ = _core.choose_variant(
                context._handle, "linear", "Linear", variant
            )
            resident = matrix if isinstance(matrix, Array) else to_device(np.asarray(matrix))
            self._quantize(resident, symmetric)
            if biases is not None:
                self._arguments["float_bias"] = to_device(np.asarray(biases))._view

    def _quantize(self, weight: Array, symmetric: bool) -> None:
        choice = find_operator("choose_params").describe(weight, symmetric=symmetric, axis=0)
        choice.label = "Linear: weight"
        choice.arguments["must_be_finite"] = True
        self._scales, self._zero_points = choice.run()
        codes = quantize(weight, self._scales, self._zero_points, axis=0)
        self._packed: Packed = pack(codes.T, variant=self.variant)
        # As bare views, the layer's own arrays do not keep a result on the device.
        self._arguments["scale"] = self._scales._view
        self._arguments["weight_zero_point"] = None if symmetric else self._zero_points._view

    @property
    def variant(self) -> str:
        """The variant of `matmul` that it runs."""
        return str(self._arguments["variant"])

    @property
    def codes(self) -> NDArray[np.int8]:
        """The quantized weight, `[out, in]`."""
        return self._packed.numpy().T

    @property
    def scales(self) -> NDArray[np.float32]:
        """`[out, 1]`."""
        return np.reshape(self._scales.numpy(), (-1, 1))

    @property
    def zero_points(self) -> NDArray[np.int8]:
        """`[out, 1]`; zeros if the layer is symmetric."""
        return np.reshape(self._zero_points.numpy(), (-1, 1))

    def __call__(self, x: Input) -> Any:
        return linear_call(x, self._packed, self._arguments).run()

    def __deepcopy__(self, memo: dict[int, Any]) -> Linear:
        return self  # it never changes

    def __repr__(self) -> str:
        inputs, outputs = self._packed.shape
        return f"<clquant.Linear {inputs} -> {outputs}, int8, {self.variant}>"
