"""The matrix instructions of some chips, as the numbers of docs/reference/tensor-cores.md."""

from __future__ import annotations

from typing import NamedTuple


class Unit(NamedTuple):
    """`sums` is one of the kinds in csrc/ops/gemm/rule.h."""

    sums: str
    terms: int
    fraction_bits: int
    result_bits: int
    floor: int
    to_nearest: bool = False

    @property
    def depth(self) -> int:
        """The elements of K that one instruction takes."""
        return 2 * self.terms if self.sums in ("widened_fp8", "cdna3_fp8") else self.terms


class Form(NamedTuple):
    """An instruction for any pair of some types."""

    types: tuple[str, ...]
    unit: Unit
    has_records: bool


FP8 = ("float8_e4m3fn", "float8_e5m2")
FNUZ = ("float8_e4m3fnuz", "float8_e5m2fnuz")
FP4 = "float4_e2m1fn"
NO_FLOOR = -1000

MX = Unit("aligned_mx", 32, 25, 23, -133)
BLOCKS_OF_FP4 = Unit("blocks_of_fp4", 64, 35, 23, -139)


def _wide(unit: Unit, has_records: bool = True) -> list[Form]:
    return [
        Form(("float16",), unit, has_records),
        Form(("bfloat16",), unit, has_records),
        Form(("float32",), unit._replace(terms=unit.terms // 2), has_records),
    ]


_AMPERE = _wide(Unit("aligned", 8, 24, 23, -132))
_HOPPER = _wide(Unit("aligned", 16, 25, 23, -133))
_WIDENED = Unit("widened_fp8", 16, 25, 23, -133)
_BLACKWELL_BYTES = (*FP8, "float6_e2m3fn", "float6_e3m2fn", FP4)

# A chip's first instruction is its fastest.
CHIPS = {
    "v100": {"mma": [Form(("float16",), Unit("aligned", 4, 23, 23, -131), True)]},
    "a100": {"mma": _AMPERE},
    "ada": {"mma": [*_AMPERE, Form(FP8, Unit("aligned", 16, 13, 13, -132), True)]},
    "h100": {
        "wgmma": [*_HOPPER, Form(FP8, Unit("aligned", 32, 13, 13, -133), True)],
        "mma": [*_HOPPER, Form(FP8, _WIDENED, True)],
    },
    "b200": {
        "tcgen05": [*_HOPPER, Form(_BLACKWELL_BYTES, MX._replace(sums="aligned"), False)],
        "mma": [*_HOPPER, Form(FP8, _WIDENED, True)],
    },
    "mi300": {
        "mfma": [
            *_wide(Unit("cdna3", 8, 24, 23, NO_FLOOR, True), has_records=False),
            Form(FNUZ, Unit("cdna3_fp8", 8, 24, 23, NO_FLOOR, True), False),
        ]
    },
}

_SAME_VALUES = {"e2m1": FP4, "e2m3": "float6_e2m3fn", "e3m2": "float6_e3m2fn"}


def chip_type(name: str) -> str:
    return _SAME_VALUES.get(name, name)


def form_for(chip: str, instruction: str | None, a: str, b: str) -> Form | None:
    forms = CHIPS[chip][instruction or next(iter(CHIPS[chip]))]
    return next((each for each in forms if {chip_type(a), chip_type(b)} <= {*each.types}), None)
