"""Gives NumPy arithmetic its operator's signature, checks and `out`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeAlias

import numpy as np
from numpy.typing import NDArray

from clquant._runtime._array import Array, Packed
from clquant._runtime._call import find_operator
from clquant._runtime._results import AnyResult, Checked

Parameters = ParamSpec("Parameters")
Values: TypeAlias = NDArray[Any]


def on_host(value: Any) -> Any:
    return value.numpy() if isinstance(value, Array | Packed) else value


def float32(values: Any) -> Values:
    return np.asarray(on_host(values)).astype(np.float32)


def int64(values: Any) -> Values:
    return np.asarray(on_host(values)).astype(np.int64)


def int64_or_zero(values: Any) -> Values:
    return int64(0 if values is None else values)


def reference_of(
    operator: Checked[Parameters] | AnyResult,
) -> Callable[[Callable[..., Any]], Callable[Parameters, Any]]:
    """The arithmetic receives the arguments that it names, as the user gave them."""
    found = find_operator(operator)
    signature = inspect.signature(operator)

    def wrap(arithmetic: Callable[..., Any]) -> Callable[Parameters, Any]:
        names = inspect.signature(arithmetic).parameters.keys()

        @functools.wraps(found.function, assigned=("__name__", "__qualname__", "__doc__"))
        def reference(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Any:
            call = found.describe(*args, **kwargs)
            call.check()
            given = signature.bind(*args, **kwargs)
            given.apply_defaults()
            with np.errstate(all="ignore"):
                result = arithmetic(
                    **{name: given.arguments[name] for name in names & given.arguments.keys()}
                )
            out = call.arguments.get("out")
            if out is not None:
                out[...] = result
                return out
            result = (
                tuple(map(np.asarray, result)) if isinstance(result, tuple) else np.asarray(result)
            )
            return found.named(call.present(result) if call.present else result)

        reference.__module__ = arithmetic.__module__.split("._")[0]  # where pickle finds it
        return reference

    return wrap
