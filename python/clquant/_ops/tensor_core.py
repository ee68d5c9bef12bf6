"""The accumulators of float products. docs/reference/tensor-cores.md defines them."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from clquant._base import _dtypes
from clquant._formats import _chips
from clquant._formats._chips import CHIPS, Unit
from clquant._formats._elements import ELEMENTS, Element
from clquant._formats._format import Format
from clquant._runtime import _arguments

_OWN_LIMITS = {"terms": 256, "fraction_bits": 40, "result_bits": 23}
_ROUNDINGS = ("toward_zero", "half_even")
_LEAST_EXPONENTS = {"float16": -14, "bfloat16": -126, "float32": -126, _dtypes.E8M0: -127}
_WIDEST_EXACT = 46  # two limbs of kernels/gemm/emulation/exact.cl
_LONGEST_RUN = 2**31 - 1024


def _listed(names: Iterable[str]) -> str:
    *others, last = names
    return f"{', '.join(others)} or {last}" if others else last


def _check_word(value: object, words: Iterable[str], what: str) -> None:
    if not isinstance(value, str) or value not in words:
        raise ValueError(
            f"TensorCore: {what} must be {_listed(map(repr, words))}, not {value!r:.60}"
        )


@dataclass(frozen=True, repr=False)
class TensorCore:
    """An accumulator that gives the bits of a chip's matrix instruction, on any device.

    The instruction runs over K in order. Each step aligns some products and the sum so far to their
    greatest exponent, cuts off the bits below `fraction_bits`, adds, and rounds to `result_bits`.
    Name a chip, or give those numbers for a unit of your own. float32 operands are read as tf32.

    Measurements of hardware back NVIDIA's chips, except for 8 bits or fewer with "tcgen05" on
    "b200". Those and "mi300" follow published models. See docs/reference/tensor-cores.md.

    Parameters
    ----------
    chip : {"v100", "a100", "ada", "h100", "b200", "mi300"}, optional
        Whose instruction to follow.
    instruction : str, optional
        None is the chip's fastest: "wgmma" on "h100", "tcgen05" on "b200" and "mfma" on "mi300".
        "mma" is NVIDIA's `mma.sync`.
    promote_every : int, optional
        Start the sum again after this many elements of K, and add those sums in float32. It is a
        multiple of what one instruction takes. cuBLAS's FP8 has 128, unless it accumulates fast.
    terms : int, optional
        The products in one step of a unit of your own, from 1 to 256.
    fraction_bits : int, optional
        The bits that its terms keep below the greatest exponent, from 1 to 40.
    result_bits : int, optional
        The bits of fraction in its sum, from 1 to the default of 23. The range is float32's.
    rounding : {"toward_zero", "half_even"}, optional
        How it rounds that sum. The default is toward zero.

    Raises
    ------
    TypeError
        If a number is not an integer.
    ValueError
        If a name is unknown, a number is out of range, or there is both a chip and a unit of your
        own, or neither.

    Examples
    --------
    >>> a, b = np.float16([1024] + [2**-7] * 7), np.float16([1024] + [2**3] * 7)
    >>> for chip in ("v100", "h100"):
    ...     print(clq.gemm(a, b, accumulator=clq.TensorCore(chip), dtype=np.float32) - 2**20)
    0.0
    0.375
    >>> clq.TensorCore(terms=32, fraction_bits=13)
    TensorCore(terms=32, fraction_bits=13, result_bits=23, rounding='toward_zero')
    """

    chip: str | None = None
    _: KW_ONLY
    instruction: str | None = None
    promote_every: int | None = None
    terms: int | None = None
    fraction_bits: int | None = None
    result_bits: int | None = None
    rounding: str | None = None

    def __post_init__(self) -> None:
        if self.chip is None:
            self._settle_own_unit()
        else:
            self._settle_chip(self.chip)
        if self.promote_every is not None:
            self._settle_number("promote_every", _LONGEST_RUN)

    def _settle_number(self, name: str, limit: int) -> None:
        number = _arguments.whole_number(getattr(self, name), f"TensorCore: {name}")
        if not 1 <= number <= limit:
            raise ValueError(f"TensorCore: {name} must be from 1 to {limit}, not {number}")
        vars(self)[name] = int(number)

    def _settle_chip(self, chip: str) -> None:
        _check_word(chip, CHIPS, "chip")
        for name in (*_OWN_LIMITS, "rounding"):
            if getattr(self, name) is not None:
                raise ValueError(
                    f"TensorCore: {name} describes a unit of your own. Leave out it or the chip"
                )
        if self.instruction is not None:
            _check_word(self.instruction, CHIPS[chip], f"the instruction of {chip!r}")
        if self.instruction == next(iter(CHIPS[chip])):
            vars(self)["instruction"] = None

    def _settle_own_unit(self) -> None:
        if self.terms is None or self.fraction_bits is None or self.instruction is not None:
            raise ValueError(
                f"TensorCore needs a chip, which is {_listed(map(repr, CHIPS))}, or else terms and "
                "fraction_bits, with no instruction"
            )
        for name, default in (("result_bits", 23), ("rounding", _ROUNDINGS[0])):
            if getattr(self, name) is None:
                vars(self)[name] = default
        _check_word(self.rounding, _ROUNDINGS, "rounding")
        for name, limit in _OWN_LIMITS.items():
            self._settle_number(name, limit)

    def __repr__(self) -> str:
        given = _given(self).items()
        words = (repr(value) if name == "chip" else f"{name}={value!r}" for name, value in given)
        return f"TensorCore({', '.join(words)})"


FloatAccumulator: TypeAlias = TensorCore | Literal["exact"] | None


def _given(core: TensorCore) -> dict[str, Any]:
    return {name: value for name, value in dataclasses.asdict(core).items() if value is not None}


def checked_accumulator(value: object, label: str) -> FloatAccumulator:
    if value is None or isinstance(value, TensorCore):
        return value
    if isinstance(value, str) and value == "exact":
        return "exact"
    cure = f". Write clq.TensorCore({value!r})" if isinstance(value, str) and value in CHIPS else ""
    raise (ValueError if isinstance(value, str) else TypeError)(
        f'{label}: the accumulator of floats must be None, "exact" or a clq.TensorCore, '
        f"not {value!r:.80}{cure}"
    )


def to_keywords(accumulator: FloatAccumulator) -> dict[str, Any] | str | None:
    """Plain data, for a file."""
    return _given(accumulator) if isinstance(accumulator, TensorCore) else accumulator


def from_keywords(stored: object) -> FloatAccumulator:
    if isinstance(stored, dict):
        return TensorCore(**stored)
    return checked_accumulator(stored, "a stored layer")


class Side(NamedTuple):
    """What a rule needs to know of an operand."""

    name: str  # of its element or its type
    element: Element | None = None
    block: int | None = None  # of K, if its scales change along K
    scale_dtype: str = "float32"
    offset: str | None = None


def side_of(operand: Side | Format | str) -> Side:
    if isinstance(operand, Format):
        element, size = operand.element, operand.group_size
        return Side(element.name, element, size, operand.scale_dtype, operand.offset)
    if isinstance(operand, Side):
        return operand
    name = "float32" if operand == "float64" else operand
    return Side(name, ELEMENTS[name] if name in _dtypes.SMALL_FLOATS else None)


def _grid_of(side: Side, label: str) -> tuple[int, int]:
    """The exponent of a unit that all its values are whole numbers of, and those numbers' bits."""
    element = side.element
    if element is None:
        raise TypeError(
            f'{label}: accumulator="exact" takes elements of 8 bits or fewer, not {side.name}. '
            "Encode that operand, or use None or a TensorCore"
        )
    if element.kind == "integer":
        return -element.mantissa_bits, element.bits
    values = np.abs(element.values()[: element.high + 1])
    ratios = [each.as_integer_ratio() for each in values[np.isfinite(values)].tolist() if each]
    unit = min((top & -top).bit_length() - bottom.bit_length() for top, bottom in ratios)
    width = int(np.frexp(element.largest)[1]) - unit
    if width > _WIDEST_EXACT:
        raise ValueError(
            f'{label}: accumulator="exact" takes elements that span up to {_WIDEST_EXACT} bits, '
            f"but {side.name} spans {width}. Use a narrower element, or accumulator=None"
        )
    return unit, width


