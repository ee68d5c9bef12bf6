import clquant as clq
import pytest

from tests.support import simulated
from tests.support.variant_files import variant_files


@pytest.fixture(autouse=True)
def _on_a_cpu():
    if clq.current_context().device.kind != "cpu":
        pytest.skip("only a CPU runs chains")


@pytest.fixture(params=["native", *variant_files("chain")])
def machine(request, endure):
    """A variant's name, or None for the best. Arm's instruction is emulated where it is missing."""
    name = request.param
    if name == "native":
        yield None
        return
    if name not in {"x86_avx2", "aarch64_sdot", "portable"} and not endure:
        pytest.skip("each variant takes seconds to build, so --endure runs this one")
    is_missing = name != "portable" and name not in clq.current_context().device.features
    if is_missing and name != "aarch64_sdot":
        pytest.skip(f"this processor cannot run {name}")
    with simulated("cpu") if is_missing else clq.current_context():
        yield name
