"""What a case's `op` means: the call on a device, and its reference. These tables are all that a
case file can name."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

import clquant
from clquant import acl, reference
from clquant._ops import accumulator as _overflows
from clquant._ops import encoded
from clquant._runtime._call import Call, _operators
from clquant.reference import _general
from clquant.reference._encode import core_results
from clquant.rig._case import Case, Values, mapped

_OBJECTS: dict[str, Callable[..., Any]] = {
    kind.__name__: kind
    for kind in (
        clquant.Accumulator,
        clquant.Activation,
        clquant.Dequantize,
        clquant.Encoded,
        clquant.Format,
        clquant.Requantize,
        clquant.TensorCore,
        clquant.QLSTM.Gate,
        acl.GEMMKernelInfo,
        acl.GEMMLHSMatrixInfo,
        acl.GEMMRHSMatrixInfo,
        acl.GEMMLowpOutputStageInfo,
    )
}
_LAYERS = ("Linear", "QLSTM", "Calibrator")
GENERAL = {
    f"general.{name}": name
    for name in ("bilinear", "elementwise", "gather", "ordered_sums", "reduce", "top")
}
NAMES = (*_operators, *GENERAL, "count_overflows", "accumulator_bits", "Encoded", *_LAYERS)


def built(tree: Any, pack: Callable[..., Any] = lambda b: b) -> Any:
    """The tree with its objects made."""
    if isinstance(tree, tuple):
        return tuple(built(each, pack) for each in tree)
    if not isinstance(tree, dict):
        return tree
    fields = {name: built(value, pack) for name, value in tree.items() if name != "make"}
    makers = {**_OBJECTS, "Packed": pack, "Transposed": lambda x: x.T}
    return makers[tree["make"]](**fields) if "make" in tree else fields


def linear(kind: Any, **options: Any) -> Any:
    return (kind.from_quantized if "codes" in options else kind)(**options)


def _calibrated(kind: Any, batches: Any, axis: Any = None, **options: Any) -> tuple[Values, ...]:
    calibrator = kind(axis=axis)
    for batch in batches:
        calibrator.update(batch)
    return (*calibrator.choose_params(**options), calibrator.range)


def described(op: str, arguments: dict[str, Any], variant: str | None) -> Call | tuple[Values, ...]:
    """The last call of the core, still to be run; or the results, if they come to the host."""
    given = {**arguments, "variant": variant}
    if op == "Calibrator":
        return _calibrated(clquant.Calibrator, **arguments)
    if op == "Linear":
        x = given.pop("x")
        call: Call = linear(clquant.Linear, **given)._describe(x)
        return call
    if op == "QLSTM":
        x, (output, cell) = given.pop("x"), given.pop("state")
        weights = clquant.QLSTM(**given)._arguments
        return Call("lstm", {**weights, "x": x, "output": output, "cell": cell}, op)
    if op in GENERAL:
        return Call(GENERAL[op], given)
    if op == "encode":
        return encoded.describe_results(**given)
    if op == "Encoded":
        decoding = {"dtype": given.pop("dtype", "float32"), "variant": given.pop("variant")}
        return clquant.Encoded(**given)._describe(**decoding)
    if op == "count_overflows":
        return _overflows.describe_count(given.pop("op"), **given)
    if op == "accumulator_bits":
        usual = {"input_zero_point": 0, "weight_zero_point": 0, "bias": None}
        return _overflows.describe_bits(**{**usual, **arguments})
    return _operators[op].describe(**given)


def reference_results(op: str, tree: dict[str, Any]) -> tuple[Values, ...]:
    # Some operators work in place.
    arguments = built(mapped(tree, lambda _, x: x.copy() if isinstance(x, np.ndarray) else x))
    if op == "Calibrator":
        results = _calibrated(reference.Calibrator, **arguments)
    elif op == "Linear":
        x = arguments.pop("x")
        results = linear(reference.Linear, **arguments)(x)
    elif op in GENERAL:
        results = getattr(_general, GENERAL[op])(**arguments)
    elif op == "encode":
        results = core_results(reference.encode(**arguments)._parts)
    elif op == "Encoded":
        dtype = arguments.pop("dtype", "float32")
        results = reference.Encoded(**arguments).decode(dtype)
    elif op == "QLSTM":
        x, state = arguments.pop("x"), arguments.pop("state")
        outputs, (_, cell) = reference.QLSTM(**arguments)(x, state, return_state=True)
        results = outputs, cell
    else:
        function: Any = functools.reduce(getattr, op.split("."), reference)
        results = function(*([arguments.pop("op")] if "op" in arguments else []), **arguments)
    return tuple(map(np.array, results if isinstance(results, tuple) else (results,)))


def result_types(case: Case) -> list[tuple[tuple[int, ...], str]]:
    """Their shapes and types. It raises if the arguments are wrong, and needs no device."""
    if case.op in _LAYERS:
        results: Any = reference_results(case.op, case.arguments)
    else:
        results = _call_of(case).check()
    return [(x.shape, x.dtype.name) for x in (results if isinstance(results, tuple) else [results])]


def _call_of(case: Case) -> Call:
    call = described(case.op, built(case.arguments), None)
    assert isinstance(call, Call)
    return call


def variant_table(case: Case) -> str | None:
    """The operator of the core whose variants apply, or None if only "portable" does."""
    if case.op == "Linear":
        options = {name: value for name, value in case.arguments.items() if name != "x"}
        return str(linear(reference.Linear, **built(options))._recipe.op)
    if case.op == "QLSTM":
        return "lstm"
    if case.op == "Calibrator" or case.arguments.get("kernel", "mmul") != "mmul":
        return None
    return _call_of(case).op
