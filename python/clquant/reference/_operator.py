"""Gives NumPy arithmetic its operator's signature, docstring, checks and `out`."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, Generic, ParamSpec, Protocol, TypeAlias, TypeVar, cast, overload

import numpy as np
from numpy.typing import NDArray

from clquant._runtime._array import Array, Packed
from clquant._runtime._call import find_operator
from clquant._runtime._results import AnyResult, Checked, Out

Parameters = ParamSpec("Parameters")
Results = TypeVar("Results")
Reference = TypeVar("Reference", bound=Callable[..., Any])
Values: TypeAlias = NDArray[Any]


def on_host(value: Any) -> Any:
    return value.numpy() if isinstance(value, Array | Packed) else value


def float32(values: Any) -> Values:
    return np.asarray(on_host(values)).astype(np.float32)


def int64(values: Any) -> Values:
    return np.asarray(on_host(values)).astype(np.int64)


def int64_or_zero(values: Any) -> Values:
    return int64(0 if values is None else values)


def documented_as(original: Callable[..., Any]) -> Callable[[Reference], Reference]:
    """Gives a reference its operator's docstring, in which its own follows the summary."""

    def document(reference: Reference) -> Reference:
        package = reference.__module__.split("._")[0].replace("clquant.reference", "clq")
        remark = f"This is the reference of `{package}.{original.__name__}`, in plain NumPy."
        summary, _, rest = inspect.cleandoc(original.__doc__ or "").partition("\n\n")
        own = inspect.cleandoc(reference.__doc__ or "")
        reference.__doc__ = "\n\n".join(filter(None, (summary, remark, own, rest)))
        return reference

    return document


class OnHost(Protocol):
    """The result is `out`, or else a NumPy array."""

    @overload
    def __call__(self, *args: Any, out: Out, **kwargs: Any) -> Out: ...
    @overload
    def __call__(self, *args: Any, **kwargs: Any) -> np.ndarray: ...


class reference_giving(Generic[Results]):
    """`Results` tells a type checker what the reference returns, as for `operator_giving`."""

    @staticmethod
    def of(
        operator: Checked[Parameters] | AnyResult,
    ) -> Callable[[Callable[..., Any]], Checked[Parameters] | Results]:
        """The arithmetic receives the arguments that it names, as the user gave them."""
        return lambda arithmetic: cast(Results, as_reference(operator, arithmetic))


reference_of = reference_giving[OnHost].of


def as_reference(operator: Callable[..., Any], arithmetic: Callable[..., Any]) -> OnHost:
    found = find_operator(operator)
    signature = inspect.signature(operator)
    names = inspect.signature(arithmetic).parameters.keys()

    @functools.wraps(operator, assigned=("__name__", "__qualname__"))
    def reference(*args: Any, **kwargs: Any) -> Any:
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
        result = tuple(map(np.asarray, result)) if isinstance(result, tuple) else np.asarray(result)
        return found.named(call.present(result) if call.present else result)

    reference.__module__ = arithmetic.__module__.split("._")[0]  # where pickle finds it
    return documented_as(operator)(reference)
