"""Arrays to and from other libraries. test_cuda_launcher.py has the cases that need no real GPU."""

import gc

import clquant as clq
import numpy as np
import pytest

from tests.support import BFLOAT16, assert_same, codes, floats


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "int64", "float16", "float64"])
def test_a_host_array_is_copied_in_and_out(random, dtype):
    x = codes(random, (4, 6), np.int8).astype(dtype)[::-1, 1::2]
    array, expected = clq.from_dlpack(x), x.copy()
    x[...] = 0
    assert_same(array, expected)
    assert clq.from_dlpack(array) is array
    if np.lib.NumpyVersion(np.__version__) >= "2.1.0":  # which first asks for a device
        assert_same(np.from_dlpack(array.T, device="cpu"), expected.T)


def test_torchs_host_tensors(random):
    torch = pytest.importorskip("torch")
    x = floats(random, (3, 5), BFLOAT16)
    assert_same(clq.from_dlpack(torch.from_numpy(x.astype(np.float32)).bfloat16().T), x.T)
    assert clq.from_dlpack(torch.empty(0, 2)).shape == (0, 2)
    assert_same(clq.from_dlpack(torch.tensor(2.5)), np.float32(2.5))


def test_what_cannot_be_shared_says_why():
    class OnVulkan:
        __dlpack__ = None

        def __dlpack_device__(self):
            return 7, 0

    with pytest.raises(TypeError, match="a list does not speak DLPack"):
        clq.from_dlpack([1])
    with pytest.raises(TypeError, match="not DLPack's type 5 of 64 bits"):
        clq.from_dlpack(np.complex64([1]))
    with pytest.raises(BufferError, match="device type 7"):
        clq.from_dlpack(OnVulkan())
    with clq.Context(launcher="opencl"):
        array = clq.to_device(np.int8([1]))
    with pytest.raises(BufferError, match='launcher="cuda"'):
        array.__dlpack__()
    with pytest.raises(BufferError, match="only as a copy"):
        array.__dlpack__(dl_device=(1, 0), copy=False)


@pytest.fixture
def on_cuda():
    if not clq.current_context().device.target.startswith("sm_"):
        pytest.skip("needs an NVIDIA GPU")
    with clq.Context(launcher="cuda") as context:
        yield context


def test_torch_and_clquant_follow_each_others_streams(on_cuda, random):
    torch = pytest.importorskip("torch")
    a, b = codes(random, (300, 200), np.int8), codes(random, (200, 100), np.int8)
    on_gpu, expected = torch.from_numpy(a).cuda(), clq.reference.matmul(a, b)
    torch.cuda.synchronize()
    for stream in (torch.cuda.default_stream(), torch.cuda.Stream()) * 2:
        with torch.cuda.stream(stream):
            tensor = torch.zeros_like(on_gpu)
            torch.cuda._sleep(20_000_000)
            tensor.copy_(on_gpu)
            array = clq.from_dlpack(tensor)
            assert torch.from_dlpack(array).data_ptr() == tensor.data_ptr()
            del tensor
            sums = torch.from_dlpack(clq.matmul(array, b))
            del array
            gc.collect()
            torch.full_like(on_gpu, 1)  # in the memory that has just been freed
            assert_same(sums.cpu().numpy(), expected)


def test_a_result_may_be_a_view_of_a_tensor(on_cuda, random):
    torch = pytest.importorskip("torch")
    x = floats(random, (5, 33), BFLOAT16)
    tensor = torch.from_numpy(x.astype(np.float32)).cuda().bfloat16()
    out = torch.zeros(33, 7, dtype=torch.int8, device="cuda")
    place = clq.quantize(clq.from_dlpack(tensor), 0.5, out=clq.from_dlpack(out[:, 1:6].T))
    assert_same(torch.from_dlpack(place).cpu().numpy(), clq.reference.quantize(x, 0.5))
    assert_same(out[:, 1:6].T.cpu().numpy(), clq.reference.quantize(x, 0.5))


@pytest.mark.parametrize("name", ["cupy", "jax.numpy"])
def test_cupy_and_jax(on_cuda, random, name, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    library, x = pytest.importorskip(name), codes(random, (7, 50), np.int8)
    array = clq.from_dlpack(library.asarray(x))
    assert array.context.launcher == "cuda"
    assert library.from_dlpack(clq.row_sums(array)).tolist() == x.sum(1).tolist()
