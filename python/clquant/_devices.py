"""The devices that are present, and the choice of one."""

from __future__ import annotations

import functools
import numbers
import os
from dataclasses import dataclass, field

from clquant import _core, _installation, _targets

_KINDS = ("gpu", "cpu", "accelerator", "other")
_HOW_TO_GET_ONE = (
    "Install your GPU's OpenCL driver or, to compute on the CPU, PoCL: "
    "install clquant with its [pocl] extra, or run `apt install pocl-opencl-icd`"
)


@dataclass(frozen=True)
class Device:
    """An OpenCL device, from `devices`."""

    name: str
    vendor: str
    kind: str
    """"gpu", "cpu", "accelerator" or "other"."""
    driver_version: str
    target: str
    """Its instruction set, such as "sm_90", "x86_64", "gfx1100" or Mali's "g710"."""
    features: frozenset[str]
    _index: int = field(repr=False)
    _rank: int = field(repr=False)

    @property
    def family(self) -> str:
        """Its target's family, such as "hopper" or "valhall"; if none is known, the target."""
        return _targets.family_of(self.target)


@functools.cache
def _found() -> tuple[Device, ...]:
    _installation.give_pocl_a_cache()
    return tuple(
        Device(
            name.strip(),
            vendor,
            kind,
            version,
            _targets.target_of(name, target),
            frozenset(features.split()),
            index,
            rank,
        )
        for index, (name, vendor, kind, version, target, features, rank) in enumerate(
            _core.load_devices(*_installation.driver_search())
        )
    )


def devices() -> list[Device]:
    """Every OpenCL device, including those of installed drivers that the loader does not list."""
    return list(_found())


def _matching(wanted: int | str) -> list[Device]:
    if isinstance(wanted, int):
        return [device for device in _found() if device._index == wanted]
    if wanted.lower() in _KINDS:
        return [device for device in _found() if device.kind == wanted.lower()]
    return [device for device in _found() if wanted.lower() in device.name.lower()]


def select_device(wanted: Device | int | str | None) -> Device:
    """The best device that fits; None stands for CLQUANT_DEVICE, or else for any."""
    if isinstance(wanted, Device):
        return wanted
    asked = repr(wanted)
    if wanted is None:
        text = os.environ.get("CLQUANT_DEVICE", "").strip()
        asked = f"CLQUANT_DEVICE={text!r}"
        wanted = int(text) if text.isdecimal() else text
    elif isinstance(wanted, bool) or not isinstance(wanted, str | numbers.Integral):
        raise TypeError(
            f'device must be a clq.Device, an index, "gpu", "cpu" or part of a name, not {asked}'
        )
    if not _found():
        limited = " among CLQUANT_DRIVERS" if os.environ.get("CLQUANT_DRIVERS") else ""
        raise _core.NoDeviceError(f"no OpenCL device was found{limited}. {_HOW_TO_GET_ONE}")
    matching = _matching(wanted if isinstance(wanted, str) else int(wanted))
    if not matching:
        present = "; ".join(f"{each._index}: {each.name} ({each.kind})" for each in _found())
        raise _core.NoDeviceError(
            f"no device matches {asked}. Choose from {present}; or install the missing driver"
        )
    return max(matching, key=lambda device: device._rank)
