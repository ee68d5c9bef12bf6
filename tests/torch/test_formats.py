"""Quantized modules in the formats that release 0.1.0 lacks."""

import copy

import clquant as clq
import numpy as np
import pytest

from tests.compatibility.samples import X, newer_layers
from tests.support import assert_same

torch = pytest.importorskip("torch", reason="torch is optional, and is not installed")
from clquant.torch import layer_errors, quantize_model  # noqa: E402
from torch import nn  # noqa: E402


def holding(layer, device):
    module = quantize_model(nn.Linear(6, 4).to(device))
    module.layer = layer
    return module


@pytest.mark.filterwarnings("ignore:the values of")
@pytest.mark.parametrize("name", list(newer_layers(clq.reference)))
def test_a_module_holds_any_layer(device, name):
    layer = newer_layers(clq)[name]
    module, x = holding(layer, device), torch.from_numpy(X).to(device)
    expected = module(x).cpu()
    np.testing.assert_allclose(expected, newer_layers(clq.reference)[name](X), atol=1e-4)
    weight = layer.encoded.decode()
    if layer.rotation:
        weight = clq.reference.hadamard(weight, inverse=True)
    smoothing = 1 if layer.smoothing is None else layer.smoothing
    assert_same(module.weight.clone().cpu(), weight / smoothing)
    other = copy.deepcopy(module)
    other.state_dict()["codes"].zero_()
    assert not torch.equal(other(x).cpu(), expected)
    other.load_state_dict(module.state_dict())
    assert_same(other(x).cpu(), expected)
    assert_same(other.half().float()(x).cpu(), expected)


def test_a_state_with_negative_scales_loads_into_the_same_recipe(device):
    layer = newer_layers(clq)["signed"]
    module = quantize_model(nn.Linear(6, 4, bias=False).to(device), weights="int4", group_size=4)
    module.load_state_dict(holding(layer, device).state_dict())
    assert_same(module(torch.from_numpy(X).to(device)).cpu(), layer(X))


@pytest.mark.parametrize(
    ("inputs", "scale"),
    [
        ("float8_e4m3fn", 21 / 448),
        ("int4", 3),
        ("nvfp4", 21 / 2688),
        (clq.Format("nvfp4", match="compressed-tensors"), 2688 / 21),
    ],
    ids=str,
)
def test_a_calibrated_scale_is_the_formats_own(device, inputs, scale):
    model, batch = (
        nn.Sequential(nn.Linear(4, 3)).to(device),
        torch.tensor([[1.0, -21, 3, 0]]).to(device),
    )
    quantized = quantize_model(model, inputs=inputs, input_scale="minmax", calibration=[batch])
    assert quantized[0].layer.input_scale == pytest.approx(scale, rel=2**-21)
    assert layer_errors(model, quantized, [batch * 2])["0"].clipped == 0.25


def test_each_layer_may_have_its_own_accumulator(device):
    model = nn.Sequential(nn.Linear(6, 40), nn.Linear(40, 3)).to(device)
    fp8 = {"weights": "float8_e4m3fn", "inputs": "float8_e4m3fn"}
    sums = clq.TensorCore("h100"), "exact"
    own = {"1": {"accumulator": sums[1]}}
    quantized = quantize_model(model, **fp8, accumulator=sums[0], per_layer=own)
    expected = X
    for each, accumulator in zip(model, sums, strict=True):
        weight, bias = each.weight.numpy(force=True), each.bias.numpy(force=True)
        expected = clq.reference.Linear(weight, bias, **fp8, accumulator=accumulator)(expected)
    assert_same(quantized(torch.from_numpy(X).to(device)).cpu(), expected)
    with pytest.raises(RuntimeError, match="accumulator"):
        quantize_model(model, **fp8).load_state_dict(quantized.state_dict())


def test_least_squares_is_refused_for_floats():
    with pytest.raises(ValueError, match='"mse" is for integer inputs'):
        quantize_model(nn.Linear(4, 3), inputs="nvfp4", input_scale="mse", calibration=[])
