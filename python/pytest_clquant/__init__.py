"""The `clquant_device` fixture. pytest loads this in every project, so it stands outside the
clquant package, and imports that only for a test that asks for the fixture."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from clquant import Context, Device


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("clquant").addoption(
        "--clquant-device",
        action="append",
        metavar="DEVICE",
        help="give clquant_device only this: an index, gpu, cpu or part of a name; may be repeated",
    )


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "clquant_device" not in metafunc.fixturenames:
        return
    import clquant

    named = metafunc.config.getoption("clquant_device") or []
    wanted = {f"device-{each}": int(each) if each.isdecimal() else each for each in named}
    usable = [each for each in clquant.devices() if not each._lacks]
    every = {f"{each.kind}{each._index}": each._index for each in usable}
    # With no device a test must fail, where an empty list would skip it.
    devices = wanted or every or {"no-device": None}
    metafunc.parametrize("clquant_device", devices.values(), ids=list(devices), indirect=True)


@functools.cache
def _context(device: int | str | None) -> Context:
    """Shared by all tests, so that each program is built once."""
    import clquant

    return clquant.Context(device)


@pytest.fixture
def clquant_device(request: pytest.FixtureRequest) -> Iterator[Device]:
    """Each usable OpenCL device in turn. Within the test, it is the current context's.

    With no device the test fails. ``--clquant-device`` chooses among the devices.

    Yields
    ------
    clquant.Device
        The device of this run of the test.
    """
    with _context(request.param) as context:
        yield context.device
