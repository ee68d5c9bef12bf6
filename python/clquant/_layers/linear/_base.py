"""All of Linear but its arithmetic, so that its reference takes the same arguments and files."""

from __future__ import annotations

import abc
import functools
import os
from dataclasses import replace
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from clquant._base import _dtypes
from clquant._formats._encoded import Encoded, checked_encoded
from clquant._formats._keywords import input_name, weight_format
from clquant._layers.linear import _files
from clquant._layers.linear._recipe import FLOATS, Recipe, checked_recipe
from clquant._ops.epilogue import Activation
from clquant._runtime import _arguments
from clquant._runtime._arguments import Input, Operand
from clquant._runtime._array import Array, Spec
from clquant._runtime._context import Context

Self = TypeVar("Self", bound="LinearBase")


class Weight(Protocol):
    """Whatever can give the fields of an `Encoded`."""

    @property
    def codes(self) -> NDArray[Any]: ...
    @property
    def scales(self) -> NDArray[np.float32]: ...
    @property
    def zero_points(self) -> NDArray[Any]: ...


def _matrix(values: Operand, what: str) -> Operand:
    if isinstance(values, Spec):
        raise TypeError(f"{what} is a Spec, which holds no data. Pass an array")
    if values.ndim != 2:
        raise ValueError(f"{what} must have shape [out, in], not {values.shape}")
    return values


