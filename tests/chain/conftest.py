import clquant as clq
import pytest


@pytest.fixture
def cpu():
    if clq.current_context().device.kind != "cpu":
        pytest.skip("only a CPU runs chains")
