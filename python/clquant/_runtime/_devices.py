"""The devices that are present, and the choice of one."""

from __future__ import annotations

import functools
import numbers
import os
from dataclasses import dataclass

from clquant import _core
from clquant._base import _display
from clquant._runtime import _installation, _pinning, _targets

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
    _index: int
    _rank: int

    @property
    def family(self) -> str:
        """Its target's family, such as "hopper" or "valhall"; if none is known, the target."""
        return _targets.family_of(self.target)

    def _summary(self) -> str:
        return f"{self.name} ({', '.join(filter(None, (self.kind, self.target)))})"

    def __repr__(self) -> str:
        features = " ".join(sorted(self.features)) or "no features"
        return (
            f"<clquant.Device {self._index}: {self._summary()}, driver {self.driver_version}, "
            f"with {features}>"
        )

    def _repr_html_(self) -> str:
        return _Devices([self])._repr_html_()


class _Devices(list[Device]):
    """A list that a notebook shows as a table."""

    def _repr_html_(self) -> str:
        fields = ("name", "kind", "target", "vendor", "driver_version")
        rows = (
            [
                each._index,
                *(getattr(each, name) for name in fields),
                " ".join(sorted(each.features)),
            ]
            for each in self
        )
        return _display.html_table("", ("index", *fields, "features"), rows)


@functools.cache
def _found() -> tuple[Device, ...]:
    _installation.give_pocl_a_cache()
    earlier_threads = _pinning.threads()
    found = tuple(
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
    if cpus := [device for device in found if device.kind == "cpu"]:
        compute_units = _core.device_limits(cpus[0]._index)["compute_units"]
        _pinning.pin(_pinning.threads() - earlier_threads, compute_units)
    return found


def devices() -> list[Device]:
    """Every OpenCL device, including those of installed drivers that the loader does not list."""
    return _Devices(_found())


def _matching(wanted: Device | int | str) -> list[Device]:
    if isinstance(wanted, Device):  # one from another machine may have another index here
        alike = [device for device in _found() if device.name == wanted.name]
        return [device for device in alike if device._index == wanted._index] or alike
    if isinstance(wanted, int):
        return [device for device in _found() if device._index == wanted]
    if wanted.lower() in _KINDS:
        return [device for device in _found() if device.kind == wanted.lower()]
    return [device for device in _found() if wanted.lower() in device.name.lower()]


def select_device(wanted: Device | int | str | None) -> Device:
    """The best device that fits; None stands for CLQUANT_DEVICE, or else for any."""
    asked = repr(wanted.name if isinstance(wanted, Device) else wanted)
    if wanted is None:
        text = os.environ.get("CLQUANT_DEVICE", "").strip()
        asked = f"CLQUANT_DEVICE={text!r}"
        wanted = int(text) if text.isdecimal() else text
    elif isinstance(wanted, bool) or not isinstance(wanted, Device | str | numbers.Integral):
        raise TypeError(
            f'device must be a clq.Device, an index, "gpu", "cpu" or part of a name, not {asked}'
        )
    if not _found():
        limited = " among CLQUANT_DRIVERS" if os.environ.get("CLQUANT_DRIVERS") else ""
        raise _core.NoDeviceError(f"no OpenCL device was found{limited}. {_HOW_TO_GET_ONE}")
    matching = _matching(wanted if isinstance(wanted, Device | str) else int(wanted))
    if not matching:
        present = "; ".join(f"{each._index}: {each.name} ({each.kind})" for each in _found())
        raise _core.NoDeviceError(
            f"no device matches {asked}. Choose from {present}; or install the missing driver"
        )
    return max(matching, key=lambda device: device._rank)
