"""The linear layer on a device. docs/reference/layers.md defines its results."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from clquant._layers.linear import _weights
from clquant._layers.linear._base import LinearBase
from clquant._layers.linear._host_weight import HostWeight
from clquant._layers.linear._overflows import IntegerSums, counted_accumulator
from clquant._layers.linear._recipe import linear_call
from clquant._layers.linear._weights import DeviceWeight, UnpickledWeight
from clquant._runtime._arguments import Input, Operand, Output
from clquant._runtime._array import Array
from clquant._runtime._call import Call, Layer, perform
from clquant._runtime._context import Context
from clquant._runtime._results import Out


class Linear(LinearBase, Layer):
    """The layer `x @ weight.T + bias`, with its weight quantized once and kept on the device.

    A call takes floats `[..., in]` and returns their type. A layer never changes, and has each
    keyword as an attribute. It can be pickled, and saved to a file that suits any device.

    Parameters
    ----------
    weight : array_like or Array
        Floats `[out, in]`. The layer lives in the context of an `Array`, or else the current one.
    bias : array_like or Array, optional
        One float for each output, which is kept as float32.
    weights : str or Format, default "int8"
        The weight's format: "int2" to "uint8", a name such as "mxfp4" or "nf4", or any `Format`. A
        `Format` has its own `group_size`, `symmetric` and `per_tensor`.
    inputs : str or Format, default "int8"
        The format that each call gives x. "int8" quantizes each row with its own scale, or with
        `input_scale` if that is given. "int16" does the same in 16 bits, for integer weights with
        no groups. "float" leaves x as it is.
    group_size : int, optional
        How many neighbouring inputs of an output share a scale. The last group may be short. By
        default that is the format's own number, or else all of them.
    symmetric : bool, default True
        False gives each scale a zero point of its own.
    per_tensor : bool, default False
        Whether the whole weight has one scale.
    input_scale : float, optional
        One static scale for x. For "nvfp4" it is the global scale.
    smoothing : array_like or Array, optional
        Positive factors, `[in]`, that multiply the weight's columns and divide x's.
    rotation : str, optional
        "hadamard" rotates the rows of the weight and of x after any smoothing, which spreads their
        outliers. A name such as "hadamard32" does so within blocks of that size.
    activation : Activation or str, optional
        The function that is applied after the bias.
    accumulator : TensorCore, "exact" or Accumulator, optional
        How the products are summed. The first two give the bits of `gemm` on the codes of x and
        of the weight, on every device. An `Accumulator` holds each group's sum of integers. The
        default is the fastest way.
    variant : str, optional
        The kernel to run, one of `clq.variants(layer)`. The default is the device's best.

    Raises
    ------
    TypeError
        If `weight` does not hold floats, `group_size` is not an integer, or the accumulator does
        not take the formats.
    ValueError
        If a shape does not suit the weight's, a name is unknown, the weight is not finite, or a
        scale or factor is not positive. `per_tensor` with `group_size` is one too, and so is
        `input_scale` with float inputs.
    OverflowError
        If so many inputs share a scale that their sum might not fit int32.
    DeviceError
        If the device fails, or cannot run `variant`.

    See Also
    --------
    Linear.from_quantized : A layer from codes and scales that were made elsewhere.

    Examples
    --------
    >>> layer = clq.Linear(np.array([[127.0, -1.0], [0.0, 254.0]]), bias=[0.5, 0.0])
    >>> layer(np.array([[1.0, 127.0]], np.float32)).tolist()
    [[0.5, 32258.0]]
    >>> clq.Linear([[7.0, -1.0, 3.0, 70.0]], weights="int4", group_size=2).codes.tolist()
    [[7, -1, 0, 7]]
    >>> clq.Linear([[6.0, 0.9]], weights="mxfp4", inputs="mxfp4")(np.float32([1, 2.9])).tolist()
    [9.0]
    """

    _weight: DeviceWeight | UnpickledWeight

    def _quantize(self, weight: Operand, variant: str | None) -> None:
        self._hold(_weights.quantized(self._recipe, weight, variant))

    def _adopt(self, weight: HostWeight, variant: str | None, context: Context | None) -> None:
        self._hold(_weights.placed(self._recipe, weight, variant, context))

    def _receive(self, weight: HostWeight) -> None:
        self._hold(UnpickledWeight(self._recipe, weight))

    def _hold(self, weight: DeviceWeight | UnpickledWeight) -> None:
        self._weight, self._op = weight, self._recipe.op

    def _placed(self) -> DeviceWeight:
        weight = self._weight
        if isinstance(weight, UnpickledWeight):
            self._weight = weight = weight.placed()
        return weight

    def _without_bias(self) -> Linear:
        """It shares this layer's memory."""
        layer, weight = Linear.__new__(Linear), self._placed().without_bias()
        layer._recipe = weight.recipe
        layer._hold(weight)
        return layer

    @property
    def variant(self) -> str:
        """The variant that it runs unless it is tuned, of those in `clq.variants(layer)`."""
        return self._placed().variant

    @property
    def context(self) -> Context:
        """The context that holds it, and runs its calls."""
        return self._placed().context

    @property
    def nbytes(self) -> int:
        """The size of all the buffers that it holds on the device."""
        return self._placed().nbytes

    def _describe(self, x: Input, *, out: Output = None) -> Call:
        return linear_call(self._op, x, out, self._placed().arguments)

    @overload
    def __call__(self, x: Input, *, out: Out) -> Out: ...
    @overload
    def __call__(self, x: Array, *, out: None = None) -> Array: ...
    @overload
    def __call__(self, x: np.ndarray | Sequence[Any], *, out: None = None) -> np.ndarray: ...
    @overload
    def __call__(self, x: Input, *, out: Output = None) -> np.ndarray | Array: ...
    def __call__(self, x: Input, *, out: Output = None) -> Any:
        """Compute `x @ weight.T + bias`, and then the activation.

        Parameters
        ----------
        x : array_like or Array
            float32, float16, bfloat16 or float64, with shape `[..., in]`.
        out : numpy.ndarray or Array, optional
            Where to write the result. It may be `x` itself.

        Returns
        -------
        numpy.ndarray or Array
            `[..., out]`, of x's type. It is `out` if that is given, or else lies where x does.

        Raises
        ------
        TypeError
            If x does not hold floats, or `out` has another type.
        ValueError
            If x's last axis is not `in_features`, or `out` has the wrong shape.
        OverflowError
            If a sum of ungrouped weights of 5 to 8 bits does not fit int32.
        DeviceError
            If the device fails, or the process was forked from one that had used a device.

        Examples
        --------
        >>> layer = clq.Linear([[127.0, -1.0]], activation="relu")
        >>> layer(np.float32([[1, 127], [127, 1]])).tolist()
        [[0.0], [16128.0]]
        """
        return perform(linear_call, (self._op, x, out, self._placed().arguments), {})

    def count_overflows(self, x: Input) -> NDArray[np.int32]:
        """Count, for each result of a call, the steps that overflow the layer's `Accumulator`.

        Parameters
        ----------
        x : array_like or Array
            What the call would take.

        Returns
        -------
        numpy.ndarray
            int32 `[..., out]`: the counts of `clq.count_overflows`, added over a result's groups.

        Raises
        ------
        TypeError
            If the layer has no `Accumulator`, or x does not hold floats.
        ValueError
            If x's last axis is not `in_features`.

        Examples
        --------
        >>> layer = clq.Linear([[1.0] * 4], accumulator=clq.Accumulator(16, "saturate"))
        >>> layer.count_overflows(np.float32([[1, 1, 1, 1], [1, -1, 1, -1]])).tolist()
        [[2], [0]]
        """
        accumulator, call = counted_accumulator(self._recipe), self._describe(x)
        total = np.zeros(call.check().shape, np.int32)
        sums = IntegerSums(self._placed(), "count_overflows")
        for counts in sums.counts(sums.input_codes(call.arguments["x"]), accumulator):
            total += counts.numpy()
        return total

    def accumulator_bits(self) -> NDArray[np.int32]:
        """Find, for each output, the fewest bits in which no input can overflow a group's sum.

        Returns
        -------
        numpy.ndarray
            int32 `[out]`, as from `clq.accumulator_bits`. The layer's safe width is its `.max()`.

        Raises
        ------
        TypeError
            If the layer does not sum integers.

        Examples
        --------
        >>> clq.Linear([[1.0, 1, 1, 1], [1, 0, 0, 0]]).accumulator_bits().tolist()
        [17, 15]
        """
        return IntegerSums(self._placed(), "accumulator_bits").safe_bits()

    def __repr__(self) -> str:
        place = "not yet on a device"
        if isinstance(self._weight, DeviceWeight):
            place = f"{self.nbytes:,} bytes, {self.variant}"
        return f"<clquant.Linear {self._recipe.summary()}, {place}>"
