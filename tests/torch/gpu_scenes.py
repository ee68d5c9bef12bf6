"""What a module does on a GPU, in scenes that run on the stand-in CUDA driver too."""

import copy
import pickle

import clquant as clq
import numpy as np
import pytest
import torch
from clquant.torch import QuantizedLinear, _sharing, quantize_model
from clquant.torch._cache_stream import Stream
from clquant.torch._floats import to_numpy, to_torch
from clquant.torch._gpu_layer import GpuLayer
from torch import nn

RECIPES = {
    "plain": {},
    "grouped": {"weights": "uint4", "group_size": 32, "symmetric": False},
    "static": {"input_scale": 0.05, "smoothing": np.arange(1, 161) / 80, "symmetric": False},
}


def by_reference(module, x, options):
    bias = None if module.bias is None else to_numpy(module.bias)
    return to_torch(clq.reference.Linear(to_numpy(module.weight), bias, **options)(to_numpy(x)))


def long_layer(device, code):
    """Its sums of 140,000 products can overflow if `code` is 120 or more."""
    # The stand-in would spend seconds on the padding of a tile.
    variant = "portable" if device.type == "cpu" else None
    layer = clq.Linear.from_quantized(np.full((2, 140_000), code), 1.0, variant=variant)
    return nn.Sequential(QuantizedLinear._of(nn.Linear(140_000, 2, False, device), "0", layer))


def recipes(device):
    for options in RECIPES.values():
        original = nn.Linear(160, 24, device=device, dtype=torch.bfloat16)
        module = quantize_model(original, **options)
        assert type(module._settled().layer) is GpuLayer
        x = torch.randn(2, 3, 160, device=device, dtype=torch.bfloat16)
        assert torch.equal(module(x).cpu(), by_reference(original, x, options))
        expected = clq.reference.Linear(to_numpy(original.weight), **options)
        for name in ("codes", "scales", "zero_points"):
            assert np.array_equal(getattr(module.layer, name), getattr(expected, name))


def methods_and_rotation(device):
    model = nn.Sequential(*(nn.Linear(160, 160, device=device) for _ in range(2))).bfloat16()
    x = torch.randn(400, 20, device=device) @ torch.randn(20, 160, device=device)
    x = (x * torch.rand(160, device=device) ** 4).bfloat16()
    options = {**RECIPES["grouped"], "rotation": "hadamard"}
    nearest = quantize_model(model, **options)
    assert torch.equal(nearest[0](x).cpu(), by_reference(model[0], x, options))
    for method in ("gptq", "awq"):
        better = quantize_model(model, method=method, calibration=x.split(200), **options)
        assert type(better[1]._settled().layer) is GpuLayer
        assert (better(x) - model(x)).norm() < (nearest(x) - model(x)).norm()


def inputs_of_any_kind(device):
    original = nn.Linear(160, 24, False, device)
    module, x = quantize_model(original), torch.randn(4, 321, device=device)
    for view in (
        x[:, 1::2],
        x[0, 1:161],
        x[:1, :160].expand(3, 160),
        x[:, :160].T.contiguous().T,
        torch._neg_view(x[:, :160].contiguous()),
        x[:, :160].double(),
        x[:0, :160],
    ):
        assert torch.equal(module(view).cpu(), by_reference(original, view, {}))
    eight_bits = x[:, :160].to(torch.float8_e4m3fn)
    assert torch.equal(
        module(eight_bits).float(), module(eight_bits.float()).to(eight_bits).float()
    )
    with pytest.raises(ValueError, match="rows of 160"):
        module(x)
    with pytest.raises(TypeError, match="float tensor"):
        module(x[:, :160].int())


def changes_of_state(device):
    module, other = (quantize_model(nn.Linear(160, 24, device=device)) for _ in range(2))
    x = torch.randn(3, 160, device=device)
    before, layer, address = module(x), module.layer, module._graph_weights.data_ptr()
    copies = [copy.deepcopy(module), pickle.loads(pickle.dumps(module))]
    state = {name: each.to(device) for name, each in other.state_dict().items()}
    assert torch.equal(torch.func.functional_call(module, state, x), other(x))
    assert torch.equal(module(x), before)
    module.load_state_dict(state)
    assert torch.equal(module(x), other(x))
    module.bias.data.zero_()
    module.state_dict()["scales"].mul_(2)
    other.bias = None
    assert torch.equal(module(x), 2 * other(x))
    assert module._graph_weights.data_ptr() == address
    assert all(torch.equal(each(x), before) for each in copies)
    assert torch.equal(to_torch(layer(to_numpy(x))), before.cpu())


