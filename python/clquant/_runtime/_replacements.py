"""From the arrays that `Plan.run` is given, by the operator's public names, to the core's."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from clquant._base import _dtypes
from clquant._runtime import _arguments
from clquant._runtime._array import Array, Described, Packed, Resident, Spec
from clquant._runtime._call import Call


def _takes_an_array(parameter: inspect.Parameter) -> bool:
    return any(kind in str(parameter.annotation) for kind in ("Input", "Array"))


def _without_data(value: Any) -> Any:
    if isinstance(value, Packed):
        return value  # packed weights have no Spec
    if hasattr(value, "_with_parts"):  # an Encoded
        return value._with_parts(_without_data)
    array = _arguments.operand(value)
    return Spec(array.shape, array.dtype if array.dtype.name in _dtypes.STORABLE else np.float64)


def _encoding_of(value: Any) -> tuple[Any, ...] | None:
    """What an Encoded tells a call besides its parts' shapes and data."""
    if not hasattr(value, "_with_parts"):
        return None
    return value.format, value._transposed, value.permutation is None


def refuse_host_result(arguments: dict[str, Any], label: str) -> None:
    if isinstance(arguments.get("out"), np.ndarray):
        raise TypeError(
            f"{label}: a plan writes to a clq.Array, not a NumPy array. Use clq.to_device"
        )


class Template:
    """A configured call's public arguments, with a `Spec` for each array."""

    def __init__(
        self, describe: Callable[..., Call], given: inspect.BoundArguments, bound: Call
    ) -> None:
        given.apply_defaults()
        parameters = given.signature.parameters
        self._describe, self._bound, self._label = describe, bound, bound.label or bound.op
        arrays = [
            name
            for name, value in given.arguments.items()
            if value is not None and _takes_an_array(parameters[name])
        ]
        self._replaceable = arrays if bound.in_place else [*arrays, "out"]
        self.arguments = {
            name: _without_data(value) if name in arrays else value
            for name, value in given.arguments.items()
            if name != "out"
        }

    @functools.cached_property
    def _core_arrays(self) -> set[str]:
        described = self._describe(**self.arguments).arguments
        return {name for name, value in described.items() if isinstance(value, Described)}

    def _check_names(self, arrays: dict[str, Any]) -> None:
        for name, value in arrays.items():
            if name not in self._replaceable or value is None:
                raise TypeError(
                    f"{self._label}: run takes arrays for {', '.join(self._replaceable)}, but "
                    f"{name} {'is None' if name in self._replaceable else 'is none of them'}"
                )
            if isinstance(value, Spec):
                raise TypeError(f"{self._label}: a Spec holds no data. Pass an array")
            if _encoding_of(value) != _encoding_of(self.arguments.get(name)):
                raise ValueError(
                    f"{self._label}: {name} was configured as {self.arguments.get(name)!r}, and "
                    "cannot be replaced by one that is encoded otherwise. Configure another plan"
                )

    def _stays(self, name: str, described: Any) -> bool:
        """An array that stays is a `Spec`, but packed weights have none."""
        if isinstance(described, Resident) and not isinstance(described, Array):
            return bool(described._view == self._bound.arguments[name]._view)
        return isinstance(described, Spec)

    def changes(self, arrays: dict[str, Any]) -> dict[str, Any]:
        """The core's arguments that these arrays replace."""
        if not arrays:
            return {}
        self._check_names(arrays)
        inputs = {name: value for name, value in arrays.items() if name != "out"}
        changed = {
            name: value
            for name, value in self._describe(**{**self.arguments, **inputs}).arguments.items()
            if name in self._core_arrays and not self._stays(name, value)
        }
        if "out" in arrays:
            changed["out"] = _arguments.writable(arrays["out"], f"{self._label}: out")
        refuse_host_result(changed, self._label)
        for name, value in changed.items():
            before, after = _without_data(self._bound.arguments[name]), _without_data(value)
            if after._view._replace(buffer=None) != before._view._replace(buffer=None):
                raise ValueError(
                    f"{self._label}: {name} was configured as {before!r}, and cannot be replaced "
                    f"by {after!r}. Configure another plan"
                )
        return changed