class LinearBase(abc.ABC):
    _recipe: Recipe
    _weight: Weight

    def __init__(
        self,
        weight: Input,
        bias: Input | None = None,
        *,
        weights: str = "int8",
        inputs: str = "int8",
        group_size: int | None = None,
        symmetric: bool = True,
        per_tensor: bool = False,
        input_scale: Input | None = None,
        smoothing: Input | None = None,
        activation: Activation | str | None = None,
        variant: str | None = None,
    ) -> None:
        matrix = _arguments.float_data(weight)
        _dtypes.one_of(matrix.dtype, FLOATS, "Linear: weight")
        recipe = checked_recipe(
            "Linear",
            _matrix(matrix, "Linear: weight").shape,
            weight_format(
                "Linear", weights, group_size, symmetric=symmetric, per_tensor=per_tensor
            ),
            inputs,
            bias=bias,
            input_scale=input_scale,
            smoothing=smoothing,
            activation=activation,
        )
        self._follow(recipe, variant)
        self._quantize(matrix, variant)

    @classmethod
    def from_quantized(
        cls: type[Self],
        codes: Input,
        scales: Input,
        zero_points: Input | None = None,
        bias: Input | None = None,
        *,
        weights: str = "int8",
        inputs: str = "int8",
        group_size: int | None = None,
        input_scale: Input | None = None,
        smoothing: Input | None = None,
        activation: Activation | str | None = None,
        variant: str | None = None,
    ) -> Self:
        """Make the layer whose weight is `(codes - zero_points) * scales`.

        Parameters
        ----------
        codes : array_like or Array
            `[out, in]`, one to an element, of any numeric type.
        scales : array_like or Array
            Positive floats, `[out, groups]`. With no groups they may be `[out]` or a scalar.
        zero_points : array_like or Array, optional
            Shaped as `scales`, or one for all groups. The default is the middle of the range.
        bias : array_like or Array, optional
            One float for each output.
        weights : str, default "int8"
            The type that the codes were made for: "int2" to "int8", or "uint2" to "uint8".
        inputs : {"int8", "float"}, default "int8"
            Whether a call quantizes x or leaves it as it is.
        group_size : int, optional
            How many neighbouring inputs of an output share a scale. The default is all of them.
        input_scale : float, optional
            One static scale for x.
        smoothing : array_like or Array, optional
            Positive factors, `[in]`, that divide x's columns. The codes are those of the weight
            after it was smoothed.
        activation : Activation or str, optional
            The function that is applied after the bias.
        variant : str, optional
            The kernel to run, one of `clq.variants(layer)`.

        Returns
        -------
        Linear
            The layer, in the context of `codes` if they are an `Array`, or else the current one.

        Raises
        ------
        TypeError
            If an array does not hold numbers.
        ValueError
            If a code or zero point is not a whole number in the range of `weights`, a scale is not
            positive and finite, a shape does not suit the codes', or `Linear` refuses a keyword.
        OverflowError
            If so many inputs share a scale that their sum might not fit int32.

        Examples
        --------
        >>> layer = clq.Linear.from_quantized([[0, 15]], 0.5, 8, weights="uint4", inputs="float")
        >>> layer(np.float32([1, 2])).tolist()
        [3.0]
        """
        label = "Linear.from_quantized"
        shape = _matrix(_arguments.operand(codes), f"{label}: codes").shape
        named = functools.partial(weight_format, label, weights, group_size)
        widest = named(symmetric=False, per_tensor=False)
        vectors = {"bias": bias, "input_scale": input_scale, "smoothing": smoothing}
        recipe = checked_recipe(label, shape, widest, inputs, activation=activation, **vectors)
        weight = checked_encoded(label, widest, recipe.shape, codes, scales, zero_points)
        found = named(
            symmetric=bool(np.all(weight.zero_points == widest.element.middle)),
            per_tensor=np.ndim(scales) == np.ndim(zero_points) == 0,  # type: ignore[arg-type]
        )
        context = codes.context if isinstance(codes, Array) else None
        return cls._of(replace(recipe, weights=found), weight, variant, context)

    @classmethod
    def load(cls: type[Self], path: str | os.PathLike[str], *, variant: str | None = None) -> Self:
        """Read what `save` wrote, on any device.

        Parameters
        ----------
        path : str or os.PathLike
            The file.
        variant : str, optional
            The kernel to run, one of `clq.variants(layer)`.

        Returns
        -------
        Linear
            The layer, in the current context.

        Raises
        ------
        ValueError
            If the file is damaged, holds something else, or is from a newer release.
        OSError
            If it cannot be read.
        ImportError
            If the `safetensors` extra is not installed.

        Examples
        --------
        >>> clq.Linear([[7.0, -1.0]], weights="int4").save("layer.safetensors")
        >>> clq.Linear.load("layer.safetensors").codes.tolist()
        [[7, -1]]
        """
        label = f"Linear.load: {os.fspath(path)}"
        return cls._of(*_files.restored(_files.read(path, label), label), variant, None)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the layer as a safetensors file.

        Parameters
        ----------
        path : str or os.PathLike
            The file. If the writing fails, a file that was there stays as it was.

        Raises
        ------
        OSError
            If it cannot be written.
        ImportError
            If the `safetensors` extra is not installed.

        Examples
        --------
        >>> clq.Linear([[127.0, -1.0]]).save("layer.safetensors")
        >>> clq.Linear.load("layer.safetensors").scales.tolist()
        [[1.0]]
        """
        _files.write(self._stored(), path)

    @classmethod
    def _of(
        cls: type[Self],
        recipe: Recipe,
        weight: Encoded,
        variant: str | None,
        context: Context | None,
    ) -> Self:
        layer = cls.__new__(cls)
        layer._follow(recipe, variant)
        layer._adopt(weight, variant, context)
        return layer

    def _follow(self, recipe: Recipe, variant: str | None) -> None:
        recipe.check(variant)
        self._recipe = recipe

    def _stored(self) -> _files.Stored:
        return _files.stored(self._recipe, Encoded(self.codes, self.scales, self.zero_points))

    def __getstate__(self) -> dict[str, Any]:
        return self._stored()._asdict()

    def __setstate__(self, state: dict[str, Any]) -> None:
        recipe, weight = _files.restored(_files.Stored(**state), "a pickled Linear")
        self._recipe = recipe
        self._receive(weight)

    def __copy__(self: Self) -> Self:
        return self  # it never changes

    def __deepcopy__(self: Self, memo: dict[int, Any]) -> Self:
        return self

    @abc.abstractmethod
    def _quantize(self, weight: Operand, variant: str | None) -> None: ...

    @abc.abstractmethod
    def _adopt(self, weight: Encoded, variant: str | None, context: Context | None) -> None: ...

    @abc.abstractmethod
    def _receive(self, weight: Encoded) -> None:
        """As `_adopt`, for a pickle's weight. It must not use a device."""

    @property
    def codes(self) -> NDArray[Any]:
        """The quantized weight, `[out, in]`: int8, or uint8 for unsigned weights."""
        return self._weight.codes

    @property
    def scales(self) -> NDArray[np.float32]:
        """The weight's scales, `[out, groups]`."""
        return self._weight.scales

    @property
    def zero_points(self) -> NDArray[Any]:
        """`[out, groups]`, of the codes' type; the middle of their range if it is symmetric."""
        return self._weight.zero_points

    @property
    def out_features(self) -> int:
        """The number of the weight's rows, which is the size of a result's last axis."""
        return self._recipe.shape[0]

    @property
    def in_features(self) -> int:
        """The number of the weight's columns, which is the size of x's last axis."""
        return self._recipe.shape[1]

    @property
    def weights(self) -> str:
        """The type of the weight's codes, such as "int4"."""
        return self._recipe.weights.element.name

    @property
    def inputs(self) -> str:
        """What a call multiplies the weight by: "int8" codes of x, or its "float" values."""
        return input_name(self._recipe.inputs)

    @property
    def group_size(self) -> int | None:
        """How many neighbouring inputs of an output share a scale, or None for all of them."""
        return self._recipe.weights.group_size

    @property
    def symmetric(self) -> bool:
        """Whether it has no zero points but the middle of the range."""
        return self._recipe.weights.symmetric

    @property
    def per_tensor(self) -> bool:
        """Whether the whole weight has one scale."""
        return self._recipe.weights.per_tensor

    @property
    def input_scale(self) -> float | None:
        """The static scale of x, or None."""
        scale = self._recipe.input_scale
        return None if scale is None else float(scale)

    @property
    def smoothing(self) -> NDArray[np.float32] | None:
        """The read-only factors, `[in]`, that divide x's columns, or None."""
        return self._recipe.smoothing

    @property
    def bias(self) -> NDArray[np.float32] | None:
        """The read-only float32 bias, `[out]`, or None."""
        return self._recipe.bias

    @property
    def activation(self) -> Activation | None:
        """The function that is applied after the bias, or None."""
        return self._recipe.activation
