import zlib

import clquant as clq
import numpy as np
import pytest
from support import ROOT, simulated


def pytest_report_header():
    return f"device: {clq.current_context().device}"


@pytest.fixture
def random(request):
    """Seeded by the test's name."""
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))


@pytest.fixture(params=["native", "simulated_gpu"])
def each_context(request):
    """The simulation adds pinned transfers, teams of items and division in software."""
    with clq.current_context() if request.param == "native" else simulated("gpu") as context:
        yield context


def variant_files(family):
    names = (path.stem for path in (ROOT / "kernels" / family).glob("*.cl"))
    return sorted(name for name in names if name.startswith(("portable", "nvidia", "x86")))


def context_for(op, name):
    """The device itself if it has the instruction, and otherwise a CPU that emulates it."""
    context = clq.current_context()
    if name in clq.variants(op):
        return context
    if context.device.kind == "cpu":
        with simulated("cpu" if name.startswith("x86") else "gpu") as context:
            if name in clq.variants(op):
                return context
    return pytest.skip(f"the device lacks {name} and cannot emulate it")


@pytest.fixture(params=variant_files("matmul"))
def variant(request):
    with context_for("matmul", request.param):
        yield request.param


@pytest.fixture(params=variant_files("sums"))
def sums_variant(request):
    with context_for("row_sums", request.param):
        yield request.param
