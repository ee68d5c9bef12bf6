import os
import zlib

import clquant as clq
import ml_dtypes  # noqa: F401, as it teaches NumPy the names of its types
import numpy as np
import pytest

from tests.support import simulated
from tests.support.variant_files import NOT_EMULATED, UNTRIED, kind_for, variant_files


def pytest_addoption(parser):
    parser.addoption(
        "--emulate-all",
        action="store_true",
        help="run every test of variants on those that have never run on their chips, too",
    )
    parser.addoption(
        "--endure", action="store_true", help="run the long forms of the tests of endurance"
    )


def pytest_configure():
    """Asking PoCL for a binary to keep compiles each program a second time, and it has a cache of
    its own. So on a CPU only the tests and child processes that name a cache folder use one."""
    os.environ["CLQUANT_TUNING"] = "off"
    if clq._runtime._devices.select_device(None).kind == "cpu":
        os.environ.setdefault("CLQUANT_CACHE", os.devnull)


def pytest_report_header():
    return f"device: {clq.current_context().device}"


@pytest.fixture
def random(request):
    """Seeded by the test's name."""
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))


@pytest.fixture
def endure(request):
    return request.config.getoption("--endure")


@pytest.fixture(params=["native", "simulated_gpu"])
def each_context(request):
    """The simulation adds pinned transfers, teams of items and division in software."""
    with clq.current_context() if request.param == "native" else simulated("gpu") as context:
        yield context


def pytest_generate_tests(metafunc):
    """Emulating every variant in every test takes too long: see test_emulated_variants.py."""
    for fixture, family in (("variant", "matmul"), ("sums_variant", "reduce")):
        if fixture in metafunc.fixturenames and not parametrizes(metafunc, fixture):
            left_out = set(variant_files(family, UNTRIED)) - clq.current_context().device.features
            if metafunc.definition.get_closest_marker("epilogue"):
                left_out |= set(variant_files(family, "x86")) - {clq.variants(clq.matmul)[0]}
            if metafunc.config.getoption("--emulate-all"):
                left_out = set()
            names = [name for name in variant_files(family) if name not in left_out]
            metafunc.parametrize(fixture, names, indirect=True)


def parametrizes(metafunc, name):
    return any(name in mark.args[0] for mark in metafunc.definition.iter_markers("parametrize"))


def context_for(name):
    """The device itself if it has the instruction, and otherwise a CPU that emulates it."""
    context = clq.current_context()
    if name.startswith("portable") or name in context.device.features:
        return context
    if context.device.kind == "cpu" and name not in NOT_EMULATED:
        return simulated(kind_for(name))
    return pytest.skip(f"the device lacks {name} and cannot emulate it")


@pytest.fixture
def variant(request):
    with context_for(request.param):
        yield request.param


@pytest.fixture
def sums_variant(request):
    with context_for(request.param):
        yield request.param
