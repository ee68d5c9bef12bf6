"""The portable kernels under Oclgrind, which finds races, stray accesses and misuse of OpenCL."""

from pathlib import Path

import pytest

from tests.support import run_python

DRIVER = Path("/usr/lib/oclgrind/liboclgrind-rt-icd.so")
pytestmark = pytest.mark.skipif(not DRIVER.exists(), reason="Oclgrind is not installed")


def report_on(script, tmp_path):
    log = tmp_path / "report"
    run_python(
        f"from tests import support\nfrom tests.support import small_calls\n{script}",
        CLQUANT_DRIVERS=DRIVER,
        CLQUANT_DEVICE="Oclgrind",
        CLQUANT_CACHE=tmp_path.parent / "oclgrind",  # which the tests share
        GLIBC_TUNABLES="glibc.malloc.tcache_count=4000",  # it allocates for every instruction
        OCLGRIND_LOG=log,
        OCLGRIND_CHECK_API=1,
        OCLGRIND_DATA_RACES=1,
        OCLGRIND_UNIFORM_WRITES=1,
        OCLGRIND_MAX_ERRORS=5,
    )
    return log.read_text()


@pytest.mark.parametrize("kind", ["gpu", "cpu"])
@pytest.mark.parametrize(
    "part", ["products", "the_rest", "floats_and_borders", "compute_library", "convolutions"]
)
def test_kernels_are_clean(tmp_path, kind, part):
    script = f"with support.simulated({kind!r}): small_calls.{part}()"
    assert report_on(script, tmp_path) == ""


@pytest.mark.parametrize("kind", ["gpu", "cpu"])
def test_skinny_kernels_are_clean(tmp_path, kind):
    script = f"from tests.support import skinny\nwith support.simulated({kind!r}): skinny.calls()"
    assert report_on(script, tmp_path) == ""


@pytest.mark.parametrize("part", ["nn_kernels", "mobile_layers"])
def test_kernels_of_networks_are_clean(tmp_path, part):
    script = f"with support.simulated('gpu'): small_calls.{part}()"
    assert report_on(script, tmp_path) == ""


def test_a_stray_read_would_be_reported(tmp_path):
    script = """
from tests import support
with support.simulated("gpu"):
    array = clq.to_device(np.zeros(5, np.int8))
    array._view = array._view._replace(shape=(6,))
    clq.row_sums(array, variant="portable").numpy()
"""
    assert "Invalid read" in report_on(script, tmp_path)
