"""GPTQ, AWQ and rotation on models."""

import copy
import gc
import pickle

import clquant as clq
import numpy as np
import pytest

from tests import test_docs
from tests.support import assert_same

torch = pytest.importorskip("torch", reason="torch is optional, and is not installed")
from clquant.torch import QuantizedLinear, quantize_model  # noqa: E402
from clquant.torch._methods._blocks import Blocks  # noqa: E402
from torch import nn  # noqa: E402

W4 = {"weights": "int4", "group_size": 32, "inputs": "float"}
FORMATS = [
    clq.Format("int4", group_size=32),
    clq.Format("uint3", group_size=24, symmetric=False),
    clq.Format("uint4", group_size=32, offset="float", scale_dtype="float16"),
    clq.Format("int4", per_tensor=True),
    clq.Format("int8"),
    clq.Format("fp8_block", group_size=32, group_rows=10),
    clq.Format("float8_e5m2fnuz"),
    clq.Format("nvfp4", match="compressed-tensors"),
    clq.Format([-1, 0.9, 0.1, -0.3], group_size=16),
    *map(clq.Format, ["mxfp4", "mxint8", "nvfp4", "nf4"]),
]


def inputs(width, rows=400):
    """Correlated, with a few large channels, as a trained model's are."""
    mixing = torch.randn(width // 5, width, generator=torch.Generator().manual_seed(1))
    x = torch.randn(rows, width // 5) @ mixing + torch.randn(rows, width)
    return x * torch.where(torch.arange(width) % 17 == 3, 10, 1)


def weight_of(module):
    """From the codes, by the reference, in the order and the units of the float weight."""
    layer = pickle.loads(pickle.dumps(module.layer))
    reference = clq.reference.Linear._of(layer._recipe, layer._on_host(), None, None)
    weight = reference.encoded.decode()
    weight = clq.reference.hadamard(weight, inverse=True) if layer.rotation else weight
    return torch.from_numpy(weight / (1 if layer.smoothing is None else layer.smoothing))


def output_error(module, quantized, x):
    return float((x @ (weight_of(quantized) - module.weight.detach()).T).norm())


@pytest.mark.parametrize("format", FORMATS, ids=repr)
def test_each_method_beats_rounding_on_other_inputs_in_every_format(format, device):
    module, x, others = nn.Linear(150, 24), inputs(150), inputs(150)
    nearest = clq.reference.Linear(module.weight.detach(), weights=format).encoded.decode()
    plain = (others @ (torch.from_numpy(nearest) - module.weight.detach()).T).norm()
    for method, share in (("gptq", 0.85), ("awq", 1)):  # a scale does little for FP8's errors
        options = {"weights": format, "inputs": "float", "method": method}
        there = copy.deepcopy(module).to(device)
        quantized = quantize_model(there, calibration=x.to(device).split(100), **options)
        assert quantized.layer._recipe.weights == format
        assert output_error(module, quantized, others) < share * plain


def test_gptq_gives_the_codes_of_the_papers_steps():
    """Those invert the Hessian, and take each rounded column out of the inverse."""
    module, x = nn.Linear(150, 8), inputs(150)
    layer = quantize_model(module, method="gptq", damping=0.02, calibration=[x], **W4).layer
    hessian = (x.double().T @ x.double()).numpy()
    inverse = np.linalg.inv(hessian + 0.02 * hessian.diagonal().mean() * np.eye(150))
    weight, codes = module.weight.detach().double().numpy().copy(), layer.codes
    for j in np.argsort(-hessian.diagonal()):
        scales = layer.scales[:, j // 32]
        # float32 may take the other side of a tie, so go on from the layer's own choice.
        assert np.all(abs(np.clip(weight[:, j] / scales, -8, 7) - codes[:, j]) <= 0.501)
        weight -= np.outer((weight[:, j] - codes[:, j] * scales) / inverse[j, j], inverse[j])
        inverse -= np.outer(inverse[:, j], inverse[j]) / inverse[j, j]
    assert layer.permutation is None


@pytest.mark.parametrize("method", ["gptq", "awq"])
def test_methods_with_rotation_and_static_scales(method):
    module, x = nn.Linear(150, 24), inputs(150)
    options = {"weights": "int4", "group_size": 32, "rotation": "hadamard"}
    smoothing = {"smoothing_alpha": 0.3} if method == "gptq" else {}
    given = {"method": method, "input_scale": "minmax", "calibration": iter(x.split(100))}
    quantized = quantize_model(module, **given, **options, **smoothing)
    layer = quantized.layer
    seen = clq.reference.hadamard(x.numpy() / layer.smoothing)
    assert layer.input_scale == clq.reference.choose_params(seen, symmetric=True).scale
    nearest = quantize_model(module, **options)
    assert output_error(module, quantized, x) < 0.85 * output_error(module, nearest, x)
    assert_same(layer.bias, module.bias.detach().numpy())
    with pytest.warns(UserWarning, match="float"):
        torch.testing.assert_close(quantized.weight + 0, weight_of(quantized))


@pytest.mark.parametrize("method", ["gptq", "awq"])
def test_silent_inputs_zero_weights_and_a_single_row(method):
    module = nn.Linear(64, 4)
    module.weight.data[1] = 0
    for x in (torch.zeros(3, 64), torch.ones(1, 64), torch.eye(64)[:5] * 1e15):
        quantized = quantize_model(module, method=method, calibration=[x], **W4)
        error = weight_of(quantized) - module.weight.detach()
        assert not error[1].any()
        if not x.any():
            assert error.norm() < 0.1 * module.weight.norm()
        assert (x @ error.T).norm() <= 0.1 * (x @ module.weight.T).norm()


@pytest.mark.parametrize("method", ["gptq", "awq"])
def test_autocast_and_inference_mode_change_no_code(method):
    module, x = nn.Linear(150, 8), inputs(150)
    expected = quantize_model(module, method=method, calibration=[x], **W4).layer.codes
    with torch.autocast("cpu"), torch.inference_mode():
        quantized = quantize_model(module, method=method, calibration=[x], **W4)
    assert_same(quantized.layer.codes, expected)


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.up, self.down = nn.LayerNorm(32), nn.Linear(32, 64), nn.Linear(64, 32)

    def forward(self, x, gain=1):
        return x + gain * self.down(self.up(self.norm(x)).relu())


class Stack(nn.Module):
    """`wiring` is what the model does with its blocks."""

    def __init__(self, wiring, count=4):
        super().__init__()
        self.first, self.last, self.wiring = nn.Linear(32, 32), nn.Linear(32, 8), wiring
        self.blocks = nn.ModuleList(Residual() for _ in range(count))

    def forward(self, x):
        return self.last(self.wiring(self.blocks, self.first(x)))


def chained(blocks, x):
    for index, block in enumerate(blocks):
        x = block(x, gain=1 + index).mul_(0.9)
    return x


def summed_outside(blocks, x):
    for block in blocks:
        x = x + block(x)
    return x


def repeated(blocks, x):
    return blocks[1](chained(blocks, blocks[1](x)))


def by_the_data(blocks, x):
    return chained(blocks[:3] if len(x) == 5 else blocks[1:], x)


def reaching_inside(blocks, x):
    return chained(blocks, x) + blocks[0].down(blocks[1].up(x))


def linear_modules(model):
    return {name: each for name, each in model.named_modules() if isinstance(each, nn.Linear)}


@pytest.mark.parametrize(
    "wiring", [chained, summed_outside, repeated, by_the_data, reaching_inside]
)
def test_a_block_sees_what_a_whole_run_would_give_it(wiring):
    """After the blocks before it were changed, as quantizing changes them."""
    model, batches = Stack(wiring), [torch.randn(rows, 32) for rows in (5, 6, 5)]
    twin, done = copy.deepcopy(model), []
    with Blocks(model, linear_modules(model), batches) as blocks:
        for block in blocks.in_order():
            seen, expected = [], []
            blocks.watch(block, block.layers, lambda name, x, _, to=seen: to.append((name, x + 0)))
            hooks = [
                twin.get_submodule(name).register_forward_pre_hook(
                    lambda _, x, name=name, to=expected: to.append((name, x[0] + 0))
                )
                for name in block.layers
            ]
            for batch in batches:
                twin(batch)
            assert [name for name, _ in seen] == [name for name, _ in expected] != []
            assert all(torch.equal(a[1], b[1]) for a, b in zip(seen, expected, strict=True))
            for hook, (name, layer) in zip(hooks, block.layers.items(), strict=True):
                hook.remove()
                twin.get_submodule(name).weight.mul_(1.5)
                blocks.stand_in(layer, copy.deepcopy(twin.get_submodule(name)))
            done += block.layers
    assert sorted(done) == sorted(linear_modules(model))
    assert not any("forward" in vars(each) or each._forward_hooks for each in model.modules())


def test_work_and_memory_for_a_block_do_not_grow_with_the_number_of_blocks():
    def measure(count):
        model, calls, alive = Stack(chained, count), [], []
        for block in model.blocks:
            block.norm.register_forward_hook(lambda *_: calls.append(1))

        def count_tensors(*_):
            tensors = [each for each in gc.get_objects() if type(each) is torch.Tensor]
            alive.append(sum(each.shape in ((77, 32), (64, 64)) for each in tensors))

        model.blocks[-1].norm.register_forward_pre_hook(count_tensors)
        batches = list(torch.randn(2, 77, 32))
        quantize_model(model, method="gptq", calibration=batches, skip=["last"], **W4)
        assert len(calls) <= count * (2 + 2 * len(batches))  # two trials, and twice for each batch
        return max(alive)

    gc.freeze()  # so that each count passes over the imported libraries' objects
    try:
        assert measure(4) == measure(9) > 0
    finally:
        gc.unfreeze()


@pytest.mark.parametrize("method", ["gptq", "awq"])
def test_a_llama(method):
    transformers = pytest.importorskip("transformers", reason="transformers is not installed")
    sizes = {"hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 3, "vocab_size": 50}
    config = transformers.LlamaConfig(num_attention_heads=4, num_key_value_heads=2, **sizes)
    model = transformers.LlamaForCausalLM(config)
    for each in model.model.layers:
        each.input_layernorm.weight.data[::9] = each.post_attention_layernorm.weight.data[::7] = 8
    before, tokens = copy.deepcopy(model.state_dict()), torch.randint(50, (5, 4, 40))
    options = {"skip": ["lm_head"], **W4}
    batches = [{"input_ids": each} for each in tokens[:4]]
    folding = {"fold_scales": True} if method == "awq" else {}
    quantized = quantize_model(model, method=method, calibration=batches, **options, **folding)
    with torch.no_grad():
        exact, plain, better = (
            each(tokens[4]).logits for each in (model, quantize_model(model, **options), quantized)
        )
    assert (better - exact).norm() < 0.8 * (plain - exact).norm()
    layers = [each for each in quantized.modules() if isinstance(each, QuantizedLinear)]
    assert len(layers) == 21
    assert all(each.layer.smoothing is None and each.training for each in layers)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    for name in ("input_layernorm", "post_attention_layernorm"):
        norms = (each.model.layers[2].get_submodule(name).weight for each in (model, quantized))
        assert torch.equal(*norms) == (method == "gptq")


class Leaky(Residual):
    """Its norm has a second reader, and its activation does not commute with a scale."""

    def forward(self, x):
        normal = self.norm(x)
        return normal + self.down(self.up(normal).tanh())


@pytest.mark.parametrize("kind", [Residual, Leaky])
def test_scales_are_folded_only_where_that_keeps_the_function(kind):
    model, x = nn.Sequential(kind(), kind()), inputs(32)
    options = {"method": "awq", "fold_scales": True, "inputs": "float", "group_size": 32}
    quantized = quantize_model(model, calibration=[x], **options)
    assert torch.equal(quantized[1].norm.weight, model[1].norm.weight) == (kind is Leaky)
    assert (quantized(x) - model(x)).norm() < 0.01 * (model(x) - x).norm()


class Routed(Residual):
    """As stacked experts beside a shared one, a second reader of its norm is no linear layer."""

    def __init__(self):
        super().__init__()
        self.other = nn.Bilinear(32, 32, 32)

    def forward(self, x):
        normal = self.norm(x)
        return x + self.down(self.up(normal).tanh()) + self.other(normal, normal)


@pytest.mark.filterwarnings("ignore:quantize_model left")
def test_a_large_residual_does_not_hide_a_second_reader_from_the_folding():
    model, x = nn.Sequential(Routed(), Routed()), 1e8 * inputs(32)
    options = {"method": "awq", "fold_scales": True, "inputs": "float", "group_size": 32}
    quantized = quantize_model(model, calibration=[x], **options)
    assert torch.equal(quantized[0].norm.weight, model[0].norm.weight)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_torchs_encoder_with_its_fused_path_and_nested_sequences():
    layer = nn.TransformerEncoderLayer(32, 4, 64, batch_first=True)
    model, padding = (
        nn.TransformerEncoder(layer, 3).eval(),
        torch.arange(90) >= torch.tensor([[90], [70]]),
    )
    batch = {"src": inputs(32, 180).view(2, 90, 32), "src_key_padding_mask": padding}
    options = {"skip": ["*.self_attn"], **W4}
    with torch.no_grad():
        plain = (quantize_model(model, **options)(**batch) - model(**batch))[~padding].norm()
        for method in ({"method": "gptq"}, {"method": "awq", "fold_scales": True}):
            better = quantize_model(model, calibration=[batch], **method, **options)
            assert (better(**batch) - model(**batch))[~padding].norm() < 0.9 * plain


def test_methods_by_layer_and_a_layer_that_no_batch_reaches():
    model, x = Stack(lambda blocks, x: blocks[0](x), 2), inputs(32)
    per_layer = {"first": {"method": "awq"}, "last": {"method": "nearest"}}
    with pytest.warns(UserWarning, match=r"rounded these to nearest: blocks.1.up \(no batch"):
        quantized = quantize_model(model, method="gptq", calibration=[x], per_layer=per_layer, **W4)
    nearest = linear_modules(quantize_model(model, **W4))
    assert quantized.first.layer.smoothing is not None
    assert [
        name
        for name, each in linear_modules(quantized).items()
        if np.array_equal(each.layer.codes, nearest[name].layer.codes)
    ] == ["last", "blocks.1.up", "blocks.1.down"]


X = [torch.ones(2, 32)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "GPTQ", "calibration": X}, 'method must be "nearest", "gptq" or "awq"'),
        ({"method": "gptq"}, "method needs batches of inputs"),
        ({"method": "awq", "calibration": iter([])}, "the calibration set is empty"),
        ({"method": "gptq", "calibration": [X[0] * torch.inf]}, "at first: a calibration input"),
        ({"method": "gptq", "calibration": X, "damping": 0}, "damping must be a positive number"),
        ({"method": "awq", "calibration": X, "damping": 0.1}, "damping has no effect without"),
        ({"fold_scales": True}, "fold_scales has no effect without"),
        ({"method": "awq", "calibration": X, "smoothing_alpha": 0.5}, "makes the smoothing"),
        ({"method": "gptq", "calibration": X, "trainable": True}, "trainable"),
        ({"method": "gptq", "calibration": X, "weights": "int9"}, "at first: Linear: weights"),
        (
            {"method": "gptq", "calibration": X, "weights": clq.Format("int4", rounding="floor")},
            "chooses the codes itself",
        ),
        (
            {
                "method": "gptq",
                "calibration": X,
                "per_layer": {"last": {"smoothing": [1e-30] * 32}},
            },
            "at last: the calibration inputs are beyond float32",
        ),
        ({"rotation": "fourier"}, "rotation must be"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_refusal_leaves_the_model_as_it_was(options, message):
    model = Stack(chained, 2)
    with pytest.raises(ValueError, match=message):
        quantize_model(model, inplace=True, **options)
    assert not any("forward" in vars(each) or each._forward_hooks for each in model.modules())
    assert type(model.first) is nn.Linear


def test_a_weight_that_is_not_finite():
    module = nn.Linear(32, 2)
    module.weight.data[0, 0] = torch.nan
    with pytest.raises(ValueError, match="the weight must be finite"):
        quantize_model(module, method="awq", calibration=X)


@pytest.mark.filterwarnings("ignore:quantize_model quantizes only the weights")
def test_convolutions_and_tables():
    model = nn.Sequential(nn.Embedding(20, 32), nn.Conv2d(4, 8, 3), nn.Conv2d(8, 8, 3, groups=8))
    model[0].weight.data += 3
    tokens, options = torch.randint(20, (30, 4, 9)), {"kinds": ["conv", "embedding"], **W4}
    better, nearest = (
        quantize_model(model, rotation="hadamard", **options, **more)
        for more in ({"method": "gptq", "calibration": [tokens]}, {})
    )
    assert better[1].filters.layer.rotation == "hadamard"
    assert_same(better[0].table.layer.codes, nearest[0].table.layer.codes)
    x = nearest[0](tokens)
    assert (better[1](x) - model[1](x)).norm() < 0.9 * (nearest[1](x) - model[1](x)).norm()


def test_the_page_runs():
    test_docs.test_pages("docs/guides/methods.md")