def casts(device):
    module, x = quantize_model(nn.Linear(160, 24, device=device)), torch.randn(3, 160).to(device)
    before = module(x)
    assert torch.equal(module.bfloat16()(x), before)
    module.bias.data[0] = 100
    after = module(x)
    assert torch.equal(after[:, 1:], before[:, 1:])
    assert after[:, 0].min() > 90
    assert torch.equal(to_torch(module.layer(to_numpy(x))), after.cpu())


def shared_inputs(device):
    recipes = [{}, {"symmetric": False, "activation": "relu"}, {"input_scale": 0.1}, {}]
    modules = [quantize_model(nn.Linear(160, 24, device=device), **each) for each in recipes]

    def project(x):
        return [each(x) for each in modules]

    compiled, x = torch.compile(project, fullgraph=True), torch.randn(3, 50, 160, device=device)
    for rows in (x, x[1:], x[:, :2]):  # the second makes the lengths dynamic
        compiled(rows)
        before = _sharing._quantizer.cache_info()
        assert all(map(torch.equal, compiled(rows), project(rows)))
        assert _sharing._quantizer.cache_info().hits == before.hits + 1


def training(device):
    """With one 1 in each row of the result's gradient, the products are exact."""
    original, picks = nn.Linear(160, 24, device=device), torch.eye(24, device=device)
    x = torch.randn(24, 160, device=device, requires_grad=True)
    for options in (RECIPES["grouped"], {}):
        trainable = quantize_model(original, trainable=True, **options)
        reference = clq.reference.Linear(to_numpy(original.weight), **options)
        for module in (trainable.freeze(), trainable):
            assert torch.equal(module(x).cpu(), by_reference(original, x, options))
            [found] = torch.autograd.grad(module(x), x, picks)
            assert torch.equal(found.cpu(), to_torch(reference.encoded.decode()))
        trainable(x).backward(picks)
        rounded = clq.reference.fake_quantize(to_numpy(x), "int8")
        assert torch.equal(trainable.weight.grad.cpu(), to_torch(rounded))
        assert trainable.bias.grad.tolist() == [1] * 24


def tables(device):
    """A plan serves both tables, though each has its own global scale."""
    indexes = torch.tensor([[69, 0], [17, 64]], device=device)
    for format in ("int8", "nf4", *[clq.Format("nvfp4", match="compressed-tensors")] * 2):
        original = nn.Embedding(70, 160, device=device, dtype=torch.bfloat16)
        expected = to_torch(clq.reference.fake_quantize(to_numpy(original.weight), format))
        module = quantize_model(original, kinds="all", weights=format)
        assert torch.equal(module(indexes).cpu(), expected[indexes.cpu()])


def cached_blocks(device):
    floats = torch.randn(2, 3, 9, 8, device=device, dtype=torch.bfloat16)
    for format in (
        clq.Format("int4", group_size=4, symmetric=False),
        clq.Format("nf4", group_size=4),
    ):
        stream = Stream(format, by_channel=False)
        stream.append(floats)
        stream.encode_all_but(1)
        expected = to_torch(clq.reference.fake_quantize(to_numpy(floats), format))
        assert torch.equal(stream.read()[:, :, :8].cpu(), expected[:, :, :8])


def overflows(device):
    x = torch.ones(2, 140_000, device=device)
    assert long_layer(device, 100)(x).tolist() == [[14e6] * 2] * 2
    unsafe = long_layer(device, 127)
    with pytest.raises(OverflowError):
        unsafe(x)
    x[:, ::2] = -1
    assert unsafe(x).tolist() == [[0] * 2] * 2


SCENES = [
    recipes,
    methods_and_rotation,
    inputs_of_any_kind,
    changes_of_state,
    casts,
    shared_inputs,
    training,
    tables,
    cached_blocks,
    overflows,
]