def _pair_error(core: TensorCore, a: Side, b: Side, label: str) -> TypeError:
    assert core.chip is not None
    forms = CHIPS[core.chip][core.instruction or next(iter(CHIPS[core.chip]))]
    takes = "; ".join(_listed(form.types) for form in forms)
    others = [f"TensorCore({c!r})" for c in CHIPS if _chips.form_for(c, None, a.name, b.name)]
    others += ['"exact"'] if a.element and b.element else []
    return TypeError(
        f"{label}: {core!r} has no instruction for {a.name} times {b.name}. Both must be of one of "
        f"these: {takes}. This pair works with accumulator={_listed([*others, 'None'])}"
    )


def _with_block_scales(unit: Unit, a: Side, b: Side) -> Unit:
    """Blackwell's instructions take some block scales as operands."""
    if a.block is None or b.block is None or a.scale_dtype != b.scale_dtype:
        return unit
    common = np.gcd(a.block, b.block)
    are_fp4 = _chips.chip_type(a.name) == _chips.chip_type(b.name) == _chips.FP4
    if are_fp4 and common % 16 == 0 and a.scale_dtype in (_dtypes.E8M0, "float8_e4m3fn"):
        return _chips.BLOCKS_OF_FP4
    return _chips.MX if a.scale_dtype == _dtypes.E8M0 and common % 32 == 0 else unit


