import clquant as clq
import pytest


@pytest.fixture(autouse=True)
def _on_a_cpu():
    if clq.current_context().device.kind != "cpu":
        pytest.skip("only a CPU runs chains")
