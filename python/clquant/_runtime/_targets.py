"""The names of instruction sets and of their families. They are for reports: no kernel is chosen
by them."""

from __future__ import annotations

import re

_MALI_FAMILIES = {
    "bifrost": "g31 g51 g52 g71 g72 g76",
    "valhall": "g57 g68 g77 g78 g310 g510 g610 g615 g710 g715",
}
_NVIDIA_FAMILIES = {
    100: "blackwell",
    90: "hopper",
    89: "ada",
    80: "ampere",
    75: "turing",
    70: "volta",
    60: "pascal",
}


def target_of(device_name: str, known_to_the_core: str) -> str:
    """Only its name tells which Mali, or which of AMD's instruction sets, a device is."""
    named = re.search(r"(?:Mali|Immortalis)-([GT]\d+)|^(gfx[0-9a-f]+)", device_name)
    return (named[1] or named[2]).lower() if named else known_to_the_core


def family_of(target: str) -> str:
    if re.fullmatch(r"t\d+", target):
        return "midgard"
    if re.fullmatch(r"g\d+", target):
        known = (name for name, chips in _MALI_FAMILIES.items() if target in chips.split())
        return next(known, "fifth_gen")
    if target.startswith("sm_"):
        known = (name for first, name in _NVIDIA_FAMILIES.items() if int(target[3:]) >= first)
        return next(known, target)
    return target[:-2] if target.startswith("gfx") else target
