"""What a case must give: the reference's bits, or its values within a bound from the docs."""

from __future__ import annotations

import hashlib
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from clquant import reference
from clquant.rig import _subjects
from clquant.rig._case import Case, Values, bits_of, is_float, little_endian, mapped
from clquant.rig._cases._quantizing import TRANSCENDENTAL

_ULP = 2.0**-23
_REFERENCE_STEPS = 2  # the reference's own four roundings, of half a unit each


@dataclass(frozen=True)
class Expectation:
    results: tuple[Values, ...]
    tolerance: Values | None = None
    """For each element of the one result, if it is inexact."""

    def differences(self, observed: tuple[Values, ...]) -> list[str]:
        pairs = enumerate(zip(observed, self.results, strict=True))
        found = (self._difference(at, *pair) for at, pair in pairs)
        return [each for each in found if each]

    def _difference(self, number: int, observed: Values, expected: Values) -> str:
        if (observed.dtype, observed.shape) != (expected.dtype, expected.shape):
            return (
                f"result {number} is {observed.dtype} {observed.shape}, "
                f"not {expected.dtype} {expected.shape}"
            )
        wrong = _canonical(observed) != _canonical(expected)
        if self.tolerance is not None:
            with np.errstate(invalid="ignore"):
                wrong &= ~(abs(observed.astype("f8") - expected.astype("f8")) <= self.tolerance)
        if not wrong.any():
            return ""
        at = tuple(np.argwhere(wrong)[0].tolist())
        within = "" if self.tolerance is None else f" within {self.tolerance[at]:.3g}"
        return (
            f"{wrong.sum()} of {wrong.size} values of result {number} are wrong; at {list(at)}, "
            f"expected {expected[at]!s}{within} and got {observed[at]!s}"
        )


def _canonical(values: Values) -> Values:
    """Its bits, with all set in any NaN."""
    bits = bits_of(values)
    with np.errstate(invalid="ignore"):
        return np.where(values != values, ~bits.dtype.type(0), bits) if is_float(values) else bits


def fingerprint(results: tuple[Values, ...]) -> str:
    hashed = hashlib.sha256()
    for each in results:
        hashed.update(f"{each.dtype.name}{list(each.shape)}".encode())
        hashed.update(little_endian(_canonical(each)))
    return hashed.hexdigest()[:32]


def _magnitudes(case: Case) -> Values:
    """The same call on the sizes of its terms."""

    def size(path: str, value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return abs(value.astype(np.float32))
        return abs(value) if path in ("alpha", "beta") else value

    return _subjects.reference_results(case.op, mapped(case.arguments, size))[0].astype("f8")


def _layer_bound(arguments: dict[str, Any]) -> Values | None:
    options = _subjects.built(arguments)
    x = options.pop("x")
    layer: reference.Linear = _subjects.linear(reference.Linear, **options)
    return layer._bound(x)


def _activation_bound(arguments: dict[str, Any]) -> Values | None:
    stage = arguments["stage"]
    activation = stage.get("activation")
    if not activation or activation["name"] not in TRANSCENDENTAL:
        return None
    plain = {**arguments, "stage": {**stage, "activation": None}}
    (x,) = _subjects.reference_results("requantize", plain)
    return np.asarray(
        2.0**-19 * np.maximum(abs(x.astype("f8")), max(1, abs(activation.get("a", 1))))
    )


def _bound(case: Case, result: Values) -> Values | None:
    """Ahead of the rounding to the result's type. arithmetic.md and layers.md give each."""
    arguments = case.arguments
    if case.op == "requantize":
        return _activation_bound(arguments)
    if case.op == "Linear":
        return _layer_bound(arguments)
    if case.op == "gemm":
        if "accumulator" in arguments:  # with None, the data of these cases sums exactly
            return None
        depth = arguments["a"].shape[-1]
    elif case.op == "acl.gemm" and arguments.get("kernel") == "mmul":
        depth = arguments["info"]["k"]
    elif case.op == "conv2d" and is_float(result) and "output" not in arguments:
        if arguments.get("algorithm") == "winograd":
            return np.full(result.shape, 0.25)  # no bound is promised; the data is whole numbers
        depth = math.prod(arguments["w"].shape[1:])
    else:
        return None
    return np.asarray((depth + 3 + _REFERENCE_STEPS) * _ULP * _magnitudes(case))


def expectation_of(case: Case) -> Expectation:
    results = _subjects.reference_results(case.op, case.arguments)
    bound = _bound(case, results[0])
    if bound is None:
        return Expectation(results)
    kind = np.finfo(results[0].dtype)  # the device and the reference each round to it
    rounding = float(kind.eps) * (abs(results[0].astype("f8")) + bound)
    return Expectation(results, np.asarray(bound + rounding + float(kind.smallest_subnormal)))
