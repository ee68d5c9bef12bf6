"""What the core needs to know before it repeats a call without its description.

The core keys a call by its arguments (csrc/binding/key.h). That is sound if the description depends
on nothing else, and on no array's values but those that the core compares.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from clquant import _core
from clquant._runtime._arguments import Sealed
from clquant._runtime._array import Array, Resident
from clquant._runtime._context import current_context
from clquant._runtime._view import View


def _state_of(kind: type) -> str | None:
    """The attribute that holds all that a description can read of such an object."""
    if not kind.__module__.startswith("clquant."):
        return None
    if issubclass(kind, Resident):
        packs_on_demand = isinstance(vars(kind).get("_view"), functools.cached_property)
        return "__dict__" if packs_on_demand else "_view"
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind)]
        return "_core_arguments" if "_core_arguments" in names else "__dict__"
    return None


def free_arguments(
    describe: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> int:
    """A bit for each argument that is a NumPy array which `describe` passes on without a look."""
    values, bits = [*args, *kwargs.values()], 0
    for index, value in enumerate(values):
        if type(value) is np.ndarray:
            sealed = Sealed(value)
            tried = [*values[:index], sealed, *values[index + 1 :]]
            keywords = dict(zip(kwargs, tried[len(args) :], strict=True))
            try:
                call = describe(*tried[: len(args)], **keywords)
            except Exception:  # it wanted the values, or the call itself is about to raise
                continue
            bits |= any(each is sealed for each in call.arguments.values()) << index
    return bits


_core.start_repeats(Array, Resident, View, current_context, _state_of)
