"""The devices that are present, and the choice of one."""

from __future__ import annotations

import functools
import numbers
import os
import warnings
from dataclasses import dataclass, field

from clquant import _core
from clquant._base import _display
from clquant._runtime import _installation, _pinning, _pocl_cache, _targets

_KINDS = ("gpu", "cpu", "accelerator", "other")
_HIDING = ("CLQUANT_DRIVERS", "OCL_ICD_VENDORS", "POCL_DEVICES", "CUDA_VISIBLE_DEVICES")
_INSTALL = (
    "install your GPU's OpenCL driver or, to compute on the CPU, PoCL: "
    "install clquant with its [pocl] extra, or run `apt install pocl-opencl-icd`"
)


@dataclass(frozen=True)
class Device:
    """An OpenCL device, from `devices`.

    It is a plain value, which can be compared, hashed and pickled. `Context` and `set_device` put
    it to use.

    Attributes
    ----------
    name, vendor, driver_version : str
        As the driver gives them.
    kind : str
        "gpu", "cpu", "accelerator" or "other".
    target : str
        Its instruction set, such as "sm_90", "x86_64", "gfx1100" or Mali's "g710".
    features : frozenset of str
        The instructions and abilities by which variants are chosen, such as "nvidia_mma".

    Examples
    --------
    >>> device = clq.current_context().device
    >>> clq.Context(device).device == device
    True
    """

    name: str
    vendor: str
    kind: str
    driver_version: str
    target: str
    features: frozenset[str]
    _index: int
    _rank: int
    _lacks: str | None = field(default=None, compare=False)  # a pickle from 0.1.0 has none

    @property
    def family(self) -> str:
        """Its target's family, such as "hopper" or "valhall"; if none is known, the target."""
        return _targets.family_of(self.target)

    def _summary(self) -> str:
        return f"{self.name} ({', '.join(filter(None, (self.kind, self.target)))})"

    def _abilities(self) -> str:
        if self._lacks:
            return f"unusable, since it lacks {self._lacks}"
        return " ".join(sorted(self.features))

    def __repr__(self) -> str:
        abilities = (
            self._abilities() if self._lacks else f"with {self._abilities() or 'no features'}"
        )
        return (
            f"<clquant.Device {self._index}: {self._summary()}, driver {self.driver_version}, "
            f"{abilities}>"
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
                each._abilities(),
            ]
            for each in self
        )
        return _display.html_table("", ("index", *fields, "features"), rows)


def _device_of(index: int, facts: _core.DeviceFacts) -> Device:
    return Device(
        name=facts["name"].strip(),
        vendor=facts["vendor"],
        kind=facts["kind"],
        driver_version=facts["driver_version"],
        target=_targets.target_of(facts["name"], facts["target"]),
        features=frozenset(facts["features"].split()),
        _index=index,
        _rank=facts["rank"],
        _lacks=facts["lacks"],
    )


@functools.cache
def _found() -> tuple[Device, ...]:
    _pocl_cache.provide()
    earlier_threads = _pinning.threads()
    listed = _core.load_devices(*_installation.driver_search())
    found = tuple(_device_of(index, facts) for index, facts in enumerate(listed))
    if cpus := [device for device in found if device.kind == "cpu"]:
        compute_units = _core.device_limits(cpus[0]._index)["compute_units"]
        _pinning.pin(_pinning.threads() - earlier_threads, compute_units)
    return found


def devices() -> list[Device]:
    """List every OpenCL device, including those of drivers that the loader does not list.

    The first call loads the drivers. A device that lacks something that clquant needs, such as
    OpenCL 1.2 or a compiler, keeps its place in the list. It is never chosen, and its `repr` says
    what it lacks.

    Returns
    -------
    list of Device
        The devices, which a notebook shows as a table. It is empty if there is none.

    Raises
    ------
    ValueError
        If ``CLQUANT_DRIVERS`` names more than 64 drivers.

    Examples
    --------
    >>> clq.current_context().device in clq.devices()
    True
    """
    return _Devices(_found())


def is_pocl(platform_version: str) -> bool:
    return "pocl" in platform_version.lower()


def warn_if_it_cannot_build(device: Device) -> None:
    """PoCL's own error will not name the cause."""
    platform = _core.device_limits(device._index)["platform_version"]
    if is_pocl(platform) and (fault := _pocl_cache.provide()):
        message = f"clquant: {fault}. If programs fail to build, {_pocl_cache.CURE}"
        warnings.warn(message, RuntimeWarning, stacklevel=3)


def cure_for_no_device() -> str:
    """A setting or PoCL's cache can hide a driver that is installed."""
    if fault := _pocl_cache.lasting_fault():
        return f"{fault}. To compute on the CPU, {_pocl_cache.CURE}"
    hiding = [f"{name}={value!r}" for name in _HIDING if (value := os.environ.get(name))]
    if hiding:
        return f"Correct or unset {' and '.join(hiding)}. If that does not help, {_INSTALL}"
    return _INSTALL[0].upper() + _INSTALL[1:]


def _matching(wanted: Device | int | str) -> list[Device]:
    if isinstance(wanted, Device):  # one from another machine may have another index here
        alike = [device for device in _found() if device.name == wanted.name]
        return [device for device in alike if device._index == wanted._index] or alike
    if isinstance(wanted, int):
        return [device for device in _found() if device._index == wanted]
    if wanted.lower() in _KINDS:
        return [device for device in _found() if device.kind == wanted.lower()]
    return [device for device in _found() if wanted.lower() in device.name.lower()]


def _refusal(asked: str, matching: list[Device]) -> str:
    if not _found():
        return f"no OpenCL device was found. {cure_for_no_device()}"
    usable = [f"{each._index}: {each.name} ({each.kind})" for each in _found() if not each._lacks]
    at_fault = matching if usable else _found()
    lacking = "; ".join(f"{each.name} lacks {each._lacks}" for each in at_fault)
    if not usable:
        return f"no OpenCL device is usable: {lacking}. {cure_for_no_device()}"
    choices = f"Choose from {'; '.join(usable)}"
    if matching:
        return f"no usable device matches {asked}: {lacking}. {choices}; or update its driver"
    return f"no device matches {asked}. {choices}; or install the missing driver"


def select_device(wanted: Device | int | str | None) -> Device:
    """The best usable device that fits; None stands for CLQUANT_DEVICE, or else for any."""
    asked = repr(wanted.name if isinstance(wanted, Device) else wanted)
    if wanted is None:
        text = _installation.setting("CLQUANT_DEVICE")
        asked = f"CLQUANT_DEVICE={text!r}"
        wanted = int(text) if text.isdecimal() else text
    elif isinstance(wanted, bool) or not isinstance(wanted, Device | str | numbers.Integral):
        raise TypeError(
            f'device must be a clq.Device, an index, "gpu", "cpu" or part of a name, not {asked}'
        )
    matching = _matching(wanted if isinstance(wanted, Device | str) else int(wanted))
    usable = [device for device in matching if not device._lacks]
    if not usable:
        raise _core.NoDeviceError(_refusal(asked, matching))
    return max(usable, key=lambda device: device._rank)
