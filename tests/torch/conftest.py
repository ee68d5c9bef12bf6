import pytest


@pytest.fixture(autouse=True)
def _seeded():
    pytest.importorskip("torch", reason="torch is optional, and is not installed").manual_seed(0)
