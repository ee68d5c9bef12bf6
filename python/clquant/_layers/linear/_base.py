"""All of Linear but its arithmetic, so that its reference takes the same arguments and files."""

from __future__ import annotations

import abc
import os
from dataclasses import replace
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from clquant._base import _dtypes
from clquant._formats._format import Format, FormatLike
from clquant._formats._keywords import has_keywords, weight_format, with_fields
from clquant._layers.linear import _files
from clquant._layers.linear._host_weight import HostWeight, checked_weight, encoded_of
from clquant._layers.linear._recipe import FLOATS, Recipe, checked_recipe
from clquant._layers.linear._sums import LayerAccumulator
from clquant._ops.encoded import Encoded
from clquant._ops.epilogue import Activation
from clquant._runtime import _arguments
from clquant._runtime._arguments import Input, Operand
from clquant._runtime._array import Array, Spec
from clquant._runtime._context import Context

Self = TypeVar("Self", bound="LinearBase")


class Weight(Protocol):
    """Whatever can give the fields of `HostWeight`."""

    @property
    def codes(self) -> NDArray[Any]: ...
    @property
    def scales(self) -> NDArray[np.float32]: ...
    @property
    def zero_points(self) -> NDArray[Any]: ...
    @property
    def offsets(self) -> NDArray[np.float32] | None: ...
    @property
    def global_scale(self) -> NDArray[np.float32] | None: ...


def _matrix(values: Operand, what: str) -> Operand:
    if isinstance(values, Spec):
        raise TypeError(f"{what} is a Spec, which holds no data. Pass an array")
    if values.ndim != 2:
        raise ValueError(f"{what} must have shape [out, in], not {values.shape}")
    return values


def _widest(label: str, format: Format, zero_points: Input | None, offsets: Input | None) -> Format:
    """The format that has room for what was given."""
    if offsets is None and zero_points is None:
        return format
    if offsets is not None and zero_points is not None:
        raise ValueError(f"{label}: give zero_points or offsets, not both")
    offset = "zero_point" if offsets is None else "float"
    return with_fields(format, label, offset=offset, symmetric=False, full_range=False)


def _narrowest(recipe: Recipe, named: Format, weight: HostWeight, *, has_one_scale: bool) -> Recipe:
    """What the values show: zero points that say nothing, and scales that 0.1.0 would refuse."""
    is_centred = weight.offsets is None and np.all(weight.zero_points == named.element.middle)
    format = named if is_centred else recipe.weights
    if has_one_scale and not format._two_level and format.group_rows == 1:
        format = Format(format, per_tensor=True)
    return replace(recipe, weights=format, least_version=1 if np.all(weight.scales > 0) else 2)


