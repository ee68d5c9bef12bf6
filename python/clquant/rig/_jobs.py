"""What worker processes do. Only they load drivers."""

from __future__ import annotations

import os
import warnings
from typing import Any

import numpy as np

from clquant import _core
from clquant._ops.reduce import row_sums
from clquant._runtime import _launchers
from clquant._runtime._context import Context, current_context, set_device
from clquant._runtime._devices import Device, devices, select_device
from clquant.rig._case import Case, Values
from clquant.rig._guards import Observation, observe


class SetAsideError(Exception):
    """A variant failed its known-answer check."""


def facts_of(device: Device) -> dict[str, Any]:
    names = ("name", "vendor", "kind", "target", "driver_version")
    return {
        "index": device._index,
        **{name: getattr(device, name) for name in names},
        **_core.device_limits(device._index),
        "features": sorted(device.features),
        "launcher": _launchers.chosen(device, None),
    }


def list_devices() -> list[dict[str, Any]]:
    return [{**facts_of(device), "lacks": device._lacks} for device in devices()]


def default_device() -> int:
    return select_device(None)._index


def open_device(wanted: int | str | None, tables: list[str]) -> dict[str, Any]:
    """The device, with the variants that it offers, whether they work or not."""
    # A kept binary or a tuned choice would stand between the cases and the driver's compiler.
    os.environ.update(CLQUANT_CACHE=os.devnull, CLQUANT_TUNING="off")
    set_device(wanted)
    context = current_context()
    offered = {table: _core.offered_variants(context._handle, table) for table in tables}
    return {**facts_of(context.device), "variants": offered}


def check_cuda_launcher(index: int) -> None:
    """It must find the device, and load and run a kernel."""
    with Context(index, launcher="cuda"):
        if row_sums(np.array([1, 2, 4], np.int8), variant="portable") != 7:
            raise _core.DeviceError("it gave a wrong answer to a known case")


def has_called_directly() -> bool:
    return _core.direct_calls_made(current_context()._handle) > 0


def turn_direct_calls_off() -> None:
    os.environ["CLQUANT_DIRECT_CALLS"] = "off"


def check_variant(wanted: int | str | None, table: str | None, variant: str) -> None:
    """The core gives the reason for setting one aside in a warning."""
    open_device(wanted, [])
    if not table:
        return
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            _core.choose_variant(current_context()._handle, table, table, variant)
        except _core.DeviceError as error:
            reason = "\n".join(str(each.message) for each in caught) or str(error)
            raise SetAsideError(reason) from error


def run_case(
    wanted: int | str | None,
    case: Case,
    table: str | None,
    variant: str,
    expected: tuple[Values, ...],
) -> Observation:
    check_variant(wanted, table, variant)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*is set aside")  # that of a step within the case
        try:
            return observe(case, variant, expected)
        except RuntimeWarning as warning:
            raise SetAsideError(str(warning)) from warning
