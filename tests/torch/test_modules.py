import copy
import warnings

import clquant as clq
import numpy as np
import pytest

from tests.support import assert_same

torch = pytest.importorskip("torch", reason="torch is optional, and is not installed")
from clquant.torch import QuantizedLinear, quantize_model  # noqa: E402
from torch import nn  # noqa: E402


def small_model():
    return nn.Sequential(nn.Linear(8, 12), nn.ReLU(), nn.Sequential(nn.Linear(12, 3, bias=False)))


def by_reference(module, x, **options):
    bias = None if module.bias is None else module.bias.detach()
    return clq.reference.Linear(module.weight.detach(), bias, **options)(x)


def calls_to(model):
    """Counts calls of the layers themselves, since a hook would change which path torch takes."""
    calls = []
    for name, module in model.named_modules():
        if isinstance(module, QuantizedLinear):
            module.layer = lambda x, name=name, layer=module.layer: (calls.append(name), layer(x))[
                1
            ]
    return calls


def test_layers_equal_the_reference_and_the_float_model_is_intact():
    model, x = small_model(), torch.randn(2, 5, 8)
    before = model(x)
    quantized = quantize_model(model, symmetric=False)
    hidden = np.maximum(by_reference(model[0], x, symmetric=False), 0)
    assert_same(quantized(x), by_reference(model[2][0], hidden, symmetric=False))
    assert_same(copy.deepcopy(quantized)(x), quantized(x))
    assert type(model[0]) is nn.Linear
    assert torch.equal(model(x), before)


def test_inplace_and_skip():
    model = small_model()
    assert type(quantize_model(model, skip="2")[2][0]) is nn.Linear
    assert type(quantize_model(model, skip=["*.0"])[0]) is QuantizedLinear
    with pytest.raises(ValueError, match="'head'"):
        quantize_model(model, skip=["head"])
    assert quantize_model(model, inplace=True) is model
    assert type(model[0]) is type(model[2][0]) is QuantizedLinear
    assert type(quantize_model(nn.Linear(2, 2))) is QuantizedLinear


def test_a_bad_weight_is_named_and_nothing_is_replaced():
    model = small_model()
    model[2][0].weight.data[0, 0] = torch.nan
    with pytest.raises(ValueError, match=r"at 2\.0: .*finite"):
        quantize_model(model, inplace=True)
    assert type(model[0]) is nn.Linear


@pytest.mark.parametrize(
    "dtype", [torch.float16, torch.bfloat16, torch.float64, torch.float8_e4m3fn], ids=str
)
def test_any_float_tensor(dtype):
    module = nn.Linear(8, 3)
    x = torch.randn(8, 5).to(dtype).T
    result = quantize_model(module)(x)
    assert result.dtype == dtype
    expected = torch.from_numpy(by_reference(module, x.float())).to(dtype)
    assert torch.equal(result.double(), expected.double())
    with pytest.raises(TypeError, match="float tensor"):
        quantize_model(module)(torch.ones(8, dtype=torch.int64))


@pytest.mark.parametrize("inplace", [False, True])
def test_tied_weights_and_shared_modules(inplace):
    embedding, shared, head = nn.Embedding(10, 4), nn.Linear(4, 4), nn.Linear(4, 10)
    head.weight = embedding.weight
    table = embedding.weight.detach().clone()
    model = quantize_model(nn.Sequential(embedding, shared, shared, head), inplace=inplace)
    assert model[1] is model[2]
    assert torch.equal(model[0].weight, table)
    expected = by_reference(head, by_reference(shared, by_reference(shared, table)))
    assert_same(model(torch.arange(10)).detach(), expected)


def test_a_parent_may_read_the_weight():
    module = nn.Linear(8, 3)
    quantized = quantize_model(nn.Sequential(module))[0]
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert (quantized.weight.shape, quantized.weight.dtype) == ((3, 8), torch.float32)
    with pytest.warns(UserWarning, match=r"0\.weight"):
        values = nn.functional.linear(torch.eye(8), quantized.weight).T
    assert_same(values, quantized.layer.codes * quantized.layer.scales)
    assert quantized.half().weight.dtype == torch.float16


def test_torchs_transformer_does_not_bypass_the_layers():
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 1).eval()
    with pytest.warns(UserWarning, match=r"layers\.0\.self_attn\.out_proj \(its parent"):
        quantized = quantize_model(model)
    calls = calls_to(quantized)
    with torch.no_grad():
        quantized(
            torch.randn(2, 3, 8), src_key_padding_mask=torch.tensor([[False, False, True]] * 2)
        )
    assert calls == ["layers.0.linear1", "layers.0.linear2"]


def test_modules_that_do_more_are_kept_and_named():
    class Doubled(nn.Linear):
        def forward(self, x):
            return 2 * super().forward(x)

    model = nn.Sequential(Doubled(2, 2), nn.Linear(2, 2), nn.LazyLinear(2))
    model[1].register_forward_hook(lambda *_: None)
    with pytest.warns(UserWarning, match=r"0 \(it has a forward.*1 \(it has hooks.*; 2 \("):
        quantized = quantize_model(model)
    assert [type(each) for each in quantized] == [type(each) for each in model]


def test_gpt2s_conv1d_and_tied_head():
    transformers = pytest.importorskip("transformers", reason="transformers is not installed")
    config = transformers.GPT2Config(
        vocab_size=50, n_embd=16, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0
    )
    model = transformers.GPT2LMHeadModel(config).eval()
    quantized = quantize_model(model)
    original, x = model.transformer.h[0].mlp.c_fc, torch.randn(3, 16)
    expected = clq.reference.Linear(original.weight.detach().T, original.bias.detach())(x)
    assert_same(quantized.transformer.h[0].mlp.c_fc(x), expected)
    assert quantized.transformer.h[0].mlp.c_fc.weight.shape == original.weight.shape
    calls = calls_to(quantized)
    tokens = quantized.generate(
        torch.tensor([[1, 2]]), min_new_tokens=2, max_new_tokens=2, pad_token_id=0
    )
    assert (tokens.shape, len(calls), len(set(calls))) == ((1, 4), 10, 5)
