"""All of Linear but its arithmetic, so that its reference takes the same arguments and files."""

from __future__ import annotations

import abc
import os
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from clquant._base import _dtypes
from clquant._layers.linear import _files
from clquant._layers.linear._codes import Quantized, checked_codes
from clquant._layers.linear._recipe import Recipe, checked_recipe
from clquant._ops.epilogue import Activation
from clquant._runtime import _arguments
from clquant._runtime._arguments import Input, Operand, Output
from clquant._runtime._array import Array, Spec
from clquant._runtime._call import Call
from clquant._runtime._context import Context

Self = TypeVar("Self", bound="LinearBase")
_FLOATS = (*_dtypes.FLOATS, "float64")


def linear_call(op: str, x: Input, out: Output, arguments: dict[str, Any]) -> Call:
    floats = _arguments.float_data(x)
    dtype = _dtypes.one_of(floats.dtype, _FLOATS, "Linear: x")
    place = _arguments.destination(out, "Linear: out")
    return Call(op, {"x": floats, "dtype": dtype, "out": place, **arguments}, "Linear")


def _matrix(values: Operand, what: str) -> Operand:
    if isinstance(values, Spec):
        raise TypeError(f"{what} is a Spec, which holds no data. Pass an array")
    if values.ndim != 2:
        raise ValueError(f"{what} must have shape [out, in], not {values.shape}")
    return values


class LinearBase(abc.ABC):
    _recipe: Recipe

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
        _dtypes.one_of(matrix.dtype, _FLOATS, "Linear: weight")
        recipe = checked_recipe(
            "Linear",
            _matrix(matrix, "Linear: weight").shape,
            bias,
            weights=weights,
            inputs=inputs,
            group_size=group_size,
            symmetric=symmetric,
            per_tensor=per_tensor,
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
        """The layer whose weight is `(codes - zero_points) * scales`.

        `codes` are `[out, in]`, one to an element. `scales` and `zero_points` are `[out, groups]`;
        with no groups they may be `[out]` or scalars. No `zero_points` means the middle of the
        range. With `smoothing`, the codes are those of the weight after it was smoothed.

        >>> layer = clq.Linear.from_quantized([[0, 15]], 0.5, 8, weights="uint4", inputs="float")
        >>> layer(np.float32([1, 2])).tolist()
        [3.0]
        """
        label = "Linear.from_quantized"
        recipe = checked_recipe(
            label,
            _matrix(_arguments.operand(codes), f"{label}: codes").shape,
            bias,
            activation=activation,
            smoothing=smoothing,
            input_scale=input_scale,
            group_size=group_size,
            inputs=inputs,
            weights=weights,
            symmetric=False,
            per_tensor=False,
        )
        weight = checked_codes(label, recipe, codes, scales, zero_points)
        recipe = replace(
            recipe,
            symmetric=bool(np.all(weight.zero_points == recipe.middle)),
            per_tensor=np.ndim(scales) == np.ndim(zero_points) == 0,  # type: ignore[arg-type]
        )
        return cls._of(recipe, weight, variant, codes.context if isinstance(codes, Array) else None)

    @classmethod
    def load(cls: type[Self], path: str | os.PathLike[str], *, variant: str | None = None) -> Self:
        """Read what `save` wrote, on any device. Needs the `safetensors` extra."""
        label = f"Linear.load: {os.fspath(path)}"
        return cls._of(*_files.restored(_files.read(path, label), label), variant, None)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a safetensors file. If that fails, a file that was there stays as it was."""
        _files.write(self._stored(), path)

    @classmethod
    def _of(
        cls: type[Self],
        recipe: Recipe,
        weight: Quantized,
        variant: str | None,
        context: Context | None,
    ) -> Self:
        layer = cls.__new__(cls)
        layer._follow(recipe, variant)
        layer._adopt(weight, variant, context)
        return layer

    def _follow(self, recipe: Recipe, variant: str | None) -> None:
        """What the core would refuse in every call, it refuses now."""
        self._recipe = recipe
        self._dry_call(Spec(self.in_features, np.float32), None, variant).check()

    def _dry_call(self, x: Input, out: Output, variant: str | None = None) -> Call:
        weights = Spec(self._recipe.shape[::-1], np.int8)
        arguments = {"weights": weights, "variant": variant, **self._recipe.options()}
        return linear_call(self._recipe.op, x, out, arguments)

    def _stored(self) -> _files.Stored:
        return _files.stored(self._recipe, Quantized(self.codes, self.scales, self.zero_points))

    def __getstate__(self) -> dict[str, Any]:
        return self._stored()._asdict()

    def __setstate__(self, state: dict[str, Any]) -> None:
        recipe, weight = _files.restored(_files.Stored(**state), "a pickled Linear")
        self._follow(recipe, None)
        self._adopt(weight, None, None)

    def __copy__(self: Self) -> Self:
        return self  # it never changes

    def __deepcopy__(self: Self, memo: dict[int, Any]) -> Self:
        return self

    @abc.abstractmethod
    def _quantize(self, weight: Operand, variant: str | None) -> None: ...

    @abc.abstractmethod
    def _adopt(self, weight: Quantized, variant: str | None, context: Context | None) -> None: ...

    @property
    @abc.abstractmethod
    def codes(self) -> NDArray[Any]:
        """The quantized weight, `[out, in]`: int8, or uint8 for unsigned weights."""

    @property
    @abc.abstractmethod
    def scales(self) -> NDArray[np.float32]:
        """`[out, groups]`."""

    @property
    @abc.abstractmethod
    def zero_points(self) -> NDArray[Any]:
        """`[out, groups]`, of the codes' type; the middle of their range if it is symmetric."""

    @property
    def out_features(self) -> int:
        return self._recipe.shape[0]

    @property
    def in_features(self) -> int:
        return self._recipe.shape[1]

    @property
    def weights(self) -> str:
        return self._recipe.weights

    @property
    def inputs(self) -> str:
        return self._recipe.inputs

    @property
    def group_size(self) -> int | None:
        return self._recipe.group_size

    @property
    def symmetric(self) -> bool:
        return self._recipe.symmetric

    @property
    def per_tensor(self) -> bool:
        return self._recipe.per_tensor

    @property
    def input_scale(self) -> float | None:
        scale = self._recipe.input_scale
        return None if scale is None else float(scale)

    @property
    def smoothing(self) -> NDArray[np.float32] | None:
        return self._recipe.smoothing

    @property
    def bias(self) -> NDArray[np.float32] | None:
        return self._recipe.bias

    @property
    def activation(self) -> Activation | None:
        return self._recipe.activation
