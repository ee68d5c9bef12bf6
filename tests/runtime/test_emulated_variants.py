"""The variants that have never run on their chips, with their instructions emulated.

Building programs is nearly all the cost, so each variant gets five. `--emulate-all` gives them
every other test as well, and so does a device that has the instruction.
"""

import clquant as clq
import pytest

from tests.support import run_python
from tests.support.variant_files import UNTRIED, kind_for, variant_files

SCRIPT = """
import sys
from tests import support
from tests.support import emulated_calls
family, name, kind = sys.argv[1:]
with support.simulated(kind):
    getattr(emulated_calls, family)(np.random.default_rng(0), name)
print("passed")
"""


@pytest.mark.parametrize(
    ("family", "name"),
    [(family, name) for family in ("matmul", "reduce") for name in variant_files(family, UNTRIED)],
)
def test_emulated(family, name):
    """In a process of its own, since a driver may abort on such kernels."""
    if clq.current_context().device.kind != "cpu":
        pytest.skip("only a CPU emulates")
    no_cache = {"CLQUANT_CACHE": __file__}
    assert run_python(SCRIPT, family, name, kind_for(name), **no_cache) == "passed"
