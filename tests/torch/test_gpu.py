"""Quantized modules on a CUDA device."""

import copy
import io
import pickle

import clquant as clq
import numpy as np
import pytest

torch = pytest.importorskip("torch", reason="torch is optional, and is not installed")
from clquant.torch import _gpus, layer_errors, quantize_model  # noqa: E402
from torch import nn  # noqa: E402

from tests.torch import gpu_scenes  # noqa: E402
from tests.torch.gpu_scenes import RECIPES, by_reference, long_layer  # noqa: E402

W4A16 = {"weights": "int4", "group_size": 128, "inputs": "float"}


def captured(function, *inputs):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = function(*inputs)
    return graph, result


@pytest.mark.parametrize("scene", gpu_scenes.SCENES, ids=lambda scene: scene.__name__)
def test_a_scene_on_the_gpu(cuda, scene):
    scene(cuda)


@pytest.mark.parametrize("options", RECIPES.values(), ids=RECIPES)
def test_a_module_follows_to(cuda, options):
    original, x = nn.Linear(160, 24), torch.randn(5, 160)
    module, expected = quantize_model(original, **options), by_reference(original, x, options)
    before = torch.cuda.memory_allocated()
    module.to(cuda)
    assert torch.cuda.memory_allocated() >= before + 160 * 24 // 2
    assert {each.device for each in (*module.buffers(), module.bias, module.weight)} == {cuda}
    assert torch.equal(module(x.to(cuda)).cpu(), expected)
    assert torch.equal(module(x), expected)
    module.cpu()
    assert torch.cuda.memory_allocated() <= before
    with pytest.warns(UserWarning, match=r"Call model.to\('cuda:0'\)"):
        assert torch.equal(module(x.to(cuda)).cpu(), expected)


def test_the_gpu_holds_the_weights_once(cuda):
    before = torch.cuda.memory_allocated()
    model = nn.Sequential(nn.Linear(4096, 2048, False, cuda, torch.bfloat16))
    quantize_model(model, inplace=True, **W4A16)
    held = model.state_dict(), torch.save(model, io.BytesIO())
    assert 0.5 < (torch.cuda.memory_allocated() - before) / (4096 * 2048) < 0.54
    assert clq._core.drain_pool(_gpus.context_of(cuda)._handle) < 4096 * 2048 / 4
    assert held[0]["0.codes"].is_cpu


def test_buffers_are_on_the_gpu_and_take_writes_through_views(cuda):
    module, x = quantize_model(nn.Linear(8, 3, False, cuda)), torch.randn(2, 8, device=cuda)
    before, row = module(x), module.scales.T[0, 1:]
    assert (row * x[0, :2]).device == cuda
    module.scales.mul_(2)
    row[1:].data.mul_(2)
    assert torch.equal(module(x), before * torch.tensor([2, 2, 4], device=cuda))
    assert torch.equal(row, module.scales[1:, 0])
    with pytest.raises(RuntimeError, match="is quantized"), pytest.warns(UserWarning, match="read"):
        module.weight[0].zero_()


def test_a_saved_model_loads_on_either_device(cuda):
    model, x = quantize_model(nn.Linear(8, 3, device=cuda)), torch.randn(2, 8, device=cuda)
    torch.save(model, file := io.BytesIO())
    for device in (cuda, torch.device("cpu")):
        file.seek(0)
        loaded = torch.load(file, device, weights_only=False)
        assert loaded.codes.device == device
        assert torch.equal(loaded(x.to(device)).to(cuda), model(x))
    emptied = copy.deepcopy(model).to("meta").to_empty(device=cuda)
    emptied.load_state_dict(model.state_dict())
    assert torch.equal(pickle.loads(pickle.dumps(emptied))(x), model(x))


def test_transformers_saves_from_the_gpu_and_loads_onto_it(cuda, tmp_path):
    transformers = pytest.importorskip("transformers", reason="transformers is not installed")
    config = transformers.GPT2Config(
        vocab_size=50, n_embd=16, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0
    )
    model = quantize_model(transformers.GPT2LMHeadModel(config).to(cuda).eval())
    model.save_pretrained(tmp_path)
    loaded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path, device_map=cuda)
    tokens = torch.tensor([[1, 2, 3]], device=cuda)
    assert loaded.lm_head.codes.device == cuda
    assert torch.equal(loaded(tokens).logits, model(tokens).logits)


@pytest.mark.parametrize("options", [*RECIPES.values(), W4A16], ids=[*RECIPES, "W4A16"])
@pytest.mark.parametrize("rows", [1, 70])
def test_a_cuda_graph_follows_its_input_and_the_state(cuda, options, rows):
    module, other = (
        quantize_model(nn.Linear(160, 24, device=cuda, dtype=torch.bfloat16), **own)
        for own in (options, options | ({"input_scale": 0.03} if "input_scale" in options else {}))
    )
    x = torch.zeros(rows, 160, device=cuda, dtype=torch.bfloat16)
    graph, result = captured(module, x)  # with no call before it
    x.normal_()
    torch.func.functional_call(module, other.state_dict() | {"bias": other.bias}, x)
    graph.replay()
    assert torch.equal(result, module(x))
    module.load_state_dict(other.state_dict())
    for each in (module, other):
        each.bias.data.add_(1)
    graph.replay()
    assert torch.equal(result, other(x))


def test_compiled_cuda_graphs(cuda):
    model = quantize_model(nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 8)).to(cuda))
    run = torch.compile(model, fullgraph=True, mode="reduce-overhead")
    for x in torch.randn(4, 3, 64, device=cuda):
        assert torch.equal(run(x), model(x))