class LinearBase(abc.ABC):
    _recipe: Recipe
    _weight: Weight
    _encoded_type: type[Encoded] = Encoded

    def __init__(
        self,
        weight: Input,
        bias: Input | None = None,
        *,
        weights: FormatLike = "int8",
        inputs: FormatLike = "int8",
        group_size: int | None = None,
        symmetric: bool = True,
        per_tensor: bool = False,
        input_scale: Input | None = None,
        smoothing: Input | None = None,
        rotation: str | None = None,
        activation: Activation | str | None = None,
        accumulator: LayerAccumulator = None,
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
            rotation=rotation,
            activation=activation,
            accumulator=accumulator,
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
        weights: FormatLike = "int8",
        inputs: FormatLike = "int8",
        group_size: int | None = None,
        offsets: Input | None = None,
        global_scale: Input | None = None,
        permutation: Input | None = None,
        input_scale: Input | None = None,
        smoothing: Input | None = None,
        rotation: str | None = None,
        activation: Activation | str | None = None,
        accumulator: LayerAccumulator = None,
        variant: str | None = None,
    ) -> Self:
        """Make the layer whose weight is `(codes - zero_points) * scales`.

        Parameters
        ----------
        codes : array_like or Array
            `[out, in]`, one to an element. Integers and a table's indexes are of any numeric type.
            Small floats are of their own type, or integers that hold their bits.
        scales : array_like or Array
            Finite values of the format's `scale_dtype`, `[out, groups]`, with `out` divided by any
            `group_rows`. With no groups they may be `[out]` or a scalar. Where they are E8M0 or
            E4M3, uint8 are their bits.
        zero_points : array_like or Array, optional
            Shaped as `scales`, or one for all groups. The default is the middle of the range.
        bias : array_like or Array, optional
            One float for each output.
        weights : str or Format, default "int8"
            The format that the codes were made for.
        inputs : str or Format, default "int8"
            The format that a call gives x, or "float" to leave it as it is.
        group_size : int, optional
            How many neighbouring inputs of an output share a scale. The default is the format's.
        offsets : array_like or Array, optional
            Floats, shaped as `scales`, that unsigned codes add: `codes * scales + offsets`.
        global_scale : float, optional
            The scale of the whole weight, which "nvfp4" has and no other format does.
        permutation : array_like or Array, optional
            `[in]`. Column j of the codes meets input `permutation[j]`.
        input_scale : float, optional
            One static scale for x.
        smoothing : array_like or Array, optional
            Positive factors, `[in]`, that divide x's columns. The codes are those of the weight
            after it was smoothed.
        rotation : str, optional
            As for `Linear`. The codes are those of the weight after `hadamard` rotated its rows.
        activation : Activation or str, optional
            The function that is applied after the bias.
        accumulator : TensorCore, "exact" or Accumulator, optional
            How the products are summed, as for `Linear`.
        variant : str, optional
            The kernel to run, one of `clq.variants(layer)`.

        Returns
        -------
        Linear
            The layer, in the context of `codes` if they are an `Array`, or else the current one.

        Raises
        ------
        TypeError
            If an array does not hold numbers, or the accumulator does not take the formats.
        ValueError
            If a code or zero point is not a whole number in the range of `weights`, a value is not
            finite, a shape does not suit the codes', or `Linear` refuses a keyword.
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
        named = weight_format(label, weights, group_size, symmetric=True, per_tensor=False)
        widest = _widest(label, named, zero_points, offsets)
        given: dict[str, Any] = {"bias": bias, "input_scale": input_scale, "smoothing": smoothing}
        given |= {"permutation": permutation, "rotation": rotation}
        recipe = checked_recipe(
            label, shape, widest, inputs, activation=activation, accumulator=accumulator, **given
        )
        recipe = replace(recipe, least_version=2)
        weight = checked_weight(label, recipe, codes, scales, zero_points, offsets, global_scale)
        axes = [np.ndim(each) for each in (scales, zero_points, offsets)]  # type: ignore[arg-type]
        recipe = _narrowest(recipe, named, weight, has_one_scale=not any(axes))
        context = codes.context if isinstance(codes, Array) else None
        return cls._of(recipe, weight, variant, context)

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
        weight: HostWeight,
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

    def _on_host(self) -> HostWeight:
        weight = self._weight
        return HostWeight(*(getattr(weight, name) for name in HostWeight._fields))

    def _stored(self) -> _files.Stored:
        return _files.stored(self._recipe, self._on_host())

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
    def _adopt(self, weight: HostWeight, variant: str | None, context: Context | None) -> None: ...

    @abc.abstractmethod
    def _receive(self, weight: HostWeight) -> None:
        """As `_adopt`, for a pickle's weight. It must not use a device."""

    @property
    def codes(self) -> NDArray[Any]:
        """The quantized weight, `[out, in]`: int8, uint8, or a small float's own type."""
        return self._weight.codes.view(_dtypes.named(self._recipe.weights.element.dtype))

    @property
    def scales(self) -> NDArray[np.float32]:
        """The scales as float32, `[out, groups]`, with `out` divided by any `group_rows`."""
        return self._weight.scales

    @property
    def zero_points(self) -> NDArray[Any]:
        """`[out, groups]`, of the codes' type; the middle of their range if it is symmetric."""
        return self._weight.zero_points

    @property
    def offsets(self) -> NDArray[np.float32] | None:
        """The floats that are added to each group's weights, shaped as the scales, or None."""
        return self._weight.offsets

    @property
    def global_scale(self) -> float | None:
        """The scale of the whole weight in "nvfp4", or None."""
        scale = self._weight.global_scale
        return None if scale is None else float(scale)

    @property
    def permutation(self) -> NDArray[np.int32] | None:
        """The input that each column of the codes meets, `[in]` and read-only, or None."""
        return self._recipe.permutation

    @property
    def encoded(self) -> Encoded:
        """The quantized weight on the host. Its `decode()` gives the floats that it stands for."""
        return encoded_of(self._encoded_type, self._recipe, self._on_host())

    @property
    def out_features(self) -> int:
        """The number of the weight's rows, which is the size of a result's last axis."""
        return self._recipe.shape[0]

    @property
    def in_features(self) -> int:
        """The number of the weight's columns, which is the size of x's last axis."""
        return self._recipe.shape[1]

    @property
    def weights(self) -> str | Format:
        """The weight's format: a name such as "int4" if the layer's keywords say the rest."""
        weights = self._recipe.weights
        return weights.element.name if has_keywords(weights) else weights

    @property
    def inputs(self) -> str | Format:
        """What a call multiplies the weight by: "float", "int8", "int16" or a `Format`."""
        return self._recipe.input_word or self._recipe.inputs or "float"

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
    def rotation(self) -> str | None:
        """The name of the rotation that x gets after its smoothing, or None."""
        return self._recipe.rotation

    @property
    def bias(self) -> NDArray[np.float32] | None:
        """The read-only float32 bias, `[out]`, or None."""
        return self._recipe.bias

    @property
    def accumulator(self) -> LayerAccumulator:
        """How the products are summed, or None for the fastest way."""
        return self._recipe.accumulator

    @property
    def activation(self) -> Activation | None:
        """The function that is applied after the bias, or None."""
        return self._recipe.activation
