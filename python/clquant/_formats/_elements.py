"""What one code is. The table is the core's, in csrc/base/format.h."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from clquant import _core
from clquant._runtime import _arguments


class Element(NamedTuple):
    name: str
    kind: str  # "integer", "float" or "table"
    dtype: str  # of a code that has an array's entry to itself
    bits: int
    low: int  # the least code
    high: int
    exponent_bits: int
    mantissa_bits: int  # of an integer, those after the binary point
    bias: int
    specials: str
    held_as: str  # the name of the element that stands for it on a device
    table: tuple[float, ...] = ()

    @property
    def stored(self) -> str:
        """The type in which codes travel, which needs no ml_dtypes."""
        return "int8" if self.dtype == "int8" else "uint8"

    @property
    def largest(self) -> float:
        """The magnitude that a symmetric scale maps a block's amax to."""
        if self.kind == "integer":
            return (self.high - self.middle) / (1 << self.mantissa_bits)
        values = np.abs(self.values())
        return float(values[np.isfinite(values)].max())

    def values(self) -> NDArray[np.float32]:
        """What each of the 256 bytes is worth as a code. No zero point is taken off."""
        return _values(self)

    def operand(self) -> NDArray[np.float32] | None:
        """A table's values by code, the distinct ones in order, their codes and their midpoints."""
        return _operand(self) if self.table else None

    @property
    def middle(self) -> int:
        """The zero point of a symmetric format."""
        return (self.low + self.high + 1) // 2 if self.kind == "integer" else 0

    @property
    def held(self) -> Element:
        return self if self.table else ELEMENTS[self.held_as]

    def to_held(self, codes: NDArray[Any]) -> NDArray[Any]:
        """Codes and zero points move alike, so their differences stay as they are."""
        return _moved(codes, self, self.held)

    def from_held(self, codes: NDArray[Any]) -> NDArray[Any]:
        return _moved(codes, self.held, self)


def _moved(codes: NDArray[Any], source: Element, target: Element) -> NDArray[Any]:
    step = np.uint8((target.middle - source.middle) % 256)
    return (codes.view(np.uint8) + step).view(target.stored)


def _float_values(element: Element) -> NDArray[np.float64]:
    unit, sign = 1 << element.mantissa_bits, 1 << element.exponent_bits + element.mantissa_bits
    codes = np.arange(256) & element.high
    magnitudes = codes % sign
    exponents, mantissas = np.divmod(magnitudes, unit)
    is_normal = (exponents > 0) | (element.specials == "unsigned")
    values = np.ldexp(is_normal + mantissas / unit, exponents + ~is_normal - element.bias)
    if element.specials == "ieee":
        values[magnitudes == sign - unit] = np.inf
        values[magnitudes > sign - unit] = np.nan
    elif element.specials != "none":
        values[codes == sign if element.specials == "zero_nan" else magnitudes == sign - 1] = np.nan
    return np.asarray(np.where(codes < sign, values, -values))


def _read_only(values: NDArray[Any]) -> NDArray[np.float32]:
    frozen = values.astype(np.float32)
    frozen.flags.writeable = False
    return frozen


@functools.lru_cache(maxsize=128)
def _values(element: Element) -> NDArray[np.float32]:
    if element.kind == "float":
        return _read_only(_float_values(element))
    if element.kind == "table":
        return _read_only(np.pad(element.table, (0, 256 - len(element.table))))
    codes = np.arange(256, dtype=np.uint8).view(element.dtype)
    return _read_only(codes / (1 << element.mantissa_bits))


@functools.lru_cache(maxsize=128)
def _operand(element: Element) -> NDArray[np.float32]:
    ordered = np.unique(element.table, return_index=True)
    padded = [np.pad(each, (0, 256 - each.size), "edge") for each in ordered]
    values = padded[0].astype(np.float32)
    midpoints = (values + np.append(values[1:], values[-1])) / np.float32(2)
    return _read_only(np.stack([element.values(), *padded, midpoints]))


def table_of(values: Any, what: str) -> Element:
    with np.errstate(over="ignore"):
        table = _arguments.host_numbers(values, what).astype(np.float32)
    if table.ndim != 1 or not 2 <= table.size <= 256:
        raise ValueError(f"{what} must be a row of 2 to 256 values, but has shape {table.shape}")
    if not 2.0**-60 < np.abs(table).max() < 2.0**60:
        raise ValueError(
            f"{what} must be finite, with a greatest magnitude between 2**-60 and 2**60, "
            f"not {np.abs(table).max()}"
        )
    last = table.size - 1
    own = tuple((table + 0).tolist())
    held_as = _SMALL_TABLE.name if last <= _SMALL_TABLE.high else _TABLE.name
    return _TABLE._replace(bits=last.bit_length(), high=last, held_as=held_as, table=own)


ELEMENTS = {row["name"]: Element(**row) for row in _core.elements()}
_TABLE, _SMALL_TABLE = ELEMENTS.pop("table"), ELEMENTS.pop("table16")
INTEGERS = {name: each for name, each in ELEMENTS.items() if name.startswith(("int", "uint"))}