def test_a_call_does_not_wait(cuda):
    modules = [quantize_model(nn.Linear(160, 24, device=cuda), **each) for each in RECIPES.values()]
    x, stream = torch.randn(5, 160, device=cuda), torch.cuda.Stream()
    with torch.cuda.stream(stream):
        for _ in range(2):
            stream.synchronize()
            torch.cuda._sleep(500_000_000)
            for module in modules:
                module(x)
        assert not stream.query()


@pytest.mark.filterwarnings("ignore:The CUDA Graph is empty")
def test_only_a_layer_that_might_overflow_refuses_capture(cuda):
    x = torch.ones(2, 140_000, device=cuda)
    graph, result = captured(safe := long_layer(cuda, 100), x)
    graph.replay()
    assert torch.equal(result, safe(x))
    unsafe = long_layer(cuda, 127)
    with pytest.raises(RuntimeError, match=r"cannot capture 0: its sums .* might overflow"):
        captured(unsafe, x)


@pytest.mark.parametrize("options", [{}, RECIPES["grouped"], W4A16], ids=["W8A8", "W4A8", "W4A16"])
def test_work_on_two_streams_with_tensors_freed_early(cuda, options):
    """Memory that is freed is at once filled with NaNs, on the stream that may have it next."""
    sizes = [(1, 512), (200, 512), (9, 512), (130, 512)]
    modules = [
        quantize_model(nn.Linear(512, 512, device=cuda, dtype=torch.half), **options) for _ in sizes
    ]
    inputs = [torch.randn(size, device=cuda, dtype=torch.half) for size in sizes]
    expected = [each(each(x * 2).relu()) + 1 for each, x in zip(modules, inputs, strict=True)]
    streams, results = [torch.cuda.Stream(), torch.cuda.Stream()], []
    torch.cuda.synchronize()
    for turn, x in enumerate(inputs):
        first, second = streams[turn % 2], streams[1 - turn % 2]
        with torch.cuda.stream(first):
            module = copy.deepcopy(modules[turn])
            torch.cuda._sleep(2_000_000)
            hidden = module(x * 2)
            size = module._graph_weights.numel()
            del module
            for count in (x.numel() // 2, x.numel(), size // 2):
                x.new_full((count,), torch.nan)
        second.wait_stream(first)
        with torch.cuda.stream(second):
            hidden.record_stream(second)
            results.append(modules[turn](hidden.relu()) + 1)
            del hidden
            x.new_full(x.shape, torch.nan)
    torch.cuda.synchronize()
    assert all(map(torch.equal, results, expected))


def test_calibration_and_errors_stay_on_the_gpu(cuda, monkeypatch):
    model, batches = nn.Linear(160, 24), list(torch.randn(2, 50, 160))
    options = {"smoothing_alpha": 0.5, "input_scale": "percentile", "percentile": 99}
    on_host = quantize_model(model, calibration=batches, **options)
    [expected] = layer_errors(model, on_host, batches).values()

    def small_only(tensor, copied=torch.Tensor.cpu):
        assert tensor.numel() <= 2 * 160
        return copied(tensor)

    monkeypatch.setattr(torch.Tensor, "cpu", small_only)
    model, batches = model.to(cuda), [each.to(cuda) for each in batches]
    module = quantize_model(model, calibration=batches, **options)
    [error] = layer_errors(model, module, batches).values()
    for name, tensor in on_host.state_dict().items():
        assert torch.equal(module.state_dict()[name], tensor)
    assert (error.clipped, error.weight_sqnr) == pytest.approx(
        (expected.clipped, expected.weight_sqnr)
    )
    np.testing.assert_allclose(error.channel_sqnr, expected.channel_sqnr, atol=1e-2)


@pytest.fixture
def _no_launcher(monkeypatch):
    def refuse(ordinal):
        raise clq.DeviceError("libcuda is too old")

    monkeypatch.setattr(_gpus, "cuda_context", refuse)
    _gpus.context_of.cache_clear()
    yield
    _gpus.context_of.cache_clear()


@pytest.mark.usefixtures("_no_launcher")
def test_one_warning_says_why_the_launcher_cannot_work():
    with pytest.warns(UserWarning, match="through the host.*libcuda is too old") as seen:
        assert [_gpus.context_of(torch.device("cuda", 0)) for _ in range(2)] == [None, None]
    assert len(seen) == 1


@pytest.mark.usefixtures("_no_launcher")
def test_without_the_launcher_tensors_go_through_the_host(cuda):
    original, x = nn.Linear(8, 3, device=cuda), torch.randn(2, 8, device=cuda)
    with pytest.warns(UserWarning, match="through the host") as seen:
        result = quantize_model(original)(x)
    assert (len(seen), result.device) == (1, cuda)
    assert torch.equal(result.cpu(), by_reference(original, x, {}))


def test_a_cuda_graph_captures_a_frozen_backward_pass_but_no_trainable_layer(cuda):
    original, x = nn.Linear(256, 128, device=cuda), torch.randn(70, 256, device=cuda)
    module, trainable = (quantize_model(original, trainable=each) for each in (False, True))

    def gradient(x):
        x = x.detach().requires_grad_()
        return torch.autograd.grad(module(x).square().sum(), x)[0]

    gradient(x)  # cuBLAS cannot start within a capture
    graph, result = captured(gradient, x)
    x.normal_()
    graph.replay()
    assert torch.equal(result, gradient(x))
    with pytest.raises(RuntimeError, match=r"Call clquant\.torch\.freeze"):
        captured(trainable, x)
