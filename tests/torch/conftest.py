import pytest


@pytest.fixture(autouse=True)
def _seeded():
    pytest.importorskip("torch", reason="torch is optional, and is not installed").manual_seed(0)


@pytest.fixture
def cuda():
    torch = pytest.importorskip("torch", reason="torch is optional, and is not installed")
    if not torch.cuda.is_available():
        pytest.skip("torch has no CUDA device here")
    return torch.device("cuda", 0)


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    return request.getfixturevalue("cuda") if request.param == "cuda" else "cpu"