def _unit_of(core: TensorCore, a: Side, b: Side, label: str) -> Unit:
    if core.chip is None:
        for side in (a, b):
            if side.element and side.element.kind != "float":
                raise TypeError(
                    f'{label}: a TensorCore takes floats, not {side.name}. Use "exact" or None'
                )
        sizes = {name: getattr(core, name) for name in _OWN_LIMITS}
        return Unit(
            "aligned", **sizes, floor=_chips.NO_FLOOR, to_nearest=core.rounding == "half_even"
        )
    form = _chips.form_for(core.chip, core.instruction, a.name, b.name)
    if form is None:
        raise _pair_error(core, a, b, label)
    return _with_block_scales(form.unit, a, b) if _chips.FP4 in form.types else form.unit


def _least_exponent(side: Side, unit: Unit) -> int:
    name = {"widened_fp8": "float16", "blocks_of_fp4": side.scale_dtype}.get(unit.sums, side.name)
    return _LEAST_EXPONENTS[name] if name in _LEAST_EXPONENTS else 1 - ELEMENTS[name].bias


def _interval(cuts: dict[str, int | None], depth: int, label: str) -> int:
    """The length of the runs that K is cut into, or 0."""
    lengths = {name: length for name, length in cuts.items() if length}
    if not lengths:
        return 0
    least = min(lengths, key=lengths.__getitem__)
    if lengths[least] % depth:
        cure = 'accumulator="exact" and None take any block'
        if least == "promote_every":
            cure = f"Use {-(-lengths[least] // depth) * depth}"
        elif lengths[least] == 1:
            cure = "Blocks must run along K, as in gemm(encode(x), encode(w).T)"
        raise ValueError(
            f"{label}: this instruction takes {depth} elements of K at a time, so {least} must be "
            f"a multiple of {depth}, not {lengths[least]}. {cure}"
        )
    for name, length in lengths.items():
        if length % lengths[least]:
            raise ValueError(
                f"{label}: {name} is {length} and {least} is {lengths[least]}, but sums are cut "
                "at both, so one must be a multiple of the other"
            )
    return min(lengths[least], _LONGEST_RUN // depth * depth)


@functools.lru_cache(maxsize=256)
def _options(accumulator: TensorCore | str, a: Side, b: Side, label: str) -> dict[str, Any]:
    if "float" in (a.offset, b.offset):
        raise ValueError(f"{label}: float offsets are added after decoding. Use accumulator=None")
    blocks = {"the first operand's block": a.block, "the second operand's block": b.block}
    if not isinstance(accumulator, TensorCore):
        (a_unit, a_width), (b_unit, b_width) = _grid_of(a, label), _grid_of(b, label)
        grids = {"a_exponent": a_unit, "a_width": a_width, "b_exponent": b_unit, "b_width": b_width}
        return {"sums": "exact", "interval": _interval(blocks, 1, label), **grids}
    unit = _unit_of(accumulator, a, b, label)
    cuts = {"promote_every": accumulator.promote_every}
    if unit not in (_chips.MX, _chips.BLOCKS_OF_FP4):
        cuts |= blocks
    return {
        **unit._asdict(),
        "interval": _interval(cuts, unit.depth, label),
        "a_exponent": _least_exponent(a, unit),
        "b_exponent": _least_exponent(b, unit),
    }


def rule_options(
    accumulator: FloatAccumulator, a: Side | Format | str, b: Side | Format | str, label: str
) -> dict[str, Any]:
    """An operator's CLQ_RULE_OPTIONS, for operands of these formats or types."""
    return {} if accumulator is None else dict(_options(accumulator, side_of(a), side_of(b), label))
